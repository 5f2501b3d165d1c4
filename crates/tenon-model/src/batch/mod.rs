//! Freeing a batch size that an exporter fixed.
//!
//! The batch is followed from the inputs through every node, and each node that has its size baked in is mended.

mod mend;
mod place;

use std::collections::{HashMap, HashSet};

use tenon_tensor::shape::checked_len;
use tenon_tensor::{Context, Result, error};

use crate::proto::{Node, ValueInfo};
use crate::surgery::{Editor, Links};
use crate::{Dim, Model};
use place::Place;

/// A value that holds the batch.
#[derive(Clone)]
struct Carrier<'a> {
    name: &'a str,
    place: Place,
    /// Its shape at the original batch size.
    shape: Vec<usize>,
    /// Whether the original had squeezed its batch of one away, so that it now has one more axis, the first.
    is_lifted: bool,
}

struct Freer<'a> {
    editor: Editor<'a>,
    shapes: &'a HashMap<String, Vec<usize>>,
    /// The original batch size.
    batch: usize,
    /// Whether the first input already declared it free.
    was_free: bool,
    carriers: HashMap<&'a str, Carrier<'a>>,
    /// Other values that can follow the batch's size, because they come from a shape or a free input.
    following: HashSet<&'a str>,
}

impl Model {
    /// The model for any batch size. A fixed one becomes the size named `batch`.
    ///
    /// `shapes` holds the shapes of the inputs and of the nodes' outputs, at a batch size that works.
    /// A model that needs no change comes back as it is. Subgraphs and functions are not changed.
    pub fn free_batch(&self, shapes: &HashMap<String, Vec<usize>>) -> Result<Self> {
        let (links, inputs) = (Links::new(self.graph()), self.inputs());
        let Some((first, dims)) =
            inputs.iter().find_map(|input| Some((input, input.dims().filter(|dims| dims.len() > 1)?)))
        else {
            return Ok(self.clone());
        };
        let is_batch = |dim: &Dim| matches!(dim, Dim::Named(name) if name.to_lowercase().contains("batch"));
        let axis = dims.iter().position(is_batch).unwrap_or(0);
        let batch =
            shapes.get(&first.name).and_then(|shape| shape.get(axis)).copied().filter(|&batch| batch > 0);
        let batch = batch
            .ok_or_else(|| error!(Input, "no shape with a batch was given for the input `{}`", first.name))?;
        let was_free = !matches!(dims[axis], Dim::Fixed(_));
        let (carriers, following) = (HashMap::new(), HashSet::new());
        let mut freer =
            Freer { editor: Editor::new(self, &links), shapes, batch, was_free, carriers, following };

        inputs.iter().for_each(|input| freer.enter(input, axis, &dims[axis]));
        for (index, node) in links.graph.nodes.iter().enumerate() {
            freer.visit(index, node).at(|| node.label())?;
        }
        if was_free && freer.editor.is_unchanged() {
            return Ok(self.clone());
        }
        freer.declare(if let Dim::Named(name) = &dims[axis] { name } else { "batch" });
        freer.editor.forget_shapes(&links.after(inputs.iter().map(|input| input.name.as_str())));
        freer.editor.finish()
    }
}

impl<'a> Freer<'a> {
    /// The given shape of a value, unless no tensor could have it.
    fn shape(&self, name: &str) -> Option<&'a [usize]> {
        self.shapes.get(name).map(Vec::as_slice).filter(|shape| checked_len(shape).is_ok())
    }

    /// Starts following an input, given where the first input has the batch and what it calls it.
    fn enter(&mut self, input: &'a ValueInfo, usual_axis: usize, batch: &Dim) {
        let (dims, shape) = (input.dims().unwrap_or_default(), self.shape(&input.name).unwrap_or_default());
        let named = dims.iter().position(|dim| matches!(dim, Dim::Named(_)) && dim == batch);
        let axis = named.unwrap_or(usual_axis);
        // A single number is more likely a setting than a batch of one.
        if shape.get(axis) == Some(&self.batch)
            && dims.get(axis) == Some(batch)
            && (shape.len() > 1 || self.batch > 1)
        {
            self.carry(&input.name, Place::on(axis), false);
        } else if dims.iter().any(|dim| !matches!(dim, Dim::Fixed(_))) {
            self.following.insert(&input.name);
        }
    }

    /// Records that `name` holds the batch, if its shape agrees; otherwise the trail ends there.
    fn carry(&mut self, name: &'a str, place: Place, is_lifted: bool) {
        let shape = self.shape(name).map(|shape| [&[1][..usize::from(is_lifted)], shape].concat());
        match shape.filter(|shape| {
            shape.get(place.axis).is_some_and(|size| *size > 0 && size.is_multiple_of(self.batch))
        }) {
            Some(shape) => drop(self.carriers.insert(name, Carrier { name, place, shape, is_lifted })),
            None => drop(self.following.insert(name)),
        }
    }

    fn visit(&mut self, index: usize, node: &'a Node) -> Result<()> {
        let carried = |(slot, name): (usize, &str)| Some((slot, self.carriers.get(name)?.clone()));
        let reads = node.reads();
        let inputs = node.inputs.iter().map(String::as_str).chain(reads.iter().copied());
        let Some((slot, carrier)) = inputs.enumerate().find_map(carried) else {
            if reads.iter().any(|name| self.following.contains(name)) {
                self.following.extend(node.made());
            }
            return Ok(());
        };
        match node.standard_op() {
            "Shape" | "Size" => self.following.extend(node.made()),
            "Reshape" if slot == 0 => self.reshape(index, &carrier)?,
            _ if carrier.is_lifted => self.keep_lifted(index, &carrier)?,
            "Squeeze" if slot == 0 => self.squeeze(index, &carrier)?,
            "Flatten" => self.flatten(index, &carrier),
            _ => {
                self.mend(index, &carrier)?;
                for (which, name) in node.outputs.iter().enumerate() {
                    let ranks = (carrier.shape.len(), self.shape(name).map_or(0, <[_]>::len));
                    match carrier.place.through(self.editor.links, node, (slot, which), ranks) {
                        Some(place) => self.carry(name, place, false),
                        None => drop(self.following.insert(name)),
                    }
                }
            }
        }
        Ok(())
    }

    /// Names the batch in the inputs and outputs.
    fn declare(&mut self, name: &str) {
        let graph = &mut self.editor.graph;
        for info in graph.inputs.iter_mut().chain(&mut graph.outputs) {
            let Some(mut dims) = info.dims() else { continue };
            match self.carriers.get(info.name.as_str()) {
                Some(Carrier { place, shape, is_lifted, .. }) => {
                    dims.splice(..0, is_lifted.then_some(Dim::Fixed(1)));
                    if let Some(dim @ (Dim::Fixed(_) | Dim::Unknown)) = dims.get_mut(place.axis) {
                        *dim = if shape[place.axis] == self.batch {
                            Dim::Named(name.into())
                        } else {
                            Dim::Unknown
                        };
                    }
                }
                None if self.following.contains(info.name.as_str())
                    && self.editor.links.maker(&info.name).is_some() =>
                {
                    dims.fill(Dim::Unknown);
                }
                None => {}
            }
            info.set_dims(&dims);
        }
    }
}
