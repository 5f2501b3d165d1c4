//! Samples and their targets. Any kind of input goes with any kind of target.

mod fingerprint;
mod split;
mod targets;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tenon_tensor::{DType, Error, Result, Tensor, bail, ensure};

pub use self::fingerprint::Fingerprint;
pub(crate) use self::targets::{Classes, Columns, Targets};
use crate::cache::{Cache, Key};
use crate::picture::{Fitted, Frame, Picture};
use crate::rows::gather;

const DEFAULT_CACHE_BYTES: usize = 1 << 30;

/// Keeps the streams of one seed apart.
pub(crate) enum Stream {
    Split = 1,
    Sample,
    Shuffle,
    Augment,
}

/// Where the inputs are.
pub(crate) enum Inputs {
    Files(Vec<PathBuf>),
    Pictures(Vec<Picture>),
    Arrays(Vec<(String, Tensor)>),
    Texts(Vec<Arc<str>>),
}

/// A picture at a model's scale, with its mask if it has one.
pub(crate) type Decoded = (Arc<Fitted>, Option<Arc<Fitted>>);

/// Pictures, texts or arrays, with a target for each. Clones and subsets share the data and the decoded pictures.
#[derive(Clone)]
pub struct Dataset {
    inputs: Arc<Inputs>,
    /// Each sample's place in all that subsets share.
    ids: Arc<[usize]>,
    targets: Targets,
    /// By id, a number that samples share if they must stay on one side of a split.
    groups: Option<Arc<[usize]>>,
    /// The table that lists the samples, and by id their lines in it.
    lines: Option<Arc<(PathBuf, Vec<usize>)>>,
    cache: Arc<Cache>,
}

impl Dataset {
    pub(crate) fn new(inputs: Inputs, targets: Targets) -> Self {
        let (ids, cache) = ((0..targets.rows()).collect(), Arc::new(Cache::new(DEFAULT_CACHE_BYTES)));
        Self { inputs: inputs.into(), ids, targets, groups: None, lines: None, cache }
    }

    pub(crate) fn labelled(inputs: Inputs, labels: Vec<usize>, classes: Arc<Classes>) -> Self {
        Self::new(inputs, Targets::Classes { labels: labels.into(), classes })
    }

    /// Pictures that have no targets. Zeros stand in for those.
    #[doc(hidden)]
    pub fn unlabelled(paths: Vec<PathBuf>) -> Result<Self> {
        let zeros = Tensor::zeros(DType::F32, &[paths.len()])?;
        Ok(Self::new(Inputs::Files(paths), Targets::Array(zeros)))
    }

    /// The same for texts.
    #[doc(hidden)]
    pub fn unlabelled_texts(texts: Vec<Arc<str>>) -> Result<Self> {
        let zeros = Tensor::zeros(DType::F32, &[texts.len()])?;
        Ok(Self::new(Inputs::Texts(texts), Targets::Array(zeros)))
    }

    /// The same samples, each of which a line of `table` stands for.
    pub(crate) fn listed_in(self, table: &Path, lines: Vec<usize>) -> Self {
        Self { lines: Some(Arc::new((table.into(), lines))), ..self }
    }

    pub(crate) fn is_listed(&self) -> bool {
        self.lines.is_some()
    }

    /// The number of samples.
    pub fn len(&self) -> usize {
        self.ids.len()
    }

    /// Whether it has no samples.
    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    /// Whether it holds pictures, which need preprocessing, and not arrays.
    pub fn has_pictures(&self) -> bool {
        matches!(*self.inputs, Inputs::Files(_) | Inputs::Pictures(_))
    }

    /// Whether it holds texts, which need a tokenizer.
    pub fn has_texts(&self) -> bool {
        matches!(*self.inputs, Inputs::Texts(_))
    }

    /// Each sample's text; none if it holds other inputs.
    #[doc(hidden)]
    pub fn texts(&self) -> Vec<&Arc<str>> {
        let Inputs::Texts(texts) = &*self.inputs else { return Vec::new() };
        self.ids.iter().map(|&id| &texts[id]).collect()
    }

    /// A sample's text, if it is one.
    pub fn text(&self, index: usize) -> Option<&str> {
        let Inputs::Texts(texts) = &*self.inputs else { return None };
        Some(&texts[*self.ids.get(index)?])
    }

    /// The file that a sample comes from, if it has one of its own.
    pub fn path(&self, index: usize) -> Option<&Path> {
        let Inputs::Files(paths) = &*self.inputs else { return None };
        Some(&paths[*self.ids.get(index)?])
    }

    /// `error`, with the line or the file that gives a sample its target.
    pub(crate) fn blame(&self, index: usize, error: Error) -> Error {
        match (&self.targets, self.lines.as_deref(), self.path(index)) {
            (Targets::Masks(masks), ..) => error.at(masks.path(self.id(index)).display()),
            (_, Some((table, lines)), _) => {
                error.at(format!("line {}", lines[self.id(index)])).at(table.display())
            }
            (.., Some(path)) => error.at(path.display()),
            _ => error.at(format!("row {}", self.id(index))),
        }
    }

    /// A sample's pixels, if the dataset holds them and not a file's path.
    #[doc(hidden)]
    pub fn stored_picture(&self, index: usize) -> Option<&Picture> {
        let Inputs::Pictures(pictures) = &*self.inputs else { return None };
        pictures.get(*self.ids.get(index)?)
    }

    /// A sample's picture as a PNG that fits a square of this `side`, if it has one that can be read.
    #[doc(hidden)]
    pub fn thumbnail(&self, index: usize, side: usize) -> Option<Vec<u8>> {
        let opened = self.path(index).and_then(|path| Picture::open(path).ok());
        opened.as_ref().or(self.stored_picture(index))?.thumbnail(side)
    }

    /// The same samples, keeping at most `bytes` of decoded pictures and not the usual 1 GiB.
    #[must_use]
    pub fn with_cache_bytes(&self, bytes: usize) -> Self {
        Self { cache: Arc::new(Cache::new(bytes)), ..self.clone() }
    }

    /// The same targets, for other inputs. These have a row for each sample, in order.
    #[doc(hidden)]
    pub fn with_inputs(&self, arrays: Vec<(String, Tensor)>) -> Result<Self> {
        let fits = arrays.iter().all(|(_, array)| array.shape().first() == Some(&self.len()));
        ensure!(fits, Internal, "the new inputs are for other samples");
        Ok(Self::new(Inputs::Arrays(arrays), self.targets.gathered(&self.ids)?))
    }

    /// The samples at `indices`, in their present order.
    pub(crate) fn subset(&self, mut indices: Vec<usize>) -> Self {
        indices.sort_unstable();
        let pick = |from: &[usize]| indices.iter().filter_map(|&index| from.get(index).copied()).collect();
        let targets = match &self.targets {
            Targets::Classes { labels, classes } => {
                Targets::Classes { labels: pick(labels), classes: classes.clone() }
            }
            shared => shared.clone(),
        };
        Self { ids: pick(&self.ids), targets, ..self.clone() }
    }

    /// A number that a sample keeps in every subset.
    pub(crate) fn id(&self, index: usize) -> usize {
        self.ids[index]
    }

    pub(crate) fn decoded(&self, index: usize, frame: Frame) -> Result<Decoded> {
        let id = self.id(index);
        let picture = match &*self.inputs {
            Inputs::Files(paths) => {
                self.cache.load(Key::Picture(id), frame, || Ok(frame.fit(&Picture::open(&paths[id])?)))?
            }
            Inputs::Pictures(pictures) => frame.fit(&pictures[id]).into(),
            _ => bail!(Internal, "other inputs were read as pictures"),
        };
        let Targets::Masks(masks) = &self.targets else { return Ok((picture, None)) };
        Ok((picture, Some(self.cache.load(Key::Mask(id), frame, || masks.load(id, frame))?)))
    }

    pub(crate) fn arrays(&self, indices: &[usize]) -> Result<Vec<(Option<String>, Tensor)>> {
        let Inputs::Arrays(arrays) = &*self.inputs else { bail!(Internal, "pictures were read as arrays") };
        arrays.iter().map(|(name, array)| Ok((Some(name.clone()), self.rows(array, indices)?))).collect()
    }

    fn rows(&self, array: &Tensor, indices: &[usize]) -> Result<Tensor> {
        gather(array, &indices.iter().map(|&index| self.id(index)).collect::<Vec<_>>())
    }
}

impl fmt::Debug for Dataset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Dataset({} samples, {} classes)", self.len(), self.classes().len())
    }
}
