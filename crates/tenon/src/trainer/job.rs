//! Builds a trainer's programs: forward, loss, backward and update, under one memory plan.

use std::collections::HashSet;

use tenon_lower::BatchStatistics;
use tenon_program::ops::Update;
use tenon_program::{Builder, Origin, Phase, Program, Value, passes};
use tenon_tensor::{Context, DType, Nested, Result, Tensor, TensorType, bail, ensure};

use super::Trainer;
use super::variables::Variable;
use crate::backend::Executable;
use crate::cache::Conditions;
use crate::feeds::NamedFeeds;
use crate::gradients::{check_output_names, differentiable_input, or_zeros, seed};
use crate::optim::Optimizer;
use crate::runtime::Tracing;
use crate::session::containers;

/// What a program does after the forward pass. The default is nothing.
///
/// Its inputs follow the feeds: the targets, the outputs' gradients, the optimiser's settings and, in a step
/// with ranks, this one's share of each loss.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Job {
    /// A place for each of the trainer's losses, or none at all.
    pub(super) targets: Vec<Option<TensorType>>,
    pub(super) output_gradients: Vec<(String, TensorType)>,
    /// The inputs and parameters whose gradients are returned.
    pub(super) wrt: Vec<String>,
    /// The values that count as outputs beside the model's.
    pub(super) also: Vec<String>,
    /// Whether it updates the weights at once, clipping and ranks aside. If not, it adds to their gradients, and returns the outputs.
    pub(super) is_step: bool,
    /// Whether it leaves the parameters' gradients alone.
    pub(super) spares_parameters: bool,
}

impl Job {
    pub(super) fn for_targets(targets: &[Option<Tensor>]) -> Self {
        let targets = targets.iter().map(|given| given.as_ref().map(|given| given.ty().clone())).collect();
        Self { targets, ..Self::default() }
    }
}

/// A compiled [`Job`]. Its outputs are the model's, then the losses, then the gradients of `wrt`.
pub(crate) struct Compiled {
    pub(crate) executable: Executable,
    pub(super) containers: Vec<Nested<()>>,
    /// The types of the model's outputs, which are computed in `float32` if they are halves.
    pub(super) output_types: Vec<DType>,
    /// For each loss, the number of classes, where its targets are class numbers.
    pub(super) classes: Vec<Option<usize>>,
    /// The parameters that get a gradient, by index.
    pub(super) reached: Vec<usize>,
}

/// The differentiable part of a job. Its outputs are the model's, the losses, then the batch statistics.
struct Forward {
    program: Program,
    containers: Vec<Nested<()>>,
    output_types: Vec<DType>,
    classes: Vec<Option<usize>>,
    /// The slot and the [`Update::Blend`] settings for each of the statistics.
    blends: Vec<(usize, [f64; 2])>,
    conditions: Option<Conditions>,
}

pub(super) fn origin(node: &str, phase: Phase) -> Origin {
    Origin { node: node.into(), phase }
}

impl Trainer {
    /// `inputs` need hold only the feeds.
    pub(super) fn compile(
        &self,
        job: &Job,
        feeds: &NamedFeeds,
        inputs: &[Tensor],
    ) -> Result<(Compiled, Option<Conditions>)> {
        let first_extra = 1 + feeds.iter().map(|(_, data)| data.leaves().len()).sum::<usize>();
        let Forward { program, containers, output_types, classes, blends, conditions } =
            self.lower(job, feeds, inputs, first_extra)?;
        let (ids, builder) = (program.outputs.clone(), Builder::resume(program));
        let mut results: Vec<_> = ids.into_iter().map(|id| builder.value(id)).collect();
        let statistics = results.split_off(results.len() - blends.len());
        let mut extras = first_extra + classes.len()..;
        let mut next_input = |ty: TensorType| builder.input(extras.next().unwrap_or_default(), ty);

        builder.set_origin(origin("loss", Phase::Backward));
        let mut seeds = Vec::new();
        let losses = self.objective.with(&job.targets).zip(&results[output_types.len()..]);
        for (((term, _), &loss), share_at) in losses.zip(first_extra + classes.len() + 1..) {
            let mut weight = builder.full(loss.dtype(), &[], term.weight)?;
            if job.is_step && self.ranks.is_some() {
                weight = weight
                    .mul(builder.input(share_at, TensorType::new(DType::F64, [])).cast(loss.dtype())?)?;
            }
            seeds.push((loss, weight));
        }
        let names = [self.runtime.output_names(), job.also.clone()].concat();
        for (name, ty) in &job.output_gradients {
            let index = names.iter().position(|output| output == name).unwrap_or_default();
            containers[index].tensor().at(|| format!("output `{name}`"))?;
            let leaf: usize = containers[..index].iter().map(|container| container.leaves().len()).sum();
            seeds.push(seed(results[leaf], next_input(ty.clone()), name)?);
        }
        let settings = next_input(TensorType::new(DType::F64, [self.optimizer.rule().settings()]));
        let (reached, returned) = if seeds.is_empty() || job.spares_parameters && job.wrt.is_empty() {
            Default::default()
        } else {
            self.differentiate(job, feeds, inputs, &seeds, settings)?
        };
        results.extend(returned);

        // A step whose loss is not finite stops before it has changed anything.
        builder.set_origin(origin(
            "running statistics",
            if job.is_step { Phase::Backward } else { Phase::Forward },
        ));
        for ((slot, settings), value) in blends.into_iter().zip(statistics) {
            let running = self.variables.owner(slot).at(&builder, slot);
            let value = value.cast(running.dtype())?.reshape(&running.shape())?;
            builder.emit(Update::Blend, &[running, value, builder.numbers(DType::F64, &[2], settings)?])?;
        }
        let executable = self.runtime.compile(&builder.finish(&results))?;
        Ok((Compiled { executable, containers, output_types, classes, reached }, conditions))
    }

    fn lower(&self, job: &Job, feeds: &NamedFeeds, inputs: &[Tensor], targets_at: usize) -> Result<Forward> {
        crate::feeds::check(self.runtime.model(), feeds)?;
        let own = job.output_gradients.iter().filter(|(name, _)| !job.also.contains(name));
        check_output_names(&self.runtime, &own.cloned().collect::<Vec<_>>())?;
        let read = |slot| self.variables.read(slot);
        let tracing = Tracing { variable: Some(&read), ..Tracing::new(&self.runtime, feeds, inputs) };
        let builder = Builder::with_oracle(&tracing);
        let outputs = if job.is_step { self.objective.outputs() } else { self.runtime.output_names() };
        let wanted = [outputs, job.also.clone()].concat();
        let mut request = tracing.request(&builder, wanted.clone())?;
        request.training = true;
        for variable in self.variables.all() {
            let value = variable.as_declared(variable.at(&builder, variable.slot))?;
            request.bindings.entry(variable.name.clone()).or_insert(value.into());
        }
        let lowered = self.runtime.lowerer.lower(&builder, request)?;

        let returned = if job.is_step { &[] } else { &lowered.values[..] };
        let mut results: Vec<_> = returned.iter().flat_map(Nested::leaves).copied().collect();
        let (output_types, mut classes) = (results.iter().map(|value| value.dtype()).collect(), Vec::new());
        builder.set_origin(origin("loss", Phase::Loss));
        for ((term, targets), at) in self.objective.with(&job.targets).zip(targets_at..) {
            let index = wanted.iter().position(|output| *output == term.output).unwrap_or_default();
            let output = *lowered.values[index].tensor().at(|| format!("output `{}`", term.output))?;
            let loss = term.loss.lower(output, builder.input(at, targets.clone()), term.class_axis);
            let loss = self.objective.blame(term, loss)?;
            results.push(loss.value);
            classes.push(loss.classes);
        }
        let (mut blends, mut followed) = (Vec::new(), HashSet::new());
        // A layer that runs twice follows its first batch.
        for BatchStatistics { slots, values, count, momentum } in lowered.statistics {
            if slots.iter().all(|&slot| followed.insert(slot)) {
                let correction = if self.biased_variance { 1.0 } else { count as f64 / (count - 1) as f64 };
                blends.extend(
                    slots
                        .into_iter()
                        .zip([1.0, correction].map(|scale| [momentum, (1.0 - momentum) * scale])),
                );
                results.extend(values);
            }
        }
        let (program, conditions) =
            (passes::simplify(&builder.finish(&results))?, tracing.conditions(&builder));
        Ok(Forward { program, containers: containers(returned)?, output_types, classes, blends, conditions })
    }

    /// Adds the backward pass. It gives the parameters that it reaches, and the gradients of `wrt`.
    fn differentiate<'g>(
        &self,
        job: &Job,
        feeds: &NamedFeeds,
        inputs: &[Tensor],
        seeds: &[(Value<'g>, Value<'g>)],
        settings: Value<'g>,
    ) -> Result<(Vec<usize>, Vec<Value<'g>>)> {
        let (builder, parameters) = (settings.builder(), &self.variables.parameters);
        let parameter = |name: &String| parameters.iter().find(|parameter| parameter.name == *name);
        let is_trained = |(index, _): &(usize, _)| !job.spares_parameters && !self.held.contains(index);
        let trained: Vec<_> = parameters.iter().enumerate().filter(is_trained).collect();
        let mut leaves: Vec<_> =
            trained.iter().map(|(_, parameter)| parameter.at(builder, parameter.slot)).collect();
        for name in &job.wrt {
            leaves.push(match parameter(name) {
                Some(parameter) => parameter.at(builder, parameter.slot),
                None => {
                    differentiable_input(feeds, name).map(|at| builder.input(at, inputs[at].ty().clone()))?
                }
            });
        }
        // An update waits for its settings. Made after the gradients, they would keep each one alive to the end.
        builder.set_origin(origin("optimiser", Phase::Backward));
        for (_, parameter) in &trained {
            self.optimizer.slowed(settings, parameter.rate)?;
        }
        let gradients = builder.training_gradients(seeds, &leaves)?;
        let (seeded, mut reached): (Vec<_>, _) =
            (seeds.iter().map(|&(value, _)| value).collect(), Vec::new());
        for (at, &(index, parameter)) in trained.iter().enumerate() {
            let name = &parameter.name;
            if let Some(gradient) = gradients[at] {
                reached.push(index);
                self.apply(
                    parameter,
                    gradient,
                    (job.is_step && self.clipping.is_none() && self.ranks.is_none()).then_some(settings),
                )?;
            } else if let Some(node) = builder.gradient_blocker(leaves[at], &seeded) {
                bail!(Unsupported, "{node} has no gradient, so `{name}` before it can't learn"; "freeze what comes before it");
            }
        }
        let is_useful = !reached.is_empty() || !job.wrt.is_empty();
        ensure!(is_useful, Input, "the loss depends on none of the parameters that are trained"; "freeze less");
        let returned = job.wrt.iter().zip(trained.len()..).map(|(name, at)| {
            let gradient = or_zeros(gradients[at], leaves[at])?;
            parameter(name).map_or(Ok(gradient), |parameter| parameter.as_declared(gradient))
        });
        Ok((reached, returned.collect::<Result<_>>()?))
    }

    /// Takes an optimiser's step along `gradient` or, with no settings, adds it to the parameter's.
    pub(super) fn apply<'g>(
        &self,
        parameter: &Variable,
        gradient: Value<'g>,
        settings: Option<Value<'g>>,
    ) -> Result<()> {
        let builder = gradient.builder();
        builder.set_origin(origin("optimiser", Phase::Backward));
        let (rule, first, settings) = match settings {
            Some(settings) => {
                (self.optimizer.rule(), parameter.slot, self.optimizer.slowed(settings, parameter.rate)?)
            }
            None => {
                (Update::Blend, parameter.gradient_slot(), builder.numbers(DType::F64, &[2], [1.0, 1.0])?)
            }
        };
        if let (Optimizer::Adaptive(adaptive), Update::Adam) = (&self.optimizer, rule) {
            return adaptive.emit(|index| parameter.at(builder, first + index), gradient, settings);
        }
        let variables = (first..first + rule.variables()).map(|slot| parameter.at(builder, slot));
        builder.emit(rule, &variables.chain([gradient, settings]).collect::<Vec<_>>()).map(drop)
    }
}
