//! The numbers that a trainer owns: weights, optimiser state, gradients and running statistics.

use std::collections::BTreeMap;

use tenon_lower::conv_weight_order;
use tenon_model::Role;
use tenon_program::{Builder, Value};
use tenon_tensor::shape::{invert, permute};
use tenon_tensor::{Context, DType, Result, Tensor, TensorType, ensure, error};

use super::select::Selection;
use crate::backend::{Arena, Slots};
use crate::feeds::unknown_name;
use crate::runtime::Runtime;

/// A constant of the model that training changes.
pub(super) struct Variable {
    pub(super) name: String,
    /// Its value's. Those of the optimiser's state follow, and then its gradient's.
    pub(super) slot: usize,
    slots: usize,
    /// The share of the learning rate that it gets.
    pub(super) rate: f64,
    /// As it is held: halves as `float32`, and axes in the order that kernels want.
    pub(super) ty: TensorType,
    pub(super) order: Vec<usize>,
    /// As the model declares it.
    dtype: DType,
}

impl Variable {
    /// The size of each of its slots.
    pub(super) fn bytes(&self) -> usize {
        self.ty.byte_len()
    }

    pub(super) fn gradient_slot(&self) -> usize {
        self.slot + self.slots - 1
    }

    /// What one of its slots holds.
    pub(super) fn at<'g>(&self, builder: &'g Builder<'g>, slot: usize) -> Value<'g> {
        builder.variable(slot, self.ty.clone())
    }

    /// A value in this variable's layout, in the model's.
    pub(super) fn as_declared<'g>(&self, held: Value<'g>) -> Result<Value<'g>> {
        held.transpose(&invert(&self.order))?.cast(self.dtype)
    }

    /// A tensor in the model's layout, in this variable's.
    pub(super) fn as_held(&self, runtime: &Runtime, declared: &Tensor) -> Result<Tensor> {
        let shape = permute(&self.ty.shape, &invert(&self.order));
        ensure!(
            declared.shape() == shape,
            Shape,
            "it has shape {shape:?}, but {:?} was given",
            declared.shape()
        );
        ensure!(declared.dtype() != DType::String, Input, "it can't hold strings");
        convert(runtime, declared, |value| value.cast(self.ty.dtype)?.transpose(&self.order))
    }

    /// A tensor that has the model's axes in this `order`, in this variable's layout.
    pub(super) fn reordered(&self, runtime: &Runtime, tensor: &Tensor, order: &[usize]) -> Result<Tensor> {
        if order == self.order && *tensor.ty() == self.ty {
            return Ok(tensor.clone());
        }
        let rank = self.order.len();
        let fits = tensor.shape().len() == rank
            && order.len() == rank
            && (0..rank).all(|axis| order.contains(&axis));
        ensure!(
            fits && tensor.dtype().is_float(),
            Shape,
            "it is {}, which doesn't fit the weight",
            tensor.ty()
        );
        self.as_held(runtime, &convert(runtime, tensor, |value| value.transpose(&invert(order)))?)
    }
}

/// Copies of what some slots held.
pub(crate) struct Saved(pub(super) Vec<(usize, Tensor)>);

pub(super) struct Variables {
    pub(super) parameters: Vec<Variable>,
    pub(super) statistics: Vec<Variable>,
    pub(super) buffers: Slots,
    /// The bytes of all the constants of the model that they were copied from.
    pub(super) model_bytes: usize,
    /// How many each variable has.
    slots: usize,
}

impl Variables {
    /// Each gets room for so many `states` of the optimiser.
    pub(super) fn new(runtime: &Runtime, selection: &Selection, states: usize) -> Result<Self> {
        let slots = states + 2;
        let (weights, mut buffers) = (runtime.model().all_weights()?, runtime.backend.slots());
        let mut add = |name: &String, is_kernel: bool| -> Result<Variable> {
            let stored = weights.get(name).ok_or_else(|| error!(Internal, "`{name}` has no value"))?;
            let rank = stored.shape().len();
            let order = if is_kernel && rank >= 3 { conv_weight_order(rank) } else { (0..rank).collect() };
            let dtype = if stored.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
            let ty = TensorType::new(dtype, permute(stored.shape(), &order));
            let slot = buffers.count();
            let variable =
                Variable { name: name.clone(), slot, slots, rate: 1.0, ty, order, dtype: stored.dtype() };
            let held = variable.as_held(runtime, stored)?;
            for _ in 0..slots {
                buffers.push(variable.bytes()).at(|| format!("weight `{name}`"))?;
            }
            buffers.write(slot, held.bytes()).at(|| format!("weight `{name}`"))?;
            Ok(variable)
        };
        // A weight that no output depends on is lost when a model is cut.
        let parameters = selection
            .trained
            .iter()
            .filter(|parameter| weights.contains_key(&parameter.name))
            .map(|parameter| add(&parameter.name, parameter.role == Role::ConvWeight));
        let parameters = parameters.collect::<Result<_>>()?;
        let statistics = selection
            .statistics
            .iter()
            .filter(|name| weights.contains_key(*name))
            .map(|name| add(name, false))
            .collect::<Result<_>>()?;
        let model_bytes = weights.values().map(|weight| weight.bytes().len()).sum();
        Ok(Self { parameters, statistics, buffers, model_bytes, slots })
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Variable> {
        self.parameters.iter().chain(&self.statistics)
    }

    pub(super) fn named(&self, name: &str) -> Result<&Variable> {
        let known = || self.all().map(|variable| variable.name.as_str());
        let found = self.all().find(|variable| variable.name == name);
        found.ok_or_else(|| unknown_name("trained weight or statistic", name, known()))
    }

    pub(super) fn parameter_index(&self, name: &str) -> Result<usize> {
        let known = || self.parameters.iter().map(|parameter| parameter.name.as_str());
        known().position(|own| own == name).ok_or_else(|| unknown_name("trained weight", name, known()))
    }

    /// The variable that a slot belongs to.
    pub(super) fn owner(&self, slot: usize) -> &Variable {
        let index = slot / self.slots;
        self.parameters.get(index).unwrap_or_else(|| &self.statistics[index - self.parameters.len()])
    }

    /// A copy of what a slot holds.
    pub(super) fn read(&self, slot: usize) -> Result<Tensor> {
        let ty = &self.owner(slot).ty;
        Tensor::from_bytes(ty.dtype, &ty.shape, self.buffers.read(slot)?.into_bytes())
    }

    pub(super) fn floats(&self, slot: usize) -> Result<Vec<f32>> {
        self.read(slot)?.to_vec()
    }

    pub(super) fn set_floats(&mut self, slot: usize, floats: &[f32]) -> Result<()> {
        match self.owner(slot).ty.dtype {
            DType::F32 => self.buffers.write(slot, bytemuck::cast_slice(floats)),
            wider => self.buffers.write(slot, Tensor::new(&[floats.len()], floats)?.cast(wider)?.bytes()),
        }
    }

    /// The values of some of the variables.
    pub(super) fn save<'a>(&self, variables: impl Iterator<Item = &'a Variable>) -> Result<Saved> {
        variables
            .map(|variable| Ok((variable.slot, self.read(variable.slot)?)))
            .collect::<Result<_>>()
            .map(Saved)
    }

    pub(super) fn save_statistics(&self) -> Result<Saved> {
        self.save(self.statistics.iter())
    }

    pub(super) fn restore(&mut self, saved: &Saved) -> Result<()> {
        for (slot, value) in &saved.0 {
            let fits = *slot < self.buffers.count() && self.owner(*slot).ty == *value.ty();
            ensure!(fits, Input, "the saved weights are another trainer's"; "keep a `Fit` to the trainer that it was made with");
            self.buffers.write(*slot, value.bytes())?;
        }
        Ok(())
    }

    /// A variable's value, as the model stores it.
    pub(super) fn value(&self, runtime: &Runtime, variable: &Variable) -> Result<Tensor> {
        convert(runtime, &self.read(variable.slot)?, |held| variable.as_declared(held))
    }

    /// Every variable's [`value`](Self::value).
    pub(super) fn snapshot(&self, runtime: &Runtime) -> Result<BTreeMap<String, Tensor>> {
        self.all().map(|variable| Ok((variable.name.clone(), self.value(runtime, variable)?))).collect()
    }
}

/// `change(tensor)`, on the CPU's tuned kernels.
fn convert(
    runtime: &Runtime,
    tensor: &Tensor,
    change: impl for<'g> FnOnce(Value<'g>) -> Result<Value<'g>>,
) -> Result<Tensor> {
    let builder = Builder::new();
    let program = builder.finish(&[change(builder.input(0, tensor.ty().clone()))?]);
    Ok(runtime
        .backend
        .compile_for_cpu(&program)?
        .run(&mut Arena::default(), std::slice::from_ref(tensor))?
        .swap_remove(0))
}
