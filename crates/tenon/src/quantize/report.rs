//! What quantising came to.

use std::fmt;

use serde_json::{Value, json};

use super::Calibration;
use crate::text::table::Table;
use crate::text::units::{bytes, count, counted};
use crate::{Epoch, Evaluation, Model};

/// How many layers are named as losing most.
const SHOWN_LOSSES: usize = 5;

/// How many layers are named for each reason to stay in float.
const SHOWN_NAMES: usize = 2;

/// A quantised model, and what it lost. It displays as the report of `tenon quantize`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Quantized {
    /// It holds its preprocessing and its class names.
    pub model: Model,
    /// The size of the float model's file.
    pub bytes_before: usize,
    /// The size of this one's.
    pub bytes_after: usize,
    /// How the ranges were chosen.
    pub calibration: Calibration,
    /// How many samples they were chosen on.
    pub samples: usize,
    /// How the float model does, where there are labels.
    pub before: Option<Evaluation>,
    /// How `model` does on the same samples.
    pub after: Option<Evaluation>,
    /// The float model's scores against their difference from this one's, in decibels.
    pub signal_to_noise: Option<f64>,
    /// All that computes on activations, in running order; then the weights that are only stored as integers.
    pub layers: Vec<QuantizedLayer>,
    /// Each epoch of fine-tuning.
    pub epochs: Vec<Epoch>,
    /// The number of the epoch that `model` is from, or 0.
    pub kept_epoch: usize,
}

/// What became of one layer.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct QuantizedLayer {
    /// Its first node's name or else output, or the weight's name.
    pub name: String,
    /// That node's operator, or what kind of weight it is.
    pub op: String,
    /// Why it stays in float, if it does.
    pub float_reason: Option<String>,
    /// Whether it is a weight that is stored as integers, for a node that computes in float.
    pub is_stored: bool,
    /// The ratio that the model's scores would have if this layer alone were quantised, in decibels.
    pub signal_to_noise: Option<f64>,
}

impl QuantizedLayer {
    fn form(&self) -> &'static str {
        match (&self.float_reason, self.is_stored) {
            (Some(_), _) => "float",
            (None, true) => "stored",
            (None, false) => "integer",
        }
    }

    fn to_json(&self) -> Value {
        json!({
            "name": self.name, "op": self.op, "form": self.form(), "reason": self.float_reason,
            "signal_to_noise": self.signal_to_noise,
        })
    }
}

impl Quantized {
    /// By how many percentage points top-1 fell; for labels, the mean AUROC, and for masks, the mean IoU.
    pub fn points_lost(&self) -> Option<f64> {
        points_lost(self.before.as_ref()?, self.after.as_ref()?)
    }

    /// What `tenon quantize --json` prints.
    pub fn to_json(&self) -> Value {
        json!({
            "bytes_before": self.bytes_before,
            "bytes_after": self.bytes_after,
            "calibration": self.calibration.to_string(),
            "samples": self.samples,
            "before": self.before.as_ref().map(Evaluation::headline),
            "after": self.after.as_ref().map(Evaluation::headline),
            "drop": self.points_lost(),
            "signal_to_noise": self.signal_to_noise,
            "layers": self.layers.iter().map(QuantizedLayer::to_json).collect::<Value>(),
            "epochs": self.epochs.iter().map(Epoch::to_json).collect::<Value>(),
            "kept_epoch": self.kept_epoch,
        })
    }

    fn losses(&self) -> Option<Table> {
        let ratios = self.layers.iter().filter(|layer| layer.float_reason.is_none());
        let mut ranked: Vec<_> = ratios.filter_map(|layer| Some((layer.signal_to_noise?, layer))).collect();
        ranked.retain(|(ratio, _)| *ratio < f64::INFINITY);
        ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut table = Table::new(&["Loses most", "Operator", ">Signal to noise, alone"]);
        for (ratio, layer) in ranked.iter().take(SHOWN_LOSSES) {
            table.row([&layer.name, &layer.op, &format!("{ratio:.1} dB")]);
        }
        (!ranked.is_empty()).then_some(table)
    }

    /// A row for each operator and reason.
    fn floats(&self) -> Option<Table> {
        let mut groups: Vec<((&str, &str), Vec<&str>)> = Vec::new();
        for layer in &self.layers {
            let Some(reason) = layer.float_reason.as_deref() else { continue };
            match groups.iter_mut().find(|(key, _)| *key == (layer.op.as_str(), reason)) {
                Some((_, names)) => names.push(&layer.name),
                None => groups.push(((&layer.op, reason), vec![&layer.name])),
            }
        }
        let mut table = Table::new(&["Stays in float", "Because", "Layers"]);
        for ((op, reason), names) in &groups {
            let more = names.len().checked_sub(SHOWN_NAMES).filter(|&more| more > 0);
            let more = more.map_or(String::new(), |more| format!(" and {more} more"));
            table.row([op, reason, &*(names[..names.len().min(SHOWN_NAMES)].join(", ") + &more)]);
        }
        (!groups.is_empty()).then_some(table)
    }

    fn totals(&self) -> Table {
        let mut table = Table::new(&["", ""]);
        let number = |form| self.layers.iter().filter(|layer| layer.form() == form).count();
        let stored = Some(number("stored")).filter(|&stored| stored > 0);
        let stored = stored
            .map_or(String::new(), |stored| format!(", {} only stored as int8", counted(stored, "weight")));
        table.row([
            "Layers",
            &format!("{} in integers, {} in float{stored}", count(number("integer")), count(number("float"))),
        ]);
        table.row(["Calibration", &format!("{}, on {}", self.calibration, counted(self.samples, "sample"))]);
        if self.kept_epoch > 0 {
            table.row(["Fine-tuning", &format!("kept epoch {} of {}", self.kept_epoch, self.epochs.len())]);
        }
        table.row([
            "Size",
            &format!("{} before, {} after", bytes(self.bytes_before), bytes(self.bytes_after)),
        ]);
        if let Some(ratio) = self.signal_to_noise.filter(|&ratio| ratio < f64::INFINITY) {
            table.row(["Signal to noise", &format!("{ratio:.1} dB, against the float model's scores")]);
        }
        if let (Some(before), Some(after)) = (&self.before, &self.after) {
            let samples = counted(after.samples, "sample");
            if let Some(((score, before), (_, after))) = before.score().zip(after.score()) {
                let (title, before, after) =
                    (score[..1].to_uppercase() + &score[1..], 100.0 * before, 100.0 * after);
                table.row([&title, &format!("{before:.2}% before, {after:.2}% after, on {samples}")]);
            }
            if let Some((before, after)) = before.mae.zip(after.mae) {
                table.row(["MAE", &format!("{before:.4} before, {after:.4} after, on {samples}")]);
            }
        }
        table
    }
}

/// The last line has no newline.
impl fmt::Display for Quantized {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.losses().iter().chain(&self.floats()).try_for_each(|table| write!(f, "{table}\n\n"))?;
        self.totals().fmt(f)
    }
}

/// Rounded, so that a drop of exactly what is allowed is not taken for more.
pub(super) fn points_lost(before: &Evaluation, after: &Evaluation) -> Option<f64> {
    Some(((before.score()?.1 - after.score()?.1) * 1e11).round() / 1e9)
}
