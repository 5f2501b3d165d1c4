//! Losses that a model computes itself.

use tenon_program::Value;
use tenon_tensor::{DType, Result, ensure};

use super::arithmetic::in_full_precision;
use super::index::take_along;
use crate::node::Node;
use crate::table::operators_of_family;

operators_of_family! {
    "NegativeLogLikelihoodLoss" => |node| negative_log_likelihood(node, node.input_of_rank(0, 2)?),
    "SoftmaxCrossEntropyLoss" => |node| {
        let log_probabilities = node.input_of_rank(0, 2)?.softmax(1, true)?;
        Ok(vec![negative_log_likelihood(node, log_probabilities)?, log_probabilities])
    },
}

#[derive(Clone, Copy)]
enum Summary {
    Mean,
    Sum,
    None,
}

/// The loss of `[batch, classes, ..]` against the node's labels and class weights.
fn negative_log_likelihood<'g>(node: &Node<'g>, log_probabilities: Value<'g>) -> Result<Value<'g>> {
    let (labels, mut shape) = (node.input(1)?, log_probabilities.shape());
    let classes = shape.remove(1);
    ensure!(
        labels.shape() == shape && labels.dtype().is_integer(),
        Shape,
        "its labels must be integers {shape:?}"
    );
    let labels = labels.cast(DType::I64)?;
    let counts = match node.int("ignore_index") {
        Some(ignored) => labels.equal(node.builder().numbers(DType::I64, &[], [ignored])?)?.not()?,
        None => node.builder().full(DType::Bool, &shape, 1.0)?,
    };
    // A negative label would count from the end, so it is pushed out of range.
    let labels = labels.sub(classes as f64)?.where_(labels.less(0.0)?, labels)?.where_(counts, 0.0)?;
    let summary =
        node.choice("reduction", &[("mean", Summary::Mean), ("sum", Summary::Sum), ("none", Summary::None)])?;
    in_full_precision(take_along(log_probabilities, 1, labels.unsqueeze(1)?)?.squeeze(&[1])?, |picked| {
        let weights = match node.optional(2)? {
            Some(weights) => {
                ensure!(
                    weights.shape() == [classes],
                    Shape,
                    "it needs a weight for each of {classes} classes"
                );
                weights.cast(picked.dtype())?.take(0, labels)?.where_(counts, 0.0)?
            }
            None => counts.cast(picked.dtype())?,
        };
        let losses = picked.neg()?.where_(counts, 0.0)?.mul(weights)?;
        match summary {
            Summary::Mean => losses.total()?.div(weights.total()?),
            Summary::Sum => losses.total(),
            Summary::None => Ok(losses),
        }
    })
}
