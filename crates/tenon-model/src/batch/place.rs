//! Where the batch lies in a value, and where each operator moves it.

use tenon_tensor::shape::resolve_axis;

use crate::proto::Node;
use crate::surgery::{Links, permutation};

/// Operators whose inputs are broadcast against each other.
#[rustfmt::skip]
pub(super) const BROADCASTING: &[&str] = &[
    "Add", "Sub", "Mul", "Div", "Pow", "Mod", "Min", "Max", "Sum", "Mean", "Where", "PRelu", "MatMul",
    "And", "Or", "Xor", "Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual",
];

/// The axis that holds the batch, perhaps merged with others.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Place {
    pub(super) axis: usize,
    /// The size of what is merged in front of the batch: `T` for an axis of `T * batch`.
    pub(super) outer: usize,
}

impl Place {
    pub(super) fn on(axis: usize) -> Self {
        Self { axis, outer: 1 }
    }

    /// Every place that the batch may have once `input` is reshaped to `output`, the likeliest first.
    ///
    /// There are several only for a batch of one, which takes no room.
    pub(super) fn reshaped(self, batch: usize, input: &[usize], output: &[usize]) -> Vec<Self> {
        let before = input[..self.axis].iter().product::<usize>() * self.outer;
        let place = |axis: usize| {
            let start: usize = output[..axis].iter().product();
            let outer = before.checked_div(start).filter(|_| before.is_multiple_of(start))?;
            output[axis].is_multiple_of(outer.checked_mul(batch)?).then_some(Self { axis, outer })
        };
        let mut places: Vec<Self> = (0..output.len()).filter_map(place).collect();
        // An axis of its own is likeliest; then `batch * heads`; then `time * batch`. The last axis is features.
        places.sort_by_key(|place| {
            (output[place.axis] != batch, place.axis + 1 == output.len(), place.outer > 1)
        });
        places
    }

    /// Whether `node` sums or normalises along it, when it is in input `slot` of `rank` axes.
    pub(super) fn is_mixed_by(self, node: &Node, slot: usize, rank: usize, opset: i64) -> bool {
        let along = |default| resolve_axis(node.int("axis").unwrap_or(default), rank).unwrap_or(rank);
        match (node.known_op(), slot) {
            ("Conv" | "FusedConv" | "ConvTranspose", 0) => self.axis > 0,
            ("Gemm" | "FusedGemm", 0) => self.axis != usize::from(node.flag("transA")),
            ("MatMul", 0) => self.axis + 1 == rank,
            ("RNN" | "GRU" | "LSTM", 0) => self.axis == usize::from(node.flag("layout")),
            ("Softmax" | "LogSoftmax", _) if opset < 13 => self.axis >= along(1),
            ("Softmax" | "LogSoftmax", _) => self.axis == along(-1),
            ("LayerNormalization", 0) => self.axis >= along(-1),
            _ => false,
        }
    }

    /// Its place in output `which` of `node`, given that it is in input `slot`.
    pub(super) fn through(
        self,
        links: &Links,
        node: &Node,
        (slot, which): (usize, usize),
        ranks: (usize, usize),
    ) -> Option<Self> {
        let (Self { axis, .. }, (rank, new_rank)) = (self, ranks);
        let resolved = |axes: Vec<i64>, rank| -> Option<Vec<usize>> {
            axes.into_iter().map(|axis| resolve_axis(axis, rank).ok()).collect()
        };
        let attribute = |default| resolve_axis(node.int("axis").unwrap_or(default), rank).ok();
        let without = |gone: &[usize]| {
            (!gone.contains(&axis)).then(|| axis - gone.iter().filter(|&&at| at < axis).count())
        };
        let axis = match node.known_op() {
            "Transpose" => permutation(node, rank)?.iter().position(|&from| from == axis)?,
            "Unsqueeze" => {
                let added = resolved(links.axes(node)?, new_rank)?;
                (0..new_rank).filter(|at| !added.contains(at)).nth(axis)?
            }
            "Gather" if slot == 0 => match attribute(0)? {
                along if along < axis => (axis + new_rank).checked_sub(rank)?,
                along => Some(axis).filter(|_| along > axis)?,
            },
            "Gather" => axis + usize::try_from(node.int("axis").unwrap_or(0)).ok()?,
            "Gemm" | "FusedGemm" => usize::from(slot == 1),
            "RNN" | "GRU" | "LSTM" if node.flag("layout") => 0,
            "RNN" | "GRU" | "LSTM" => 1 + usize::from(which == 0),
            "ArgMax" | "ArgMin" if new_rank < rank => without(&[attribute(0)?])?,
            op if op.starts_with("Reduce") && new_rank < rank => {
                without(&resolved(links.axes(node)?, rank)?)?
            }
            op if BROADCASTING.contains(&op) || op == "Expand" => axis + new_rank.saturating_sub(rank),
            _ => axis,
        };
        (axis < new_rank).then_some(Self { axis, ..self })
    }
}
