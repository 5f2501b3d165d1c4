//! Listing folders without their junk.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use tenon_tensor::{Error, Result};

use crate::names::composed;
use crate::picture::is_picture;

/// What systems and tools leave behind, besides names that start with a dot.
const JUNK: &[&str] = &[
    "__MACOSX",
    "__pycache__",
    "Thumbs.db",
    "@eaDir",
    "$RECYCLE.BIN",
    "System Volume Information",
    "lost+found",
];

/// What a folder holds, sorted by name.
#[derive(Default)]
pub(crate) struct Listing {
    pub folders: Vec<PathBuf>,
    /// With links that lead nowhere, so that they are reported when they are read.
    pub files: Vec<PathBuf>,
}

impl Listing {
    /// Leaves out junk, and links back to a folder above.
    pub fn of(folder: &Path) -> Result<Self> {
        let failed = |error| Error::io(folder, &error);
        let real = folder.canonicalize().map_err(failed)?;
        let mut listing = Self::default();
        for entry in folder.read_dir().map_err(failed)? {
            let entry = entry.map_err(failed)?;
            let (path, kind) = (entry.path(), entry.file_type().map_err(failed)?);
            let name = name_of(&path);
            let loops = kind.is_symlink() && path.canonicalize().is_ok_and(|target| real.starts_with(target));
            if loops || name.starts_with('.') || JUNK.iter().any(|junk| junk.eq_ignore_ascii_case(&name)) {
                continue;
            }
            let is_folder = kind.is_dir() || kind.is_symlink() && path.is_dir();
            if is_folder { &mut listing.folders } else { &mut listing.files }.push(path);
        }
        for paths in [&mut listing.folders, &mut listing.files] {
            paths.sort_by_cached_key(|path| (name_of(path), path.clone()));
        }
        Ok(listing)
    }
}

/// The last part of a path as text. Bytes that aren't UTF-8 are escaped, so that names stay distinct.
pub(crate) fn name_of(path: &Path) -> String {
    let chunks = path.file_name().unwrap_or_default().as_encoded_bytes().utf8_chunks();
    chunks.map(|chunk| format!("{}{}", composed(chunk.valid()), chunk.invalid().escape_ascii())).collect()
}

/// Every picture in a folder and the folders below it, in sorted order, without hidden files and junk.
pub fn list_pictures(folder: &Path) -> Result<Vec<PathBuf>> {
    pictures_outside(folder, HashSet::new())
}

/// Like [`list_pictures`], but never enters the folders whose real paths are `seen`.
pub(crate) fn pictures_outside(folder: &Path, mut seen: HashSet<PathBuf>) -> Result<Vec<PathBuf>> {
    let (mut pictures, mut pending) = (Vec::new(), vec![folder.to_owned()]);
    while let Some(folder) = pending.pop() {
        if seen.insert(folder.canonicalize().map_err(|error| Error::io(&folder, &error))?) {
            let listing = Listing::of(&folder)?;
            pictures.extend(listing.files.into_iter().filter(|file| is_picture(file)));
            pending.extend(listing.folders.into_iter().rev());
        }
    }
    Ok(pictures)
}
