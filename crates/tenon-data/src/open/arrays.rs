//! Arrays named as a model's inputs, and `y`.

use std::collections::BTreeMap;
use std::path::Path;

use tenon_tensor::{Context, DType, Result, Tensor, bail, ensure};

use super::{Part, Splits};
use crate::dataset::{Inputs, Targets};
use crate::names::{composed, listed};
use crate::{DataOptions, Dataset, IGNORED, Ignore, Task, read_npz};

/// Integer targets beyond this are quantities, not classes.
const MAX_CLASSES: i64 = 1 << 20;

type Arrays = Vec<(String, Tensor)>;

impl Dataset {
    /// Arrays in memory, with a row for each sample. One integer or text for each sample makes classes.
    pub fn from_arrays(inputs: Vec<(String, Tensor)>, targets: Tensor) -> Result<Self> {
        assemble(vec![(Part::Train, inputs, targets)], &DataOptions::default())?.for_training()
    }

    /// An `.npz` whose `targets` have names of their own. They come among a batch's inputs, with their types.
    #[doc(hidden)]
    pub fn open_arrays(path: &Path, targets: &[String]) -> Result<Splits> {
        let mut splits = Splits::default();
        for (part, arrays) in into_parts(read_npz(path)?) {
            let find = |target: &String| match arrays.iter().find(|(name, _)| name == target) {
                Some((_, array)) => check(&arrays, target, array).map(|()| array.clone()),
                None => bail!(
                    Input, "it has no array `{target}` of targets, only [{}]", listed(arrays.iter().map(|(name, _)| name));
                    "save an array named as each output that has a loss"
                ),
            };
            let found = targets.iter().map(find).collect::<Result<Vec<_>>>().at(|| path.display())?;
            if let Some(first) = found.into_iter().next() {
                splits.set(part, Self::new(Inputs::Arrays(arrays), Targets::Array(first)));
            }
        }
        Ok(splits)
    }
}

pub(super) fn open(path: &Path, options: &DataOptions) -> Result<Splits> {
    read(read_npz(path)?, options).at(|| path.display())
}

fn read(arrays: Arrays, options: &DataOptions) -> Result<Splits> {
    let (mut parts, mut groups) = (Vec::new(), Vec::new());
    for (part, mut inputs) in into_parts(arrays) {
        let names = listed(inputs.iter().map(|(name, _)| name));
        let mut take =
            |wanted: &str| Some(inputs.remove(inputs.iter().position(|(name, _)| name == wanted)?).1);
        let Some(targets) = take("y") else {
            bail!(Input, "it has no array `y` of targets, only [{names}]"; "save it with `numpy.savez(file, input=x, y=y)`");
        };
        if let Some(name) = &options.group_by {
            let Some(array) = take(name).filter(|array| Some(array.shape()) == targets.shape().get(..1))
            else {
                bail!(Input, "it has no array `{name}` with a name or a number for each sample"; "its arrays are {names}");
            };
            let numbers =
                || array.to_vec::<f64>().map(|numbers| numbers.iter().map(f64::to_string).collect());
            groups.push((part, array.as_strings().map(<[_]>::to_vec).or_else(|_| numbers())?));
        }
        parts.push((part, inputs, targets));
    }
    let mut splits = assemble(parts, options)?;
    for (part, groups) in groups {
        let slot = splits.slot(part);
        *slot = slot.take().map(|dataset| dataset.grouped(groups.iter().map(String::as_str)));
    }
    Ok(splits)
}

/// Groups arrays named like `x_train` and `y_test`, if all of them are.
fn into_parts(arrays: Arrays) -> BTreeMap<Part, Arrays> {
    let mut parts = BTreeMap::<_, Arrays>::new();
    for (name, array) in &arrays {
        match name.rsplit_once('_').and_then(|(stem, end)| Some((stem, Part::named(end)?))) {
            Some((stem, part)) => parts.entry(part).or_default().push((stem.into(), array.clone())),
            None => return BTreeMap::from([(Part::Train, arrays)]),
        }
    }
    parts
}

fn assemble(parts: Vec<(Part, Arrays, Tensor)>, options: &DataOptions) -> Result<Splits> {
    parts.iter().try_for_each(|(_, inputs, targets)| check(inputs, "y", targets))?;
    let targets = || parts.iter().map(|(_, _, targets)| targets);
    if let Some(labels) =
        targets().map(class_numbers).collect::<Option<_>>().filter(|_| options.task != Some(Task::Regress))
    {
        return Ok(Splits::by_number(with_labels(parts, labels), Vec::new()));
    }
    if let Some(labels) = targets().map(class_names).collect() {
        return Ok(Splits::by_name(with_labels(parts, labels), Vec::new(), true));
    }
    let recoding = mask_recoding(targets(), options);
    let mut splits = Splits::default();
    for (part, inputs, mut targets) in parts {
        let dtype = targets.dtype();
        let numeric = dtype.is_float() || dtype.is_integer() || dtype == DType::Bool;
        ensure!(numeric, Input, "`y` is {}", targets.ty(); "give real numbers, or one name for each sample");
        if let Some((from, to)) = recoding {
            let recoded =
                targets.to_vec::<i64>()?.into_iter().map(|value| if value == from { to } else { value });
            targets = Tensor::from_numbers(
                if to == IGNORED { DType::I32 } else { DType::U8 },
                targets.shape(),
                recoded,
            )?;
        }
        splits.set(part, Dataset::new(Inputs::Arrays(inputs), Targets::Array(targets)));
    }
    Ok(splits)
}

/// A value of masks that stands for another: the one to ignore, or the 255 of black and white ones.
fn mask_recoding<'a>(
    mut targets: impl Iterator<Item = &'a Tensor>,
    options: &DataOptions,
) -> Option<(i64, i64)> {
    let is_black_and_white = |masks: &Tensor| {
        masks.dtype() == DType::U8
            && masks.shape().len() > 2
            && masks.bytes().iter().all(|level| matches!(level, 0 | 255))
    };
    match (options.task, options.ignore) {
        (Some(Task::Regress), _) => None,
        (_, Ignore::Value(value)) => {
            targets.all(|masks| masks.dtype().is_integer()).then_some((value.into(), IGNORED))
        }
        _ => targets.all(is_black_and_white).then_some((255, 1)),
    }
}

fn with_labels<L>(parts: Vec<(Part, Arrays, Tensor)>, labels: Vec<L>) -> Vec<(Part, Inputs, L)> {
    parts
        .into_iter()
        .zip(labels)
        .map(|((part, inputs, _), labels)| (part, Inputs::Arrays(inputs), labels))
        .collect()
}

fn check(inputs: &Arrays, target: &str, targets: &Tensor) -> Result<()> {
    let (Some(samples), false) = (targets.shape().first(), targets.is_empty()) else {
        bail!(Input, "`{target}` is {}", targets.ty(); "give a target for each sample, along the first axis");
    };
    ensure!(!inputs.is_empty(), Input, "there are targets but no inputs"; "add an array for each of the model's inputs");
    for (name, array) in inputs {
        ensure!(
            array.shape().first().is_none_or(|rows| rows == samples),
            Shape, "`{name}` is {}, but `{target}` has {samples} rows", array.ty(); "give every array one row for each sample"
        );
    }
    Ok(())
}

fn class_numbers(targets: &Tensor) -> Option<Vec<usize>> {
    if targets.shape().len() != 1 || targets.dtype().is_float() {
        return None;
    }
    let numbers = targets.to_vec::<i64>().ok()?;
    numbers.into_iter().map(|number| (0..MAX_CLASSES).contains(&number).then_some(number as usize)).collect()
}

fn class_names(targets: &Tensor) -> Option<Vec<String>> {
    let names = targets.as_strings().ok().filter(|_| targets.shape().len() == 1)?;
    Some(names.iter().map(|name| composed(name)).collect())
}
