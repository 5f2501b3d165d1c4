//! The epochs of fine-tuning, with their checkpoints.

use std::time::{Duration, Instant};

use tenon_model::Model;
use tenon_tensor::{Error, ErrorKind, Result, error};

use super::checkpoint::{self, Checkpoint, Record};
use super::choice::{self, Marks, Standing};
use super::setup::Setup;
use super::{FinetuneOptions, Finetuned, schedule};
use crate::event::{Event, Watch};
use crate::intake::Reader;
use crate::ranks::agreed;
use crate::trainer::{Lap, Saved, Stretch};
use crate::{Trainer, TrainerOptions};

const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(180);

pub(super) struct Run<'a> {
    setup: &'a Setup,
    options: &'a FinetuneOptions,
    /// The model that the trainer started from, with its batch norms.
    start: Model,
    trainer: Trainer,
    reader: Reader,
    record: Record,
    kept: Option<Saved>,
    /// How `kept` does, unless it came from a checkpoint.
    standing: Option<Standing>,
    saved_at: Instant,
}

impl<'a> Run<'a> {
    /// Trains `fitted`, from where `earlier` stopped or else with a `fresh` record.
    pub(super) fn new(
        setup: &'a Setup,
        options: &'a FinetuneOptions,
        fitted: &Model,
        fresh: Record,
        earlier: Option<Checkpoint>,
        watch: Watch,
    ) -> Result<Self> {
        let schedule = Some(schedule::rate(setup.plan.steps.saturating_mul(setup.plan.epochs)));
        let start = setup.with_batch_norm(fitted, watch)?;
        let optimizer = setup.plan.optimizer.at(setup.plan.lr);
        let mut trainer =
            setup.trainer_of(&start, &TrainerOptions { schedule, optimizer, ..setup.trainer.clone() })?;
        let shares = setup.scales.shares(fitted, setup.plan.optimizer)?;
        trainer.share_rate(|name| shares.get(name).copied().unwrap_or(1.0));
        let (record, kept) = earlier.map_or(Ok((fresh, None)), |earlier| earlier.restore(&mut trainer))?;
        Ok(Self {
            setup,
            options,
            start,
            trainer,
            reader: setup.steps(),
            record,
            kept,
            standing: None,
            saved_at: Instant::now(),
        })
    }

    /// Adds the epochs to `result`, and gives the standing of the one that is kept, if one is.
    pub(super) fn finish(mut self, result: &mut Finetuned, watch: Watch) -> Result<Option<Standing>> {
        self.trainer.synchronise()?;
        while self.record.epochs.len() < self.setup.plan.epochs {
            self.epoch(result.loss_before, watch).map_err(|error| self.after_stop(error))?;
        }
        result.epochs.append(&mut self.record.epochs);
        let Some(kept) = self.kept.take() else {
            let other =
                if self.setup.plan.augment == Default::default() { "" } else { ", or `--augment none`" };
            let advice =
                format!("every epoch left the model worse, so none is kept; try a lower `--lr`{other}");
            return watch(Event::Warning(&advice)).map(|()| None);
        };
        self.trainer.restore(&kept)?;
        drop(kept);
        let (model, number) = (self.model()?, self.record.kept_epoch);
        let standing = self.standing.take().map_or_else(|| self.setup.measure(&model, number, watch), Ok)?;
        (result.model, result.kept_epoch, result.loss_after) =
            (crate::Model(model), number, choice::loss(&standing.training));
        result.validation = standing.validation.clone().map(|verdict| verdict.evaluation);
        Ok(Some(standing))
    }

    fn model(&self) -> Result<Model> {
        self.trainer.weights_in(&self.start)?.fold_batch_norm(true)
    }

    /// The rest of the next epoch. `first_loss` is the training samples' before anything was fitted.
    fn epoch(&mut self, first_loss: f64, watch: Watch) -> Result<()> {
        let (number, ranks) = (self.record.epochs.len() + 1, self.options.ranks.as_ref());
        let (place, judge) = ((number, self.setup.plan.epochs), std::slice::from_ref(&self.setup.judge));
        let mut lap = Lap::start(&self.trainer, &self.reader, place, self.record.stretch.clone(), watch)?;
        loop {
            let stepped = lap.step(&mut self.trainer, judge, watch);
            self.record.stretch.clone_from(&lap.stretch);
            if stepped?.is_none() {
                break;
            }
            if self.saved_at.elapsed() >= self.options.checkpoint_every.unwrap_or(CHECKPOINT_INTERVAL) {
                self.save_or_warn(watch);
            }
        }
        let mut epoch = lap.finish(&self.trainer);
        self.trainer.rest();
        let standing =
            agreed(ranks, self.model().and_then(|model| self.setup.measure(&model, number, watch)))?;
        epoch.validation = standing.validation.clone().map(|verdict| verdict.evaluation);
        if self.record.best.admits(Marks::of(&standing), first_loss) {
            // The old copy goes first, to make room.
            self.kept = None;
            self.kept = Some(self.trainer.set_aside()?);
            (self.record.kept_epoch, self.standing) = (number, Some(standing));
        }
        self.record.epochs.push(epoch.clone());
        self.record.stretch = Stretch::default();
        self.save_or_warn(watch);
        agreed(ranks, watch(Event::Epoch(&epoch)))
    }

    fn save(&mut self) -> Result<()> {
        let Some(path) = self.options.checkpoint.as_ref().filter(|_| self.options.is_first_rank()) else {
            return Ok(());
        };
        let written = checkpoint::write(path, &self.record, &self.trainer, self.kept.as_ref());
        self.saved_at = Instant::now();
        written
    }

    /// Training can still succeed without a checkpoint.
    fn save_or_warn(&mut self, watch: Watch) {
        if let Err(error) = self.save() {
            // A caller that wants to stop says so again at the next step.
            let _ = watch(Event::Warning(&format!(
                "no checkpoint was written, and any earlier one stays: {}",
                error.message()
            )));
        }
    }

    /// Saves the run if `error` is a request to stop, which leaves the trainer between two steps.
    fn after_stop(&mut self, error: Error) -> Error {
        let Some(path) = self.options.checkpoint.as_ref().filter(|_| error.kind() == ErrorKind::Interrupted)
        else {
            return error;
        };
        // A rank that ended any sooner would have the writer killed.
        match agreed(self.options.ranks.as_ref(), self.save()) {
            Ok(()) => {
                error!(Interrupted, "training was stopped, and is saved in `{}`", path.display(); "`--resume` goes on from there")
            }
            Err(failure) => failure.at("training was stopped, and can't be saved"),
        }
    }
}
