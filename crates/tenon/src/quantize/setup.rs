//! Fitting a float model and its samples to each other, and bringing the model into shape.

use tenon_model::Model;
use tenon_model::quantize::{OPSET, Types};
use tenon_tensor::{ErrorKind, Result, bail};

use super::{CalibrationData, QuantizeOptions};
use crate::data::{Samples, Source};
use crate::edit::computed_values;
use crate::evaluate::{self, EvaluateOptions, Judge};
use crate::event::{Event, Watch};
use crate::feeds;
use crate::intake::{Intake, Reader, declared_batch, with_rows};
use crate::survey::Survey;
use crate::task::{Goal, Meaning};

const SAMPLES: usize = 500;

/// Accuracy is measured on at most so many samples.
const MAX_MEASURED: usize = 10_000;

/// Calibration holds all of a batch's activations at once. A batch has about so many numbers in them.
const BATCH_ELEMENTS: usize = 16 << 20;

pub(super) struct Setup {
    /// Its model takes any batch size if it can, and holds the metadata.
    pub(super) intake: Intake,
    pub(super) source: Source,
    /// The training part, or else the only one.
    pub(super) samples: Samples,
    /// What measures accuracy, and on which samples.
    pub(super) exam: Option<(Judge, Reader)>,
    pub(super) options: QuantizeOptions,
    /// The model whose inputs and outputs the result declares.
    ports: Model,
}

impl Setup {
    pub(super) fn new(
        model: &crate::Model,
        data: CalibrationData,
        options: &QuantizeOptions,
        watch: Watch,
    ) -> Result<Self> {
        options.check()?;
        if let Some(node) = model.0.quantized_node() {
            bail!(Unsupported, "the model is quantised already, as {} shows", node.label(); "use it as it is, or quantise the float model that it came from");
        }
        let (source, is_labelled) = data.source(model)?;
        if options.needs_labels() && !is_labelled {
            bail!(Input, "`--max-drop` and `--epochs` need labels, and the data has none"; "give class folders, or arrays with `y`");
        }
        source.warn(watch)?;
        let samples = source.for_training().map(|(train, _)| train).or_else(|_| source.for_evaluation())?;
        let intake = match samples.dataset() {
            Some(dataset) if dataset.has_pictures() => {
                Intake::for_pictures(&model.0, &options.image, false, watch)?
            }
            _ => Intake::new(&model.0, &samples, &options.image, watch)?,
        };
        let is_resized = intake.preprocess.is_some()
            && feeds::check(&model.0, &with_rows(&intake.example, declared_batch(&model.0))?).is_err();
        let ports = if is_resized { intake.model.clone() } else { model.0.clone() };
        let mut setup = Self { intake, source, samples, exam: None, options: options.clone(), ports };
        match is_labelled.then(|| setup.examine(&setup.source.for_evaluation()?, MAX_MEASURED, watch)) {
            Some(Err(error))
                if options.needs_labels()
                    || setup.source.task().is_some()
                    || error.kind() == ErrorKind::Interrupted =>
            {
                return Err(error);
            }
            Some(Err(error)) => {
                watch(Event::Note(&format!("accuracy is not measured: {}", error.message())))?
            }
            exam => setup.exam = exam.transpose()?,
        }
        let (own, named) = (Meaning::of(&model.0)?, setup.source.task());
        // Numbers that only stand for positions are no names.
        let is_news =
            |goal: &&Goal| own.names.is_none() && goal.has_names() || named.is_some() && named != own.task;
        let goal = setup.exam.as_ref().map(|(judge, _)| &judge.goal).filter(is_news);
        setup.intake.model = setup.intake.described(goal);
        Ok(setup)
    }

    /// What it takes to measure accuracy on at most `count` of `samples`.
    pub(super) fn examine(&self, samples: &Samples, count: usize, watch: Watch) -> Result<(Judge, Reader)> {
        let options = EvaluateOptions {
            threads: self.options.threads,
            device: self.options.device,
            ..EvaluateOptions::default()
        };
        let (judge, reader) = evaluate::prepare(&self.intake, samples, self.source.task(), &options, watch)?;
        if let (true, Goal::Classes(..)) = (judge.scores.positions() > 1, &judge.goal) {
            bail!(Input, "the output `{}` is not one row of scores for each sample", judge.scores.name; "class labels need a classifier");
        }
        let is_long = reader.len() > Some(count);
        Ok((judge, if is_long { reader.randomly(count, self.options.seed) } else { reader }))
    }

    /// The model in `float32`, in an opset with per-channel scales, and with all folded that can be.
    pub(super) fn float_model(&self) -> Result<Model> {
        let model = self.intake.model.with_functions_inlined()?.untie()?;
        let mut model = crate::Model(model.in_float32(&self.types(&model)?)?);
        if model.0.opset("") < Some(OPSET) {
            model = model.with_opset(OPSET)?;
        }
        let model = model.simplify()?.0.with_padding_before_pools()?;
        model.with_plain_gemms(&self.types(&model)?)
    }

    pub(super) fn types(&self, model: &Model) -> Result<Types> {
        let Survey { types, errors, .. } = Survey::of(model, &self.intake.example)?;
        errors.into_iter().next().map_or(Ok(types), Err)
    }

    /// The samples to calibrate on, in no order of their classes.
    pub(super) fn calibration(&self, model: &Model, types: &Types) -> Reader {
        let example_rows = self.intake.example.iter().cloned().collect::<crate::Feeds>().rows();
        let activations = computed_values(model).into_iter().filter_map(|name| types.get(name));
        let elements = activations.map(|ty| ty.len()).sum::<usize>() / example_rows.max(1);
        let batch = (BATCH_ELEMENTS / elements.max(1)).clamp(1, evaluate::BATCH_SIZE);
        let count = self.options.samples.unwrap_or(if self.samples.dataset().is_some() {
            SAMPLES
        } else {
            usize::MAX
        });
        let seed = self.options.seed;
        Reader::new(&self.intake, &self.samples, batch).evenly(count, seed).randomly(count, seed)
    }

    /// `model` with the inputs and outputs that the user's had.
    pub(super) fn finished(&self, model: &Model) -> Result<crate::Model> {
        model.with_ports_of(&self.ports).map(crate::Model)
    }
}
