//! Files from the Hugging Face Hub, kept where and how Python's `huggingface_hub` keeps them.

mod cache;
#[cfg(feature = "hub")]
mod client;
#[cfg(feature = "hub")]
mod download;

use std::path::PathBuf;

use tenon_tensor::{Error, ErrorKind, Result, bail, ensure, error};

use self::cache::Cache;

const BRANCH: &str = "main";

/// A repository of models.
pub(crate) struct Repository {
    name: String,
    cache: Cache,
}

impl Repository {
    /// `name` is `OWNER/REPO`.
    pub(crate) fn new(name: &str) -> Result<Self> {
        ensure!(name.split('/').all(is_word) && !name.contains("--"), Input, "`{name}` can't be a repository's name";
            "write OWNER/REPO, as in the address of its page");
        Ok(Self { name: name.into(), cache: Cache::new(name)? })
    }

    /// The repository and the file in `OWNER/REPO/FILE`.
    pub(crate) fn holding(address: &str) -> Result<(Self, &str)> {
        let [owner, name, file] = address.trim_start_matches('/').splitn(3, '/').collect::<Vec<_>>()[..]
        else {
            bail!(Input, "this names no file"; "write hf:OWNER/REPO/FILE, as in hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx")
        };
        Ok((Self::new(&format!("{owner}/{name}"))?, file))
    }

    /// The path of a file's latest version, and its commit. Where the hub fails, the cached version serves.
    pub(crate) fn latest(&self, file: &str) -> Result<(PathBuf, String)> {
        check_name(file)?;
        let commit = match self.download(BRANCH, file) {
            Err(error) if error.kind() != ErrorKind::Interrupted => self.cached_commit(file).ok_or(error)?,
            other => other?,
        };
        Ok((self.cache.snapshot(&commit, file), commit))
    }

    /// The path of a file as it is in `commit`.
    pub(crate) fn at(&self, commit: &str, file: &str) -> Result<PathBuf> {
        check_name(file)?;
        let path = self.cache.snapshot(commit, file);
        if !path.is_file() {
            self.download(commit, file)?;
        }
        Ok(path)
    }

    /// The commit at which the branch was last seen, if the cache holds `file` from it.
    pub(crate) fn cached_commit(&self, file: &str) -> Option<String> {
        self.cache.commit(BRANCH).filter(|commit| self.cache.snapshot(commit, file).is_file())
    }

    #[cfg(feature = "hub")]
    fn download(&self, revision: &str, file: &str) -> Result<String> {
        match ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"].into_iter().find(|name| download::is_on(name)) {
            Some(name) => Err(self
                .not_cached(file, &format!("{name} keeps Tenon offline"))
                .help(format!("unset {name}"))),
            None => download::fetch(self, revision, file),
        }
    }

    #[cfg(not(feature = "hub"))]
    fn download(&self, _revision: &str, file: &str) -> Result<String> {
        Err(self
            .not_cached(file, "this build of Tenon can't download")
            .help("build it with the feature `hub`"))
    }

    fn not_cached(&self, file: &str, reason: &str) -> Error {
        error!(Io, "`{file}` of {} is not in the cache, and {reason}", self.name)
    }
}

/// A file's name comes from a user or a model, and becomes a path inside the cache.
fn check_name(file: &str) -> Result<()> {
    let is_plain = |part: &str| !matches!(part, "" | "." | "..") && !part.contains(['\\', ':', '\0']);
    ensure!(file.split('/').all(is_plain), Input, "`{file}` is not the name of a file inside a repository");
    Ok(())
}

/// Whether `text` is safe as one part of a path or an address.
fn is_word(text: &str) -> bool {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
    (1..=128).contains(&text.len()) && text.chars().all(is_allowed) && !text.starts_with('.')
}

/// An environment variable, unless it is empty.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}
