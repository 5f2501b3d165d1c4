//! The cache's layout: `blobs/HASH` holds a file, `snapshots/COMMIT/NAME` links to it, `refs/BRANCH` names a commit.

use std::fs;
use std::path::PathBuf;

use tenon_tensor::{Result, error};

use super::{is_word, variable};

/// One repository's folder.
pub(super) struct Cache(pub(super) PathBuf);

impl Cache {
    pub(super) fn new(repository: &str) -> Result<Self> {
        let root = path_in("HF_HUB_CACHE")
            .or_else(|| path_in("HUGGINGFACE_HUB_CACHE"))
            .or_else(|| Some(home()?.join("hub")));
        let root =
            root.ok_or_else(|| error!(Io, "there is no home folder to keep downloads in"; "set HF_HOME"))?;
        Ok(Self(root.join(format!("models--{}", repository.replace('/', "--")))))
    }

    pub(super) fn snapshot(&self, commit: &str, file: &str) -> PathBuf {
        self.0.join("snapshots").join(commit).join(file)
    }

    pub(super) fn reference(&self, branch: &str) -> PathBuf {
        self.0.join("refs").join(branch)
    }

    pub(super) fn commit(&self, branch: &str) -> Option<String> {
        Some(fs::read_to_string(self.reference(branch)).ok()?.trim().to_owned())
            .filter(|commit| is_word(commit))
    }
}

/// The folder of the cache and the token.
pub(super) fn home() -> Option<PathBuf> {
    let caches = || path_in("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
    path_in("HF_HOME").or_else(|| Some(caches()?.join("huggingface")))
}

/// The path in an environment variable, where `~` is the user's home.
pub(super) fn path_in(name: &str) -> Option<PathBuf> {
    let path = PathBuf::from(variable(name)?);
    path.strip_prefix("~").map_or(Some(path.clone()), |rest| Some(std::env::home_dir()?.join(rest)))
}
