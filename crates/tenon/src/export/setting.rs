//! Fixes the shapes of a model's inputs, and reads the data for its test vectors.

use tenon_c::Port;
use tenon_data::{Preprocess, take_rows};
use tenon_lower::Lowerer;
use tenon_model::{Dim, Model, ValueInfo, ValueType};
use tenon_tensor::{Context, Result, Tensor, TensorType, bail, ensure, error};

use super::ExportOptions;
use crate::data::CalibrationData;
use crate::evaluate::{self, EvaluateOptions};
use crate::event::Watch;
use crate::feeds::{self, NamedFeeds};
use crate::intake::{Intake, Reader, declared_batch, with_rows};
use crate::runtime::Runtime;
use crate::survey::{Contents, Probe};
use crate::task::Goal;
use crate::{Event, ImageOptions, Stage};

/// How many samples of the data become test vectors, unless the user says.
const SAMPLES: usize = 10;

/// A model with the one set of input shapes that it is exported for.
pub(super) struct Setting {
    pub(super) model: Model,
    pub(super) inputs: Vec<Port>,
    pub(super) preprocess: Option<Preprocess>,
    /// The feeds that the data gave, if there is any.
    pub(super) batches: Vec<NamedFeeds>,
    /// The output that scores the data's classes, and the class of each row of each batch.
    pub(super) labels: Option<(String, Vec<i32>)>,
    pub(super) classes: Option<Vec<String>>,
}

impl Setting {
    pub(super) fn new(model: &Model, options: &ExportOptions, watch: Watch) -> Result<Self> {
        Lowerer::new(model.clone()).check_supported()?;
        ensure!(options.samples != Some(0), Input, "no samples would prove nothing"; "ask for 1 or more");
        check_inputs(model)?;
        let stored = Preprocess::from_metadata(|key| model.metadata(key))?;
        if let Some(data) = &options.data {
            let setting = Self::from_data(model, data, options, watch)?;
            return Ok(Self { preprocess: setting.preprocess.or(stored), ..setting });
        }
        let has_free_sizes = free_sizes(model).next().is_some();
        if options.image != ImageOptions::default() || stored.is_some() && has_free_sizes {
            let intake = Intake::for_pictures(model, &options.image, false, watch)?;
            return Self::for_feeds(model, &intake, &with_rows(&intake.example, declared_batch(model))?);
        }
        let inputs = if has_free_sizes { ports(&batch_of_one(model, watch)?)? } else { declared(model) };
        Ok(Self {
            model: model.clone(),
            inputs,
            preprocess: stored,
            batches: Vec::new(),
            labels: None,
            classes: None,
        })
    }

    /// The model is taken as it is, unless the pictures have another size than it declares.
    fn for_feeds(model: &Model, intake: &Intake, feeds: &NamedFeeds) -> Result<Self> {
        let misfit = feeds::check(model, feeds).err();
        let model = match misfit {
            Some(error) if intake.preprocess.is_none() => return Err(error.at("the data")),
            Some(_) => intake.model.clone(),
            None => model.clone(),
        };
        let (inputs, preprocess) = (ports(feeds)?, intake.preprocess);
        Ok(Self { model, inputs, preprocess, batches: Vec::new(), labels: None, classes: None })
    }

    fn from_data(
        model: &Model,
        data: &CalibrationData,
        options: &ExportOptions,
        watch: Watch,
    ) -> Result<Self> {
        let (source, is_labelled) = data.clone().source(&crate::Model(model.clone()))?;
        source.warn(watch)?;
        let (samples, batch) = (source.for_evaluation()?, declared_batch(model));
        let mut intake = Intake::for_batches_of(batch, model, &samples, &options.image, watch)?;
        // The caller's own batches come in any size, and are split below.
        intake.fixed_batch = intake.fixed_batch.filter(|_| samples.dataset().is_some());
        let (judge, reader) = match is_labelled
            .then(|| evaluate::prepare(&intake, &samples, None, &EvaluateOptions::default(), watch))
        {
            Some(Ok((judge, reader))) => {
                (Some(judge).filter(|judge| matches!(judge.goal, Goal::Classes(..))), reader)
            }
            Some(Err(error)) if error.kind() == crate::ErrorKind::Interrupted => return Err(error),
            Some(Err(error)) => {
                watch(Event::Note(&format!("the test will print no accuracy: {}", error.message())))?;
                (None, Reader::new(&intake, &samples, batch))
            }
            None => (None, Reader::new(&intake, &samples, batch)),
        };
        let (count, mut batches, mut rows) = (options.samples.unwrap_or(SAMPLES), Vec::new(), Vec::new());
        reader.evenly(count, 0).for_each(Stage::Reading, watch, |step| {
            let labels = judge
                .as_ref()
                .map(|judge| judge.goal.encode(&step.targets, None, &judge.scores)?.to_vec::<i64>());
            let labels = labels.transpose()?.unwrap_or_default();
            for first in
                (0..step.len()).step_by(batch).take(count.div_ceil(batch).saturating_sub(batches.len()))
            {
                rows.extend(
                    (first..first + batch).map(|row| labels.get(row).map_or(-1, |&label| label as i32)),
                );
                batches.push(part_of(&step.feeds, step.len(), first, batch)?);
            }
            Ok(())
        })?;
        let (mut setting, shapes) =
            (Self::for_feeds(model, &intake, &batches[0])?, feeds::signature(&batches[0])?);
        for feeds in &batches {
            ensure!(feeds::signature(feeds)? == shapes, Shape, "the data's batches differ in shape"; "give batches of one shape");
        }
        if let Some(judge) = judge.filter(|judge| judge.scores.width > 1 && judge.scores.positions() == 1) {
            let Goal::Classes(names, _) = judge.goal else { bail!(Internal, "a task has no classes") };
            setting.classes = Some(names).filter(|names| *names != crate::task::numbered(names.len()));
            setting.labels = Some((judge.scores.name, rows));
        }
        Ok(Self { batches, ..setting })
    }
}

/// `count` samples from `first` on, of feeds that hold `len`. Past their end, they start again.
fn part_of(feeds: &NamedFeeds, len: usize, first: usize, count: usize) -> Result<NamedFeeds> {
    let rows: Vec<_> = (first..first + count).map(|row| row % len).collect();
    let mut part = |all: &Tensor| {
        if all.shape().first() == Some(&len) { take_rows(all, &rows) } else { Ok(all.clone()) }
    };
    feeds.iter().map(|(name, data)| Ok((name.clone(), data.try_map(&mut part)?))).collect()
}

/// The type of an input. One that is optional is always given.
fn given(input: &ValueInfo) -> ValueType {
    match input.ty() {
        ValueType::Optional(inner) => *inner,
        ty => ty,
    }
}

fn check_inputs(model: &Model) -> Result<()> {
    model.inputs().into_iter().try_for_each(|input| {
        let name = &input.name;
        match given(input) {
            ValueType::Tensor { shape: Some(_), .. } => Ok(()),
            ValueType::Tensor { .. } | ValueType::Unknown => {
                Err(error!(Input, "the model declares no shape for it"; "give one with `--input-shape {name}=D,D,...`"))
            }
            ty => Err(error!(Unsupported, "it is {ty}, and C takes only tensors of fixed shapes";
                "cut the model where it has tensors, with `tenon edit --cut-before`")),
        }
        .at(|| format!("input `{name}`"))
    })
}

/// The inputs that leave a size free.
fn free_sizes(model: &Model) -> impl Iterator<Item = &str> {
    let is_free = |ty| matches!(ty, ValueType::Tensor { shape: Some(dims), .. } if dims.iter().any(|dim| !matches!(dim, Dim::Fixed(_))));
    model.inputs().into_iter().filter(move |input| is_free(given(input))).map(|input| input.name.as_str())
}

/// The inputs of a model that leaves no size free.
fn declared(model: &Model) -> Vec<Port> {
    let ports = model.inputs().into_iter().filter_map(|input| {
        let ValueType::Tensor { dtype, shape } = given(input) else { return None };
        let sizes =
            shape?.into_iter().filter_map(|dim| if let Dim::Fixed(size) = dim { Some(size) } else { None });
        Some(Port {
            name: input.name.clone(),
            ty: TensorType::new(dtype, sizes.collect::<Vec<_>>()),
            scaling: None,
        })
    });
    ports.collect()
}

pub(super) fn ports(feeds: &NamedFeeds) -> Result<Vec<Port>> {
    let ports = feeds
        .iter()
        .map(|(name, data)| Ok(Port { name: name.clone(), ty: data.tensor()?.ty().clone(), scaling: None }));
    ports.collect()
}

/// Blank feeds for a model whose only free sizes are batch sizes. Any other is the user's to choose.
fn batch_of_one(model: &Model, watch: Watch) -> Result<NamedFeeds> {
    let (probe, _) = Probe::fitting(&Runtime::new(model.clone(), crate::device::Compute::ONE_THREAD)?, 1)?;
    let feeds = probe.feeds(Contents::Blank)?;
    let open: Vec<_> =
        probe.free.iter().filter(|free| !free.is_batch()).map(|free| free.label.as_str()).collect();
    if !open.is_empty() {
        let free = ports(&feeds)?.into_iter().filter(|port| free_sizes(model).any(|name| name == port.name));
        let flags = free.map(|Port { name, ty, .. }| {
            let sizes: Vec<_> = ty.shape.iter().map(usize::to_string).collect();
            format!("--input-shape {name}={}", sizes.join(","))
        });
        bail!(Input, "C needs fixed shapes, but the model leaves {} free", feeds::quoted(open);
            "give the sizes that you need, as in `{}`", flags.collect::<Vec<_>>().join(" "));
    }
    watch(Event::Note(&format!("exporting for {} (`--input-shape` changes it)", probe.describe())))?;
    Ok(feeds)
}
