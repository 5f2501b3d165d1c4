//! Convolutions and dense layers with stored weights, together with their biases.

use tenon_tensor::shape::resolve_axis;
use tenon_tensor::{Result, Tensor};

use super::{Constant, Editor, Links};
use crate::proto::Node;

/// Which operator a layer is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum LayerKind {
    Conv,
    ConvTranspose,
    Gemm,
    MatMul,
}

impl LayerKind {
    /// ONNX Runtime's fused forms count as the operators that they extend.
    pub(crate) fn of(node: &Node) -> Option<Self> {
        Some(match node.known_op() {
            "Conv" | "FusedConv" => Self::Conv,
            "ConvTranspose" => Self::ConvTranspose,
            "Gemm" | "FusedGemm" => Self::Gemm,
            "MatMul" | "FusedMatMul" => Self::MatMul,
            _ => return None,
        })
    }
}

/// A constant input of a node.
#[derive(Clone)]
pub(crate) struct Operand<'a> {
    pub(crate) node: usize,
    pub(crate) slot: usize,
    pub(crate) constant: Constant<'a>,
}

impl Operand<'_> {
    /// Replaces its elements, keeping its type and shape.
    pub(crate) fn write(&self, editor: &mut Editor, values: impl IntoIterator<Item = f64>) -> Result<()> {
        let ty = &self.constant.ty;
        editor.set_operand(self.node, self.slot, &Tensor::from_numbers(ty.dtype, &ty.shape, values)?)
    }

    pub(crate) fn read(&self) -> Result<Vec<f64>> {
        self.constant.tensor()?.to_vec()
    }

    /// Whether it has one element for each of `count` channels, along one axis.
    pub(crate) fn has_one_for_each(&self, count: usize) -> bool {
        let ty = &self.constant.ty;
        ty.len() == count && (count == 1 || ty.shape.contains(&count))
    }
}

/// A node that multiplies its input by stored floats.
pub(crate) struct Layer<'a> {
    pub(crate) kind: LayerKind,
    pub(crate) weight: Operand<'a>,
    /// The size of its output's channel axis.
    pub(crate) channels: usize,
    /// The node's third input, where that has one element for each channel.
    pub(crate) own_bias: Option<Operand<'a>>,
    /// One element for each channel, added by the one node that reads its output.
    pub(crate) added_bias: Option<Operand<'a>>,
}

impl Layer<'_> {
    /// The position of its node.
    pub(crate) fn node(&self) -> usize {
        self.weight.node
    }

    /// The position of the node that gives its result, with any bias added.
    pub(crate) fn last_node(&self) -> usize {
        self.added_bias.as_ref().map_or(self.node(), |bias| bias.node)
    }

    /// Gives a Conv, ConvTranspose or Gemm this bias in its third input.
    pub(crate) fn set_own_bias(&self, editor: &mut Editor, bias: &Tensor) -> Result<()> {
        let node = &mut editor.graph.nodes[self.node()];
        if node.attribute("beta").is_some() {
            node.set("beta", 1.0);
        }
        if self.kind == LayerKind::Gemm && editor.opset < 7 {
            node.set("broadcast", 1);
        }
        editor.set_operand(self.node(), 2, bias)
    }
}

impl<'a> Links<'a> {
    /// Input `slot` of the node at `index`, if it is stored floats.
    pub(crate) fn operand(&self, index: usize, slot: usize) -> Option<Operand<'a>> {
        Some(Operand { node: index, slot, constant: self.floats(self.node(index).input(slot))? })
    }

    /// The layer whose node is at `index`.
    pub(crate) fn layer(&self, index: usize) -> Option<Layer<'a>> {
        let node = self.node(index);
        let (kind, weight) = (LayerKind::of(node)?, self.operand(index, 1)?);
        let channels = match (kind, weight.constant.ty.shape.as_slice()) {
            _ if weight.constant.ty.is_empty() => return None,
            (LayerKind::Conv, &[channels, _, _, ..]) => channels,
            (LayerKind::ConvTranspose, &[inputs, per_group, _, ..]) => {
                let groups = usize::try_from(node.int("group").unwrap_or(1)).ok();
                per_group * groups.filter(|&groups| inputs.is_multiple_of(groups))?
            }
            (LayerKind::Gemm | LayerKind::MatMul, &[rows, _]) if node.flag("transB") => rows,
            (LayerKind::Gemm | LayerKind::MatMul, &[_, columns]) => columns,
            _ => return None,
        };
        let own_bias = self.operand(index, 2).filter(|bias| runs_along(bias, channels, 0));
        let axes_after_channels = weight.constant.ty.shape.len() - 2;
        let added_bias = self.added_constant(node.output(0)).filter(|bias| {
            // Before opset 7, an Add could say where its second input's axes begin.
            let (add, rank) = (self.node(bias.node), bias.constant.ty.shape.len());
            let start = add.int("axis").and_then(|axis| resolve_axis(axis, axes_after_channels + 2).ok());
            let unused = start.map_or(0, |start| (axes_after_channels + 2).saturating_sub(start + rank));
            axes_after_channels.checked_sub(unused).is_some_and(|after| runs_along(bias, channels, after))
        });
        Some(Layer { kind, weight, channels, own_bias, added_bias })
    }

    /// The layer whose result, with or without an added bias, is `name`.
    pub(crate) fn layer_making(&self, name: &str) -> Option<Layer<'a>> {
        let index = self.maker(name)?;
        if let Some(layer) = self.layer(index) {
            return Some(Layer { added_bias: None, ..layer });
        }
        let mut layers = self.node(index).inputs.iter().filter_map(|input| self.layer(self.maker(input)?));
        layers.find(|layer| layer.last_node() == index)
    }

    /// The stored floats that are added to `name`, if that is its one use.
    pub(crate) fn added_constant(&self, name: &str) -> Option<Operand<'a>> {
        let index = self.sole_reader(name).filter(|&index| self.node(index).is("Add"))?;
        self.operand(index, usize::from(self.node(index).input(0) == name))
    }
}

/// Whether a bias has one element for each channel, on the axis that has `after` axes after it.
fn runs_along(bias: &Operand, channels: usize, after: usize) -> bool {
    bias.has_one_for_each(channels) && bias.constant.ty.shape.iter().rev().nth(after) == Some(&channels)
}
