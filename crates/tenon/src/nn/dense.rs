//! Layers that are one matrix: a product with it, or a look-up in it.

use std::sync::Arc;

use tenon_tensor::{DType, Result, ensure};

use super::fragment::{Fragment, Local, call};
use super::layer::{Layer, options};
use super::{Init, Symbol};

/// `x · weightᵀ + bias` along the last axis. The weight is `[units, inputs]`.
#[derive(Clone)]
pub struct Dense {
    layer: Arc<Layer>,
    units: usize,
    bias: bool,
    init: Init,
}

impl Dense {
    /// A layer with `units` outputs.
    pub fn new(units: usize) -> Self {
        Self { layer: Layer::new("Dense"), units, bias: true, init: Init::GlorotUniform }
    }

    options! {
        /// Whether it adds a bias, which starts at zero; it does by default.
        bias: bool,
        /// How the weight starts; by default, Glorot's uniform.
        init: Init,
    }

    /// From `[.., inputs]` to `[.., units]`.
    pub fn call(&self, x: &Symbol) -> Result<Symbol> {
        call(&self.layer, |f| {
            Ok(self.write(f, f.floats(x, 1, "[.., features]")?, x, x.fixed(x.rank() - 1)?, ""))
        })
    }

    /// Its nodes, for an input with the type and rank of `like`. `prefix` goes before its weights' names.
    pub(super) fn write(&self, f: &Fragment, x: Local, like: &Symbol, inputs: usize, prefix: &str) -> Local {
        let weight = f.weight(&format!("{prefix}weight"), like.dtype(), &[self.units, inputs], &self.init);
        let bias = self
            .bias
            .then(|| f.weight(&format!("{prefix}bias"), like.dtype(), &[self.units], &Init::Constant(0.0)));
        if like.rank() == 2 {
            return f.node(
                "Gemm",
                &[vec![x, weight], bias.into_iter().collect()].concat(),
                [("transB", 1.into())],
            );
        }
        let product = f.op("MatMul", &[x, f.transpose(weight, &[1, 0])]);
        bias.map_or(product, |bias| f.op("Add", &[product, bias]))
    }
}

/// A table with a vector for each index.
#[derive(Clone)]
pub struct Embedding {
    layer: Arc<Layer>,
    count: usize,
    width: usize,
    padding: Option<i64>,
    init: Init,
}

impl Embedding {
    /// A table of `count` vectors of `width`.
    pub fn new(count: usize, width: usize) -> Self {
        Self { layer: Layer::new("Embedding"), count, width, padding: None, init: Init::Normal(0.0, 1.0) }
    }

    options! {
        /// An index that gives zeros, and whose row never learns.
        padding: i64,
        /// How the table starts; by default, standard normal.
        init: Init,
    }

    /// From integers of any shape to `[.., width]`.
    pub fn call(&self, indices: &Symbol) -> Result<Symbol> {
        call(&self.layer, |f| {
            ensure!(indices.dtype().is_integer(), Input, "its input is {indices}"; "give it integers, or cast it to int64");
            let (given, table) =
                (f.input(indices), f.weight("weight", DType::F32, &[self.count, self.width], &self.init));
            let indices = if indices.dtype() == DType::I64 { given } else { f.cast(given, DType::I64) };
            let vectors = f.op("Gather", &[table, indices]);
            let Some(padding) = self.padding else { return Ok(vectors) };
            let is_padding = f.op("Equal", &[f.along("Unsqueeze", indices, &[-1])?, f.ints(&[padding])?]);
            Ok(f.op("Where", &[is_padding, f.scalar(DType::F32, 0.0)?, vectors]))
        })
    }
}
