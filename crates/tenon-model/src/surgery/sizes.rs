//! The list of sizes that a Reshape, Expand or Resize is given, whether stored whole or built by a Concat.

use tenon_tensor::{DType, Result, Tensor};

use super::{Editor, Links};
use crate::proto::Node;

/// One piece of a list of sizes.
#[derive(Clone, PartialEq)]
pub(crate) enum Size {
    /// A constant.
    Known(i64),
    /// The value of this name, which may hold several sizes.
    Computed(String),
}

/// The sizes in one input of a node, which may be changed and then written back.
pub(crate) struct Sizes {
    pub(crate) pieces: Vec<Size>,
    node: usize,
    slot: usize,
    /// Whether the computed pieces may be of another type than int64.
    was_cast: bool,
}

impl Links<'_> {
    /// The sizes in input `slot` of the node at `index`.
    pub(crate) fn sizes(&self, index: usize, slot: usize) -> Option<Sizes> {
        let pieces_of = |name: &str| match self.integers(name) {
            Some(sizes) => sizes.into_iter().map(Size::Known).collect(),
            None => vec![Size::Computed(name.into())],
        };
        let name = Some(self.node(index).input(slot)).filter(|name| !name.is_empty())?;
        let cast = self.made_by(name).filter(|node| node.is("Cast"));
        Some(match self.made_by(cast.map_or(name, |cast| cast.input(0))).filter(|node| node.is("Concat")) {
            Some(concat) => {
                let pieces = concat.inputs.iter().flat_map(|piece| pieces_of(piece)).collect();
                Sizes { pieces, node: index, slot, was_cast: cast.is_some() }
            }
            None => Sizes { pieces: pieces_of(name), node: index, slot, was_cast: false },
        })
    }
}

impl Sizes {
    /// Gives the node its own copy of the sizes as they are now.
    pub(crate) fn write(&self, editor: &mut Editor) -> Result<()> {
        let known = |piece: &Size| if let Size::Known(size) = piece { Some(*size) } else { None };
        if let Some(sizes) = self.pieces.iter().map(known).collect::<Option<Vec<_>>>() {
            return editor.set_operand(self.node, self.slot, &Tensor::new(&[sizes.len()], &sizes)?);
        }
        let name = format!("{}/sizes", editor.links.node(self.node).output(0));
        let mut concat = Node::new("Concat", &[], &[]).with("axis", 0);
        for (position, piece) in self.pieces.iter().enumerate() {
            let name = format!("{name}/{position}");
            concat.inputs.push(match piece {
                Size::Known(size) => editor.add_integers(&name, &[*size])?,
                Size::Computed(value) if self.was_cast => {
                    let to = i64::from(DType::I64.onnx_code());
                    editor.add_node(&name, Node::new("Cast", &[value], &[]).with("to", to))
                }
                Size::Computed(value) => value.clone(),
            });
        }
        let joined = editor.add_node(&name, concat);
        editor.graph.nodes[self.node].set_input(self.slot, joined);
        Ok(())
    }
}
