//! The kinds of targets, and matching their names to a model's.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tenon_tensor::{DType, Error, Result, Tensor, bail, ensure, error};

use super::Dataset;
use crate::Task;
use crate::mask::{Legend, Masks};
use crate::names::{composed, listed, loose};
use crate::rows::gather;

/// Class names, and whether names that are numbers may stand for positions in a model's output.
#[derive(Default)]
pub(crate) struct Classes {
    pub names: Vec<String>,
    pub numbered: bool,
}

impl Classes {
    /// The position of one of its names, if those are [sorted](Self::sorted).
    pub fn position(&self, name: &str) -> usize {
        self.names.partition_point(|own| self.key(own) < self.key(name))
    }

    /// What names are sorted by.
    fn key<'a>(&self, name: &'a str) -> (Option<usize>, &'a str) {
        (name.parse().ok().filter(|_| self.numbered), name)
    }

    /// The distinct `labels`, sorted, and by their value if all are numbers and `may_be_numbers`.
    pub fn sorted<'a>(labels: impl Iterator<Item = &'a String>, may_be_numbers: bool) -> Self {
        let mut names = Vec::from_iter(labels.collect::<BTreeSet<_>>());
        let numbered = may_be_numbers && names.iter().all(|name| name.parse::<usize>().is_ok());
        let order = Self { names: Vec::new(), numbered };
        names.sort_by_key(|&name| order.key(name));
        Self { names: names.into_iter().cloned().collect(), numbered }
    }
}

/// Named targets, with a row for each sample.
pub(crate) struct Columns {
    pub names: Vec<String>,
    /// Bytes that are 0 or 1 for labels, and `float32` for numbers.
    pub values: Tensor,
    /// Whether a name that is not among them is known to hold for no sample, as with lists of tags.
    pub is_closed: bool,
}

/// All but `labels` are by id.
#[derive(Clone)]
pub(crate) enum Targets {
    Classes {
        labels: Arc<[usize]>,
        classes: Arc<Classes>,
    },
    Labels(Arc<Columns>),
    Numbers(Arc<Columns>),
    Masks(Arc<Masks>),
    /// What these mean depends on the model.
    Array(Tensor),
}

impl Targets {
    /// Labels that hold where `tags` has their positions in `names`.
    pub fn tags(names: Vec<String>, tags: &[Vec<usize>]) -> Result<Self> {
        let values = Tensor::build(DType::U8, &[tags.len(), names.len()], |out: &mut [u8]| {
            for (row, tags) in tags.iter().enumerate() {
                tags.iter().for_each(|tag| out[row * names.len() + tag] = 1);
            }
            Ok(())
        })?;
        Ok(Self::Labels(Columns { names, values, is_closed: true }.into()))
    }

    pub(super) fn rows(&self) -> usize {
        match self {
            Self::Classes { labels, .. } => labels.len(),
            Self::Labels(columns) | Self::Numbers(columns) => columns.values.shape()[0],
            Self::Masks(masks) => masks.len(),
            Self::Array(array) => array.shape().first().copied().unwrap_or(0),
        }
    }

    /// Those of a subset with these `ids`, by their positions in it.
    pub(super) fn gathered(&self, ids: &[usize]) -> Result<Self> {
        let pick = |columns: &Columns| -> Result<Arc<Columns>> {
            Ok(Columns { names: columns.names.clone(), values: gather(&columns.values, ids)?, ..*columns }
                .into())
        };
        Ok(match self {
            Self::Classes { .. } => self.clone(),
            Self::Labels(columns) => Self::Labels(pick(columns)?),
            Self::Numbers(columns) => Self::Numbers(pick(columns)?),
            Self::Array(array) => Self::Array(gather(array, ids)?),
            Self::Masks(_) => bail!(Internal, "masks were parted from their pictures"),
        })
    }
}

impl Dataset {
    /// What its targets are. That of an array of numbers depends on the model.
    pub fn task(&self) -> Option<Task> {
        match self.targets {
            Targets::Classes { .. } => Some(Task::Classify),
            Targets::Labels(_) => Some(Task::Multilabel),
            Targets::Numbers(_) => Some(Task::Regress),
            Targets::Masks(_) => Some(Task::Segment),
            Targets::Array(_) => None,
        }
    }

    /// The names of its classes, labels or numbers, in the order that its targets have.
    pub fn names(&self) -> &[String] {
        match &self.targets {
            Targets::Classes { classes, .. } => &classes.names,
            Targets::Labels(columns) | Targets::Numbers(columns) => &columns.names,
            Targets::Masks(masks) => &masks.names,
            Targets::Array(_) => &[],
        }
    }

    /// The class names, in the order of their labels; none when the targets are not one class for each sample.
    pub fn classes(&self) -> &[String] {
        if self.task() == Some(Task::Classify) { self.names() } else { &[] }
    }

    /// Each sample's class; empty when there are no [`classes`](Self::classes).
    pub fn labels(&self) -> &[usize] {
        if let Targets::Classes { labels, .. } = &self.targets { labels } else { &[] }
    }

    /// For each of its [`names`](Self::names), how many samples have that class or label, in any pixel.
    pub fn counts(&self) -> Vec<usize> {
        let mut counts = vec![0; self.names().len()];
        (0..self.len()).flat_map(|index| self.classes_of(index)).for_each(|class| counts[class] += 1);
        counts
    }

    /// The classes or labels that a sample has.
    pub(crate) fn classes_of(&self, index: usize) -> Vec<usize> {
        match &self.targets {
            Targets::Classes { labels, .. } => vec![labels[index]],
            Targets::Labels(columns) => {
                let width = columns.names.len();
                let row = &columns.values.bytes()[self.id(index) * width..][..width];
                (0..width).filter(|&label| row[label] != 0).collect()
            }
            Targets::Masks(masks) => masks.classes_in(self.id(index)),
            Targets::Numbers(_) | Targets::Array(_) => Vec::new(),
        }
    }

    /// The first sample that has one of `classes`.
    pub(crate) fn first_of(&self, classes: &[usize]) -> Option<usize> {
        (0..self.len()).find(|&index| self.classes_of(index).iter().any(|class| classes.contains(class)))
    }

    /// The targets of a batch, unless they are masks.
    #[doc(hidden)]
    pub fn targets(&self, indices: &[usize]) -> Result<Tensor> {
        match &self.targets {
            Targets::Classes { labels, .. } => {
                Tensor::from_numbers(DType::I64, &[indices.len()], indices.iter().map(|&index| labels[index]))
            }
            Targets::Labels(columns) | Targets::Numbers(columns) => {
                self.rows(&columns.values, indices)?.cast(DType::F32)
            }
            Targets::Array(array) => self.rows(array, indices)?.cast(if array.dtype().is_float() {
                DType::F32
            } else {
                DType::I64
            }),
            Targets::Masks(_) => bail!(Internal, "masks were read without their pictures"),
        }
    }

    /// The same samples as data for `task`. Classes can be taken as labels, or as the numbers that name them.
    #[doc(hidden)]
    pub fn for_task(&self, task: Task) -> Result<Self> {
        let (names, mut classes) =
            (self.names().to_vec(), vec![None; self.ids.last().map_or(0, |id| id + 1)]);
        self.ids.iter().zip(self.labels()).for_each(|(&id, &label)| classes[id] = Some(label));
        let targets = match (self.task(), task) {
            (None, _) => return Ok(self.clone()),
            (Some(own), _) if own == task => return Ok(self.clone()),
            (Some(Task::Classify), Task::Multilabel) => {
                Targets::tags(names, &classes.into_iter().map(Vec::from_iter).collect::<Vec<_>>())?
            }
            (Some(Task::Classify), Task::Regress) => {
                let number = |name: &String| name.parse::<f32>().ok().filter(|number| number.is_finite());
                let numbers: Vec<_> = names.iter().map(number).collect();
                if let Some(index) = self.labels().iter().position(|&label| numbers[label].is_none()) {
                    let error = error!(Input, "the class `{}` is not a number", names[self.labels()[index]];
                        "`regress` needs numbers, such as a CSV with rows like `1.jpg,3.5`");
                    return Err(self.blame(index, error));
                }
                let values =
                    classes.iter().map(|class| class.and_then(|class| numbers[class]).unwrap_or(0.0));
                let values = Tensor::from_numbers(DType::F32, &[classes.len(), 1], values)?;
                Targets::Numbers(Columns { names: vec!["y".into()], values, is_closed: false }.into())
            }
            (Some(own), _) => {
                let needed = match task {
                    Task::Classify => "a folder for each class, or a CSV with a column of classes",
                    Task::Multilabel => "a CSV with a column of tags, or a column of 0 and 1 for each label",
                    Task::Segment => "a folder with images/ and masks/",
                    Task::Regress => "a CSV with columns of numbers",
                };
                bail!(Input, "the task is `{task}`, but the data is for `{own}`"; "give {needed}, or another `--task`")
            }
        };
        Ok(Self { targets, ..self.clone() })
    }

    /// The same samples, with their classes, labels or numbers in the order of a model's names for them.
    ///
    /// Letter case, and `_` or `-` for a space, matter only where they tell names apart. Classes that are plain
    /// numbers (not folders' names) are taken as positions when the model's have other names.
    pub fn with_classes(&self, names: &[String]) -> Result<Self> {
        let positions = match_names(self.names(), names);
        let targets = match &self.targets {
            Targets::Classes { labels, classes } => {
                let positions =
                    if classes.numbered { or_numbers(positions, &classes.names, names) } else { positions };
                self.check_known("class", "classes", &positions, names)?;
                let labels = labels.iter().filter_map(|&label| positions[label]).collect();
                Targets::Classes {
                    labels,
                    classes: Classes { names: names.to_vec(), numbered: false }.into(),
                }
            }
            Targets::Labels(columns) => {
                self.check_known("label", "labels", &positions, names)?;
                Targets::Labels(columns.reordered(&positions, names)?.into())
            }
            // One number can't be mistaken for another.
            Targets::Numbers(columns) if names.len() == 1 && positions.len() == 1 => {
                Targets::Numbers(columns.reordered(&[Some(0)], names)?.into())
            }
            Targets::Numbers(columns) => Targets::Numbers(columns.reordered(&positions, names)?.into()),
            _ => bail!(Input, "the data's targets are not classes"; "give one integer for each sample"),
        };
        Ok(Self { targets, ..self.clone() })
    }

    fn check_known(
        &self,
        noun: &str,
        nouns: &str,
        positions: &[Option<usize>],
        known: &[String],
    ) -> Result<()> {
        let counts = self.counts();
        let unknown: Vec<_> =
            (0..counts.len()).filter(|&at| counts[at] > 0 && positions[at].is_none()).collect();
        let Some(first) = self.first_of(&unknown) else { return Ok(()) };
        let error: Error = error!(
            Input, "the model has no {noun} named {}", listed(unknown.iter().map(|&at| &self.names()[at]));
            "its {nouns} are {}; rename or remove the others, or train the model on them", listed(known)
        );
        Err(self.blame(first, error))
    }

    /// What the values of its masks stand for, if it has masks.
    #[doc(hidden)]
    pub fn legend(&self) -> Option<&Legend> {
        self.masks().map(|masks| &masks.legend)
    }

    /// The same samples, with their masks read as a model with these classes has learnt them.
    #[doc(hidden)]
    pub fn with_legend(&self, legend: &Legend, names: &[String]) -> Result<Self> {
        let Some(masks) = self.masks() else { bail!(Internal, "there are no masks to read") };
        let recoded = masks.recoded(&self.ids, legend, names)?;
        let cache =
            if recoded.legend == masks.legend { self.cache.clone() } else { self.cache.emptied().into() };
        Ok(Self { targets: Targets::Masks(recoded.into()), cache, ..self.clone() })
    }

    /// The median height and width of its masks.
    #[doc(hidden)]
    pub fn mask_size(&self) -> Option<(usize, usize)> {
        self.masks()?.median_size(&self.ids)
    }

    /// A class of its masks that keeps to the left or to the right, as a left lung does.
    #[doc(hidden)]
    pub fn one_sided_class(&self) -> Option<&str> {
        Some(&self.names()[self.masks()?.one_sided_class(&self.ids)?])
    }

    pub(super) fn masks(&self) -> Option<&Masks> {
        if let Targets::Masks(masks) = &self.targets { Some(masks) } else { None }
    }
}

impl Columns {
    /// With a column for each of `names`. `positions` says where each of its own goes.
    fn reordered(&self, positions: &[Option<usize>], names: &[String]) -> Result<Self> {
        let lacking = (0..names.len()).filter(|&at| !self.is_closed && !positions.contains(&Some(at)));
        let lacking = listed(lacking.map(|at| &names[at]));
        ensure!(lacking.is_empty(), Input, "the model gives {lacking}, but the data has only {}", listed(&self.names);
            "add a column with each title");
        let (dtype, rows) = (self.values.dtype(), self.values.shape()[0]);
        let values = Tensor::build(dtype, &[rows, names.len()], |out: &mut [u8]| {
            for (at, cell) in self.values.bytes().chunks(dtype.size()).enumerate() {
                let Some(column) = positions[at % positions.len()] else { continue };
                let to = &mut out[(at / positions.len() * names.len() + column) * cell.len()..];
                // Two spellings of a tag come to one label.
                to.iter_mut().zip(cell).for_each(|(to, from)| *to |= from);
            }
            Ok(())
        })?;
        Ok(Self { names: names.to_vec(), values, is_closed: self.is_closed })
    }
}

/// The position of each of `names` among `classes`.
fn match_names(names: &[String], classes: &[String]) -> Vec<Option<usize>> {
    let (mut exact, mut similar) = (HashMap::new(), HashMap::new());
    for (position, class) in classes.iter().enumerate() {
        exact.entry(composed(class)).or_insert(position);
        similar.entry(loose(class)).and_modify(|ambiguous| *ambiguous = None).or_insert(Some(position));
    }
    names
        .iter()
        .map(|name| exact.get(&composed(name)).copied().or_else(|| *similar.get(&loose(name))?))
        .collect()
}

/// The positions that `numbers` spell, if `classes` have other names and none is found elsewhere by its name.
fn or_numbers(by_name: Vec<Option<usize>>, numbers: &[String], classes: &[String]) -> Vec<Option<usize>> {
    let position = |name: &String| name.parse().ok().filter(|&number| number < classes.len());
    let numbers: Vec<_> = numbers.iter().map(position).collect();
    let agree = by_name.iter().zip(&numbers).all(|(by_name, number)| by_name.is_none() || by_name == number);
    if agree && classes.iter().any(|name| name.parse::<usize>().is_err()) { numbers } else { by_name }
}
