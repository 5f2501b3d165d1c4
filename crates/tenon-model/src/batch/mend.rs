//! Taking the batch size out of the nodes that have it baked in.

use tenon_tensor::shape::{resolve_axis, split_at_axis};
use tenon_tensor::{Error, Result, Tensor, ensure, error};

use super::place::{BROADCASTING, Place};
use super::{Carrier, Freer};
use crate::proto::Node;
use crate::surgery::{Size, Sizes};

/// Operators that work on each element, or along the last axis, however many axes come before.
#[rustfmt::skip]
const RANK_FREE: &[&str] = &[
    "Identity", "Cast", "Dropout", "Relu", "LeakyRelu", "Clip", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish",
    "Gelu", "Erf", "Exp", "Log", "Neg", "Sqrt", "Add", "Sub", "Mul", "Div", "MatMul",
];

fn stuck(cause: &str) -> Error {
    error!(Unsupported, "the batch size can't be freed: {cause}"; "export the model with a free batch size")
}

impl<'a> Freer<'a> {
    fn node(&self, index: usize) -> &'a Node {
        self.editor.links.node(index)
    }

    /// The sizes in an input of a node, if each piece is one axis of `rank`.
    fn sizes(&self, index: usize, slot: usize, rank: usize) -> Option<Sizes> {
        let mut sizes = self.editor.links.sizes(index, slot)?;
        let is_baked = |piece: &Size| matches!(piece, Size::Computed(name) if !self.can_follow(name));
        // What is computed from constants alone is as good as stored.
        if let Some(shape) =
            self.shape(self.node(index).output(0)).filter(|_| sizes.pieces.iter().all(is_baked))
        {
            sizes.pieces = shape.iter().map(|&size| Size::Known(size as i64)).collect();
        }
        let len = sizes.pieces.len();
        for (piece, &size) in sizes.pieces.iter_mut().zip(self.shape(self.node(index).output(0))?) {
            if len == rank && is_baked(piece) {
                *piece = Size::Known(size as i64);
            }
        }
        (len == rank).then_some(sizes)
    }

    fn can_follow(&self, name: &str) -> bool {
        self.carriers.contains_key(name) || self.following.contains(name)
    }

    pub(super) fn reshape(&mut self, index: usize, input: &Carrier) -> Result<()> {
        let node = self.node(index);
        let output = self.shape(node.output(0)).unwrap_or_default();
        let places = input.place.reshaped(self.batch, &input.shape, output);
        let sizes = self.sizes(index, 1, output.len());
        let piece = |place: &Place| sizes.as_ref().map(|sizes| &sizes.pieces[place.axis]);
        // Among axes that the batch may have to itself, one that already moves must be the one.
        let moves = |place: &&Place| match piece(place) {
            Some(Size::Known(size)) => *size <= 0 && self.was_free,
            _ => true,
        };
        let own = places.iter().filter(|place| output[place.axis] == self.batch);
        let Some(&place) = own.clone().find(moves).or(places.first()) else {
            self.following.insert(node.output(0));
            return Ok(());
        };
        self.carry(node.output(0), place, false);
        let (Some(Size::Known(1..)), Some(mut sizes)) = (piece(&place).cloned(), sizes) else {
            return Ok(());
        };

        // A zero copies the input's size, and so leaves the one -1 for an axis that had it.
        if place == input.place && output[place.axis] == input.shape[place.axis] && !output.contains(&0) {
            sizes.pieces[place.axis] = Size::Known(0);
            self.editor.graph.nodes[index].attributes.retain(|attribute| attribute.name != "allowzero");
        } else {
            for (piece, &size) in
                sizes.pieces.iter_mut().zip(output).filter(|(piece, _)| **piece == Size::Known(-1))
            {
                *piece = Size::Known(size as i64);
            }
            sizes.pieces[place.axis] = Size::Known(-1);
        }
        sizes.write(&mut self.editor)
    }

    pub(super) fn flatten(&mut self, index: usize, input: &Carrier) {
        let (node, Place { axis, outer }) = (self.node(index), input.place);
        let split =
            resolve_axis(node.int("axis").unwrap_or(1), input.shape.len()).unwrap_or(input.shape.len());
        let start = if axis < split { 0 } else { split };
        let outer = outer * input.shape[start..axis].iter().product::<usize>();
        self.carry(node.output(0), Place { axis: usize::from(axis >= split), outer }, false);
    }

    pub(super) fn squeeze(&mut self, index: usize, input: &Carrier) -> Result<()> {
        let (node, rank, axis) = (self.node(index), input.shape.len(), input.place.axis);
        let Some(listed) = self.editor.links.axes(node) else {
            self.following.insert(node.output(0));
            return Ok(());
        };
        let is_named = |at| listed.iter().any(|&listed| resolve_axis(listed, rank).ok() == Some(at));
        let goes = |&at: &usize| if listed.is_empty() { input.shape[at] == 1 } else { is_named(at) };
        let others: Vec<i64> = (0..rank).filter(goes).filter(|&at| at != axis).map(|at| at as i64).collect();
        let place = Place { axis: axis - (0..axis).filter(goes).count(), ..input.place };
        let loses_batch = goes(&axis);
        if loses_batch && self.was_free {
            // A free model that drops a batch of one keeps a larger one.
            self.following.insert(node.output(0));
            return Ok(());
        }
        if loses_batch && place.axis > 0 {
            return Err(stuck("it squeezes the batch's axis away"));
        }
        self.carry(node.output(0), place, loses_batch);
        if !loses_batch && (self.was_free || !listed.is_empty()) {
            return Ok(());
        }
        let edited = &mut self.editor.graph.nodes[index];
        if others.is_empty() {
            *edited =
                Node { name: node.name.clone(), ..Node::new("Identity", &[input.name], &[node.output(0)]) };
        } else if self.editor.opset < 13 {
            edited.set("axes", others);
        } else {
            let axes = self.editor.add_integers(&format!("{}/axes", node.output(0)), &others)?;
            self.editor.graph.nodes[index].set_input(1, axes);
        }
        Ok(())
    }

    /// A node whose input has got its batch axis back.
    pub(super) fn keep_lifted(&mut self, index: usize, input: &Carrier) -> Result<()> {
        let node = self.node(index);
        let rank = self.shape(node.output(0)).map_or(0, <[_]>::len);
        match node.standard_op() {
            "Softmax" | "LogSoftmax" if rank == 1 => self.editor.graph.nodes[index].set("axis", 1),
            "Unsqueeze" if self.editor.links.axes(node) == Some(vec![0]) => {
                let identity = Node::new("Identity", &[input.name], &[node.output(0)]);
                self.editor.graph.nodes[index] = Node { name: node.name.clone(), ..identity };
                self.carry(node.output(0), input.place, false);
                return Ok(());
            }
            op if RANK_FREE.contains(&op)
                && rank + 1 == input.shape.len()
                && (op != "MatMul" || node.input(0) == input.name) => {}
            _ => return Err(stuck("it works on a value whose batch axis was squeezed away")),
        }
        self.carry(node.output(0), input.place, true);
        Ok(())
    }

    /// Mends any other node that has `carrier` among its inputs.
    pub(super) fn mend(&mut self, index: usize, carrier: &Carrier) -> Result<()> {
        let (node, axis) = (self.node(index), carrier.place.axis);
        let from_end = carrier.shape.len() - axis;
        let is_first = node.input(0) == carrier.name;
        match node.standard_op() {
            "Expand" if is_first => self.expand(index, carrier),
            "Resize" if is_first => self.resize(index, carrier),
            "Slice" if is_first => self.slice(index, carrier).unwrap_or(Ok(())),
            "Concat"
                if resolve_axis(node.int("axis").unwrap_or(1), carrier.shape.len()).ok() != Some(axis) =>
            {
                (0..node.inputs.len()).try_for_each(|slot| self.repeat(index, slot, from_end, carrier, false))
            }
            "RNN" | "GRU" | "LSTM" if is_first => {
                let state = if node.flag("layout") { 3 } else { 2 };
                [(4, 1), (5, state), (6, state)]
                    .into_iter()
                    .try_for_each(|(slot, from_end)| self.repeat(index, slot, from_end, carrier, false))
            }
            "Gemm" if is_first => self.repeat(index, 2, 2, carrier, true),
            "MatMul" if from_end <= 2 => Ok(()),
            op if BROADCASTING.contains(&op) && !node.flag("broadcast") => {
                (0..node.inputs.len()).try_for_each(|slot| self.repeat(index, slot, from_end, carrier, true))
            }
            _ => Ok(()),
        }
    }

    /// A size of 1 leaves an axis as it is.
    fn expand(&mut self, index: usize, input: &Carrier) -> Result<()> {
        let rank = self.shape(self.node(index).output(0)).map_or(0, <[_]>::len);
        let Some(mut sizes) = self.sizes(index, 1, rank) else { return Ok(()) };
        let axis = input.place.axis + rank.saturating_sub(input.shape.len());
        let Some(piece @ Size::Known(2..)) = sizes.pieces.get_mut(axis) else { return Ok(()) };
        *piece = Size::Known(1);
        sizes.write(&mut self.editor)
    }

    fn resize(&mut self, index: usize, input: &Carrier) -> Result<()> {
        let (node, axis) = (self.node(index), input.place.axis);
        let sizes = self.sizes(index, 3, input.shape.len()).filter(|_| node.attribute("axes").is_none());
        let baked = Size::Known(input.shape[axis] as i64);
        let Some(mut sizes) = sizes.filter(|sizes| sizes.pieces[axis] == baked) else { return Ok(()) };
        sizes.pieces[axis] = Size::Computed(self.size_now(input, node.output(0))?);
        sizes.write(&mut self.editor)
    }

    /// A slice of the whole batch goes on to its end.
    fn slice(&mut self, index: usize, input: &Carrier) -> Option<Result<()>> {
        let (links, node, axis) = (self.editor.links, self.node(index), input.place.axis);
        let list = |name, slot| {
            node.attribute(name).map(|list| list.ints.clone()).or_else(|| links.integers(node.input(slot)))
        };
        let mut ends = list("ends", 2)?;
        let at = match list("axes", 3) {
            Some(axes) => {
                axes.iter().position(|&at| resolve_axis(at, input.shape.len()).ok() == Some(axis))?
            }
            None => Some(axis).filter(|_| node.input(3).is_empty())?,
        };
        let size = input.shape[axis];
        let is_whole = self.shape(node.output(0))?.get(axis) == Some(&size) && !self.was_free;
        *ends.get_mut(at).filter(|end| is_whole && **end == size as i64)? = i32::MAX.into();
        let Some(stored) = links.constant(node.input(2)) else {
            self.editor.graph.nodes[index].set("ends", ends);
            return None;
        };
        let ends = Tensor::from_numbers(stored.ty.dtype, &[ends.len()], ends);
        Some(ends.and_then(|ends| self.editor.set_operand(index, 2, &ends)))
    }

    /// Makes a constant input, such as a class token, follow the batch on the axis `from_end` from its last.
    fn repeat(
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
            let first = self.editor.add_integers(&format!("{name}/rows"), &Vec::from_iter(0..rows as i64))?;
            let gather = Node::new("Gather", &[&value, &first], &[]).with("axis", axis as i64);
            value = self.editor.add_node(&format!("{name}/sample"), gather);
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
    fn size_now(&mut self, carrier: &Carrier, name: &str) -> Result<String> {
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
