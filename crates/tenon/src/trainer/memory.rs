//! How much memory a step may take, and what it does take.

use std::fmt;
use std::str::FromStr;

use tenon_cpu::Headroom;
use tenon_program::Source;
use tenon_program::plan::Recompute;
use tenon_tensor::{Error, Result, Tensor, TensorType, bail, error};

use super::Trainer;
use super::job::Job;
use crate::backend::{Arena, Executable};
use crate::feeds::NamedFeeds;
use crate::runtime::program_inputs;
use crate::text::units;

/// Advice aims this far below what is left, since that changes from moment to moment.
const MARGIN: f64 = 0.9;

/// How much of the forward pass training keeps for the backward pass. The rest is computed again.
///
/// Every choice gives the same losses and weights, bit for bit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Memory {
    /// Keeps all that the backward pass reads.
    #[default]
    Full,
    /// Computes norms, activations and other cheap layers again.
    Mid,
    /// Computes whole runs of layers again, for about one more forward pass.
    Low,
    /// The fastest plan whose peak fits these bytes: working memory, weights, optimiser state and batch.
    Bytes(usize),
}

impl Memory {
    const LEVELS: [(Self, Recompute); 3] =
        [(Self::Full, Recompute::Nothing), (Self::Mid, Recompute::Cheap), (Self::Low, Recompute::Segments)];
}

impl FromStr for Memory {
    type Err = Error;

    /// `full`, `mid`, `low`, or a size such as `1.5GB`, `800 MB` or `2GiB`.
    fn from_str(text: &str) -> Result<Self> {
        let lower = text.trim().to_lowercase();
        let level = Self::LEVELS.into_iter().map(|(level, _)| level).find(|level| level.to_string() == lower);
        let size = || {
            let (number, unit) = lower.split_at(lower.find(char::is_alphabetic)?);
            let prefix = unit.strip_suffix('b').unwrap_or(unit);
            let (prefix, base) =
                prefix.strip_suffix('i').map_or((prefix, 1000f64), |prefix| (prefix, 1024.0));
            let power = ["", "k", "m", "g", "t"].iter().position(|&known| known == prefix)?;
            let bytes = number.trim().parse::<f64>().ok()? * base.powi(power as i32);
            (bytes >= 1.0).then_some(Self::Bytes(bytes.round() as usize))
        };
        level.or_else(size).ok_or_else(
            || error!(Input, "there is no memory level '{text}'"; "use full, mid, low, or a size with its unit, such as 1.5GB"),
        )
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Full => f.pad("full"),
            Self::Mid => f.pad("mid"),
            Self::Low => f.pad("low"),
            Self::Bytes(bytes) => f.pad(&units::bytes(*bytes)),
        }
    }
}

/// The planned peak of a step, in bytes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Footprint {
    /// The arena.
    pub(crate) working: usize,
    /// The model's own, the trainer's copies of them, and the optimiser's state.
    pub(crate) weights: usize,
    /// The batch.
    pub(crate) data: usize,
    /// The part of `weights` that the first step is the first to touch.
    untouched: usize,
}

impl Footprint {
    pub(crate) fn total(&self) -> usize {
        self.working.saturating_add(self.weights).saturating_add(self.data)
    }
}

/// A size that can be typed in, and is no smaller than `bytes`.
fn at_least(bytes: usize) -> String {
    let unit = 10usize.pow(bytes.max(1).ilog10().saturating_sub(2));
    units::bytes(bytes.next_multiple_of(unit)).replace(' ', "")
}

impl Trainer {
    /// The most memory that a [`step`](Self::step) on a batch like this takes, from its plan. Nothing is run.
    pub fn planned_bytes(
        &mut self,
        feeds: impl Into<crate::Feeds>,
        targets: impl Into<crate::Targets>,
    ) -> Result<usize> {
        let prepared = self.prepare_step(feeds.into(), &targets.into())?;
        Ok(self.footprint(&prepared.compiled.executable).total())
    }

    pub(crate) fn footprint(&self, executable: &Executable) -> Footprint {
        let (mut batch, mut used) = (0, 0);
        for info in &executable.program().values {
            match info.source {
                Source::Input(_) => batch += info.ty.byte_len(),
                Source::Variable(slot) if self.variables.owner(slot).slot != slot => {
                    used += info.ty.byte_len()
                }
                _ => {}
            }
        }
        let trained: usize = self.variables.all().map(|variable| variable.bytes()).sum();
        // A program that only stores gradients is followed by one that uses the optimiser's state.
        let state = if self.stores_gradients(executable) {
            trained * (self.optimizer.rule().variables() - 1)
        } else {
            0
        };
        // On a GPU, only what the device holds counts.
        let (held_elsewhere, callers_arrays) =
            if self.runtime.backend.is_cpu() { (self.held_elsewhere, batch) } else { (0, 0) };
        Footprint {
            working: executable.arena_bytes(),
            weights: executable.constant_bytes(self.variables.model_bytes)
                + trained
                + used
                + state
                + held_elsewhere
                + if self.runtime.backend.is_cpu() { self.buckets.bytes() } else { 0 },
            data: batch + callers_arrays,
            untouched: if self.passes == 0 { used + state } else { 0 },
        }
    }

    fn stores_gradients(&self, executable: &Executable) -> bool {
        let is_gradient = |slot| self.variables.owner(slot).gradient_slot() == slot;
        executable
            .program()
            .values
            .iter()
            .any(|info| matches!(info.source, Source::Variable(slot) if is_gradient(slot)))
    }

    /// `whole` under the plan for `memory`, or the smallest one if that can't be met.
    fn planned_for(&self, whole: &Executable, memory: Memory) -> Result<Executable> {
        let level = Memory::LEVELS.into_iter().find(|&(level, _)| level == memory).map(|(_, level)| level);
        let Footprint { weights, data, .. } = self.footprint(whole);
        whole.recomputing(match memory {
            Memory::Bytes(size) => Recompute::ToFit(size.saturating_sub(weights + data)),
            _ => level.unwrap_or_default(),
        })
    }

    /// What running `executable` would add to the memory that the process holds now.
    fn growth(&self, executable: &Executable) -> usize {
        let Footprint { working, untouched, .. } = self.footprint(executable);
        working.saturating_sub(self.arena.bytes()) + untouched
    }

    /// Gives `whole` the trainer's memory level, and refuses it if the size or the machine is too small.
    pub(super) fn within_memory(
        &self,
        whole: Executable,
        job: &Job,
        feeds: &NamedFeeds,
    ) -> Result<Executable> {
        let replanned =
            (self.memory != Memory::Full).then(|| self.planned_for(&whole, self.memory)).transpose()?;
        let planned = replanned.as_ref().unwrap_or(&whole);
        let (total, growth) = (self.footprint(planned).total(), self.growth(planned));
        let step = batch_size(feeds)
            .map_or("a step".into(), |rows| format!("a step on {}", units::counted(rows, "sample")));
        let or_smaller = |share: f64, fits: &dyn Fn(&Executable) -> bool| {
            self.batch_that(job, feeds, share, fits).map(|rows| format!("a batch size of {rows}"))
        };
        if let Memory::Bytes(size) = self.memory
            && total > size
        {
            let smaller =
                or_smaller(size as f64 / total as f64, &|tried| self.footprint(tried).total() <= size);
            let least = at_least(total);
            bail!(Memory, "{step} needs at least {least} of memory, which is more than {}", self.memory;
                "allow {least}{}", smaller.map(|smaller| format!(", or use {smaller}")).unwrap_or_default());
        }
        let headroom = (growth > Arena::SMALL).then(|| self.runtime.backend.headroom()).flatten();
        let Some(Headroom { bytes: left, owner }) = headroom.filter(|left| left.bytes < growth) else {
            return Ok(replanned.unwrap_or(whole));
        };
        let room = (left as f64 * MARGIN) as usize;
        let fits = |tried: &Executable| self.growth(tried) <= room;
        let level = [Memory::Mid, Memory::Low].into_iter().find_map(|level| {
            let tried = self.planned_for(&whole, level).ok().filter(fits)?;
            Some(format!("the memory level `{level}` ({})", units::bytes(self.footprint(&tried).total())))
        });
        let ways: Vec<_> = level.into_iter().chain(or_smaller(room as f64 / growth as f64, &fits)).collect();
        let ways =
            if ways.is_empty() { "smaller inputs, or freeze some layers".into() } else { ways.join(", or ") };
        let [total, has] = [total, total - growth + left].map(units::bytes);
        bail!(Memory, "{step} needs {total} of memory, but {owner} has only {has} for it"; "use {ways}")
    }

    /// A batch size of about `share` of the present one or less, whose plan `fits`.
    fn batch_that(
        &self,
        job: &Job,
        feeds: &NamedFeeds,
        share: f64,
        fits: &dyn Fn(&Executable) -> bool,
    ) -> Option<usize> {
        let batch = batch_size(feeds)?;
        let first = ((batch as f64 * share) as usize).max(1);
        // Round sizes are the ones that people use.
        let round = |rows: usize| rows >> rows.ilog2().saturating_sub(2) << rows.ilog2().saturating_sub(2);
        let sizes =
            std::iter::successors(Some(round(first)), |&rows| (rows > 1).then(|| round(rows * 2 / 3)));
        sizes.filter(|&rows| rows < batch).find(|&rows| {
            let cut = |ty: &TensorType| match ty.shape.split_first() {
                Some((&own, rest)) if own == batch => TensorType::new(ty.dtype, [&[rows], rest].concat()),
                _ => ty.clone(),
            };
            let plan = || {
                let mut first_rows = |tensor: &Tensor| {
                    let ty = cut(tensor.ty());
                    Tensor::from_bytes(
                        ty.dtype,
                        &ty.shape,
                        tensor.bytes().slice(..ty.byte_len().min(tensor.bytes().len())),
                    )
                };
                let feeds =
                    feeds.iter().map(|(name, data)| Ok((name.clone(), data.try_map(&mut first_rows)?)));
                let (feeds, mut job): (NamedFeeds, _) = (feeds.collect::<Result<_>>()?, job.clone());
                let given = job.output_gradients.iter_mut().map(|(_, ty)| ty);
                job.targets.iter_mut().flatten().chain(given).for_each(|ty| *ty = cut(ty));
                let (compiled, _) = self.compile(&job, &feeds, &program_inputs(&feeds, self.seed, 0)?)?;
                self.planned_for(&compiled.executable, self.memory)
            };
            plan().is_ok_and(|tried| fits(&tried))
        })
    }

    /// Gives the working memory back until the next step.
    pub(crate) fn rest(&mut self) {
        self.replan_latest();
        self.arena = Arena::default();
    }
}

fn batch_size(feeds: &NamedFeeds) -> Option<usize> {
    feeds.first()?.1.tensor().ok()?.shape().first().copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_people_type_them() {
        let cases = [
            ("1.5GB", 1_500_000_000),
            (" 800 mb", 800_000_000),
            ("2GiB", 2 << 30),
            ("4G", 4_000_000_000),
            ("512B", 512),
        ];
        for (text, bytes) in cases {
            assert_eq!(text.parse::<Memory>().ok(), Some(Memory::Bytes(bytes)));
        }
        assert_eq!("LOW".parse::<Memory>().ok(), Some(Memory::Low));
        for text in ["", "8", "GB", "0GB", "-1GB", "1,5GB", "nanGB", "3 parsecs"] {
            assert!(text.parse::<Memory>().is_err(), "{text}");
        }
        assert_eq!([999, 1_230_001, 999_400_000].map(at_least), ["999B", "1.24MB", "1.00GB"]);
    }
}
