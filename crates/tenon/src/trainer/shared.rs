//! Steps that several ranks take together. After each, they all hold the same weights.

use std::collections::{BTreeMap, BTreeSet};

use tenon_model::Model;
use tenon_program::Phase;
use tenon_tensor::{DType, Result, Tensor};

use super::variables::Variables;
use super::{Prepared, Trainer};
use crate::ranks::agreed;
use crate::{Feeds, Ranks, Targets};

/// What all ranks bring to a step, and this one's part of it.
struct Shares {
    rows: usize,
    /// This rank's, of the rows.
    own: f64,
    /// This rank's, of each loss.
    of_losses: Vec<f64>,
    /// The parameters that get a gradient on any rank.
    reached: BTreeSet<usize>,
}

/// What one rank brings: its rows, what each loss is a mean over, and the parameters that get a gradient.
#[derive(Default)]
struct Contribution {
    rows: usize,
    masses: Vec<f64>,
    reached: Vec<usize>,
}

impl Trainer {
    /// Fails unless every rank's trainer will send the same kind of gradients.
    pub(super) fn check_ranks(&self) -> Result<()> {
        let Some(ranks) = &self.ranks else { return Ok(()) };
        let layout = Vec::from_iter(self.variables.all().map(|variable| (&variable.name, variable.bytes())));
        ranks.check_alike(
            "other weights to train, other losses or another precision",
            &format!("{layout:?} {:?} {}", self.objective.outputs(), ranks.sends_halves),
        )
    }

    /// Gives every rank the weights of rank 0.
    pub(crate) fn synchronise(&mut self) -> Result<()> {
        self.check_ranks()?;
        let Some(ranks) = &self.ranks else { return Ok(()) };
        for slot in Vec::from_iter(self.variables.all().map(|variable| variable.slot)) {
            let mut value = self.variables.buffers.read(slot)?;
            ranks.broadcast(value.as_mut_slice())?;
            self.variables.buffers.write(slot, value.as_slice())?;
        }
        Ok(())
    }

    /// A step on this rank's `batch`, if it has one. It gives the rows of all ranks, and changes nothing without any.
    pub(super) fn shared_step(
        &mut self,
        ranks: &Ranks,
        batch: Result<Option<(Feeds, Targets)>>,
    ) -> Result<usize> {
        let mut own = None;
        let contribution = batch.and_then(|batch| {
            let Some((feeds, targets)) = batch.filter(|(feeds, _)| feeds.rows() > 0) else {
                return Ok(Contribution::default());
            };
            let rows = feeds.rows();
            let Prepared { compiled, targets, .. } = own.insert(self.prepare_step(feeds, &targets)?);
            let terms = self.objective.with(targets).zip(&compiled.classes);
            let masses = terms.map(|((term, targets), classes)| term.loss.mass(targets, classes.is_some()));
            Ok(Contribution {
                rows,
                masses: masses.collect::<Result<_>>()?,
                reached: compiled.reached.clone(),
            })
        });
        let shares = self.shares(ranks, contribution)?;
        if shares.rows == 0 {
            return Ok(0);
        }
        self.zero_grad();
        self.latest = None;
        let losses = own.as_mut().map_or(Ok(Vec::new()), |own| self.weighted_losses(own, &shares.of_losses));
        self.losses =
            self.objective.outputs().into_iter().zip(ranks.total(losses, shares.of_losses.len())?).collect();

        let statistics = self.variables.save_statistics()?;
        let expected = own.as_ref().map_or(&[][..], |own| &own.compiled.reached);
        let updated = self.pool(ranks, &shares, expected, own.as_ref()).and_then(|()| self.apply_gradients());
        self.zero_grad();
        updated.or_else(|error| self.variables.restore(&statistics).and(Err(error)))?;
        self.passes += 1;
        Ok(shares.rows)
    }

    /// Replaces the gradients so far with their mean over the ranks, each counting for its latest batch's rows.
    pub(super) fn average_gradients(&mut self, ranks: &Ranks) -> Result<()> {
        let reached = Vec::from_iter(self.accumulated.iter().copied());
        let rows = if reached.is_empty() { 0 } else { self.latest_rows };
        let shares =
            self.shares(ranks, Ok(Contribution { rows, masses: Vec::new(), reached: reached.clone() }))?;
        if shares.rows == 0 { Ok(()) } else { self.pool(ranks, &shares, &reached, None) }
    }

    fn shares(&self, ranks: &Ranks, contribution: Result<Contribution>) -> Result<Shares> {
        let (terms, parameters) = (self.objective.terms.len(), self.variables.parameters.len());
        let mut own = vec![0.0; 1 + terms + parameters];
        let offered = contribution.map(|Contribution { rows, masses, reached }| {
            own[0] = rows as f64;
            own[1..][..masses.len()].copy_from_slice(&masses);
            reached.into_iter().for_each(|index| own[1 + terms + index] = 1.0);
            own.clone()
        });
        let all = ranks.total(offered, own.len())?;
        let share = |at: usize| if all[at] > 0.0 { own[at] / all[at] } else { 0.0 };
        Ok(Shares {
            rows: all[0] as usize,
            own: share(0),
            of_losses: (1..=terms).map(share).collect(),
            reached: (0..parameters).filter(|index| all[1 + terms + index] > 0.0).collect(),
        })
    }

    /// Runs a step up to its losses, and gives those times their `shares`, which its backward pass then starts from.
    fn weighted_losses(&mut self, own: &mut Prepared, shares: &[f64]) -> Result<Vec<f64>> {
        own.inputs
            .extend(shares.iter().map(|&share| Tensor::new(&[], &[share])).collect::<Result<Vec<_>>>()?);
        let mut run =
            own.compiled.executable.bind(&mut self.arena, &own.inputs, &mut self.variables.buffers)?;
        run.phase(Phase::Forward)?;
        run.phase(Phase::Loss)?;
        let losses = self.objective.read(&own.targets, self.updates, |index| run.output(index))?;
        Ok(losses.into_iter().zip(shares).map(|((_, loss), share)| loss * share).collect())
    }

    /// Sums the `expected` gradients over the ranks, as the backward pass of `step` makes them or else as they are.
    fn pool(
        &mut self,
        ranks: &Ranks,
        shares: &Shares,
        expected: &[usize],
        step: Option<&Prepared>,
    ) -> Result<()> {
        self.accumulated.clone_from(&shares.reached);
        let Self { buckets, variables, arena, .. } = self;
        let summed = buckets.sum(ranks, expected, |offer| {
            let mut left = BTreeSet::from_iter(expected.iter().copied());
            if let Some(Prepared { compiled, inputs, .. }) = step {
                let Variables { parameters, buffers, .. } = variables;
                compiled.executable.bind(arena, inputs, buffers)?.watched_phase(
                    Phase::Backward,
                    &mut |slot, bytes| {
                        let Ok(index) = parameters.binary_search_by_key(&slot, |own| own.gradient_slot())
                        else {
                            return;
                        };
                        if parameters[index].ty.dtype == DType::F32 && left.remove(&index) {
                            offer(index, bytemuck::cast_slice(bytes));
                        }
                    },
                )?;
            }
            for index in left {
                let mut gradient = variables.floats(variables.parameters[index].gradient_slot())?;
                if step.is_none() {
                    gradient.iter_mut().for_each(|number| *number *= shares.own as f32);
                }
                offer(index, &gradient);
            }
            Ok(())
        });
        agreed(Some(ranks), summed)?;
        for &index in &shares.reached {
            variables.set_floats(variables.parameters[index].gradient_slot(), buckets.total(index))?;
        }
        average_statistics(variables, ranks, shares.own as f32)
    }
}

/// `model` with the constants that rank 0's has. A frozen layer may have been drawn at random too.
pub(super) fn of_first_rank(model: &Model, ranks: &Ranks) -> Result<Model> {
    let mut weights = agreed(Some(ranks), model.all_weights())?;
    weights.retain(|_, weight| weight.dtype().is_float());
    let layout = Vec::from_iter(weights.iter().map(|(name, weight)| (name, weight.ty())));
    ranks.check_alike("other weights", &format!("{layout:?}"))?;
    let mut others = BTreeMap::new();
    for (name, own) in weights {
        let first = ranks.of_first(own.bytes().to_vec())?;
        if first != *own.bytes() {
            others.insert(name, Tensor::from_bytes(own.dtype(), own.shape(), first.into())?);
        }
    }
    model.with_weights(&others)
}

/// Each rank's batch norms have followed its own rows.
fn average_statistics(variables: &mut Variables, ranks: &Ranks, share: f32) -> Result<()> {
    let slots = Vec::from_iter(variables.statistics.iter().map(|variable| variable.slot));
    let values = slots.iter().map(|&slot| variables.floats(slot)).collect::<Result<Vec<_>>>()?;
    let own = Vec::from_iter(values.iter().flatten().map(|number| number * share));
    let (mut total, mut start) = (own.clone(), 0);
    ranks.sum(&own, &mut total)?;
    for (slot, value) in slots.into_iter().zip(values) {
        variables.set_floats(slot, &total[start..][..value.len()])?;
        start += value.len();
    }
    Ok(())
}
