//! Made-up feeds, with sizes for the free axes that the model accepts.

use std::collections::HashMap;

use tenon_model::{Dim, Model, ValueInfo, ValueType};
use tenon_tensor::shape::checked_len;
use tenon_tensor::{Context, DType, Data, Result, Rng, Tensor, bail};

use super::Survey;
use crate::feeds::NamedFeeds;
use crate::runtime::Runtime;

/// The sizes that real models are made for, the likeliest first.
const SIDES: [usize; 18] = [224, 256, 32, 64, 96, 128, 320, 384, 28, 299, 512, 640, 112, 160, 7, 1, 48, 24];
const LENGTHS: [usize; 18] = [128, 16, 256, 512, 80, 1, 32, 64, 1024, 3000, 16000, 2, 3, 4, 8, 10, 100, 20];

/// What a free axis is likely to count.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Batch,
    Channels,
    Side,
    Length,
    /// The steps that a decoder has cached. With none, its mask is as long as its other inputs.
    Past,
}

/// A free size, which several axes may share by name.
#[derive(Clone, PartialEq)]
pub(crate) struct Free {
    /// Its name or, where it has none, its place, as in `input[2]`.
    pub(crate) label: String,
    pub(crate) is_named: bool,
    pub(crate) size: usize,
    role: Role,
}

impl Free {
    pub(crate) fn is_batch(&self) -> bool {
        self.role == Role::Batch
    }
}

/// What made-up feeds hold.
#[derive(Clone, Copy)]
pub(crate) enum Contents {
    /// Floats are zero, which takes no memory until it is read.
    Blank,
    /// Floats are normal noise from this seed. Integers are 0 or 1, which every table and mask accepts.
    Noise(u64),
}

/// A model's inputs, with a size for each free axis.
#[derive(Clone, PartialEq)]
pub(crate) struct Probe {
    inputs: Vec<(String, ValueType)>,
    /// What the model declares of the outputs of operators that Tenon lacks, so that lowering can go on.
    stand_ins: Vec<(String, ValueType)>,
    pub(crate) free: Vec<Free>,
}

impl Probe {
    /// Tries likely sizes until the model takes them, and otherwise keeps those that got furthest.
    pub(crate) fn fitting(runtime: &Runtime, batch: usize) -> Result<(Self, Survey)> {
        let mut best: Option<(Self, Survey)> = None;
        for probe in Self::new(runtime).candidates(runtime.model(), batch) {
            let survey = probe.survey(runtime, Contents::Blank)?;
            if survey.misfit().is_none() {
                return Ok((probe, survey));
            }
            if best.as_ref().is_none_or(|(_, best)| survey.types.len() > best.types.len()) {
                best = Some((probe, survey));
            }
        }
        best.map_or_else(|| bail!(Internal, "no size was tried"), Ok)
    }

    fn candidates(&self, model: &Model, batch: usize) -> Vec<Self> {
        // A free axis may have to match one that the first input fixes.
        let fixed = |axis: usize| match dims_of(&self.inputs.first()?.1).get(axis) {
            Some(&Dim::Fixed(size)) => Some(size),
            _ => None,
        };
        let usual = SIDES.into_iter().zip(LENGTHS);
        let sizes =
            stored_size(model).into_iter().chain(usual).chain(fixed(1).map(|length| (SIDES[0], length)));
        let mut candidates = Vec::new();
        for (side, length) in sizes {
            for (batch, channels) in
                [batch, fixed(0).unwrap_or(batch)].into_iter().flat_map(|one| [(one, 3), (one, 1)])
            {
                let probe = self.resized(|free| match free.role {
                    Role::Batch => batch,
                    Role::Channels => channels,
                    Role::Side => side,
                    Role::Length => length,
                    Role::Past => 0,
                });
                candidates.extend(Some(probe).filter(|probe| !candidates.contains(probe)));
            }
        }
        candidates
    }

    /// As in `batch = 1, height = 224`.
    pub(crate) fn describe(&self) -> String {
        self.free.iter().map(|free| format!("{} = {}", free.label, free.size)).collect::<Vec<_>>().join(", ")
    }

    /// As [`fitting`](Self::fitting), but it fails unless the model can run.
    pub(crate) fn runnable(model: &Model, batch: usize) -> Result<(Self, Survey)> {
        let runtime = Runtime::new(model.clone(), crate::device::Compute::ONE_THREAD)?;
        runtime.lowerer.check_supported()?;
        let (probe, survey) = Self::fitting(&runtime, batch)?;
        probe.feeds(Contents::Blank)?;
        match survey.errors.first().cloned() {
            Some(error) if probe.free.iter().any(|free| free.role != Role::Batch) => {
                Err(error.help("none of the usual sizes fits this model; give its inputs' shapes"))
            }
            Some(error) => Err(error),
            None => Ok((probe, survey)),
        }
    }

    fn new(runtime: &Runtime) -> Self {
        let (model, typed) = (runtime.model(), |info: &ValueInfo| (info.name.clone(), info.ty()));
        let inputs: Vec<_> = model.inputs().into_iter().map(typed).collect();
        let mut free: Vec<Free> = Vec::new();
        for (name, ty) in &inputs {
            let dims = dims_of(ty);
            for (axis, dim) in dims.iter().enumerate().filter(|(_, dim)| !matches!(dim, Dim::Fixed(_))) {
                let label = label(name, axis, dim);
                if free.iter().all(|known| known.label != label) {
                    free.push(Free {
                        label,
                        is_named: name_of(dim).is_some(),
                        size: 1,
                        role: role(dims, axis),
                    });
                }
            }
        }
        let unsupported = runtime.lowerer.unsupported();
        let made = unsupported.values().flatten().flat_map(|node| &node.outputs);
        let declared = model.graph().value_info.iter().chain(model.outputs());
        let declared: HashMap<_, _> = declared.rev().map(|info| (&info.name, info)).collect();
        let stand_ins = made.filter_map(|name| declared.get(name).copied()).map(typed).collect();
        Self { inputs, stand_ins, free }
    }

    fn resized(&self, size: impl Fn(&Free) -> usize) -> Self {
        let free = self.free.iter().map(|free| Free { size: size(free), ..free.clone() }).collect();
        Self { free, ..self.clone() }
    }

    /// Probes in which the free size at `index` differs: first alone, then with the others of its kind.
    pub(super) fn moving(&self, index: usize) -> Vec<Self> {
        let Free { size, role, label, .. } = &self.free[index];
        let sizes = match role {
            Role::Batch | Role::Channels | Role::Past => vec![size + 1],
            // Not a multiple, which a Reshape with a -1 would take for a larger batch.
            Role::Side | Role::Length => vec![size + 32, size + 64, size + 128, size.div_ceil(2).max(2)],
        };
        let is_one_of_a_kind = self.free.iter().filter(|free| free.role == *role).count() == 1;
        let moved = |to: usize, together: bool| {
            self.resized(
                |free| if free.label == *label || together && free.role == *role { to } else { free.size },
            )
        };
        let alone = sizes.iter().map(|&to| moved(to, false));
        alone.chain(sizes.iter().filter(|_| !is_one_of_a_kind).map(|&to| moved(to, true))).collect()
    }

    /// Probes in which the free sizes of one kind are tiny, odd or large.
    pub(super) fn extremes(&self) -> Vec<Self> {
        let changes: [fn(usize) -> usize; 5] =
            [|_| 1, |_| 3, |size| size + 1, |size| 3 * size + 2, |size| 5 * size + 160];
        let mut probes = Vec::new();
        for (role, change) in self.free.iter().flat_map(|free| changes.map(|change| (free.role, change))) {
            let probe = self.resized(|free| if free.role == role { change(free.size) } else { free.size });
            probes.extend(Some(probe).filter(|probe| probe != self && !probes.contains(probe)));
        }
        probes
    }

    /// A value for each input.
    pub(crate) fn feeds(&self, contents: Contents) -> Result<NamedFeeds> {
        let feed = |(name, ty): &(String, ValueType)| {
            Ok((name.clone(), self.data(name, ty, contents).at(|| format!("input `{name}`"))?))
        };
        self.inputs.iter().map(feed).collect()
    }

    /// A value for each input and stand-in whose type says enough.
    pub(crate) fn bindings(&self, contents: Contents) -> NamedFeeds {
        let all = self.inputs.iter().chain(&self.stand_ins);
        all.filter_map(|(name, ty)| Some((name.clone(), self.data(name, ty, contents).ok()?))).collect()
    }

    pub(super) fn survey(&self, runtime: &Runtime, contents: Contents) -> Result<Survey> {
        Survey::on(runtime, &self.bindings(contents))
    }

    fn data(&self, name: &str, ty: &ValueType, contents: Contents) -> Result<Data> {
        match ty {
            ValueType::Tensor { dtype, shape: Some(dims) } => {
                let size = |(axis, dim): (usize, &Dim)| match dim {
                    Dim::Fixed(size) => Some(*size),
                    _ => self
                        .free
                        .iter()
                        .find(|free| free.label == label(name, axis, dim))
                        .map(|free| free.size),
                };
                let Some(shape) = dims.iter().enumerate().map(size).collect::<Option<Vec<_>>>() else {
                    bail!(Input, "the size of {ty} is not known")
                };
                contents.tensor(name, *dtype, &shape).map(Data::from)
            }
            ValueType::Sequence(inner) => Ok(Data::Sequence(vec![self.data(name, inner, contents)?])),
            ValueType::Optional(inner) => self.data(name, inner, contents),
            ValueType::Tensor { .. } => bail!(Input, "the model declares no shape for it"; "give its shape"),
            _ => bail!(Unsupported, "Tenon can't make up a value of the type `{ty}`"),
        }
    }
}

impl Contents {
    pub(crate) fn tensor(self, name: &str, dtype: DType, shape: &[usize]) -> Result<Tensor> {
        // Reserving the memory first turns a size that is too large into an error.
        let (blank, len) = (Tensor::zeros(dtype, shape)?, checked_len(shape)?);
        let rng = |seed| Rng::new(&name.bytes().map(u64::from).chain([seed]).collect::<Vec<_>>());
        match self {
            _ if dtype == DType::String => Ok(blank),
            // Lengths and counts can't be zero.
            _ if !dtype.is_float() && shape.len() < 2 => {
                Tensor::from_numbers(dtype, shape, (0..len).map(|_| 1i64))
            }
            Self::Blank => Ok(blank),
            Self::Noise(seed) => {
                let mut rng = rng(seed);
                let levels = if dtype == DType::U8 || dtype == DType::I8 { 128 } else { 2 };
                let mut draw = || if dtype.is_float() { rng.normal() } else { rng.below(levels) as f64 };
                Tensor::from_numbers(dtype, shape, (0..len).map(|_| draw()))
            }
        }
    }
}

/// The size in the model's metadata, where it is square, and the likeliest length.
fn stored_size(model: &Model) -> Option<(usize, usize)> {
    let (height, width) = tenon_data::Preprocess::from_metadata(|key| model.metadata(key)).ok()??.size;
    (height == width).then_some((height, LENGTHS[0]))
}

fn dims_of(ty: &ValueType) -> &[Dim] {
    match ty {
        ValueType::Tensor { shape: Some(dims), .. } => dims,
        ValueType::Sequence(inner) | ValueType::Optional(inner) => dims_of(inner),
        _ => &[],
    }
}

/// Some exporters spell out that a size has no name.
fn name_of(dim: &Dim) -> Option<&str> {
    match dim {
        Dim::Named(name) if !matches!(name.as_str(), "?" | "-1" | "None") => Some(name),
        _ => None,
    }
}

fn label(input: &str, axis: usize, dim: &Dim) -> String {
    name_of(dim).map_or_else(|| format!("{input}[{axis}]"), String::from)
}

fn role(dims: &[Dim], axis: usize) -> Role {
    let says =
        |axis: usize, word: &str| name_of(&dims[axis]).is_some_and(|name| name.to_lowercase().contains(word));
    let has_named_batch = (0..dims.len()).any(|axis| says(axis, "batch"));
    let is_channels_last =
        matches!(dims.last(), Some(Dim::Fixed(..=4))) || dims.len() == 4 && says(3, "channel");
    // A recurrent state is `[layers, batch, features]`.
    let is_state = matches!(dims, [Dim::Fixed(2..), _, Dim::Fixed(_)]);
    match axis {
        _ if says(axis, "batch") => Role::Batch,
        _ if says(axis, "past") && !says(axis, "+") => Role::Past,
        _ if ["seq", "len", "time"].iter().any(|word| says(axis, word)) => Role::Length,
        0 if !has_named_batch => Role::Batch,
        1 if is_state && !has_named_batch => Role::Batch,
        1 if dims.len() >= 4 && !is_channels_last => Role::Channels,
        3 if dims.len() == 4 && is_channels_last => Role::Channels,
        _ if dims.len() == 4 => Role::Side,
        _ => Role::Length,
    }
}
