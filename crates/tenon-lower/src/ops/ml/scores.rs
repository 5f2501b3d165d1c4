//! From raw scores to probabilities and labels.

use std::f64::consts::{PI, SQRT_2};

use tenon_program::Value;
use tenon_program::ops::{Reduction, TopK, Unary};
use tenon_tensor::{Result, ensure};

use crate::node::Node;
use crate::ops::norm::nonzero;

/// What is done to the scores last.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Transform {
    None,
    Softmax,
    Logistic,
    /// Softmax among the scores that are not zero.
    SoftmaxZero,
    Probit,
}

impl Transform {
    /// In the order that TreeEnsemble numbers them.
    pub(super) const NAMES: [(&str, Self); 5] = [
        ("NONE", Self::None),
        ("SOFTMAX", Self::Softmax),
        ("LOGISTIC", Self::Logistic),
        ("SOFTMAX_ZERO", Self::SoftmaxZero),
        ("PROBIT", Self::Probit),
    ];

    pub(super) fn read(node: &Node<'_>) -> Result<Self> {
        node.choice("post_transform", &Self::NAMES)
    }

    /// A lone score is changed by the probit only.
    pub(super) fn apply(self, scores: Value<'_>) -> Result<Value<'_>> {
        match self {
            Self::Probit => probit(scores),
            _ if scores.shape()[1] == 1 => Ok(scores),
            Self::None => Ok(scores),
            Self::Softmax => scores.softmax(1, false),
            Self::Logistic => scores.sigmoid(),
            Self::SoftmaxZero => {
                let powers = scores.sub(scores.reduce(Reduction::Max, &[1])?)?.exp()?;
                let powers = powers.where_(scores.abs()?.greater(1e-7)?, 0.0)?;
                powers.div(nonzero(powers.sum(&[1])?)?)
            }
        }
    }

    /// Both classes' scores, from the second one's margin.
    pub(super) fn of_margin(self, margin: Value<'_>) -> Result<Value<'_>> {
        let both = Value::concat(&[margin.neg()?, margin], 1)?;
        if self == Self::Logistic { both.sigmoid() } else { Ok(both) }
    }
}

/// Both classes' probabilities, from the second one's.
pub(super) fn with_complement(probability: Value<'_>) -> Result<Value<'_>> {
    Value::concat(&[probability.sub_from(1.0)?, probability], 1)
}

/// The normal distribution's quantile, by Winitzki's approximation, which is what other runtimes give.
fn probit(probability: Value<'_>) -> Result<Value<'_>> {
    const A: f64 = 0.147;
    let x = probability.mul(2.0)?.sub(1.0)?;
    let log = x.square()?.sub_from(1.0)?.log()?;
    let middle = log.mul(0.5)?.add(2.0 / (PI * A))?;
    middle
        .square()?
        .sub(log.div(A)?)?
        .sqrt()?
        .sub(middle)?
        .max(0.0)?
        .sqrt()?
        .mul(x.unary(Unary::Sign)?)?
        .mul(SQRT_2)
}

/// The classes' labels.
pub(super) fn labels<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let names = ["classlabels_strings", "classlabels_ints", "classlabels_int64s"];
    Ok(node.builder().constant(super::list(node, &names)?))
}

/// The label of each row's first largest score.
pub(super) fn best_label<'g>(labels: Value<'g>, scores: Value<'g>) -> Result<Value<'g>> {
    let columns = scores.shape()[1];
    ensure!(columns == labels.len(), Model, "it has {} labels for {columns} classes", labels.len());
    labels.take(0, scores.builder().apply(TopK { k: 1, largest: true }, &[scores])?.flatten()?)
}

/// The second label where a lone score is above `threshold`, and the first elsewhere.
pub(super) fn binary_label<'g>(labels: Value<'g>, score: Value<'g>, threshold: f64) -> Result<Value<'g>> {
    labels.take(0, score.greater(threshold)?.flatten()?)
}
