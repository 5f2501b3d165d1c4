//! A record of the files that the demo wrote, so that it never overwrites any other.

use std::fs::{self, OpenOptions};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use tenon_tensor::{Error, Result, Rng, error};

const LEDGER: &str = ".tenon-demo";

/// A line for each file as it was written: a hash of its contents, and its name within the folder.
pub(super) struct Ledger {
    folder: PathBuf,
    lines: String,
}

impl Ledger {
    pub(super) fn open(folder: &Path) -> Self {
        Self { folder: folder.into(), lines: fs::read_to_string(folder.join(LEDGER)).unwrap_or_default() }
    }

    /// Fails unless `name` is free, or is still as the demo wrote it.
    pub(super) fn check(&self, name: &str) -> Result<()> {
        let path = self.folder.join(name);
        match path.symlink_metadata() {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
            Err(cause) => Err(Error::io(&path, &cause)),
            Ok(found) if found.is_file() && self.lines.contains(&self.line(name)?) => Ok(()),
            Ok(_) => Err(error!(Input, "the demo didn't write this, and won't overwrite it"; "choose another folder with `--out`")
                .at(path.display())),
        }
    }

    /// Lets `write` make the file `name`, and records it.
    pub(super) fn write(&self, name: &str, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let (path, ledger) = (self.folder.join(name), self.folder.join(LEDGER));
        let parent = path.parent().unwrap_or(&self.folder);
        fs::create_dir_all(parent).map_err(|cause| Error::io(parent, &cause))?;
        write(&path)?;
        let line = self.line(name)?;
        if self.lines.contains(&line) {
            return Ok(());
        }
        let file = OpenOptions::new().create(true).append(true).open(&ledger);
        file.and_then(|mut file| file.write_all(line.as_bytes())).map_err(|cause| Error::io(&ledger, &cause))
    }

    fn line(&self, name: &str) -> Result<String> {
        let path = self.folder.join(name);
        let bytes = fs::read(&path).map_err(|cause| Error::io(&path, &cause))?;
        // The standard hasher may change from one release to the next, and this doesn't.
        let hash = bytes.into_iter().fold(0, |hash, byte| Rng::new(&[hash ^ u64::from(byte)]).bits());
        Ok(format!("{hash:016x} {name}\n"))
    }
}
