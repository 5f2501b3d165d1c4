//! The binary files of CIFAR-10 and CIFAR-100.

use std::path::Path;

use tenon_tensor::{Context, Error, Result, error};

use super::{Part, Splits};
use crate::dataset::Inputs;
use crate::files::{Listing, name_of};
use crate::picture::Picture;

const SIDE: usize = 32;
const PLANE: usize = SIDE * SIDE;
const CIFAR_10: &str = "airplane automobile bird cat deer dog frog horse ship truck";

/// A record is its labels, of which the last is the finest, and then planes of red, green and blue.
#[derive(Clone, Copy)]
struct Edition {
    label_bytes: usize,
    classes: usize,
    names_file: &'static str,
}

const EDITIONS: [Edition; 2] = [
    Edition { label_bytes: 1, classes: 10, names_file: "batches.meta.txt" },
    Edition { label_bytes: 2, classes: 100, names_file: "fine_label_names.txt" },
];

impl Edition {
    fn of(bytes: &[u8]) -> Result<Self> {
        EDITIONS.into_iter().find(|edition| edition.holds(bytes)).ok_or_else(|| {
            error!(Input, "this is not a whole CIFAR-10 or CIFAR-100 file"; "download the binary version again")
        })
    }

    fn holds(self, bytes: &[u8]) -> bool {
        bytes.len().is_multiple_of(self.label_bytes + 3 * PLANE)
            && self.records(bytes).all(|(label, _)| label < self.classes)
    }

    fn records(self, bytes: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
        let records = bytes.chunks_exact(self.label_bytes + 3 * PLANE);
        records.map(move |record| (record[self.label_bytes - 1].into(), &record[self.label_bytes..]))
    }

    fn names(self, beside: &Path) -> Vec<String> {
        let listed = std::fs::read_to_string(beside.with_file_name(self.names_file));
        let text =
            listed.unwrap_or_else(|_| if self.classes == 10 { CIFAR_10.into() } else { String::new() });
        text.split_whitespace().map(String::from).collect()
    }
}

pub(super) fn find(listing: &Listing) -> Vec<(Part, &Path)> {
    let part = |path: &Path| match name_of(path).strip_suffix(".bin")? {
        "test_batch" | "test" => Some(Part::Test),
        stem => (stem == "train" || stem.starts_with("data_batch_")).then_some(Part::Train),
    };
    listing.files.iter().filter_map(|path| Some((part(path)?, path.as_path()))).collect()
}

pub(super) fn open(files: &[(Part, &Path)]) -> Result<Splits> {
    let (mut parts, mut names) = (Vec::new(), Vec::new());
    for part in [Part::Train, Part::Test] {
        let (mut pictures, mut labels) = (Vec::new(), Vec::new());
        for (_, path) in files.iter().filter(|(own, _)| *own == part) {
            let bytes = std::fs::read(path).map_err(|error| Error::io(path, &error))?;
            let edition = Edition::of(&bytes).at(|| path.display())?;
            for (label, planes) in edition.records(&bytes) {
                let pixels = (0..3 * PLANE).map(|at| planes[at % 3 * PLANE + at / 3]).collect();
                pictures.push(Picture { height: SIDE, width: SIDE, channels: 3, pixels });
                labels.push(label);
            }
            names = edition.names(path);
        }
        parts.push((part, Inputs::Pictures(pictures), labels));
    }
    Ok(Splits::by_number(parts, names))
}
