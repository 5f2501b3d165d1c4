//! Constants that have a copy for each sample, such as class tokens and starting states.

use tenon_tensor::shape::split_at_axis;
use tenon_tensor::{Result, Tensor, ensure};

use super::{Carrier, Freer};
use crate::proto::Node;
use crate::surgery::Size;

impl Freer<'_> {
    /// Leaves one sample of a constant that an Expand is to spread over however many there are.
    pub(super) fn shrink_before_expand(&mut self, index: usize) -> Result<()> {
        let (links, node) = (self.editor.links, self.node(index));
        let constant = links.constant(node.input(0)).filter(|_| node.is("Expand") && self.batch > 1);
        let (Some(constant), Some(sizes)) = (constant, links.sizes(index, 1)) else { return Ok(()) };
        let follows = |piece: &Size| matches!(piece, Size::Computed(name) if self.can_follow(name));
        let is_batch = |(piece, &size)| follows(piece) && size == self.batch;
        let shape = &constant.ty.shape;
        let found =
            sizes.pieces.iter().zip(shape).position(is_batch).filter(|_| sizes.pieces.len() == shape.len());
        let Some(axis) = found else { return Ok(()) };
        ensure_same_for_each_sample(&constant.tensor()?, axis, self.batch, node.input(0))?;
        let sample = self.first_rows(node.input(0), axis, 1, node.output(0))?;
        self.editor.graph.nodes[index].set_input(0, sample);
        Ok(())
    }

    fn first_rows(&mut self, value: &str, axis: usize, rows: usize, name: &str) -> Result<String> {
        let first = self.editor.add_integers(&format!("{name}/rows"), &Vec::from_iter(0..rows as i64))?;
        let gather = Node::new("Gather", &[value, &first], &[]).with("axis", axis as i64);
        Ok(self.editor.add_node(&format!("{name}/sample"), gather))
    }

    /// Makes a constant input, such as a class token, follow the batch on the axis `from_end` from its last.
    pub(super) fn repeat(
        &mut self,
        index: usize,
        slot: usize,
        from_end: usize,
        carrier: &Carrier,
        broadcasts: bool,
    ) -> Result<()> {
        let (links, node) = (self.editor.links, self.node(index));
        let (mut value, constant) = (node.input(slot).to_owned(), links.constant(node.input(slot)));
        let shape = constant.as_ref().map(|constant| constant.ty.shape.as_slice()).or(self.shape(&value));
        let size = carrier.shape[carrier.place.axis];
        let Some(shape) = shape.filter(|shape| shape.len() >= from_end && !self.can_follow(&value)) else {
            return Ok(());
        };
        let (axis, rows) = (shape.len() - from_end, size / self.batch);
        if shape[axis] != size
            || broadcasts && size == 1
            || carrier.place.outer > 1
            || self.was_free && rows > 1
        {
            return Ok(());
        }
        let name = format!("{}/input{slot}", node.output(0));
        if self.batch > 1 {
            if let Some(constant) = &constant {
                ensure_same_for_each_sample(&constant.tensor()?, axis, self.batch, &value)?;
            }
            value = self.first_rows(&value, axis, rows, &name)?;
        }
        if !broadcasts || rows > 1 {
            let repeats = self.repeats(carrier, &name, axis, shape.len())?;
            let op = if rows == 1 && self.editor.opset >= 8 { "Expand" } else { "Tile" };
            value = self.editor.add_node(&name, Node::new(op, &[&value, &repeats], &[]));
        }
        self.editor.graph.nodes[index].set_input(slot, value);
        Ok(())
    }

    /// A list of `rank` ones, with the batch size at `axis`.
    fn repeats(&mut self, carrier: &Carrier, name: &str, axis: usize, rank: usize) -> Result<String> {
        let mut batch = self.size_now(carrier, name)?;
        let rows = carrier.shape[carrier.place.axis] / self.batch;
        if rows > 1 {
            let rows = self.editor.add_integers(&format!("{name}/merged"), &[rows as i64])?;
            batch = self.editor.add_node(&format!("{name}/batch"), Node::new("Div", &[&batch, &rows], &[]));
        }
        let one = self.editor.add_integers(&format!("{name}/one"), &[1])?;
        let pieces: Vec<&str> = (0..rank).map(|at| if at == axis { batch.as_str() } else { &one }).collect();
        Ok(self
            .editor
            .add_node(&format!("{name}/repeats"), Node::new("Concat", &pieces, &[]).with("axis", 0)))
    }

    /// A list of one size: that of the axis that holds the batch, whatever it is when the model runs.
    pub(super) fn size_now(&mut self, carrier: &Carrier, name: &str) -> Result<String> {
        let shape = self.editor.add_node(&format!("{name}/shape"), Node::new("Shape", &[carrier.name], &[]));
        let axis = self.editor.add_integers(&format!("{name}/axis"), &[carrier.place.axis as i64])?;
        Ok(self.editor.add_node(&format!("{name}/size"), Node::new("Gather", &[&shape, &axis], &[])))
    }
}

fn ensure_same_for_each_sample(tensor: &Tensor, axis: usize, batch: usize, name: &str) -> Result<()> {
    let (_, size, inner) = split_at_axis(tensor.shape(), axis);
    let sample = (size / batch * inner * tensor.dtype().size()).max(1);
    let repeats = |block: &[u8]| block.chunks(sample).all(|other| block.starts_with(other));
    ensure!(tensor.bytes().chunks(sample * batch).all(repeats), Unsupported,
        "the batch size can't be freed: the constant `{name}` differs from one sample to the next";
        "keep the batch size at {batch}");
    Ok(())
}
