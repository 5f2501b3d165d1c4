//! Scaled dot-product attention, which never keeps its matrix of scores.

use tenon_tensor::shape::{broadcast_strides, for_each_index};
use tenon_tensor::{DType, Result, Tensor, TensorType, ensure};

use super::{
    Gradients, Primitive, Real, Reduction, Softmax, SoftmaxGrad, Step, ensure_float, ensure_same_dtype,
    exactly, reals, rounded, zeros,
};
use crate::Value;

/// `softmax(scale * q * kᵀ + mask) * v` for each sample and head, from `(q, k, v)` and perhaps a mask.
///
/// `q`, `k`, `v` and the result are `[batch, tokens, heads, width]`. `k` and `v` may have fewer heads, each
/// serving a run of `q`'s. The mask is `[batch, heads, queries, keys]`, where any axis but the last may be 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    /// What the products are multiplied by.
    pub scale: Real,
    /// Whether a query whose scores are all -∞ gives zeros, and not NaN.
    pub zero_if_blind: bool,
}

/// The sizes of an [`Attention`].
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the usual names")]
pub struct AttentionSizes {
    pub batch: usize,
    pub queries: usize,
    pub keys: usize,
    pub heads: usize,
    pub key_heads: usize,
    pub width: usize,
    pub value_width: usize,
}

impl AttentionSizes {
    /// The sizes for these shapes of `q` and `v`.
    pub fn of(q: &[usize], v: &[usize]) -> Self {
        Self {
            batch: q[0],
            queries: q[1],
            heads: q[2],
            width: q[3],
            keys: v[1],
            key_heads: v[2],
            value_width: v[3],
        }
    }

    /// The shape of the scores.
    pub fn scores(&self) -> [usize; 4] {
        [self.batch, self.heads, self.queries, self.keys]
    }
}

/// One query of one head.
struct Row {
    /// Its number among the rows of `q`.
    query: usize,
    /// For each key, its number among the rows of `k`, and its weight.
    weights: Vec<(usize, f64)>,
    /// Whether the mask has swallowed all its scores.
    is_swallowed: bool,
}

fn dot(a: &[f64], b: &[f64], len: usize) -> f64 {
    a[..len].iter().zip(b).map(|(a, b)| a * b).sum()
}

impl Attention {
    /// A score added to a mask below this is lost in the rounding, and so gets no gradient.
    pub const SWALLOWING: f64 = -1e30;

    /// Visits each query. `data` holds the numbers of `inputs`.
    fn for_each_row(self, inputs: &[Tensor], data: &[Vec<f64>], mut visit: impl FnMut(Row)) {
        let sizes = AttentionSizes::of(inputs[0].shape(), inputs[2].shape());
        let AttentionSizes { batch, queries, keys, heads, key_heads, width, .. } = sizes;
        let mask = inputs.get(3).map(|mask| (&data[3], broadcast_strides(mask.shape(), &sizes.scores())));
        // A large mask rounds the scores away in single precision, and models rely on that.
        let round = |x: f64| if inputs[0].dtype() == DType::F64 { x } else { f64::from(x as f32) };
        for_each_index(&[batch, heads, queries], |index| {
            let query = (index[0] * queries + index[2]) * heads + index[1];
            let key_row = |key| (index[0] * keys + key) * key_heads + index[1] / (heads / key_heads);
            let bias = |key| {
                mask.as_ref().map_or(0.0, |(mask, strides)| {
                    mask[index.iter().zip(strides).map(|(at, stride)| at * stride).sum::<usize>() + key]
                })
            };
            let product = |key| dot(&data[0][query * width..], &data[1][key_row(key) * width..], width);
            let scores: Vec<_> =
                (0..keys).map(|key| round(self.scale.0 * product(key) + bias(key))).collect();
            let largest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let sum: f64 = scores.iter().map(|score| (score - largest).exp()).sum();
            let is_blind = self.zero_if_blind && scores.iter().all(|&score| score == f64::NEG_INFINITY);
            let weight = |key: usize| if is_blind { 0.0 } else { (scores[key] - largest).exp() / sum };
            let weights = (0..keys).map(|key| (key_row(key), weight(key))).collect();
            visit(Row { query, weights, is_swallowed: largest <= Self::SWALLOWING });
        });
    }

    /// `scale * q * kᵀ` in ordinary primitives, for those who need to see the scores.
    pub fn products<'g>(self, q: Value<'g>, k: Value<'g>) -> Result<Value<'g>> {
        let k = k.repeat_heads(q.shape()[2])?.transpose(&[0, 2, 3, 1])?;
        q.transpose(&[0, 2, 1, 3])?.matmul(k)?.mul(self.scale.0)
    }

    /// The softmax of masked scores, in ordinary primitives.
    pub fn weights(self, scores: Value<'_>) -> Result<Value<'_>> {
        if self.zero_if_blind { scores.softmax_or_zeros() } else { scores.softmax(3, false) }
    }

    /// Masks are seldom trained, so this spells the scores out. It is dead code otherwise.
    fn mask_gradient<'g>(self, inputs: &[Value<'g>], mask: Value<'g>, dy: Value<'g>) -> Result<Value<'g>> {
        let weights = self.weights(self.products(inputs[0], inputs[1])?.add(mask)?)?;
        let dweights = Self { scale: Real(1.0), ..self }.products(dy, inputs[2])?;
        let dscores = dy.builder().apply(SoftmaxGrad(Softmax { log: false }), &[dweights, weights])?;
        dscores.sum(&(0..3).filter(|&axis| mask.shape()[axis] == 1).collect::<Vec<_>>())
    }
}

impl Primitive for Attention {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [q, k, v] = exactly(&inputs[..inputs.len().min(3)])?;
        ensure_float(q)?;
        ensure_same_dtype(inputs)?;
        let fits = [q, k, v].iter().all(|ty| ty.shape.len() == 4)
            && k.shape[..3] == v.shape[..3]
            && (q.shape[0], q.shape[3]) == (k.shape[0], k.shape[3])
            && q.shape[2].is_multiple_of(k.shape[2]);
        ensure!(
            fits,
            Shape,
            "its queries {q}, keys {k} and values {v}, as [batch, tokens, heads, width], don't fit together"
        );
        let sizes = AttentionSizes::of(&q.shape, &v.shape);
        if let Some(mask) = inputs.get(3) {
            let spreads = mask.shape.iter().zip(sizes.scores()).all(|(&own, all)| own == all || own == 1);
            let fits = spreads && mask.shape.get(3..) == Some(&[sizes.keys]);
            ensure!(fits, Shape, "its mask {mask} doesn't fit the scores {:?}", sizes.scores());
        }
        Ok(vec![TensorType::new(q.dtype, [sizes.batch, sizes.queries, sizes.heads, sizes.value_width])])
    }

    fn reference(&self, inputs: &[Tensor], outputs: &[TensorType]) -> Result<Vec<Tensor>> {
        let (data, width, mut y) = (reals(inputs)?, outputs[0].shape[3], zeros::<f64>(&outputs[0])?);
        self.for_each_row(inputs, &data, |Row { query, weights, .. }| {
            for (key, weight) in weights {
                (0..width).for_each(|at| y[query * width + at] += weight * data[2][key * width + at]);
            }
        });
        rounded(outputs, [y])
    }

    fn gradient<'g>(&self, at: &Step<'g>) -> Result<Gradients<'g>> {
        let dy = at.dy()?;
        let own = at.builder.emit(AttentionGrad(*self), &[&[dy], &at.inputs[..]].concat())?;
        let mask = at.inputs.get(3).map(|&mask| self.mask_gradient(&at.inputs, mask, dy)).transpose()?;
        Ok(own.into_iter().chain(mask).map(Some).collect())
    }

    fn flops(&self, inputs: &[&TensorType], outputs: &[&TensorType]) -> f64 {
        2.0 * (inputs[0].len() + outputs[0].len()) as f64 * inputs[1].shape[1] as f64
    }
}

/// The gradients of `q`, `k` and `v`, from `dy` and the attention's inputs. It computes the weights again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AttentionGrad(pub Attention);

impl Primitive for AttentionGrad {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let y = self.0.infer(inputs.get(1..).unwrap_or_default())?.swap_remove(0);
        ensure!(*inputs[0] == y, Internal, "a {y} value got a {} gradient", inputs[0]);
        Ok(inputs[1..4].iter().map(|&ty| ty.clone()).collect())
    }

    fn reference(&self, inputs: &[Tensor], outputs: &[TensorType]) -> Result<Vec<Tensor>> {
        let data = reals(inputs)?;
        let (dy, q, k, v) = (&data[0], &data[1], &data[2], &data[3]);
        let (width, value_width) = (outputs[0].shape[3], outputs[2].shape[3]);
        let [mut dq, mut dk, mut dv] = [q, k, v].map(|input| vec![0.0; input.len()]);
        self.0.for_each_row(&inputs[1..], &data[1..], |Row { query, weights, is_swallowed }| {
            let dy = &dy[query * value_width..][..value_width];
            let dweight = |key: usize| dot(dy, &v[key * value_width..], value_width);
            let shared: f64 = weights.iter().map(|&(key, weight)| weight * dweight(key)).sum();
            for (key, weight) in weights {
                (0..value_width).for_each(|at| dv[key * value_width + at] += weight * dy[at]);
                let dproduct =
                    if is_swallowed { 0.0 } else { self.0.scale.0 } * weight * (dweight(key) - shared);
                for at in 0..width {
                    dq[query * width + at] += dproduct * k[key * width + at];
                    dk[key * width + at] += dproduct * q[query * width + at];
                }
            }
        });
        rounded(outputs, [dq, dk, dv])
    }

    fn flops(&self, inputs: &[&TensorType], _: &[&TensorType]) -> f64 {
        2.0 * self.0.flops(&inputs[1..], inputs)
    }
}

impl Value<'_> {
    /// Softmax along the last axis, where a row that is all -∞ gives zeros, and has a zero gradient.
    pub(crate) fn softmax_or_zeros(self) -> Result<Self> {
        let last = self.rank() - 1;
        let sees = self.reduce(Reduction::Max, &[last])?.equal(f64::NEG_INFINITY)?.not()?;
        self.where_(sees, 0.0)?.softmax(last, false)?.where_(sees, 0.0)
    }

    /// `[batch, tokens, few heads, width]` with each head repeated in place, to make `heads` of them.
    pub fn repeat_heads(self, heads: usize) -> Result<Self> {
        let shape = self.shape();
        let fits = shape.len() == 4 && heads.is_multiple_of(shape[2]);
        ensure!(fits, Shape, "the heads of {shape:?} can't be shared among {heads}");
        let repeated = [shape[0], shape[1], shape[2], heads / shape[2].max(1), shape[3]];
        self.unsqueeze(3)?.broadcast(&repeated)?.reshape(&[shape[0], shape[1], heads, shape[3]])
    }
}
