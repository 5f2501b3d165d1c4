//! All of a checkpoint that is no array, and its form as JSON. `docs/compatibility.md` describes it.

use std::str::FromStr;
use std::time::Duration;

use serde_json::{Value, json};
use tenon_data::Augment;
use tenon_tensor::{Result, bail, ensure, error};

use super::Identity;
use crate::finetune::choice::{Mark, Marks};
use crate::trainer::Stretch;
use crate::{Epoch, Evaluation};

const FORMAT: &str = "tenon checkpoint";
const VERSION: u64 = 1;

/// What the recipe chose. A run keeps these, even if a later release would choose otherwise.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settled {
    pub(crate) epochs: usize,
    pub(crate) batch_size: usize,
    pub(crate) lr: f64,
    pub(crate) augment: Augment,
}

/// How far a run has come.
#[derive(Clone)]
pub(crate) struct Record {
    pub(crate) identity: Identity,
    pub(crate) settled: Settled,
    /// Those that have ended, from number 1.
    pub(crate) epochs: Vec<Epoch>,
    /// Of the next one.
    pub(crate) stretch: Stretch,
    pub(crate) best: Marks,
    /// 0 if none has been kept so far.
    pub(crate) kept_epoch: usize,
}

impl Record {
    /// Whether the weights to keep are the present ones, and so need no arrays of their own.
    pub(crate) fn keeps_latest(&self) -> bool {
        self.kept_epoch > 0 && self.kept_epoch == self.epochs.len() && self.stretch.steps == 0
    }

    /// Floats that steer the run are strings, which come back exactly.
    pub(super) fn to_json(&self, trainer: Value) -> Value {
        let (Settled { epochs, batch_size, lr, augment }, Stretch { steps, samples, sums, elapsed }) =
            (self.settled, &self.stretch);
        let mark = |Mark { loss, merit, has_score, outcomes }: &Mark| json!({"loss": loss.to_string(), "merit": merit.to_string(), "has_score": has_score, "outcomes": outcomes});
        json!({
            "format": FORMAT,
            "version": VERSION,
            "given": self.identity.0,
            "settled": {"epochs": epochs, "batch_size": batch_size, "lr": lr.to_string(), "augment": augment.to_string()},
            "epochs": self.epochs.iter().map(Epoch::to_json).collect::<Value>(),
            "stretch": {"steps": steps, "samples": samples, "sums": sums, "seconds": elapsed.as_secs_f64()},
            "best": {"training": mark(&self.best.training), "validation": self.best.validation.as_ref().map(mark)},
            "kept_epoch": self.kept_epoch,
            "trainer": trainer,
        })
    }

    pub(super) fn from_json(json: &Value) -> Result<Self> {
        ensure!(json["format"] == FORMAT, Input, "this is not one of Tenon's checkpoints");
        if let Some(version) = json["version"].as_u64().filter(|&version| version > VERSION) {
            bail!(Unsupported, "this checkpoint is of version {version}, and this Tenon reads up to {VERSION}"; "upgrade Tenon");
        }
        Self::read(json)
            .filter(Self::is_sound)
            .ok_or_else(|| error!(Input, "its record of the run is damaged"))
    }

    fn read(json: &Value) -> Option<Self> {
        let (settled, stretch, best) = (&json["settled"], &json["stretch"], &json["best"]);
        let epochs = json["epochs"].as_array()?.iter().zip(1..).map(|(epoch, number)| {
            let validation =
                Some(&epoch["validation"]).filter(|own| !own.is_null()).map(Evaluation::from_headline);
            let (loss, seconds) = (epoch["loss"].as_f64()?, duration(&epoch["seconds"])?.as_secs_f64());
            Some(Epoch { number, loss, validation, seconds, ..Epoch::default() })
        });
        let validation = if best["validation"].is_null() { None } else { Some(mark(&best["validation"])?) };
        Some(Self {
            identity: Identity(serde_json::from_value(json["given"].clone()).ok()?),
            settled: Settled {
                epochs: count(&settled["epochs"])?,
                batch_size: count(&settled["batch_size"])?,
                lr: parsed(&settled["lr"])?,
                augment: parsed(&settled["augment"])?,
            },
            epochs: epochs.collect::<Option<_>>()?,
            stretch: Stretch {
                steps: count(&stretch["steps"])?,
                samples: count(&stretch["samples"])?,
                sums: serde_json::from_value(stretch["sums"].clone()).ok()?,
                elapsed: duration(&stretch["seconds"])?,
            },
            best: Marks { training: mark(&best["training"])?, validation },
            kept_epoch: count(&json["kept_epoch"])?,
        })
    }

    fn is_sound(&self) -> bool {
        let Settled { epochs, batch_size, lr, .. } = self.settled;
        self.kept_epoch <= self.epochs.len()
            && self.epochs.len() <= epochs
            && batch_size > 0
            && lr > 0.0
            && lr.is_finite()
    }
}

fn mark(json: &Value) -> Option<Mark> {
    let (has_score, outcomes) =
        (json["has_score"].as_bool()?, serde_json::from_value(json["outcomes"].clone()).ok()?);
    Some(Mark { loss: parsed(&json["loss"])?, merit: parsed(&json["merit"])?, has_score, outcomes })
}

/// Small enough that adding to it can't overflow.
fn count(json: &Value) -> Option<usize> {
    u32::try_from(json.as_u64()?).ok().map(|count| count as usize)
}

fn duration(json: &Value) -> Option<Duration> {
    json.as_f64().filter(|seconds| (0.0..1e12).contains(seconds)).map(Duration::from_secs_f64)
}

fn parsed<T: FromStr>(json: &Value) -> Option<T> {
    json.as_str()?.parse().ok()
}
