//! Why a model scores no better than a guess.

use tenon_data::{Normalization, Preprocess, Preset};
use tenon_tensor::Result;

use super::{Evaluation, Judge};
use crate::event::{Stage, Watch};
use crate::intake::{Intake, Reader};

/// How many pictures each other preprocessing is tried on.
const SAMPLES: usize = 100;

/// A score that has come less than this share of the way from chance to perfect is near chance.
const NEAR_CHANCE: f64 = 0.3;

/// A gain that luck won't give on so few pictures.
const CLEAR_GAIN: f64 = 0.17;

pub(crate) fn is_near_chance(evaluation: &Evaluation) -> bool {
    skill(evaluation).is_some_and(|(score, chance)| score < chance + NEAR_CHANCE * (1.0 - chance))
}

/// The balanced accuracy or the labels' mean AUROC, and what a guess would score.
fn skill(evaluation: &Evaluation) -> Option<(f64, f64)> {
    match &evaluation.accuracy {
        Some(accuracy) => Some((accuracy.balanced, (accuracy.per_class.len() as f64).recip())),
        None => Some((evaluation.auroc?, 0.5)),
    }
}

/// Tries each preset in each channel order, and names the flag for one that is clearly better.
pub(crate) fn better_preprocessing(
    judge: &Judge,
    intake: &Intake,
    reader: &Reader,
    watch: Watch,
) -> Result<Option<String>> {
    let Some(current) = intake.preprocess else { return Ok(None) };
    let takes_floats =
        intake.example.iter().flat_map(|(_, data)| data.leaves()).all(|feed| feed.dtype().is_float());
    let (mut sample, mut measure) = (reader.evenly(SAMPLES, 0), judge.trial(&intake.model)?);
    let mut score = |normalization| -> Result<f64> {
        sample.options.preprocess = Some(Preprocess { normalization, ..current });
        // Broken pictures have been named already.
        let mut progress = |event: crate::Event<'_>| {
            if let crate::Event::Skipped(_) = event { Ok(()) } else { watch(event) }
        };
        let verdict = measure(&sample, Stage::Diagnosing, &mut progress)?;
        Ok(skill(&verdict.evaluation).map_or(0.0, |(score, _)| score))
    };
    let (own, mut best) = (score(current.normalization)?, (0.0, String::new()));
    for (bgr, &preset) in
        [false, true].into_iter().flat_map(|bgr| Preset::ALL.iter().map(move |preset| (bgr, preset)))
    {
        let plain = Normalization::from(preset);
        let other = plain.with_bgr(bgr || plain.bgr);
        let is_repeat = other == current.normalization || bgr && (plain.bgr || current.channels == 1);
        if !is_repeat && (takes_floats || preset == Preset::Raw) {
            let balanced = score(other)?;
            if balanced > best.0 {
                best = (balanced, format!("--preprocess {preset}{}", if bgr { " --bgr" } else { "" }));
            }
        }
    }
    Ok((best.0 >= own + CLEAR_GAIN).then(|| {
        format!(
            "the model scores near chance with `{}` pixels; on a sample, `{}` scores {:.0}% against {:.0}%",
            current.normalization,
            best.1,
            100.0 * best.0,
            100.0 * own
        )
    }))
}
