//! Bringing one file into the cache, whole and checked or not at all.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ring::digest;
use tenon_program::interrupt;
use tenon_tensor::file::write_atomically;
use tenon_tensor::{Context, Error, Result, bail, ensure, error};

use super::client::{About, Client};
use super::{BRANCH, Repository, variable};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

const TEMPLATE: &str = "{bar:20} {bytes}/{total_bytes}, {bytes_per_sec}, {eta} left  {wide_msg}";

/// Puts `file` in the snapshot of the commit that `revision` stands for, and gives that commit.
pub(super) fn fetch(repository: &Repository, revision: &str, file: &str) -> Result<String> {
    let (cache, client) = (&repository.cache, Client::new(&repository.name, revision, file));
    let asking = client.clone();
    let about = interruptibly(move |_| asking.about())?;
    ensure!(revision == BRANCH || revision == about.commit, Io, "the hub has `{file}` only from another commit"; "try again");
    let (snapshot, blob) = (cache.snapshot(&about.commit, file), cache.0.join("blobs").join(&about.etag));
    if !snapshot.is_file() {
        if !blob.is_file() {
            let label = format!("{}/{file}", repository.name);
            download(client, &about, &blob, &label).at(|| format!("downloading {label}"))?;
        }
        let up = "../".repeat(file.split('/').count() + 1);
        link(&blob, &Path::new(&up).join("blobs").join(&about.etag), &snapshot)?;
    }
    if revision == BRANCH && cache.commit(BRANCH).as_ref() != Some(&about.commit) {
        let path = cache.reference(BRANCH);
        make_folder_of(&path)?;
        write_atomically(&path, |out| out.write_all(about.commit.as_bytes()))?;
    }
    Ok(about.commit)
}

/// Whether a switch in the environment is on.
pub(super) fn is_on(name: &str) -> bool {
    variable(name).is_some_and(|value| matches!(value.to_lowercase().as_str(), "1" | "on" | "yes" | "true"))
}

fn download(client: Client, about: &About, blob: &Path, label: &str) -> Result<()> {
    // A file with no name is gone however the process ends, and two processes can't meet in it.
    let mut nameless =
        tempfile::tempfile_in(make_folder_of(blob)?).map_err(|cause| Error::io(blob, &cause))?;
    let (bar, about, path) = (progress_bar(label, about.size), about.clone(), blob.to_owned());
    let shown = bar.clone();
    let received = interruptibly(move |is_wanted| {
        receive(shown.wrap_read(client.contents()?), &about, &mut nameless, &path, is_wanted)
            .map(|()| nameless)
    });
    bar.finish_and_clear();
    let mut whole = received?;
    write_atomically(blob, |out| whole.rewind().and_then(|()| io::copy(&mut whole, out)).map(drop))
}

/// Copies `source` to `out`, which is to become `path`, and checks its size and its hash.
fn receive(
    mut source: impl Read,
    about: &About,
    out: &mut File,
    path: &Path,
    is_wanted: &dyn Fn() -> bool,
) -> Result<()> {
    let (mut buffer, mut count, mut hash) = (vec![0; 1 << 16], 0, hasher(about));
    while is_wanted() && about.size.is_none_or(|size| count <= size) {
        let chunk = match source.read(&mut buffer) {
            Ok(0) => break,
            Ok(len) => &buffer[..len],
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
            Err(cause) => {
                bail!(Io, "it broke off after {count} bytes: {cause}"; "check the network, and try again")
            }
        };
        hash.iter_mut().for_each(|hash| hash.update(chunk));
        out.write_all(chunk).map_err(|cause| Error::io(path, &cause))?;
        count += chunk.len() as u64;
    }
    let size = about.size.unwrap_or(count);
    ensure!(count == size, Io, "{count} bytes arrived, but the file has {size}"; "try again");
    let hex =
        hash.map(|hash| hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<String>());
    ensure!(hex.is_none_or(|hex| hex.eq_ignore_ascii_case(&about.etag)), Io,
        "what arrived doesn't have the file's hash"; "try again, and check any proxy");
    Ok(())
}

/// Large files are named by their SHA-256, and small ones as Git names them.
fn hasher(about: &About) -> Option<digest::Context> {
    match about.etag.len() {
        _ if !about.etag.bytes().all(|digit| digit.is_ascii_hexdigit()) => None,
        64 => Some(digest::Context::new(&digest::SHA256)),
        40 => {
            let mut hash = digest::Context::new(&digest::SHA1_FOR_LEGACY_USE_ONLY);
            hash.update(format!("blob {}\0", about.size?).as_bytes());
            Some(hash)
        }
        _ => None,
    }
}

/// It draws itself on standard error, if that is a terminal.
fn progress_bar(label: &str, size: Option<u64>) -> ProgressBar {
    match ProgressStyle::with_template(TEMPLATE) {
        Ok(style) if !is_on("HF_HUB_DISABLE_PROGRESS_BARS") => ProgressBar::new(size.unwrap_or(0))
            .with_style(style)
            .with_message(crate::text::printable(label))
            .with_finish(ProgressFinish::AndClear),
        _ => ProgressBar::hidden(),
    }
}

/// Runs `work` on another thread, so that this one can answer Ctrl-C while the network is silent.
///
/// `work` is told how to ask whether its result is still wanted.
fn interruptibly<T: Send + 'static>(
    work: impl FnOnce(&dyn Fn() -> bool) -> Result<T> + Send + 'static,
) -> Result<T> {
    let ((sender, receiver), waiting) = (mpsc::channel(), Arc::new(()));
    let watched = Arc::downgrade(&waiting);
    let started =
        std::thread::Builder::new().spawn(move || sender.send(work(&|| watched.strong_count() > 0)).is_ok());
    started.map_err(|cause| error!(Io, "can't start a thread: {cause}"))?;
    loop {
        match receiver.recv_timeout(POLL_INTERVAL) {
            Ok(result) => return result,
            Err(RecvTimeoutError::Timeout) => interrupt::check()?,
            Err(RecvTimeoutError::Disconnected) => bail!(Internal, "a download stopped unexpectedly"),
        }
    }
}

/// Makes `snapshot` a link to `blob`, which is at `relative` from it; or a copy, where there are no links.
fn link(blob: &Path, relative: &Path, snapshot: &Path) -> Result<()> {
    #[cfg(unix)]
    use std::os::unix::fs::symlink;
    #[cfg(windows)]
    use std::os::windows::fs::symlink_file as symlink;

    make_folder_of(snapshot)?;
    if snapshot.is_file() {
        return Ok(());
    }
    // What is there leads to a blob that is gone. Another process may also link at the same time.
    let _ = fs::remove_file(snapshot);
    if symlink(relative, snapshot).is_ok() || snapshot.is_file() {
        return Ok(());
    }
    write_atomically(snapshot, |out| io::copy(&mut File::open(blob)?, out).map(drop))
}

fn make_folder_of(path: &Path) -> Result<&Path> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)
        .map_err(|cause| Error::io(folder, &cause).help("set HF_HOME to a folder that you can write"))?;
    Ok(folder)
}
