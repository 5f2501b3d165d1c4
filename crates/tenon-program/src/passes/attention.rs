//! Recognises attention where an exporter spelled it out as two matrix products around a softmax.

use tenon_tensor::Result;

use super::idioms::{operands, pair, scaled};
use super::layout::transposed;
use super::rewrite::{Rewritten, Site};
use crate::ops::{Attention, Binary, Compare, Elementwise, MatMul, Real, Softmax};
use crate::{Op, Value};

/// How many scales and masks may stand between the first product and the softmax.
const MAX_STEPS: usize = 5;

/// A score below this gets no weight beside a real one.
const NEGLIGIBLE: f64 = -1e9;

pub(super) fn recognise<'g>(at: &Site<'_, 'g>) -> Rewritten<'g> {
    if *at.op != Op::MatMul(MatMul::default()) {
        return None;
    }
    let (weights, v) = (at.inputs[0], at.inputs[1]);
    let guarded = operands(weights, Elementwise::Select)
        .and_then(|inputs| before_nan_guard(&inputs))
        .filter(|&inner| at.readers(inner) == 3);
    let scores = Scores::of(at, before_softmax(guarded.unwrap_or(weights))?, MAX_STEPS)?;
    let fits =
        at.is_only_reader(weights) && v.rank() <= 4 && [scores.q.rank(), scores.k.rank()] == [v.rank(); 2];
    fits.then(|| scores.attend(v, guarded.is_some()))
}

/// A softmax whose fully masked rows are replaced afterwards still has NaN in its gradient. This keeps
/// those rows out of it.
pub(super) fn guard_softmax<'g>(at: &Site<'_, 'g>) -> Rewritten<'g> {
    if *at.op != Op::Elementwise(Elementwise::Select) {
        return None;
    }
    if let Some(weights) = before_nan_guard(&at.inputs) {
        return Some(before_softmax(weights)?.softmax_or_zeros());
    }
    let is_by_rows = at.inputs[0].unbroadcast().shape().last() == Some(&1);
    let side = (1..3)
        .find(|&side| at.is_only_reader(at.inputs[side]) && at.inputs[3 - side].as_number() == Some(0.0))?;
    let scores = before_softmax(at.inputs[side]).filter(|_| is_by_rows)?;
    let select = |kept| {
        let mut inputs = at.inputs.clone();
        inputs[side] = kept;
        at.reapply(&inputs)
    };
    Some(select(scores).and_then(|scores| select(scores.softmax(scores.rank() - 1, false)?)))
}

fn before_softmax(value: Value<'_>) -> Option<Value<'_>> {
    value.producer().filter(|(op, _)| *op == Op::Softmax(Softmax { log: false })).map(|(_, inputs)| inputs[0])
}

/// The `x` of `where(isnan(x), 0, x)`, which is how PyTorch gives zeros for a row that is all masked.
fn before_nan_guard<'g>(select: &[Value<'g>]) -> Option<Value<'g>> {
    let &[is_nan, zero, x] = select else { return None };
    let [is_number, one] = pair(is_nan, Binary::Xor)?;
    let is_true = one.unbroadcast().as_constant()?.bytes().iter().all(|&byte| byte == 1);
    let compares_itself = operands(is_number, Elementwise::Compare(Compare::Equal))? == [x, x];
    (is_true && compares_itself && zero.as_number() == Some(0.0)).then_some(x)
}

/// One thing that is done to the scores to mask them.
enum Masking<'g> {
    Add(Value<'g>),
    /// Replaces them by `fill` where `condition` is `when`.
    Fill {
        condition: Value<'g>,
        when: bool,
        fill: f64,
    },
}

/// `q * k * scale`, masked.
struct Scores<'g> {
    q: Value<'g>,
    /// With its tokens last.
    k: Value<'g>,
    scale: f64,
    masks: Vec<Masking<'g>>,
}

impl<'g> Scores<'g> {
    fn of(at: &Site<'_, 'g>, value: Value<'g>, steps: usize) -> Option<Self> {
        let (op, inputs) = value.producer().filter(|_| at.is_only_reader(value))?;
        let inner = |value| Self::of(at, value, steps.checked_sub(1)?);
        match op {
            Op::MatMul(op) if op == MatMul::default() => {
                let [q, k] = [0, 1].map(|index| scaled(inputs[index]).unwrap_or((inputs[index], 1.0)));
                Some(Self { q: q.0, k: k.0, scale: q.1 * k.1, masks: Vec::new() })
            }
            Op::Elementwise(Elementwise::Binary(Binary::Add)) => (0..2)
                .find_map(|side| inner(inputs[side])?.masked(Masking::Add(inputs[1 - side].unbroadcast()))),
            Op::Elementwise(Elementwise::Select) => {
                [(1, 2), (2, 1)].into_iter().find_map(|(kept, filled)| {
                    let (condition, fill) = (inputs[0].unbroadcast(), inputs[filled].as_number()?);
                    inner(inputs[kept])?.masked(Masking::Fill { condition, when: filled == 1, fill })
                })
            }
            _ => {
                let (unscaled, factor) = scaled(value)?;
                let scores = inner(unscaled).filter(|scores| scores.masks.is_empty())?;
                Some(Self { scale: scores.scale * factor, ..scores })
            }
        }
    }

    /// To replace a score is to add what swallows it. A fill that is too small for that can be made larger
    /// where no other mask competes with it.
    fn masked(mut self, mask: Masking<'g>) -> Option<Self> {
        self.masks.push(mask);
        let limit = if self.masks.len() == 1 { NEGLIGIBLE } else { Attention::SWALLOWING };
        let is_additive = |mask: &Masking<'g>| match *mask {
            Masking::Add(_) => true,
            Masking::Fill { fill, .. } => fill <= limit,
        };
        self.masks.iter().all(is_additive).then_some(self)
    }

    /// All the masks as one to add.
    fn mask(&self) -> Result<Option<Value<'g>>> {
        let number = |number| self.q.builder().full(self.q.dtype(), &[], number);
        self.masks.iter().try_fold(None, |sum: Option<Value<'g>>, mask| match *mask {
            Masking::Add(mask) => sum.map_or(Ok(mask), |sum| sum.add(mask)).map(Some),
            Masking::Fill { condition, when, fill } => {
                let (kept, fill) =
                    (sum.unwrap_or(number(0.0)?), number(fill.min(2.0 * Attention::SWALLOWING))?);
                if when { fill.where_(condition, kept) } else { kept.where_(condition, fill) }.map(Some)
            }
        })
    }

    fn attend(&self, v: Value<'g>, zero_if_blind: bool) -> Result<Value<'g>> {
        let (rank, keys) = (v.rank(), v.shape()[v.rank() - 2]);
        // A lone leading axis counts as the heads if the tokens came before it, so that the transposes cancel.
        let new_axis = usize::from(rank == 3 && transposed(v).is_none());
        let widen = |x: Value<'g>| (rank..4).try_fold(x, |x, _| x.unsqueeze(new_axis));
        let swap = |x: Value<'g>| x.transpose(&[0, 2, 1, 3]);
        let mut inputs = [self.q, tokens_first(self.k)?, v]
            .map(|x| swap(widen(x)?))
            .into_iter()
            .collect::<Result<Vec<_>>>()?;
        if let Some(mask) = self.mask()? {
            inputs.push(widen(mask.broadcast(&[&mask.shape()[..rank - 1], &[keys]].concat())?)?);
        }
        let y = v.builder().apply(Attention { scale: Real(self.scale), zero_if_blind }, &inputs)?;
        swap(y)?.reshape(&[&self.q.shape()[..rank - 1], &v.shape()[rank - 1..]].concat())
    }
}

/// Undoes the swap of the keys' last two axes, which PyTorch may have made with the leading axes merged.
fn tokens_first(k: Value<'_>) -> Result<Value<'_>> {
    let (mut shape, last) = (k.shape(), k.rank() - 1);
    if let Some((Op::Reshape(_), merged)) = k.producer()
        && let Some((source, order)) = transposed(merged[0])
        && order == [0, 2, 1]
        && merged[0].shape()[1..] == shape[last - 1..]
    {
        shape.swap(last - 1, last);
        return source.reshape(&shape);
    }
    k.move_axis(last, last - 1)
}
