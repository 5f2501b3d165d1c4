//! A folder of pictures and a folder of masks, paired by their names.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tenon_tensor::{Context, Error, Result, bail, ensure, error};

use super::folders::find_parts;
use super::{Part, Splits, decode_text};
use crate::dataset::{Inputs, Targets};
use crate::files::{Listing, list_pictures, name_of};
use crate::mask::Masks;
use crate::names::{composed, folded};
use crate::options::Counter;
use crate::picture::has_picture_extension;
use crate::{DataOptions, Dataset};

/// The likeliest first.
const PICTURE_FOLDERS: &[&str] = &["images", "image", "imgs", "img", "pictures", "jpegimages"];
const MASK_FOLDERS: &[&str] = &["masks", "mask", "segmentationclass", "annotations", "labels"];

/// What a mask's name may add to its picture's, after `_`, `-` or `.`.
const MASK_ENDINGS: &[&str] = &["mask", "seg", "segmentation", "gt", "label"];

const NAMES_FILE: &str = "classes.txt";

/// The folders of one part of a dataset.
pub(super) struct Pair {
    part: Part,
    pictures: PathBuf,
    /// A test part may have none.
    masks: Option<PathBuf>,
}

fn named<'a>(listing: &'a Listing, names: &[&str]) -> Option<&'a PathBuf> {
    names.iter().find_map(|name| listing.folders.iter().find(|path| name_of(path).eq_ignore_ascii_case(name)))
}

/// Finds `images/` beside `masks/`, with the parts either above or below them.
pub(super) fn find(listing: &Listing) -> Result<Vec<Pair>> {
    let mut pairs = Vec::new();
    if let Some((pictures, masks)) = named(listing, PICTURE_FOLDERS).zip(named(listing, MASK_FOLDERS)) {
        let (of_pictures, of_masks) = (Listing::of(pictures)?, Listing::of(masks)?);
        let mask_parts = find_parts(&of_masks);
        for (part, pictures) in find_parts(&of_pictures).into_iter().filter(|_| !mask_parts.is_empty()) {
            let masks = mask_parts.iter().find(|(own, _)| *own == part).map(|&(_, masks)| masks.into());
            pairs.push(Pair { part, pictures: pictures.into(), masks });
        }
        let whole = Pair { part: Part::Train, pictures: pictures.clone(), masks: Some(masks.clone()) };
        return Ok(if pairs.is_empty() { vec![whole] } else { pairs });
    }
    for (part, folder) in find_parts(listing) {
        let inside = Listing::of(folder)?;
        let pictures = named(&inside, PICTURE_FOLDERS).map_or(folder, PathBuf::as_path).to_owned();
        let masks = named(&inside, MASK_FOLDERS).filter(|_| pictures != folder).cloned();
        pairs.push(Pair { part, pictures, masks });
    }
    Ok(if pairs.iter().any(|pair| pair.masks.is_some()) { pairs } else { Vec::new() })
}

/// Whether a folder is laid out as pictures and their masks.
#[doc(hidden)]
pub fn holds_masks(folder: &Path) -> bool {
    let pairs = Listing::of(folder).and_then(|listing| find(&listing)).unwrap_or_default();
    pairs
        .iter()
        .flat_map(|pair| &pair.masks)
        .any(|masks| list_pictures(masks).is_ok_and(|found| !found.is_empty()))
}

pub(super) fn open(
    root: &Path,
    folders: &[Pair],
    options: &DataOptions,
    progress: Counter,
) -> Result<Splits> {
    let (mut files, mut parts, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    for Pair { part, pictures, masks } in folders {
        let Some(masks) = masks else {
            warnings.push(format!("{}: it has no masks, so it is not used", pictures.display()));
            continue;
        };
        files.extend(paired(pictures, masks)?);
        parts.resize(files.len(), *part);
    }
    let targets = read(root, &files, options, progress, &mut warnings)?;
    let all = Dataset::new(Inputs::Files(files.into_iter().map(|(picture, _)| picture).collect()), targets);
    Ok(Splits::of(&all, parts.into_iter().map(Some), warnings))
}

/// The targets for pairs of a picture and its mask. A file in `root` may name the classes.
pub(super) fn read(
    root: &Path,
    files: &[(PathBuf, PathBuf)],
    options: &DataOptions,
    progress: Counter,
    warnings: &mut Vec<String>,
) -> Result<Targets> {
    let mut masks = Masks::survey(files, options.ignore, progress, warnings)?;
    let names = root.join(NAMES_FILE);
    if names.is_file() {
        let text = decode_text(&std::fs::read(&names).map_err(|error| Error::io(&names, &error))?);
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
        masks.rename(lines.map(composed).collect()).at(|| names.display())?;
    }
    Ok(Targets::Masks(masks.into()))
}

/// The pictures below a folder, by their paths from there without the extension, in any letter case.
fn by_stem(folder: &Path) -> Result<BTreeMap<String, PathBuf>> {
    let mut files = BTreeMap::<String, PathBuf>::new();
    for path in list_pictures(folder)? {
        let stem = path.strip_prefix(folder).unwrap_or(&path).with_extension("");
        if let Some(twin) = files.insert(folded(&stem.to_string_lossy()), path.clone()) {
            bail!(Input, "`{}` and `{}` have one name, and pictures and masks are paired by name", twin.display(), path.display();
                "rename or remove one");
        }
    }
    Ok(files)
}

fn paired(picture_folder: &Path, mask_folder: &Path) -> Result<Vec<(PathBuf, PathBuf)>> {
    let (pictures, masks) = (by_stem(picture_folder)?, by_stem(mask_folder)?);
    if masks.is_empty() {
        return Err(no_masks(mask_folder).at(mask_folder.display()));
    }
    // `1.jpg` may have `1.png`, `1_mask.png` or `1.jpg.png`.
    let picture_of = |stem: &str| {
        let shorter = stem.rsplit_once(['_', '-', '.']).filter(|(_, end)| {
            MASK_ENDINGS.contains(end) || has_picture_extension(Path::new(&format!("a.{end}")))
        });
        pictures.get(stem).or_else(|| pictures.get(shorter?.0))
    };
    let (mut pairs, mut orphans) = (BTreeMap::<&PathBuf, &PathBuf>::new(), Vec::new());
    for (stem, mask) in &masks {
        let Some(picture) = picture_of(stem) else {
            orphans.push(mask);
            continue;
        };
        if let Some(other) = pairs.insert(picture, mask) {
            bail!(Input, "`{}` and `{}` are both masks of `{}`", other.display(), mask.display(), picture.display(); "remove one");
        }
    }
    let more = |files: &[&PathBuf]| {
        if files.len() > 1 { format!(", nor have {} more", files.len() - 1) } else { String::new() }
    };
    ensure!(orphans.is_empty(), Input, "{}: this mask has no picture in `{}`{}", orphans[0].display(), picture_folder.display(), more(&orphans);
        "give a picture and its mask one name, such as 1.jpg and 1.png, or remove the mask");
    let bare: Vec<_> = pictures.values().filter(|picture| !pairs.contains_key(picture)).collect();
    ensure!(bare.is_empty(), Input, "{}: this picture has no mask in `{}`{}", bare[0].display(), mask_folder.display(), more(&bare);
        "add one, all of background if there is nothing to find, or remove the picture");
    Ok(pairs.into_iter().map(|(picture, mask)| (picture.clone(), mask.clone())).collect())
}

fn no_masks(folder: &Path) -> Error {
    let is_annotation = |file: &PathBuf| {
        [".txt", ".xml", ".json"].iter().any(|end| name_of(file).to_lowercase().ends_with(end))
    };
    match Listing::of(folder).is_ok_and(|listing| listing.files.iter().any(is_annotation)) {
        true => {
            error!(Input, "it holds boxes or outlines as text, as data for a detector does, and no masks";
            "draw outlines into PNG masks; a detector needs a loss of your own, with `tenon.Trainer` in Python")
        }
        false => {
            error!(Input, "it holds no masks"; "give a PNG for each picture, with a value for each class")
        }
    }
}
