//! The recipe that turns a float model into a QDQ one: calibrate, round, and win back what was lost.

mod calibrate;
mod data;
mod histogram;
mod noise;
mod options;
mod report;
mod search;
mod setup;
mod train;

use std::collections::{BTreeMap, HashSet};

use tenon_model::quantize::{
    Form, Observations, Outliers, Pairs, Placed, Quantizer, Selection, Sites, Types, Watched,
};
use tenon_tensor::{Result, Tensor, ensure};

pub use self::data::CalibrationData;
use self::noise::{Yardstick, lossy_sites};
pub use self::options::{Calibration, QuantizeOptions};
use self::report::points_lost;
pub use self::report::{Quantized, QuantizedLayer};
use self::setup::Setup;
use crate::device::compute;
use crate::evaluate::{self, Evaluation};
use crate::event::{Event, Watch};
use crate::feeds::unknown_name;
use crate::intake::Reader;
use crate::text::units::counted;
use crate::{Model, Session, SessionOptions};

/// Ranking the layers runs about so many samples in all, and between these many for each.
const RANKING_SAMPLES: usize = 500;
const SAMPLES_PER_LAYER: (usize, usize) = (2, 64);

/// A ranking that decides which layers stay in float gets so many times the samples.
const SEARCH_EFFORT: usize = 4;

/// A model that loses more points than this, or whose scores are this few decibels above their noise, is warned of.
const WORRYING_DROP: f64 = 2.0;
const WORRYING_RATIO: f64 = 10.0;

/// So is one that was calibrated on fewer samples than this.
const FEW_SAMPLES: usize = 16;

/// Quantises `model` to standard QDQ: `uint8` activations, `int8` weights with a scale for each channel, and
/// `int32` biases. What has no good integer form stays in float.
///
/// It calibrates on the training part of `data`, and measures accuracy on the part that [`evaluate`](crate::evaluate) does.
pub fn quantize(
    model: &Model,
    data: impl Into<CalibrationData>,
    options: &QuantizeOptions,
    mut watch: impl FnMut(Event<'_>) -> Result<()>,
) -> Result<Quantized> {
    // There are many passes over the same pictures.
    let mut named = HashSet::new();
    let watch: Watch = &mut |event| match event {
        Event::Skipped(broken) if !named.insert(broken.path.clone()) => Ok(()),
        _ => watch(event),
    };
    let setup = Setup::new(model, data.into(), options, watch)?;
    let before = setup.accuracy_before(watch)?;
    let (mut job, samples) = Job::calibrated(&setup, watch)?;
    let ranked = job.ranking(watch)?;

    let (mut epochs, mut kept_epoch) = (Vec::new(), 0);
    if options.epochs > 0 {
        let trained = train::train(&setup, job.quantizer.clone(), &job.selection(), watch)?;
        (job.quantizer, epochs, kept_epoch) = (trained.quantizer, trained.epochs, trained.kept_epoch);
    }
    let mut after = before.as_ref().map(|_| job.accuracy(watch)).transpose()?.flatten();
    if let (Some(allowed), Some(before), Some(after)) = (options.max_drop, &before, &mut after)
        && points_lost(before, after) > Some(allowed)
    {
        *after = job.meet(allowed, before, &ranked, watch)?;
    }

    let quantized = job.model()?;
    let result = setup.finished(&quantized)?;
    let layers = job.quantizer.describe(&job.selection()).into_iter().map(|placed| layer(placed, &ranked));
    let typical = if job.selection().is_empty() { None } else { job.yardstick.typical(quantized.clone())? };
    let result = Quantized {
        bytes_before: model.0.byte_len(),
        bytes_after: result.0.byte_len(),
        model: result,
        calibration: options.calibration,
        samples,
        before,
        after,
        signal_to_noise: if job.selection().is_empty() { None } else { job.yardstick.measure(quantized)? },
        layers: layers.collect(),
        epochs,
        kept_epoch,
    };
    warning(&result, typical, options).map_or(Ok(()), |text| watch(Event::Warning(&text)))?;
    Ok(result)
}

/// A calibrated model, and the choice of its layers that stay in float.
struct Job<'a> {
    setup: &'a Setup,
    quantizer: Quantizer,
    yardstick: Yardstick,
    /// By site, each with its reason.
    floats: BTreeMap<usize, String>,
}

impl<'a> Job<'a> {
    /// Also gives the number of samples that it saw.
    fn calibrated(setup: &'a Setup, watch: Watch) -> Result<(Self, usize)> {
        let (options, float) = (&setup.options, setup.float_model()?);
        let types = setup.types(&float)?;
        let reader = setup.calibration(&float, &types);
        let feed = (&reader, compute!(options));

        let (float, sites) = balanced(setup, &float, &types, &reader, watch)?;
        let (seen, samples) = calibrate::observe(&float, sites.watched(), options.calibration, feed, watch)?;
        let probes = sites.probes().to_vec();
        let quantizer = Quantizer::new(sites, &seen, options.full_range, &run_once)?;

        let layers = quantizer.describe(&quantizer.select(&BTreeMap::new()));
        let few = few_samples(&reader, lossy_sites(&layers).len(), options);
        let yardstick = Yardstick::new(&float, &probes, &few, compute!(options), watch)?;
        Ok((
            Self { setup, quantizer, yardstick, floats: asked_floats(&layers, &options.keep_float)? },
            samples,
        ))
    }

    fn selection(&self) -> Selection {
        self.quantizer.select(&self.floats)
    }

    /// With nothing to quantise, it is the model as it came.
    fn model(&self) -> Result<tenon_model::Model> {
        let selection = self.selection();
        if selection.is_empty() {
            Ok(self.setup.intake.model.clone())
        } else {
            self.quantizer.write(&selection)
        }
    }

    fn accuracy(&self, watch: Watch) -> Result<Option<Evaluation>> {
        let Some((judge, reader)) = &self.setup.exam else { return Ok(None) };
        Ok(Some(judge.measure(&self.model()?, reader, watch)?.evaluation))
    }

    fn ranking(&self, watch: Watch) -> Result<Vec<(usize, f64)>> {
        let (options, selection) = (&self.setup.options, self.selection());
        if !options.report && options.max_drop.is_none() {
            return Ok(Vec::new());
        }
        self.yardstick.rank(
            &self.quantizer,
            &selection,
            &lossy_sites(&self.quantizer.describe(&selection)),
            watch,
        )
    }

    /// Leaves in float as few layers as it can find that keep the drop from `before` within `allowed`.
    fn meet(
        &mut self,
        allowed: f64,
        before: &Evaluation,
        ranked: &[(usize, f64)],
        watch: Watch,
    ) -> Result<Evaluation> {
        let mut sites: Vec<usize> = ranked.iter().map(|&(site, _)| site).collect();
        let unranked = lossy_sites(&self.quantizer.describe(&self.selection()))
            .into_iter()
            .filter(|site| !sites.contains(site));
        sites.extend(unranked.collect::<Vec<_>>());
        let asked = self.floats.clone();
        let with = |sites: &[usize]| {
            let more = sites.iter().map(|&site| (site, format!("the drop would exceed {allowed} points")));
            asked.clone().into_iter().chain(more).collect()
        };
        // With every layer in float, it is the float model.
        let mut latest = before.clone();
        let chosen = search::fewest(&sites, |sites| {
            self.floats = with(sites);
            let after = self.accuracy(watch)?.filter(|after| points_lost(before, after) <= Some(allowed));
            Ok(after.map(|after| latest = after).is_some())
        })?;
        self.floats = with(&chosen);
        Ok(latest)
    }
}

impl Setup {
    /// How the float model does, if there are labels and anyone wants to know.
    fn accuracy_before(&self, watch: Watch) -> Result<Option<Evaluation>> {
        let is_wanted = self.options.report || self.options.needs_labels();
        let Some((judge, reader)) = self.exam.as_ref().filter(|_| is_wanted) else { return Ok(None) };
        let before = judge.measure(&self.intake.model, reader, watch)?.evaluation;
        ensure!(before.score().is_some() || self.options.max_drop.is_none(), Input,
            "`--max-drop` counts points of top-1, mean AUROC or mean IoU, but the targets are not classes"; "name layers with `--keep-float` instead");
        if evaluate::is_near_chance(&before) {
            let advice = evaluate::better_preprocessing(judge, &self.intake, reader, watch)?;
            let usual = "the float model scores near chance; check that this is the kind of data that it was made for";
            watch(Event::Warning(advice.as_deref().unwrap_or(usual)))?;
        }
        Ok(Some(before))
    }
}

/// The model with the channels of its values evened out, wherever one scale would suit them badly.
fn balanced(
    setup: &Setup,
    float: &tenon_model::Model,
    types: &Types,
    reader: &Reader,
    watch: Watch,
) -> Result<(tenon_model::Model, Sites)> {
    let mut extremes = |model: &tenon_model::Model, watched: Vec<Watched>| match watched.is_empty() {
        true => Ok(Observations::new()),
        false => {
            calibrate::observe(model, &watched, Calibration::MinMax, (reader, compute!(setup.options)), watch)
                .map(|(seen, _)| seen)
        }
    };
    let pairs = Pairs::of(float, types)?;
    let seen = extremes(float, pairs.watched())?;
    let float = pairs.equalize(&seen)?;

    let sites = Sites::of(&float, &setup.types(&float)?, &HashSet::new())?;
    let outliers = Outliers::of(&sites);
    let seen = extremes(&float, outliers.watched())?;
    let (shrunk, evened) = outliers.shrink(&seen)?;
    if evened.is_empty() {
        return Ok((float, sites));
    }
    let sites = Sites::of(&shrunk, &setup.types(&shrunk)?, &evened)?;
    Ok((shrunk, sites))
}

/// The samples on which each of so many `layers` is tried.
fn few_samples(calibration: &Reader, layers: usize, options: &QuantizeOptions) -> Reader {
    let each = (RANKING_SAMPLES / layers.max(1)).clamp(SAMPLES_PER_LAYER.0, SAMPLES_PER_LAYER.1);
    let count = each * if options.max_drop.is_some() { SEARCH_EFFORT } else { 1 };
    calibration.evenly(count.min(options.samples.unwrap_or(count)), options.seed)
}

fn asked_floats(layers: &[Placed], names: &[String]) -> Result<BTreeMap<usize, String>> {
    let known = || layers.iter().map(|layer| layer.name.as_str());
    if let Some(stranger) = names.iter().find(|name| !known().any(|own| own == *name)) {
        return Err(unknown_name("layer", stranger, known()));
    }
    let asked = layers.iter().filter(|layer| names.contains(&layer.name));
    Ok(asked.filter_map(|layer| Some((layer.site?, "that was asked for".into()))).collect())
}

fn run_once(model: &tenon_model::Model, input: Tensor) -> Result<Tensor> {
    let options = SessionOptions { threads: Some(1), reference: true, ..SessionOptions::default() };
    Session::with_options(&Model(model.clone()), &options)?.run(input)?[0].tensor().cloned()
}

fn layer(Placed { site, name, op, form, .. }: Placed, ranked: &[(usize, f64)]) -> QuantizedLayer {
    let signal_to_noise = ranked.iter().find(|&&(own, _)| Some(own) == site).map(|&(_, ratio)| ratio);
    let (is_stored, float_reason) =
        (form == Form::Stored, if let Form::Float(reason) = form { Some(reason) } else { None });
    QuantizedLayer { name, op, float_reason, is_stored, signal_to_noise }
}

fn warning(result: &Quantized, typical_ratio: Option<f64>, options: &QuantizeOptions) -> Option<String> {
    if result.layers.iter().all(|layer| layer.float_reason.is_some()) {
        return Some("nothing was quantised, so the model is as it was".into());
    }
    match (result.points_lost(), result.signal_to_noise) {
        (Some(drop), _) if drop > WORRYING_DROP && options.max_drop.is_none() => {
            let (score, _) = result.before.as_ref()?.score()?;
            Some(format!("{score} fell by {drop:.1} points; `--max-drop` or `--epochs` can win them back"))
        }
        (_, Some(ratio)) if ratio < WORRYING_RATIO && !options.needs_labels() => Some(format!(
            "the quantised model's scores are only {ratio:.1} dB above their noise; check the data, or name the \
            layers that lose most in `--keep-float`"
        )),
        (None, _) if typical_ratio.is_some_and(|ratio| ratio < WORRYING_RATIO) => Some(
            "for most samples, the quantised model's scores are lost in their noise; look for a few extreme numbers \
            in the data, such as codes for what is missing, which stretch the ranges"
                .into(),
        ),
        _ if result.samples < FEW_SAMPLES => Some(format!(
            "the ranges rest on only {}, and others may exceed them; a few hundred are safer",
            counted(result.samples, "sample")
        )),
        _ => None,
    }
}
