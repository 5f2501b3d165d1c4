//! From accumulated gradients to new weights: clipping, the schedule and the optimiser.

use tenon_program::{Builder, Phase, Value};
use tenon_tensor::{DType, Result, Tensor, TensorType, ensure};

use super::job::origin;
use super::objective::finite;
use super::{Trainer, TrainerOptions};
use crate::backend::Executable;
use crate::optim::Optimizer;

/// What PyTorch adds to the norm before it divides by it.
const NORM_EPSILON: f64 = 1e-6;

/// Limits on the gradients of an update.
pub(super) struct Clipping {
    norm: Option<f64>,
    value: Option<f64>,
}

impl Clipping {
    pub(super) fn new(options: &TrainerOptions) -> Result<Option<Self>> {
        let (norm, value) = (options.clip_norm, options.clip_value);
        for (name, limit) in [("clip_norm", norm), ("clip_value", value)] {
            let limit = limit.unwrap_or(1.0);
            ensure!(limit > 0.0, Input, "`{name}` is {limit}"; "give a number above 0, or leave it out");
        }
        Ok(norm.or(value).map(|_| Self { norm, value }))
    }

    /// Clips `gradients`, and gives the norm that they had before they were scaled.
    fn clip<'g>(&self, builder: &'g Builder<'g>, gradients: &mut [Value<'g>]) -> Result<Value<'g>> {
        builder.set_origin(origin("clipping", Phase::Loss));
        let mut squares = builder.full(DType::F64, &[], 0.0)?;
        for gradient in gradients.iter_mut() {
            *gradient = self.value.map_or(Ok(*gradient), |limit| gradient.clamp(-limit, limit))?;
            squares = squares.add(gradient.square()?.total()?.cast(DType::F64)?)?;
        }
        let norm = squares.sqrt()?;
        if let Some(limit) = self.norm {
            builder.set_origin(origin("clipping", Phase::Backward));
            let scale = norm.add(NORM_EPSILON)?.recip()?.mul(limit)?.min(1.0)?;
            for gradient in gradients {
                *gradient = gradient.mul(scale.cast(gradient.dtype())?)?;
            }
        }
        Ok(norm)
    }
}

impl Trainer {
    /// Changes the weights by the gradients so far, which stay, unclipped, until [`zero_grad`](Self::zero_grad).
    ///
    /// With clipping, a norm that is not finite is an error, and leaves the weights as they were.
    /// With ranks, the gradients first become their mean over those.
    pub fn update(&mut self) -> Result<()> {
        self.ranks.clone().map_or(Ok(()), |ranks| self.average_gradients(&ranks))?;
        self.apply_gradients()
    }

    pub(super) fn apply_gradients(&mut self) -> Result<()> {
        if self.accumulated.is_empty() {
            return Ok(());
        }
        let executable = match self.update.take() {
            Some((parameters, executable)) if parameters == self.accumulated => executable,
            _ => self.compile_update()?,
        };
        self.latest = None;
        let settings = [self.settings()?];
        let mut run = executable.bind(&mut self.arena, &settings, &mut self.variables.buffers)?;
        if self.clipping.is_some() {
            run.phase(Phase::Loss)?;
            finite("the norm of the gradients", &run.output(0)?, self.updates)?;
        }
        run.phase(Phase::Backward)?;
        self.updates += 1;
        self.update = Some((self.accumulated.clone(), executable));
        Ok(())
    }

    /// An [`update`](Self::update) in which each group of weights has an optimiser of its own. Other weights stay.
    #[doc(hidden)]
    pub fn update_groups(&mut self, groups: &[(Optimizer, &[String])]) -> Result<()> {
        let (earlier, all) = (self.updates, std::mem::take(&mut self.accumulated));
        let usual = (self.optimizer.clone(), self.update.take());
        self.group_updates.resize_with(groups.len(), || None);
        let updated = groups.iter().enumerate().try_for_each(|(group, (optimizer, names))| {
            let fits = optimizer.states() <= usual.0.states();
            ensure!(fits, Input, "a group's optimiser keeps more state than the trainer's");
            self.accumulated =
                names.iter().map(|name| self.variables.parameter_index(name)).collect::<Result<_>>()?;
            self.accumulated.retain(|index| all.contains(index));
            let cached = self.group_updates[group].take().filter(|(rule, _)| *rule == optimizer.rule());
            (self.optimizer, self.updates) = (optimizer.clone(), earlier);
            self.update = cached.map(|(_, updater)| updater);
            self.update()?;
            self.group_updates[group] = self.update.take().map(|updater| (optimizer.rule(), updater));
            Ok(())
        });
        (self.optimizer, self.update) = usual;
        (self.updates, self.accumulated) = (earlier + 1, all);
        updated
    }

    /// Forgets the gradients so far.
    pub fn zero_grad(&mut self) {
        for index in std::mem::take(&mut self.accumulated) {
            self.variables.buffers.clear(self.variables.parameters[index].gradient_slot());
        }
    }

    /// The learning rate of the next update.
    pub(super) fn scheduled_lr(&self) -> f64 {
        self.lr() * self.schedule.as_ref().map_or(1.0, |schedule| schedule.share(self.updates))
    }

    /// The optimiser's settings for the next update.
    pub(super) fn settings(&self) -> Result<Tensor> {
        self.optimizer.with_lr(self.scheduled_lr())?.settings(self.updates + 1)
    }

    /// The program that applies the accumulated gradients. It takes the settings and, with clipping, gives the norm.
    fn compile_update(&self) -> Result<Executable> {
        let builder = Builder::new();
        let settings = builder.input(0, TensorType::new(DType::F64, [self.optimizer.rule().settings()]));
        let parameters = || self.accumulated.iter().map(|&index| &self.variables.parameters[index]);
        let mut gradients: Vec<_> =
            parameters().map(|parameter| parameter.at(&builder, parameter.gradient_slot())).collect();
        let norm = self.clipping.as_ref().map(|limits| limits.clip(&builder, &mut gradients)).transpose()?;
        for (parameter, gradient) in parameters().zip(gradients) {
            self.apply(parameter, gradient, Some(settings))?;
        }
        self.runtime.compile(&builder.finish(norm.as_slice()))
    }
}
