//! Convolutions.

use tenon_program::Value;
use tenon_program::ops::Convolution;
use tenon_tensor::{Result, ensure};

use super::window::{along_channels, channels_first, channels_last, window};
use crate::node::{Node, sizes};
use crate::table::operators_of_family;

operators_of_family! {
    "Conv" => |node| with_bias(convolve(node, node.input(0)?, node.input(1)?)?, node.optional(2)?),
}

/// The order of axes that turns ONNX's `[filters, channels, kernel..]` into `[kernel.., channels, filters]`.
pub fn conv_weight_order(rank: usize) -> Vec<usize> {
    (2..rank).chain([1, 0]).collect()
}

/// `x` convolved with `w`, both in ONNX's layout, by the node's attributes.
pub(super) fn convolve<'g>(node: &Node<'g>, x: Value<'g>, w: Value<'g>) -> Result<Value<'g>> {
    ensure!(w.rank() >= 3, Shape, "its weight needs at least 3 axes");
    let groups = sizes("group", &[node.int_or("group", 1)])?[0];
    let conv = Convolution { window: window(node, x, &w.shape()[2..])?, groups };
    channels_first(conv.forward(channels_last(x)?, w.transpose(&conv_weight_order(w.rank()))?)?)
}

/// Adds a bias along the channels of `y: [batch, channels, ..]`.
pub(super) fn with_bias<'g>(y: Value<'g>, bias: Option<Value<'g>>) -> Result<Value<'g>> {
    let Some(bias) = bias else { return Ok(y) };
    ensure!(
        bias.len() == y.shape()[1],
        Shape,
        "its bias has {} elements for {} filters",
        bias.len(),
        y.shape()[1]
    );
    y.add(along_channels(bias, y)?)
}
