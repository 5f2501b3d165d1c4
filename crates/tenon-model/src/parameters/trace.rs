//! Following every constant through the graph, its subgraphs and its functions, to where it meets data.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use tenon_tensor::{DType, TensorType};

use super::Role;
use super::slots::{Use, combined_inputs, other_use, rearranged_inputs, weight_slots};
use crate::Model;
use crate::proto::{Function, Graph, Node};
use crate::surgery::is_trainable;
use crate::weights::{Places, Stored};

/// Calls are followed this deep, and for this many nodes, since functions can multiply without bound.
const MAX_DEPTH: usize = 64;
const MAX_CALLED_NODES: usize = 1 << 21;

/// Stored floats, and what they turned out to be.
pub(super) struct Found<'a> {
    pub(super) name: &'a str,
    pub(super) ty: TensorType,
    pub(super) verdict: Use,
    stored: Stored<'a>,
    /// Whether its name means another constant too, which would be the one to change.
    is_hidden: bool,
    first_use: usize,
}

/// How a stored tensor's elements came to be in a value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Path {
    Direct,
    Rearranged,
    LookedUp,
    Combined,
}

/// What is known of a value.
#[derive(Clone)]
enum Value {
    /// It doesn't depend on the inputs' elements. It holds those of these [`Found`] tensors.
    Constant(Rc<BTreeMap<usize, Path>>),
    /// The model's input, at most rearranged and normalised.
    Input,
    Activation,
    /// An activation straight from a layer with one output, whose bias is then a single number.
    LoneUnit,
    /// A part cut from an activation since the last layer.
    Part,
    /// An activation straight from a Reshape.
    Regrouped,
}

impl Value {
    fn holding(sources: impl IntoIterator<Item = (usize, Path)>) -> Self {
        Self::Constant(Rc::new(sources.into_iter().collect()))
    }

    fn is_constant(&self) -> bool {
        matches!(self, Self::Constant(_))
    }

    fn sources(&self) -> impl Iterator<Item = (usize, Path)> {
        let sources = if let Self::Constant(sources) = self { Some(sources.iter()) } else { None };
        sources.into_iter().flatten().map(|(&id, &path)| (id, path))
    }

    /// The constant that `values` make by way of `path`.
    fn joined(values: &[Self], path: Path) -> Self {
        Self::holding(values.iter().flat_map(Self::sources).map(|(id, earlier)| (id, earlier.max(path))))
    }
}

/// The values of one graph, and of those around it.
struct Scope<'a, 'outer> {
    values: HashMap<&'a str, Value>,
    outer: Option<&'outer Scope<'a, 'outer>>,
    /// Constants inside a function have no name by which the model could change them.
    in_function: bool,
    depth: usize,
}

impl Scope<'_, '_> {
    fn get(&self, name: &str) -> Value {
        let found =
            std::iter::successors(Some(self), |scope| scope.outer).find_map(|scope| scope.values.get(name));
        found.cloned().unwrap_or_else(|| Value::holding([]))
    }
}

struct Tracer<'a> {
    functions: HashMap<[&'a str; 3], &'a Function>,
    places: Places<'a>,
    found: Vec<Found<'a>>,
    uses: usize,
    called_nodes: usize,
    has_layers: bool,
}

/// Every stored float tensor, in the order of first use.
pub(super) fn classify(model: &Model) -> Vec<Found<'_>> {
    let functions = model.functions().iter().map(|function| (function.id(), function)).collect();
    let places = Places::new(model.graph());
    let mut tracer =
        Tracer { functions, places, found: Vec::new(), uses: 0, called_nodes: 0, has_layers: false };
    tracer.graph(model.graph(), &vec![Value::Input; model.graph().inputs.len()], None);
    for found in &mut tracer.found {
        found.verdict = match found.verdict {
            Use::Trained(_) if !is_trainable(found.ty.dtype) => Use::Fixed("quantised"),
            Use::Trained(_) if found.ty.is_empty() => Use::Fixed("empty"),
            Use::Trained(_) if found.is_hidden => Use::Fixed("another constant has its name"),
            Use::Normalisation(role) if !tracer.has_layers && is_trainable(found.ty.dtype) => {
                Use::Trained(role)
            }
            verdict => verdict,
        };
    }
    tracer.found.sort_by_key(|found| found.first_use);
    tracer.found
}

impl<'a> Tracer<'a> {
    fn graph(&mut self, graph: &'a Graph, inputs: &[Value], outer: Option<&Scope<'a, '_>>) -> Vec<Value> {
        let values =
            graph.inputs.iter().map(|input| input.name.as_str()).zip(inputs.iter().cloned()).collect();
        let (in_function, depth) = outer.map_or((false, 0), |outer| (outer.in_function, outer.depth + 1));
        let mut scope = Scope { values, outer, in_function, depth };
        for (name, stored) in graph.stored() {
            let ty = stored.ty().filter(|ty| ty.dtype.is_float() && !in_function);
            scope
                .values
                .insert(name, Value::holding(ty.is_some().then_some((self.found.len(), Path::Direct))));
            let is_hidden = outer.is_some() && self.places.is_repeated(name);
            self.found.extend(ty.map(|ty| Found {
                name,
                ty,
                verdict: Use::Idle,
                stored,
                is_hidden,
                first_use: usize::MAX,
            }));
        }
        self.nodes(&graph.nodes, &mut scope);
        graph.outputs.iter().map(|output| scope.get(&output.name)).collect()
    }

    fn nodes(&mut self, nodes: &'a [Node], scope: &mut Scope<'a, '_>) {
        self.called_nodes += if scope.in_function { nodes.len() } else { 0 };
        for node in nodes.iter().filter(|node| !node.is("Constant")) {
            let inputs: Vec<Value> = node.inputs.iter().map(|name| scope.get(name)).collect();
            let outputs = match self.functions.get(&node.callee()) {
                Some(function) => self.call(function, inputs, scope.depth),
                None if node.subgraphs().next().is_some() => self.control_flow(node, &inputs, scope),
                None => vec![self.operator(node, &inputs); node.outputs.len()],
            };
            let outputs = outputs.into_iter().chain(std::iter::repeat(Value::Activation));
            scope.values.extend(
                node.outputs.iter().map(String::as_str).zip(outputs).filter(|(name, _)| !name.is_empty()),
            );
        }
    }

    fn call(&mut self, function: &'a Function, inputs: Vec<Value>, depth: usize) -> Vec<Value> {
        if depth >= MAX_DEPTH || self.called_nodes >= MAX_CALLED_NODES {
            return Vec::new();
        }
        let values = function.inputs.iter().map(String::as_str).zip(inputs).collect();
        let mut scope = Scope { values, outer: None, in_function: true, depth: depth + 1 };
        self.nodes(&function.nodes, &mut scope);
        function.outputs.iter().map(|name| scope.get(name)).collect()
    }

    fn control_flow(&mut self, node: &'a Node, inputs: &[Value], scope: &Scope<'a, '_>) -> Vec<Value> {
        let mut results = Vec::new();
        for body in node.subgraphs() {
            let given = &inputs[inputs.len().saturating_sub(body.inputs.len())..];
            let entering =
                given.iter().enumerate().map(|(slot, value)| match changes_each_step(node, body, slot) {
                    true => {
                        self.record(value, |_, _| other_use(node, slot));
                        Value::Activation
                    }
                    false if node.is("Scan") && value.is_constant() => {
                        Value::joined(std::slice::from_ref(value), Path::Rearranged)
                    }
                    false => value.clone(),
                });
            let entering: Vec<Value> = entering.collect();
            results.push(self.graph(body, &entering, Some(scope)));
        }
        let either = |(a, b): (&Value, &Value)| match (a, b) {
            (Value::Constant(_), Value::Constant(_)) => {
                Value::joined(&[a.clone(), b.clone()], Path::Rearranged)
            }
            (Value::Input, Value::Input) => Value::Input,
            _ => Value::Activation,
        };
        match results.as_slice() {
            [one, other] if node.is("If") => one.iter().zip(other).map(either).collect(),
            _ => Vec::new(),
        }
    }

    fn operator(&mut self, node: &Node, inputs: &[Value]) -> Value {
        let op = node.known_op();
        let sources = inputs.get(..rearranged_inputs(node)).unwrap_or_default();
        if matches!(op, "Shape" | "Size") {
            return Value::holding([]);
        }
        if inputs.iter().all(Value::is_constant)
            || !sources.is_empty() && sources.iter().all(Value::is_constant)
        {
            return self.on_constants(node, inputs);
        }
        let data = inputs.iter().filter(|value| !value.is_constant());
        let state = match data.clone().find(|value| !matches!(value, Value::Input)) {
            None => Value::Input,
            Some(_) if data.clone().all(|value| matches!(value, Value::Part)) => Value::Part,
            Some(Value::LoneUnit) if op == "Add" => Value::LoneUnit,
            Some(Value::Regrouped) if op == "InstanceNormalization" => Value::Regrouped,
            Some(_) => Value::Activation,
        };
        for (slot, value) in inputs.iter().enumerate() {
            self.record(value, |found, path| use_with_data(node, slot, &state, found, path));
        }
        let is_layer =
            weight_slots(node).iter().any(|&(slot, _)| inputs.get(slot).is_some_and(Value::is_constant));
        self.has_layers |= is_layer || op.starts_with("QLinear") || op.ends_with("Integer");
        match (op, state) {
            _ if is_layer && self.has_one_unit(node, inputs) => Value::LoneUnit,
            _ if is_layer => Value::Activation,
            ("Add" | "Sub" | "Mul" | "Div" | "Clip" | "Gather", Value::Input) => Value::Input,
            (_, Value::Input) if !sources.is_empty() => Value::Input,
            ("Slice" | "Split", _) => Value::Part,
            ("Reshape", _) => Value::Regrouped,
            ("Add" | "Sub" | "Mul" | "Div" | "Exp" | "Pow" | "Sigmoid", Value::Part) => Value::Part,
            _ => Value::Activation,
        }
    }

    fn has_one_unit(&self, node: &Node, inputs: &[Value]) -> bool {
        let Some((id, path)) = inputs.get(1).and_then(|weight| weight.sources().next()) else { return false };
        match (node.standard_op(), self.found[id].ty.shape.as_slice()) {
            ("MatMul", [_, 1]) | ("Conv", [1, ..]) => path == Path::Direct,
            ("MatMul", [1, _]) => path == Path::Rearranged,
            _ => false,
        }
    }

    /// An operator whose result is as constant as its inputs.
    fn on_constants(&mut self, node: &Node, inputs: &[Value]) -> Value {
        let to = node.int("to").and_then(DType::from_onnx_code);
        let (count, path) = match node.known_op() {
            "Identity" => (1, Path::Direct),
            "Cast" if to.is_some_and(|dtype| !dtype.is_float()) => (0, Path::Rearranged),
            "Gather" => (1, Path::LookedUp),
            _ if rearranged_inputs(node) > 0 => (rearranged_inputs(node), Path::Rearranged),
            _ => (combined_inputs(node), Path::Combined),
        };
        let (passing, others) = inputs.split_at(count.min(inputs.len()));
        for (slot, value) in (passing.len()..).zip(others) {
            // A layer may work on a constant, such as a class token or a table of positions.
            let role =
                weight_slots(node).iter().find(|&&(at, _)| at == slot && !node.is("BatchNormalization"));
            self.record(value, |found, path| {
                role.map_or(other_use(node, slot), |&(_, role)| as_weight(role, found, path))
            });
        }
        Value::joined(passing, path)
    }

    fn record(&mut self, value: &Value, judge: impl Fn(&Found, Path) -> Use) {
        for (id, path) in value.sources() {
            let found = &mut self.found[id];
            found.verdict = found.verdict.min(judge(found, path));
            found.first_use = found.first_use.min(self.uses);
            self.uses += 1;
        }
    }
}

/// Whether input `slot` of a loop's body is state that the body replaces.
fn changes_each_step(node: &Node, body: &Graph, slot: usize) -> bool {
    let scanned = node.int("num_scan_inputs").and_then(|count| usize::try_from(count).ok()).unwrap_or(0);
    let output = match node.standard_op() {
        "Loop" => slot.checked_sub(1),
        "Scan" => Some(slot).filter(|&slot| slot < body.inputs.len().saturating_sub(scanned)),
        _ => None,
    };
    let Some(output) = output.and_then(|at| body.outputs.get(at)) else { return false };
    let passed = body.nodes.iter().find(|node| node.is("Identity") && node.output(0) == output.name);
    passed.map_or(output.name.as_str(), |node| node.input(0)) != body.inputs[slot].name
}

/// What a constant is, in input `slot` of a node whose other inputs are in `state`.
fn use_with_data(node: &Node, slot: usize, state: &Value, found: &Found, path: Path) -> Use {
    if let Some(&(_, role)) = weight_slots(node).iter().find(|&&(at, _)| at == slot) {
        if is_filler(node, state, found, role) {
            return Use::Fixed("a norm's neutral scale or shift");
        }
        return as_weight(role, found, path);
    }
    let (role, is_inverse) = match (node.standard_op(), slot) {
        ("Add" | "Sum" | "Concat", _) | ("Sub", 0) => (Role::Bias, false),
        ("Mul", _) | ("Div", 0) => (Role::Scale, false),
        ("Sub", _) => (Role::Bias, true),
        ("Div", _) => (Role::Scale, true),
        _ => return other_use(node, slot),
    };
    let shape = &found.ty.shape;
    let spans_axes = shape.iter().filter(|&&size| size > 1).count() > 1;
    let is_sequence_of_features = node.is("Add") && spans_axes && shape.len() <= 3 && shape.last() > Some(&4);
    match state {
        Value::LoneUnit if !shape.is_empty() && found.ty.len() == 1 => Use::Trained(role),
        _ if found.ty.len() <= 1 => Use::Fixed("a single number"),
        _ if is_mask(found, role) => Use::Fixed("a mask"),
        _ if node.is("Concat") && is_padding(found) => Use::Fixed("padding"),
        Value::Input if !is_sequence_of_features => Use::Normalisation(role),
        Value::Part if spans_axes && !node.is("Concat") => Use::Fixed("anchors or a grid"),
        _ if is_inverse => Use::Fixed("a mean or a deviation"),
        _ if path == Path::LookedUp => Use::Trained(Role::Table),
        _ => Use::Trained(role),
    }
}

fn as_weight(role: Role, found: &Found, path: Path) -> Use {
    let is_factor = path == Path::Combined && found.ty.len() <= 1;
    match role {
        _ if found.ty.shape.is_empty() && role != Role::Scale || is_factor => Use::Fixed("a single number"),
        _ if path == Path::Combined && is_mask(found, Role::Scale) => Use::Fixed("a mask"),
        Role::ConvWeight if path != Path::Direct => Use::Trained(Role::Weight),
        _ => Use::Trained(role),
    }
}

fn elements(found: &Found) -> Vec<f32> {
    found.stored.tensor().and_then(|tensor| tensor.to_vec()).unwrap_or_default()
}

/// Whether it holds just two numbers: one that keeps an element, and one that wipes it out.
fn is_mask(found: &Found, role: Role) -> bool {
    let elements = elements(found);
    let wipes = |number: f32| if role == Role::Bias { number <= -100.0 } else { number == 0.0 };
    let keeps = |number: f32| number == if role == Role::Bias { 0.0 } else { 1.0 };
    let is_made_of = |keeps: &dyn Fn(f32) -> bool, wipes: &dyn Fn(f32) -> bool| {
        elements.iter().all(|&number| keeps(number) || wipes(number))
            && elements.iter().any(|&number| keeps(number))
            && elements.iter().any(|&number| wipes(number))
    };
    // Ones and zeros in rows and columns are scaled into an additive mask on the way.
    let is_square = found.ty.shape.iter().filter(|&&size| size > 1).count() > 1;
    elements.iter().any(|number| number.is_infinite())
        || is_made_of(&keeps, &wipes)
        || is_square && is_made_of(&|number| number == 1.0, &|number| number == 0.0)
}

/// The ones or zeros that an exporter makes up for a norm that has no scale or shift of its own.
///
/// They are in a Constant node, or go with the instance norm on `[batch, groups, rest]` that spells a group
/// norm out. A scale or shift that merely starts so is an initializer of a plain norm.
fn is_filler(node: &Node, state: &Value, found: &Found, role: Role) -> bool {
    let is_made_up = match node.standard_op() {
        "InstanceNormalization" if matches!(state, Value::Regrouped) => true,
        "InstanceNormalization" | "LayerNormalization" => matches!(found.stored, Stored::Node(_)),
        _ => false,
    };
    is_made_up && elements(found).iter().all(|&number| number == f32::from(role == Role::Scale))
}

/// Zeros in a Constant node. A class token that starts at zero is an initializer.
fn is_padding(found: &Found) -> bool {
    matches!(found.stored, Stored::Node(_)) && elements(found).iter().all(|&number| number == 0.0)
}
