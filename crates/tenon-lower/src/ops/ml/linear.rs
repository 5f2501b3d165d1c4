//! Linear models.

use tenon_program::Value;
use tenon_tensor::{DType, Result, ensure};

use super::scores::{Transform, best_label, binary_label, labels, with_complement};
use super::{list, per_column, samples};
use crate::node::Node;

/// The first input, as rows of `float32`.
pub(super) fn features<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    samples(node.input(0)?)?.cast(DType::F32)
}

/// The attribute `name` as rows that are as long as those of `x`.
pub(super) fn rows_like<'g>(node: &Node<'g>, name: &str, x: Value<'g>) -> Result<Value<'g>> {
    let (numbers, width) = (list(node, &[name])?.cast(DType::F32)?, x.shape()[1]);
    let fits = width > 0 && numbers.len().is_multiple_of(width);
    ensure!(fits, Shape, "its input has {width} features, which doesn't fit {} `{name}`", numbers.len());
    Ok(node.builder().constant(numbers.reshape(&[numbers.len() / width, width])?))
}

/// The features times each row of the coefficients, plus the attribute `intercepts`.
pub(super) fn linear_scores<'g>(node: &Node<'g>, intercepts: &str) -> Result<Value<'g>> {
    let x = features(node)?;
    let scores = x.matmul(rows_like(node, "coefficients", x)?.transpose(&[1, 0])?)?;
    scores.add(per_column(node, &[intercepts], scores, 0.0)?)
}

pub(super) fn regress<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (scores, targets) = (linear_scores(node, "intercepts")?, node.int_or("targets", 1));
    ensure!(
        scores.shape()[1] as i64 == targets,
        Shape,
        "its coefficients don't fit its input and {targets} targets"
    );
    Transform::read(node)?.apply(scores)
}

pub(super) fn classify<'g>(node: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let (scores, labels, transform) =
        (linear_scores(node, "intercepts")?, labels(node)?, Transform::read(node)?);
    if scores.shape()[1] == 1 && labels.len() == 2 {
        let positive =
            if transform == Transform::Logistic { scores.sigmoid() } else { transform.apply(scores) };
        return Ok(vec![binary_label(labels, scores, 0.0)?, with_complement(positive?)?]);
    }
    Ok(vec![best_label(labels, scores)?, transform.apply(scores)?])
}
