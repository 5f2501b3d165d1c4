//! Working out what a path holds.

mod arrays;
mod cifar;
mod columns;
mod folders;
mod idx;
mod labels;
mod masks;
mod numbers;
mod paths;
mod sheet;
mod table;
mod tags;
mod texts;

use std::path::Path;
use std::sync::Arc;

use tenon_tensor::{Context, Error, Result, ensure, error};

pub use self::masks::holds_masks;
pub use self::sheet::decode_text;
pub use self::texts::{read_bare_texts, read_texts};
use crate::dataset::{Classes, Inputs};
use crate::files::{Listing, name_of};
use crate::names::listed;
use crate::options::Counter;
use crate::picture::is_picture;
use crate::{DataOptions, Dataset, Task};

/// The parts of a dataset that a path holds. At least one is there, none is empty, and they share their classes.
#[derive(Clone, Debug, Default)]
pub struct Splits {
    /// The part to train on, or everything if the data has no parts.
    pub train: Option<Dataset>,
    /// The part to choose the best epoch by.
    pub validation: Option<Dataset>,
    /// The part to report on.
    pub test: Option<Dataset>,
    /// What the user should hear of, such as an empty class folder.
    pub warnings: Vec<String>,
}

impl Splits {
    /// The part to train on.
    pub fn for_training(&self) -> Result<Dataset> {
        let missing =
            || error!(Input, "the data has no training part"; "name the folder or file to train on");
        self.train.clone().ok_or_else(missing)
    }

    /// The test part, or else the validation part, or else all there is.
    pub fn for_evaluation(&self) -> Result<Dataset> {
        let found = self.test.as_ref().or(self.validation.as_ref()).or(self.train.as_ref());
        found.cloned().ok_or_else(|| error!(Input, "it holds no samples"; "{ACCEPTED}"))
    }

    fn slot(&mut self, part: Part) -> &mut Option<Dataset> {
        match part {
            Part::Train => &mut self.train,
            Part::Validation => &mut self.validation,
            Part::Test => &mut self.test,
        }
    }

    fn set(&mut self, part: Part, dataset: Dataset) {
        *self.slot(part) = Some(dataset).filter(|dataset| !dataset.is_empty());
    }

    /// The samples of `all`, each in its part. One that has none is left out.
    fn of(all: &Dataset, parts: impl Iterator<Item = Option<Part>> + Clone, warnings: Vec<String>) -> Self {
        let mut splits = Self { warnings, ..Self::default() };
        for part in [Part::Train, Part::Validation, Part::Test] {
            let own =
                parts.clone().enumerate().filter_map(|(index, own)| (own == Some(part)).then_some(index));
            splits.set(part, all.subset(own.collect()));
        }
        splits
    }

    /// Parts whose samples are labelled by name, with the sorted names of all parts, and `also`, as classes.
    fn by_name(parts: Vec<(Part, Inputs, Vec<String>)>, also: Vec<String>, may_be_numbers: bool) -> Self {
        let labels = parts.iter().flat_map(|(_, _, labels)| labels).chain(&also);
        let (classes, mut splits) = (Arc::new(Classes::sorted(labels, may_be_numbers)), Self::default());
        for (part, inputs, labels) in parts {
            let labels = labels.iter().map(|label| classes.position(label)).collect();
            splits.set(part, Dataset::labelled(inputs, labels, classes.clone()));
        }
        splits
    }

    /// For each part that has classes or labels which the training part lacks, where the first is.
    fn never_trained(&self) -> Vec<String> {
        let Some(train) = &self.train else { return Vec::new() };
        let (trained, samples) = (train.counts(), if train.has_pictures() { "pictures" } else { "samples" });
        let warning = |part: &Dataset| {
            let counts = part.counts();
            let unseen: Vec<_> =
                (0..counts.len()).filter(|&at| counts[at] > 0 && trained.get(at) == Some(&0)).collect();
            let names = listed(unseen.iter().map(|&at| &part.names()[at]));
            Some(
                part.blame(
                    part.first_of(&unseen)?,
                    error!(Input, "there are no training {samples} of {names}"),
                )
                .message(),
            )
        };
        [&self.validation, &self.test].into_iter().flatten().filter_map(warning).collect()
    }

    /// Parts whose samples are labelled by position. `names` are used if there are enough of them.
    fn by_number(parts: Vec<(Part, Inputs, Vec<usize>)>, names: Vec<String>) -> Self {
        let count = parts.iter().flat_map(|(_, _, labels)| labels).max().map_or(0, |last| last + 1);
        let numbered = names.len() < count;
        let names = if numbered { (0..count).map(|label| label.to_string()).collect() } else { names };
        let (classes, mut splits) = (Arc::new(Classes { names, numbered }), Self::default());
        for (part, inputs, labels) in parts {
            splits.set(part, Dataset::labelled(inputs, labels, classes.clone()));
        }
        splits
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Train,
    Validation,
    Test,
}

impl Part {
    fn named(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "train" | "training" => Some(Self::Train),
            "val" | "valid" | "validation" => Some(Self::Validation),
            "test" | "testing" => Some(Self::Test),
            _ => None,
        }
    }
}

const ACCEPTED: &str = "give a folder with a folder of pictures for each class, a folder with images/ and masks/, \
    a CSV of paths or texts and their labels, an .npz, or CIFAR's or MNIST's binary files";

impl Dataset {
    /// Finds the samples in a folder of class folders, a folder with `images` and `masks`, a folder of `train`,
    /// `val` and `test` folders, a CSV of paths or texts and labels, an `.npz`, or CIFAR's or MNIST's files.
    ///
    /// Masks are read, to find their classes. No picture file is decoded yet.
    pub fn open(path: &Path) -> Result<Splits> {
        Self::open_with(path, &DataOptions::default(), |_, _| Ok(()))
    }

    /// Like [`open`](Self::open), with the targets read as `options` say.
    ///
    /// `progress` gets the number of masks that have been read, and their total; an error from it stops the work.
    pub fn open_with(
        path: &Path,
        options: &DataOptions,
        mut progress: impl FnMut(usize, usize) -> Result<()>,
    ) -> Result<Splits> {
        let found = path.metadata().map_err(|error| Error::io(path, &error))?;
        let open = if found.is_dir() { open_folder } else { open_file };
        let mut splits = open(path, options, &mut progress)?;
        let some = splits.for_evaluation().at(|| path.display())?;
        ensure!(options.group_by.is_none() || some.groups().is_some(), Input, "{}: it has no columns to group by", path.display();
            "list the samples in a CSV, with a column for the group");
        ensure!(options.columns.is_empty() || some.is_listed(), Input, "{}: it has no columns to choose from", path.display();
            "leave out `--columns`, or give a CSV");
        splits.warnings.extend(splits.never_trained());
        Ok(splits)
    }
}

fn open_folder(path: &Path, options: &DataOptions, progress: Counter) -> Result<Splits> {
    let listing = Listing::of(path)?;
    // Unpacking an archive often leaves the data one folder down.
    let below =
        if let [only] = &listing.folders[..] { Some((only.as_path(), Listing::of(only)?)) } else { None };
    for (root, listing) in
        [(path, &listing)].into_iter().chain(below.as_ref().map(|(root, listing)| (*root, listing)))
    {
        let pairs = if options.task == Some(Task::Classify) { Vec::new() } else { masks::find(listing)? };
        if !pairs.is_empty() {
            return masks::open(root, &pairs, options, progress);
        }
        if let Some(splits) = open_known_layout(listing)? {
            return Ok(splits);
        }
    }
    folders::open(&[(Part::Train, path)])
}

fn open_known_layout(listing: &Listing) -> Result<Option<Splits>> {
    let (cifar, idx, parts) = (cifar::find(listing), idx::find(listing), folders::find_parts(listing));
    let mut splits = match () {
        () if !parts.is_empty() => folders::open(&parts)?,
        () if !cifar.is_empty() => return cifar::open(&cifar).map(Some),
        () if !idx.is_empty() => return idx::open(&idx).map(Some),
        () => return Ok(None),
    };
    let unused = listing.folders.iter().filter(|folder| parts.iter().all(|(_, used)| used != folder));
    splits.warnings.extend(unused.map(|folder| format!("{}: this folder is not used", folder.display())));
    Ok(Some(splits))
}

fn open_file(path: &Path, options: &DataOptions, progress: Counter) -> Result<Splits> {
    let name = name_of(path).to_lowercase();
    let refusal = match name.rsplit_once('.').map_or("", |(_, extension)| extension) {
        _ if !path.is_file() => error!(Input, "this is neither a file nor a folder"; "{ACCEPTED}"),
        "csv" | "tsv" | "txt" => return table::open(path, options, progress),
        "npz" => return arrays::open(path, options),
        "bin" => return cifar::open(&[(Part::Train, path)]),
        _ if name.contains("ubyte") => return idx::open(&[(Part::Train, path)]),
        "npy" => {
            error!(Input, "one array has no targets"; "save both with `numpy.savez(file, input=x, y=y)`")
        }
        "zip" | "tar" | "gz" | "tgz" | "7z" | "rar" => error!(Input, "this is an archive"; "unpack it first"),
        "xlsx" | "xls" | "ods" => error!(Input, "this is a spreadsheet"; "save it as CSV"),
        _ if is_picture(path) => error!(Input, "this is one picture, with no label"; "{ACCEPTED}"),
        _ => error!(Input, "this is not a dataset that Tenon knows"; "{ACCEPTED}"),
    };
    Err(refusal.at(path.display()))
}
