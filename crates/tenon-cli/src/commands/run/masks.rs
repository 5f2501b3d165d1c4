//! Where each picture's mask is written.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use tenon::data::{Mask, list_pictures};
use tenon::{Error, Result};
use tenon_tensor::{bail, ensure};

use super::ends_in;

/// Whether `out` names a folder or a PNG file.
pub(super) fn can_go_to(out: &Path) -> bool {
    let ends_in_slash = out.to_string_lossy().ends_with(std::path::is_separator);
    ends_in(out, "png") || out.is_dir() || out.extension().is_none() || ends_in_slash
}

/// The file of each picture's mask, by the picture's path.
#[derive(Default)]
pub(super) struct MaskFiles(HashMap<PathBuf, PathBuf>);

impl MaskFiles {
    /// In the folder `out`, a mask has its picture's name, below the folders that the picture has in an input.
    pub(super) fn plan(inputs: &[PathBuf], out: &Path) -> Result<Self> {
        let (is_file, mut pictures) = (ends_in(out, "png") && !out.is_dir(), HashMap::new());
        for input in inputs {
            let (root, found) = match input.is_dir() {
                true => (input.as_path(), list_pictures(input)?),
                false => (input.parent().unwrap_or(input), vec![input.clone()]),
            };
            for picture in found {
                let name = picture.strip_prefix(root).unwrap_or(&picture).with_extension("png");
                let file = if is_file { out.to_owned() } else { out.join(name) };
                if let Some(other) =
                    pictures.insert(file.clone(), picture.clone()).filter(|other| *other != picture)
                {
                    let fix = if is_file {
                        "name a folder with `--out`"
                    } else {
                        "run them one at a time, or rename one"
                    };
                    bail!(Input, "the masks of `{}` and `{}` would both be `{}`", other.display(), picture.display(), file.display(); "{fix}");
                }
            }
        }
        let real: HashSet<_> = pictures.values().flat_map(|picture| picture.canonicalize()).collect();
        for file in pictures.keys() {
            let is_picture = file.canonicalize().is_ok_and(|file| real.contains(&file));
            ensure!(!is_picture, Input, "{}: a mask would overwrite this picture", file.display(); "name another folder with `--out`");
        }
        Ok(Self(pictures.into_iter().map(|(file, picture)| (picture, file)).collect()))
    }

    pub(super) fn of(&self, picture: &Path) -> Option<&Path> {
        self.0.get(picture).map(PathBuf::as_path)
    }

    /// Writes the mask of `picture`, if it has a file.
    pub(super) fn save(&self, picture: &Path, mask: &Mask) -> Result<()> {
        let Some((file, folder)) = self.of(picture).and_then(|file| Some((file, file.parent()?))) else {
            return Ok(());
        };
        std::fs::create_dir_all(folder).map_err(|error| Error::io(folder, &error))?;
        mask.save(file)
    }
}
