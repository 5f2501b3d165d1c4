//! Freeing a batch size that an exporter fixed.
//!
//! The batch is followed from the inputs through every node, and each node that has its size baked in is mended.

mod mend;
mod place;
mod repeat;

use std::collections::{HashMap, HashSet};

use tenon_tensor::shape::{checked_len, resolve_axis};
use tenon_tensor::{Context, Error, Result, error};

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
    /// For the shapes of carriers, their length and which element holds the batch's size.
    measured: HashMap<&'a str, (usize, usize)>,
}

impl Model {
    /// The model for any batch size. A fixed one becomes the size named `batch`.
    ///
    /// `shapes` holds the shapes of the inputs and of the nodes' outputs, at a batch size that works.
    /// A free model that needs no change comes back as it is. Subgraphs and functions are not changed.
    /// It fails where the samples of a larger batch would be mixed with each other.
    pub fn free_batch(&self, shapes: &HashMap<String, Vec<usize>>) -> Result<Self> {
        let batched =
            |input: &ValueInfo| Some((input.name.clone(), input.dims().filter(|dims| dims.len() > 1)?));
        let Some((name, dims)) = self.inputs().into_iter().find_map(batched) else { return Ok(self.clone()) };
        let shape = shapes.get(&name).filter(|shape| shape.len() == dims.len() && !shape.contains(&0));
        let shape = shape
            .ok_or_else(|| error!(Input, "no shape with samples in it was given for the input `{name}`"))?;
        let free_axis = |axis: usize| self.free_axis(axis, &dims[axis], shape[axis], shapes);
        let is_batch = |dim: &Dim| matches!(dim, Dim::Named(name) if name.to_lowercase().contains("batch"));
        let axis = dims.iter().position(is_batch).unwrap_or(0);
        free_axis(axis).or_else(|error| match dims[axis] {
            // Sequences often come time first.
            Dim::Fixed(_) if dims.len() <= 3 => free_axis(1).map_err(|_| error),
            Dim::Fixed(_) => Err(error),
            _ => Ok(self.clone()),
        })
    }

    /// Frees the batch that lies on `axis` of the first input, declared as `dim` and measured at `batch`.
    fn free_axis(
        &self,
        axis: usize,
        dim: &Dim,
        batch: usize,
        shapes: &HashMap<String, Vec<usize>>,
    ) -> Result<Self> {
        let (links, inputs) = (Links::new(self.graph()), self.inputs());
        let was_free = !matches!(dim, Dim::Fixed(_));
        let (editor, (carriers, following, measured)) = (Editor::new(self, &links), Default::default());
        let mut freer = Freer { editor, shapes, batch, was_free, carriers, following, measured };
        inputs.iter().for_each(|input| freer.enter(input, axis, dim));
        for (index, node) in links.graph.nodes.iter().enumerate() {
            freer.visit(index, node).at(|| node.label())?;
        }
        if was_free && freer.editor.is_unchanged() {
            return Ok(self.clone());
        }
        freer.declare(if let Dim::Named(name) = dim { name } else { "batch" });
        freer.editor.forget_shapes(&links.after(inputs.iter().map(|input| input.name.as_str())));
        freer.editor.finish()
    }
}

fn stuck(cause: &str) -> Error {
    error!(Unsupported, "the batch size can't be freed: {cause}"; "export the model with a free batch size")
}

impl<'a> Freer<'a> {
    fn node(&self, index: usize) -> &'a Node {
        self.editor.links.node(index)
    }

    fn can_follow(&self, name: &str) -> bool {
        self.carriers.contains_key(name) || self.following.contains(name)
    }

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
            if reads.iter().any(|name| self.following.contains(name)) && !self.skips_batch(node) {
                self.following.extend(node.made());
                self.shrink_before_expand(index)?;
            }
            return Ok(());
        };
        match node.standard_op() {
            "Shape" if node.attributes.is_empty() => {
                self.following.extend(node.made());
                self.measured.insert(node.output(0), (carrier.shape.len(), carrier.place.axis));
            }
            "Shape" | "Size" => self.following.extend(node.made()),
            "Reshape" if slot == 0 => self.reshape(index, &carrier)?,
            _ if carrier.is_lifted => self.keep_lifted(index, &carrier)?,
            "Squeeze" if slot == 0 => self.squeeze(index, &carrier)?,
            _ if carrier.place.is_mixed_by(node, slot, carrier.shape.len(), self.editor.opset) => {
                return Err(stuck("it would mix the samples"));
            }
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

    /// Whether `node` takes sizes from a carrier's shape, but not that of the batch.
    fn skips_batch(&self, node: &Node) -> bool {
        let Some(&(rank, axis)) = self.measured.get(node.input(0)) else { return false };
        let list = |name, slot| self.editor.links.list(node, name, slot);
        let bound = |at: i64| if at < 0 { at.saturating_add(rank as i64) } else { at };
        match (node.standard_op(), list("starts", 1).as_deref(), list("ends", 2).as_deref()) {
            ("Gather", Some(indices), _) => {
                indices.iter().all(|&at| resolve_axis(at, rank).ok() != Some(axis))
            }
            ("Slice", Some(&[start]), Some(&[end]))
                if node.input(4).is_empty() || list("steps", 4) == Some(vec![1]) =>
            {
                !(bound(start)..bound(end)).contains(&(axis as i64))
            }
            _ => false,
        }
    }

    /// Names the batch in the inputs and outputs.
    fn declare(&mut self, name: &str) {
        let graph = &mut self.editor.graph;
        for info in graph.inputs.iter_mut().chain(&mut graph.outputs) {
            let Some(mut dims) = info.dims() else { continue };
            match self.carriers.get(info.name.as_str()) {
                Some(Carrier { place, shape, is_lifted, .. }) => {
                    dims.splice(..0, is_lifted.then_some(Dim::Fixed(1)));
                    let is_stale = |dim: &&mut Dim| !(self.was_free && matches!(dim, Dim::Named(_)));
                    if let Some(dim) = dims.get_mut(place.axis).filter(is_stale) {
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
