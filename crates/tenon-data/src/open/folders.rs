//! A folder of pictures for each class.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use tenon_tensor::{Error, Result, error};

use super::{ACCEPTED, Part, Splits};
use crate::dataset::Inputs;
use crate::files::{Listing, name_of, pictures_outside};
use crate::picture::is_picture;

/// The folders that are parts of a dataset. One such name among others is a class: a train is also a vehicle.
pub(super) fn find_parts(listing: &Listing) -> Vec<(Part, &Path)> {
    let named =
        listing.folders.iter().filter_map(|path| Some((Part::named(&name_of(path))?, path.as_path())));
    let mut parts: Vec<_> = named.collect();
    parts.sort();
    parts.dedup_by_key(|(part, _)| *part);
    if parts.len() == 1 && listing.folders.len() > 1 { Vec::new() } else { parts }
}

pub(super) fn open(folders: &[(Part, &Path)]) -> Result<Splits> {
    let (mut parts, mut classes, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    for &(part, folder) in folders {
        let listing = Listing::of(folder)?;
        let (paths, labels) = read_classes(folder, &listing, &mut warnings)?;
        let loose = listing.files.iter().filter(|file| is_picture(file)).count();
        if paths.is_empty() {
            let problem = no_classes(&listing, loose).at(folder.display());
            // Competitions ship a test folder without labels, which must not stop training.
            if parts.is_empty() {
                return Err(problem);
            }
            warnings.push(format!("{}, so it is not used", problem.message()));
            continue;
        }
        if loose > 0 {
            warnings.push(format!(
                "{}: pictures outside the class folders are not used: {loose}",
                folder.display()
            ));
        }
        classes.extend(listing.folders.iter().map(|class| name_of(class)));
        parts.push((part, Inputs::Files(paths), labels));
    }
    let mut splits = Splits::by_name(parts, classes, false);
    splits.warnings = warnings;
    Ok(splits)
}

/// Every picture, and its class's name.
fn read_classes(
    folder: &Path,
    listing: &Listing,
    warnings: &mut Vec<String>,
) -> Result<(Vec<PathBuf>, Vec<String>)> {
    let (mut paths, mut labels) = (Vec::new(), Vec::new());
    for class in &listing.folders {
        // A class that is a link to elsewhere may hold a link back to the dataset.
        let pictures = pictures_outside(class, HashSet::from_iter(folder.canonicalize()))?;
        if pictures.is_empty() {
            warnings.push(format!("{}: this class folder has no pictures", class.display()));
        }
        labels.extend(std::iter::repeat_n(name_of(class), pictures.len()));
        paths.extend(pictures);
    }
    if let [only] = &listing.folders[..]
        && !paths.is_empty()
        && paths.iter().all(|path| path.parent() != Some(only))
    {
        warnings.push(format!(
            "{}: this is the only class; if its folders are the classes, name it instead",
            only.display()
        ));
    }
    Ok((paths, labels))
}

fn no_classes(listing: &Listing, loose: usize) -> Error {
    let named = |end: &str| listing.files.iter().find(|file| name_of(file).to_lowercase().ends_with(end));
    let problem = match loose {
        0 => error!(Input, "it holds no pictures"; "{ACCEPTED}"),
        _ => error!(Input, "its pictures are not in class folders, and have no labels";
            "make a folder for each class, such as cat/ and dog/, or give a CSV of paths and labels"),
    };
    if let Some(file) = named(".csv").or_else(|| named(".npz")) {
        problem.help(format!("if the data is in `{}`, name that file", file.display()))
    } else if named("batches.meta").is_some() {
        problem.help("this is CIFAR's Python version; download its binary version")
    } else {
        problem
    }
}
