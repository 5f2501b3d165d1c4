//! Declaring other sizes for a model's inputs.

use tenon_tensor::{Result, ensure};

use crate::names::unknown_name;
use crate::surgery::Links;
use crate::{Dim, Model, ValueType};

impl Model {
    /// The model with these shapes declared for its inputs. Sizes that may have changed with them become unknown.
    ///
    /// No node changes: see [`free_batch`](Self::free_batch) for a batch size that is baked into them.
    pub fn with_input_shape(&self, shapes: &[(String, Vec<Dim>)]) -> Result<Self> {
        let (links, inputs) = (Links::new(self.graph()), self.inputs());
        let classes = self.head().ok().map(|head| Dim::Fixed(head.classes));
        self.edited(|graph| {
            for (name, new) in shapes {
                let Some(input) = inputs.iter().find(|input| input.name == *name) else {
                    return Err(unknown_name("input", name, inputs.iter().map(|input| input.name.as_str())));
                };
                let ty = input.ty();
                ensure!(matches!(ty, ValueType::Tensor { .. }), Input, "the input `{name}` is {ty}, not a tensor");
                let old = input.dims().unwrap_or_else(|| vec![Dim::Unknown; new.len()]);
                ensure!(old.len() == new.len(), Shape, "the input `{name}` is {ty}, but {} sizes were given", new.len();
                    "give {} sizes", old.len());
                graph.inputs.iter_mut().filter(|input| input.name == *name).for_each(|input| input.set_dims(new));
                if old == *new {
                    continue;
                }
                let affected = links.after([input.name.as_str()]);
                graph.forget_shapes(&affected);
                for output in graph.outputs.iter_mut().filter(|output| affected.contains(output.name.as_str())) {
                    if let Some(dims) = output.dims() {
                        output.set_dims(&follow(&dims, &old, new, classes.as_ref()));
                    }
                }
            }
            Ok(())
        })
    }
}

/// What is still known of an `output` once an input has gone from `old` to `new`.
fn follow(output: &[Dim], old: &[Dim], new: &[Dim], classes: Option<&Dim>) -> Vec<Dim> {
    let changes = |axis: usize| matches!(old.get(axis), Some(Dim::Fixed(_))) && old[axis] != new[axis];
    let sample_changes = (1..old.len()).any(changes);
    let has_batch = output.first() == old.first();
    let is_classes = |axis: usize| (axis == 1 || axis + 1 == output.len()) && Some(&output[axis]) == classes;
    let follow = |(axis, dim): (usize, &Dim)| match dim {
        Dim::Named(_) => old.iter().position(|own| own == dim).map_or(dim, |at| &new[at]).clone(),
        Dim::Fixed(_) if axis == 0 && has_batch => new[0].clone(),
        Dim::Fixed(_) if is_classes(axis) && axis > 0 => dim.clone(),
        _ if sample_changes || changes(0) && !has_batch => Dim::Unknown,
        _ => dim.clone(),
    };
    output.iter().enumerate().map(follow).collect()
}
