//! Taking the batch size out of the nodes that have it baked in.

use tenon_tensor::shape::resolve_axis;
use tenon_tensor::{Result, Tensor};

use super::place::{BROADCASTING, Place};
use super::{Carrier, Freer, stuck};
use crate::proto::Node;
use crate::surgery::{Size, Sizes};

/// Operators that work on each element, or along the last axis, however many axes come before.
#[rustfmt::skip]
const RANK_FREE: &[&str] = &[
    "Identity", "Cast", "Dropout", "Relu", "LeakyRelu", "Clip", "Sigmoid", "Tanh", "HardSigmoid", "HardSwish",
    "Gelu", "Erf", "Exp", "Log", "Neg", "Sqrt", "Add", "Sub", "Mul", "Div", "MatMul",
];

impl Freer<'_> {
    /// The sizes in an input of a node, one piece for each axis of its output, if that of `axis` is baked in.
    fn baked_sizes(&self, index: usize, slot: usize, axis: usize) -> Option<Sizes> {
        let (mut sizes, output) =
            (self.editor.links.sizes(index, slot)?, self.shape(self.node(index).output(0))?);
        let follows = |piece: &Size| matches!(piece, Size::Computed(name) if self.can_follow(name));
        let len = |piece: &Size| match piece {
            Size::Known(_) => 1,
            Size::Computed(name) => self.shape(name).map_or(1, |shape| shape.iter().product()),
        };
        if sizes.pieces.len() != output.len() || sizes.pieces.iter().any(|piece| len(piece) != 1) {
            let known = output.iter().map(|&size| Size::Known(size as i64));
            sizes.pieces = (!sizes.pieces.iter().any(follows)).then(|| known.collect())?;
        }
        let piece = sizes.pieces.get_mut(axis).filter(|piece| !follows(piece))?;
        if matches!(piece, Size::Computed(_)) {
            *piece = Size::Known(output[axis] as i64);
        }
        Some(sizes)
    }

    pub(super) fn reshape(&mut self, index: usize, input: &Carrier) -> Result<()> {
        let node = self.node(index);
        let output = self.shape(node.output(0)).unwrap_or_default();
        if let (&[len @ (2..)], 1, 0, false) = (output, self.batch, input.place.axis, self.was_free) {
            // One sample's elements in a row: more samples are more rows.
            self.carry(node.output(0), Place::on(0), true);
            return self.editor.set_operand(index, 1, &Tensor::new(&[2], &[-1, len as i64])?);
        }
        let Some(place) = self.place_after_reshape(index, input, output) else {
            self.following.insert(node.output(0));
            return Ok(());
        };
        self.carry(node.output(0), place, false);
        let is_fixed = |sizes: &Sizes| matches!(sizes.pieces[place.axis], Size::Known(1..));
        let Some(mut sizes) = self.baked_sizes(index, 1, place.axis).filter(is_fixed) else { return Ok(()) };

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

    /// Of the places that the batch may have, one whose size already moves is the one.
    fn place_after_reshape(&self, index: usize, input: &Carrier, output: &[usize]) -> Option<Place> {
        let places = input.place.reshaped(self.batch, &input.shape, output);
        let is_own = |place: &Place| output[place.axis] == self.batch;
        let has_own = places.iter().any(is_own);
        let moves = |place: &&Place| match self.baked_sizes(index, 1, place.axis) {
            None => true,
            // In `[1, -1]` the -1 stands for the features.
            Some(sizes) => {
                self.was_free
                    && matches!(sizes.pieces[place.axis], Size::Known(..=0))
                    && is_own(place) == has_own
            }
        };
        places.iter().find(moves).or(places.first()).copied()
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
        let axis = input.place.axis + rank.saturating_sub(input.shape.len());
        let Some(mut sizes) = self.baked_sizes(index, 1, axis) else { return Ok(()) };
        let Some(piece @ Size::Known(2..)) = sizes.pieces.get_mut(axis) else { return Ok(()) };
        *piece = Size::Known(1);
        sizes.write(&mut self.editor)
    }

    fn resize(&mut self, index: usize, input: &Carrier) -> Result<()> {
        let (node, axis) = (self.node(index), input.place.axis);
        let sizes = self.baked_sizes(index, 3, axis).filter(|_| node.attribute("axes").is_none());
        let baked = Size::Known(input.shape[axis] as i64);
        let Some(mut sizes) = sizes.filter(|sizes| sizes.pieces[axis] == baked) else { return Ok(()) };
        sizes.pieces[axis] = Size::Computed(self.size_now(input, node.output(0))?);
        sizes.write(&mut self.editor)
    }

    /// A slice of the whole batch goes on to its end.
    fn slice(&mut self, index: usize, input: &Carrier) -> Option<Result<()>> {
        let (links, node, axis) = (self.editor.links, self.node(index), input.place.axis);
        let list = |name, slot| links.list(node, name, slot);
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
}
