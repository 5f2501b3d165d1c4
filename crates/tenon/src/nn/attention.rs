//! Multi-head attention.

use std::sync::Arc;

use tenon_tensor::{DType, Result, ensure};

use super::fragment::{Fragment, Local, call};
use super::layer::{Layer, options};
use super::{Dense, Init, Symbol};

/// Scaled dot-product attention between projections, which are its `query`, `key`, `value` and `output`.
#[derive(Clone)]
pub struct Attention {
    layer: Arc<Layer>,
    heads: usize,
    width: Option<usize>,
    causal: bool,
    init: Init,
}

impl Attention {
    /// A layer with so many heads.
    pub fn new(heads: usize) -> Self {
        Self { layer: Layer::new("Attention"), heads, width: None, causal: false, init: Init::GlorotUniform }
    }

    options! {
        /// The width of all heads together, and of the output; by default, that of the queries.
        width: usize,
        /// Whether a position sees only itself and those before it.
        causal: bool,
        /// How the weights start; by default, Glorot's uniform.
        init: Init,
    }

    /// Lets `x: [batch, time, features]`, or one step `[batch, features]`, look at `memory: [batch, length,
    /// features]`, which is `x` itself by default. `mask: [batch, length]` is false where the memory is padding.
    pub fn call(&self, x: &Symbol, memory: Option<&Symbol>, mask: Option<&Symbol>) -> Result<Symbol> {
        call(&self.layer, |f| {
            let (memory, dtype, is_step) = (memory.unwrap_or(x), x.dtype(), x.rank() == 2);
            let (queries, source) = (
                f.floats(x, 2, "[batch, time, features]")?,
                f.floats(memory, 2, "[batch, length, features]")?,
            );
            let fits = x.rank() <= 3 && memory.rank() == 3 && x.starts_like(memory, 1);
            ensure!(fits, Shape, "it can't let {x} look at {memory}"; "give it [batch, time, features] and [batch, length, features]");
            ensure!(!(is_step && self.causal), Shape, "one step has no order to be causal in"; "give it a sequence");
            let (features, heads) = (x.fixed(x.rank() - 1)?, self.heads);
            let width = self.width.unwrap_or(features);
            ensure!(
                heads > 0 && width.is_multiple_of(heads),
                Shape,
                "a width of {width} doesn't divide into {heads} heads"
            );

            let dense = Dense::new(width).init(self.init.clone());
            let project = |value, like: &Symbol, prefix, order: [i64; 4]| -> Result<Local> {
                let projected = dense.write(f, value, like, like.fixed(like.rank() - 1)?, prefix);
                let steps = i64::from(like.rank() == 2);
                Ok(f.transpose(
                    f.along("Reshape", projected, &[0, steps, heads as i64, (width / heads) as i64])?,
                    &order,
                ))
            };
            let query = project(queries, x, "query.", [0, 2, 1, 3])?;
            let products = f.op("MatMul", &[query, project(source, memory, "key.", [0, 2, 3, 1])?]);
            let mut scores =
                f.op("Mul", &[products, f.scalar(dtype, ((width / heads) as f64).sqrt().recip())?]);
            if let Some(penalty) = self.penalty(f, [queries, source], memory, mask)? {
                scores = f.op("Add", &[scores, penalty]);
            }
            let mixed = f.op(
                "MatMul",
                &[f.op("Softmax", &[scores]), project(source, memory, "value.", [0, 2, 1, 3])?],
            );
            let shape: &[i64] = if is_step { &[0, width as i64] } else { &[0, 0, width as i64] };
            Ok(dense.write(
                f,
                f.along("Reshape", f.transpose(mixed, &[0, 2, 1, 3]), shape)?,
                x,
                width,
                "output.",
            ))
        })
    }

    /// What is added to the scores. It is finite, so that a row with nothing to see gives no NaN.
    fn penalty(
        &self,
        f: &Fragment,
        [queries, source]: [Local; 2],
        memory: &Symbol,
        mask: Option<&Symbol>,
    ) -> Result<Option<Local>> {
        let dtype = memory.dtype();
        let unseen = if dtype == DType::F16 { -2e4 } else { -1e9 };
        let mut penalties = Vec::new();
        if let Some(mask) = mask {
            let visible = f.along("Unsqueeze", super::recurrent::mask_of(f, mask, memory, 2)?, &[1, 2])?;
            penalties.push(f.op("Where", &[visible, f.scalar(dtype, 0.0)?, f.scalar(dtype, unseen)?]));
        }
        if self.causal {
            let all = f.full(&[f.size(queries, 1), f.size(source, 1)], dtype, unseen)?;
            penalties.push(f.op("Trilu", &[all, f.scalar(DType::I64, 1.0)?]));
        }
        Ok(penalties.into_iter().reduce(|a, b| f.op("Add", &[a, b])))
    }
}
