//! Normalisation. Each layer's scale is its `weight`, and its shift its `bias`.

use std::sync::Arc;

use tenon_tensor::{Result, ensure};

use super::fragment::{Fragment, Local, call};
use super::layer::{Layer, options};
use super::{Init, Symbol};

const EPSILON: f32 = 1e-5;

fn scale_and_shift(f: &Fragment, x: &Symbol, width: usize) -> [Local; 2] {
    [("weight", 1.0), ("bias", 0.0)]
        .map(|(suffix, start)| f.weight(suffix, x.dtype(), &[width], &Init::Constant(start)))
}

/// Normalises each channel over the batch while it is trained, and by its running statistics otherwise.
#[derive(Clone)]
pub struct BatchNorm {
    layer: Arc<Layer>,
    momentum: f32,
    epsilon: f32,
}

impl Default for BatchNorm {
    fn default() -> Self {
        Self { layer: Layer::new("BatchNorm"), momentum: 0.9, epsilon: EPSILON }
    }
}

impl BatchNorm {
    options! {
        /// The share of the running statistics that stays at each step; 0.9 by default.
        momentum: f32,
        /// Added to the variance; 1e-5 by default.
        epsilon: f32,
    }

    /// On `[batch, channels, ..]`.
    pub fn call(&self, x: &Symbol) -> Result<Symbol> {
        call(&self.layer, |f| {
            let (input, channels) = (f.floats(x, 2, "[batch, channels, ..]")?, x.fixed(1)?);
            let [scale, shift] = scale_and_shift(f, x, channels);
            let running = |suffix, start| f.weight(suffix, x.dtype(), &[channels], &Init::Constant(start));
            let inputs = [input, scale, shift, running("running_mean", 0.0), running("running_var", 1.0)];
            Ok(f.node(
                "BatchNormalization",
                &inputs,
                [("epsilon", self.epsilon.into()), ("momentum", self.momentum.into())],
            ))
        })
    }
}

/// Normalises along the last axis.
#[derive(Clone)]
pub struct LayerNorm {
    layer: Arc<Layer>,
    epsilon: f32,
}

impl Default for LayerNorm {
    fn default() -> Self {
        Self { layer: Layer::new("LayerNorm"), epsilon: EPSILON }
    }
}

impl LayerNorm {
    options! {
        /// Added to the variance; 1e-5 by default.
        epsilon: f32,
    }

    /// On `[.., features]`.
    pub fn call(&self, x: &Symbol) -> Result<Symbol> {
        call(&self.layer, |f| {
            let input = f.floats(x, 1, "[.., features]")?;
            let [scale, shift] = scale_and_shift(f, x, x.fixed(x.rank() - 1)?);
            Ok(f.node("LayerNormalization", &[input, scale, shift], [("epsilon", self.epsilon.into())]))
        })
    }
}

/// Normalises each group of channels of each sample. With a group for each channel, it is instance norm.
#[derive(Clone)]
pub struct GroupNorm {
    layer: Arc<Layer>,
    groups: usize,
    epsilon: f32,
}

impl GroupNorm {
    /// A layer for so many groups.
    pub fn new(groups: usize) -> Self {
        Self { layer: Layer::new("GroupNorm"), groups, epsilon: EPSILON }
    }

    options! {
        /// Added to the variance; 1e-5 by default.
        epsilon: f32,
    }

    /// On `[batch, channels, ..]`.
    pub fn call(&self, x: &Symbol) -> Result<Symbol> {
        call(&self.layer, |f| {
            let (input, channels, groups) =
                (f.floats(x, 2, "[batch, channels, ..]")?, x.fixed(1)?, self.groups);
            ensure!(
                groups > 0 && channels.is_multiple_of(groups),
                Shape,
                "{channels} channels don't divide into {groups} groups"
            );
            // ONNX's own operator for this is newer than many runtimes.
            let grouped = f.along("Reshape", input, &[0, groups as i64, -1])?;
            let mean = |of| f.node("ReduceMean", &[of], [("axes", [2].into())]);
            let deviations = f.op("Sub", &[grouped, mean(grouped)]);
            let variance = f.op(
                "Add",
                &[mean(f.op("Mul", &[deviations, deviations])), f.scalar(x.dtype(), self.epsilon.into())?],
            );
            let normalised = f.op(
                "Reshape",
                &[f.op("Div", &[deviations, f.op("Sqrt", &[variance])]), f.op("Shape", &[input])],
            );
            let along_channels =
                |vector| f.along("Reshape", vector, &[vec![-1], vec![1; x.rank() - 2]].concat());
            let [scale, shift] = scale_and_shift(f, x, channels);
            Ok(f.op("Add", &[f.op("Mul", &[normalised, along_channels(scale)?]), along_channels(shift)?]))
        })
    }
}
