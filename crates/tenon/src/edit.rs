//! Edits of a model, with the types that they need learnt by lowering.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};

use tenon_data::Preprocess;
use tenon_data::metadata::IMAGE_PREFIX;
use tenon_lower::Lowerer;
use tenon_model::{Dim, Node, ValueInfo, ValueType};
use tenon_tensor::{Result, ensure};

use crate::Model;
use crate::export::obstacle;
use crate::feeds::{quoted, unknown_name};
use crate::summed_head::with_one_head;
use crate::survey::{Contents, Shapes};
use crate::task::Meaning;

impl Model {
    /// The part of the model from `inputs` to `outputs`. An empty list keeps that side as it is.
    ///
    /// A name is a value's or, failing that, a node's: what the node reads for an input, and what it makes
    /// for an output. Sizes that were free stay free.
    pub fn cut(&self, inputs: &[&str], outputs: &[&str]) -> Result<Self> {
        let computed = computed_values(&self.0);
        let inputs = self.values(inputs, |node| {
            node.reads().into_iter().filter(|name| computed.contains(name)).collect()
        })?;
        let outputs = self.values(outputs, |node| node.outputs.iter().map(String::as_str).collect())?;
        let shapes = Shapes::of(&self.0)?;
        let typed = |names: Vec<&str>| -> Vec<_> {
            names.into_iter().map(|name| (name.to_owned(), self.type_at(name, &shapes))).collect()
        };
        let mut part = self.0.cut(&typed(inputs), &typed(outputs))?;

        let first_input = |model: &tenon_model::Model| model.inputs().first().map(|input| input.name.clone());
        if first_input(&part) != first_input(&self.0) {
            let stale = self.0.metadata_entries().filter(|(key, _)| key.starts_with(IMAGE_PREFIX));
            part = stale.fold(part, |part, (key, _)| part.without_metadata(key));
        }
        if part.head().ok().map(|head| head.weight) != self.0.head().ok().map(|head| head.weight) {
            part = Meaning::erased(&part);
        }
        Ok(Self(part))
    }

    /// The model with a new, untrained head for `classes`. The head is found by the graph's structure.
    pub fn replace_head(&self, classes: usize) -> Result<Self> {
        let merged = with_one_head(&self.0)?;
        let edited = Meaning::erased(&merged.as_ref().unwrap_or(&self.0).replace_head(classes, 0)?);
        let shapes = Shapes::of(&edited)?;
        self.refuse_new_failure(&shapes).map_err(|error| {
            error.help(
                "what follows the head needs the old number of classes; cut the model after the head first",
            )
        })?;
        declare_outputs(&edited, &shapes).map(Self)
    }

    /// The model with other shapes for some of its inputs, and the outputs' shapes that follow.
    ///
    /// A batch size that the exporter baked in is freed. A shape that the graph can't take is an error.
    pub fn with_input_shape(&self, shapes: &[(String, Vec<Dim>)]) -> Result<Self> {
        // This checks the names and the ranks.
        self.0.with_input_shape(shapes)?;
        let inputs = self.0.inputs();
        let old = |name: &str| {
            inputs.iter().find(|input| input.name == name).map_or(Vec::new(), |input| dims(input))
        };
        let changes_batch = |(name, new): &(String, Vec<Dim>)| {
            // Sequences often come time first.
            let axes = if new.len() == 3 { 2 } else { 1 };
            old(name).iter().zip(new).take(axes).any(|(old, new)| old != new)
        };
        let freed = shapes.iter().any(changes_batch).then(|| self.with_free_batch().ok()).flatten();
        let freed = freed.unwrap_or_else(|| self.0.clone());
        let edited = freed.with_input_shape(&with_other_inputs(shapes, &freed))?;

        let learnt = Shapes::of(&edited)?;
        let advice = format!("the graph can't take this shape; it was made for {}", self.describe_inputs());
        if let Err(error) = self.refuse_new_failure(&learnt) {
            // The made-up data may have taken a branch that is not meant for this shape.
            let (probe, survey) = learnt.base();
            if !survey.is_steered
                || obstacle(&Lowerer::new(edited.clone()), &probe.bindings(Contents::Blank)).is_some()
            {
                return Err(error.help(advice));
            }
        }
        for (name, new) in shapes {
            for (axis, dim) in new.iter().enumerate().filter(|&(axis, dim)| old(name).get(axis) != Some(dim))
            {
                let label = if *dim == Dim::Unknown { format!("{name}[{axis}]") } else { dim.to_string() };
                if let Some((_, error)) = learnt.stuck.iter().find(|(stuck, _)| *stuck == label) {
                    return Err(error.clone().at(format!("`{label}` can't be free")).help(advice));
                }
            }
        }
        declare_outputs(&with_picture_size(edited), &learnt).map(Self)
    }

    /// The same model in a later version of ONNX's standard operators, its subgraphs and functions too.
    ///
    /// An earlier version is an error, and so is a node that the later one can't express.
    pub fn with_opset(&self, version: i64) -> Result<Self> {
        let shapes = LazyCell::new(|| Shapes::of(&self.0).ok());
        let ty = |name: &str| shapes.as_ref().map_or(ValueType::Unknown, |shapes| shapes.ty(name));
        self.0.with_opset(version, &ty).map(Self)
    }

    /// The model at another batch size, whichever axis holds it.
    pub(crate) fn with_batch_size(&self, size: usize) -> Result<Self> {
        let shapes = Shapes::of(&self.0)?;
        let is_free =
            |input: &&ValueInfo| !matches!(dims(input).first(), Some(Dim::Fixed(fixed)) if *fixed != size);
        if shapes.stuck.is_empty() && self.0.inputs().first().is_none_or(is_free) {
            return Ok(self.clone());
        }
        self.with_free_batch().map(Self)
    }

    pub(crate) fn with_free_batch(&self) -> Result<tenon_model::Model> {
        crate::survey::free_batch_at(&self.0, &Shapes::of(&self.0)?.base().1.types)
    }

    /// Fails if an edited model doesn't lower, unless the original didn't either.
    fn refuse_new_failure(&self, edited: &Shapes) -> Result<()> {
        let Some(failure) = edited.base().1.misfit() else { return Ok(()) };
        let original = Shapes::of(&self.0)?;
        let is_old = original.base().1.errors.iter().any(|old| old.message() == failure.message());
        match edited.base().0.describe() {
            _ if is_old => Ok(()),
            sizes if sizes.is_empty() => Err(failure.clone()),
            sizes => Err(failure.clone().at(format!("at {sizes}"))),
        }
    }

    pub(crate) fn describe_inputs(&self) -> String {
        let inputs = self.inputs().into_iter().map(|input| format!("`{}` {}", input.name, input.ty));
        inputs.collect::<Vec<_>>().join(", ")
    }

    /// The values that `names` mean, each once. `of_node` says which a node stands for.
    fn values<'a>(
        &'a self,
        names: &[&'a str],
        of_node: impl Fn(&'a Node) -> Vec<&'a str>,
    ) -> Result<Vec<&'a str>> {
        let (graph, values) = (self.0.graph(), self.0.value_names());
        let mut found = Vec::new();
        for &name in names {
            let is_stored = graph.initializers.iter().any(|tensor| tensor.name == name);
            let meant = match graph.nodes.iter().find(|node| node.name == name && !name.is_empty()) {
                _ if values.contains(&name) || is_stored => vec![name],
                Some(node) => of_node(node),
                None => {
                    let nodes = graph.nodes.iter().map(|node| node.name.as_str());
                    return Err(unknown_name("value or node", name, values.into_iter().chain(nodes)));
                }
            };
            ensure!(!meant.is_empty(), Input, "{} reads only constants", quoted([name]); "cut at another node");
            for value in meant {
                found.extend((!value.is_empty() && !found.contains(&value)).then_some(value));
            }
        }
        Ok(found)
    }

    /// Past an operator that Tenon lacks, an undeclared value is taken to hold what went into it.
    fn type_at(&self, name: &str, shapes: &Shapes) -> ValueType {
        let nodes = &self.0.graph().nodes;
        let source = |name: &&str| {
            let maker = nodes.iter().find(|node| node.outputs.iter().any(|output| output == name))?;
            maker.inputs.first().map(String::as_str).filter(|name| !name.is_empty())
        };
        let earlier = std::iter::successors(source(&name), source).find_map(|name| match shapes.ty(name) {
            ValueType::Tensor { dtype, .. } => Some(ValueType::Tensor { dtype, shape: None }),
            _ => None,
        });
        Some(shapes.ty(name)).filter(|ty| *ty != ValueType::Unknown).or(earlier).unwrap_or(ValueType::Unknown)
    }
}

/// `shapes`, and the same change for the other inputs that share a named size with one of them.
fn with_other_inputs(shapes: &[(String, Vec<Dim>)], model: &tenon_model::Model) -> Vec<(String, Vec<Dim>)> {
    let given =
        |input: &ValueInfo| shapes.iter().rfind(|(name, _)| *name == input.name).map(|(_, dims)| dims);
    let changes =
        model.inputs().into_iter().filter_map(|input| Some(dims(input).into_iter().zip(given(input)?)));
    let renames: HashMap<Dim, &Dim> =
        changes.flatten().filter(|(old, _)| matches!(old, Dim::Named(_))).collect();
    let others = model.inputs().into_iter().filter(|input| given(input).is_none()).filter_map(|input| {
        let new: Vec<_> =
            dims(input).into_iter().map(|dim| renames.get(&dim).map_or(dim, |&new| new.clone())).collect();
        (new != dims(input)).then(|| (input.name.clone(), new))
    });
    shapes.iter().cloned().chain(others).collect()
}

pub(crate) fn dims(info: &ValueInfo) -> Vec<Dim> {
    match info.ty() {
        ValueType::Tensor { shape: Some(dims), .. } => dims,
        _ => Vec::new(),
    }
}

/// The values that depend on what an input holds, and not merely on its shape.
pub(crate) fn computed_values(model: &tenon_model::Model) -> HashSet<&str> {
    let mut computed: HashSet<&str> = model.inputs().into_iter().map(|input| input.name.as_str()).collect();
    for node in model.graph().nodes.iter().filter(|node| !only_measures(node)) {
        if node.reads().into_iter().any(|name| computed.contains(name)) {
            computed.extend(node.outputs.iter().map(String::as_str).filter(|name| !name.is_empty()));
        }
    }
    computed
}

pub(crate) fn only_measures(node: &Node) -> bool {
    node.is_standard() && matches!(node.op_type.as_str(), "Shape" | "Size")
}

pub(crate) fn declare_outputs(model: &tenon_model::Model, shapes: &Shapes) -> Result<tenon_model::Model> {
    let mut proto = model.proto().clone();
    for output in proto.graph.iter_mut().flat_map(|graph| &mut graph.outputs) {
        let learnt = shapes.ty(&output.name);
        if learnt != output.ty() && matches!(learnt, ValueType::Tensor { shape: Some(_), .. }) {
            output.type_proto = ValueInfo::new(&output.name, &learnt).type_proto;
        }
    }
    tenon_model::Model::from_proto(proto)
}

/// Brings the stored preprocessing into line with the first input's fixed size.
pub(crate) fn with_picture_size(model: tenon_model::Model) -> tenon_model::Model {
    let Ok(Some(mut preprocess)) = Preprocess::from_metadata(|key| model.metadata(key)) else { return model };
    let first = if preprocess.layout == tenon_data::Layout::Nhwc { 1 } else { 2 };
    let declared = model.inputs().first().map_or(Vec::new(), |input| dims(input));
    let Some(&[Dim::Fixed(height), Dim::Fixed(width)]) = declared.get(first..first + 2) else { return model };
    preprocess.size = (height, width);
    model.with_metadata(preprocess.to_metadata())
}
