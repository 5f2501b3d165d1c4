//! Showing a long job's events on standard error: with a bar on a terminal, and as plain lines elsewhere.

use std::io::{IsTerminal, stderr};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use tenon::{Epoch, Evaluation, Event, Progress, Result, Stage};

use crate::output;
use crate::units::{count, duration, figure, percent, three_digits};

/// How often progress is printed where there is no terminal.
const LINE_INTERVAL: Duration = Duration::from_secs(10);

/// After so many broken pictures, the rest are only counted.
const MAX_NAMED: usize = 50;

const TEMPLATE: &str = "{prefix} {bar:20} {wide_msg}";

pub(crate) struct Reporter {
    bar: Option<ProgressBar>,
    /// The stage in progress, how far it has come, and when and where it began.
    current: Option<(Stage, usize, (Instant, usize))>,
    last_line: Instant,
    skipped: usize,
    /// What a sample is called, in the plural.
    noun: &'static str,
}

impl Reporter {
    pub(crate) fn new() -> Self {
        let style = ProgressStyle::with_template(TEMPLATE).ok();
        let bar = style.filter(|_| stderr().is_terminal()).map(|style| ProgressBar::new(0).with_style(style));
        Self {
            bar: bar.filter(|bar| !bar.is_hidden()),
            current: None,
            last_line: Instant::now(),
            skipped: 0,
            noun: "samples",
        }
    }

    pub(crate) fn show(&mut self, event: Event<'_>) -> Result<()> {
        match event {
            Event::Note(text) => self.line(format!("note: {text}")),
            Event::Warning(text) => self.line(format!("warning: {text}")),
            Event::Skipped(broken) => {
                self.skipped += 1;
                match self.skipped.saturating_sub(MAX_NAMED) {
                    0 => self.line(format!("warning: skipped {broken}")),
                    1 => self.line("warning: further pictures that can't be read are only counted".into()),
                    _ => {}
                }
            }
            Event::Plan(plan) => {
                self.noun = if plan.preprocess.is_some() { "images" } else { "samples" };
                self.line(format!("{plan}\n"));
            }
            Event::Progress(progress) => self.advance(progress),
            Event::Epoch(epoch) => self.line(epoch_line(epoch)),
            _ => {}
        }
        Ok(())
    }

    /// How many pictures could not be read.
    pub(crate) fn skipped(&self) -> usize {
        self.skipped
    }

    fn line(&mut self, text: String) {
        self.last_line = Instant::now();
        match &self.bar {
            Some(bar) => bar.suspend(|| output::note(text)),
            None => output::note(text),
        }
    }

    fn advance(&mut self, progress: Progress) {
        let Progress { stage, done, total, .. } = progress;
        let started = self.current.filter(|&(own, before, _)| own == stage && before <= done);
        // A run that is resumed starts in the middle of a stage.
        let started = started.map_or_else(|| (Instant::now(), done), |(_, _, started)| started);
        self.current = Some((stage, done, started));
        match &self.bar {
            Some(bar) => {
                bar.set_length(total.unwrap_or(usize::MAX) as u64);
                bar.set_position(done as u64);
                bar.set_prefix(stage.to_string());
                bar.set_message(self.details(progress, started));
            }
            None if done > started.1 && self.last_line.elapsed() >= LINE_INTERVAL => {
                self.line(format!("{stage}: {}", self.details(progress, started)));
            }
            None => {}
        }
    }

    /// As in `640/1,792, loss 0.712, 98.1 images/s, 30 s left`. In training, the time is for all the epochs.
    fn details(
        &self,
        Progress { stage, done, total, loss, .. }: Progress,
        (since, first): (Instant, usize),
    ) -> String {
        let speed =
            Some((done - first) as f64 / since.elapsed().as_secs_f64()).filter(|speed| speed.is_normal());
        let passes = if let Stage::Training { epoch, epochs } = stage { epochs - epoch + 1 } else { 1 };
        let left =
            total.zip(speed).map(|(total, speed)| (total as f64 * passes as f64 - done as f64) / speed);
        let noun = if stage == Stage::Ranking { "layers" } else { self.noun };
        let parts = [
            Some(total.map_or(count(done), |total| format!("{}/{}", count(done), count(total)))),
            loss.map(|loss| format!("loss {}", figure(loss))),
            speed.map(|speed| format!("{} {noun}/s", three_digits(speed))),
            left.and_then(|left| Duration::try_from_secs_f64(left.ceil()).ok())
                .filter(|left| !left.is_zero())
                .map(time_left),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}

fn time_left(left: Duration) -> String {
    if left.as_secs() < 60 {
        format!("{} s left", left.as_secs())
    } else {
        format!("{} left", duration(left))
    }
}

fn epoch_line(epoch: &Epoch) -> String {
    let name = if epoch.number == 0 { "start".into() } else { format!("epoch {}", epoch.number) };
    let validation =
        epoch.validation.as_ref().map(|validation| format!("; validation {}", headline(validation)));
    let time = duration(Duration::from_secs_f64(epoch.seconds));
    format!("{name:<12}loss {}{} ({time})", figure(epoch.loss), validation.unwrap_or_default())
}

/// As in `loss 0.712, top-1 74.0%, balanced 73.1%`.
pub(crate) fn headline(evaluation: &Evaluation) -> String {
    let accuracy = evaluation.accuracy.as_ref();
    let parts = [
        evaluation.loss.map(|loss| format!("loss {}", figure(loss))),
        accuracy.map(|accuracy| match accuracy.miou.zip(accuracy.dice) {
            Some((miou, dice)) => format!("mean IoU {}, Dice {}", percent(miou), percent(dice)),
            None => format!("top-1 {}, balanced {}", percent(accuracy.top1), percent(accuracy.balanced)),
        }),
        evaluation.auroc.filter(|_| accuracy.is_none()).map(|auroc| format!("mean AUROC {}", figure(auroc))),
        evaluation.f1.map(|f1| format!("F1 {}", percent(f1))),
        evaluation
            .mae
            .zip(evaluation.rmse)
            .map(|(mae, rmse)| format!("MAE {}, RMSE {}", figure(mae), figure(rmse))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
