//! Building nodes, and asking what a node or a graph reads and holds.

use std::collections::HashSet;

use bytes::Bytes;
use tenon_tensor::{Context, Result, Tensor, bail};

use crate::proto::{Attribute, Function, Graph, Node, TensorProto, attribute_kind};

/// Whether `domain` is that of the standard operators.
pub(crate) fn is_standard(domain: &str) -> bool {
    matches!(domain, "" | "ai.onnx")
}

impl Node {
    /// A nameless node of a standard operator.
    pub fn new(op: &str, inputs: &[&str], outputs: &[&str]) -> Self {
        let owned = |names: &[&str]| names.iter().map(|&name| name.into()).collect();
        Self { op_type: op.into(), inputs: owned(inputs), outputs: owned(outputs), ..Self::default() }
    }

    /// The same node with an attribute added or replaced.
    #[must_use]
    pub fn with(mut self, name: &str, value: impl Into<Attribute>) -> Self {
        self.set(name, value);
        self
    }

    /// Adds or replaces an attribute.
    pub fn set(&mut self, name: &str, value: impl Into<Attribute>) {
        let attribute = Attribute { name: name.into(), ..value.into() };
        match self.attributes.iter_mut().find(|old| old.name == name) {
            Some(old) => *old = attribute,
            None => self.attributes.push(attribute),
        }
    }

    /// The attribute called `name`.
    pub fn attribute(&self, name: &str) -> Option<&Attribute> {
        self.attributes.iter().find(|attribute| attribute.name == name)
    }

    /// How messages name it: ``node `fc` (Gemm)``. A nameless node is known by its first output.
    pub fn label(&self) -> String {
        match std::iter::once(&self.name).chain(&self.outputs).find(|name| !name.is_empty()) {
            Some(name) => format!("node `{name}` ({})", self.op_type),
            None => format!("a nameless node ({})", self.op_type),
        }
    }

    /// Whether its operator is from the default domain.
    pub fn is_standard(&self) -> bool {
        is_standard(&self.domain)
    }

    /// Whether it is a call of `function`.
    pub fn calls(&self, function: &Function) -> bool {
        self.callee() == function.id()
    }

    /// The graphs in its attributes, without those nested in them.
    pub fn subgraphs(&self) -> impl Iterator<Item = &Graph> {
        self.attributes.iter().flat_map(|attribute| attribute.g.iter().chain(&attribute.graphs))
    }

    /// Its non-empty inputs, then each name that its subgraphs take from outside.
    pub fn reads(&self) -> Vec<&str> {
        let mut names: Vec<&str> =
            self.inputs.iter().map(String::as_str).filter(|name| !name.is_empty()).collect();
        for graph in self.subgraphs() {
            let mut seen: HashSet<&str> = graph.defined().chain([""]).collect();
            let returned = graph.outputs.iter().map(|output| output.name.as_str());
            names.extend(
                graph.nodes.iter().flat_map(Node::reads).chain(returned).filter(|name| seen.insert(name)),
            );
        }
        names
    }

    /// The value of a Constant node, in whichever attribute it is.
    pub fn constant_value(&self) -> Result<Tensor> {
        let value = self.attributes.iter().find_map(constant_in);
        value.unwrap_or_else(|| bail!(Model, "it holds no value")).at(|| self.label())
    }

    /// Whether it is the standard operator `op`.
    pub(crate) fn is(&self, op: &str) -> bool {
        self.op_type == op && self.is_standard()
    }

    /// Its operator if that is a standard one, and otherwise nothing.
    pub(crate) fn standard_op(&self) -> &str {
        if self.is_standard() { &self.op_type } else { "" }
    }

    /// Its operator if that is a standard one or one of ONNX Runtime's, and otherwise nothing.
    pub(crate) fn known_op(&self) -> &str {
        if self.domain == "com.microsoft" { &self.op_type } else { self.standard_op() }
    }

    pub(crate) fn int(&self, name: &str) -> Option<i64> {
        self.attribute(name)?.i
    }

    pub(crate) fn float(&self, name: &str) -> Option<f32> {
        self.attribute(name).map(|attribute| attribute.f.unwrap_or_default())
    }

    pub(crate) fn flag(&self, name: &str) -> bool {
        self.int(name).is_some_and(|value| value != 0)
    }

    /// The name of an input; empty if it is absent.
    pub(crate) fn input(&self, index: usize) -> &str {
        self.inputs.get(index).map_or("", String::as_str)
    }

    pub(crate) fn set_input(&mut self, index: usize, name: String) {
        self.inputs.resize(self.inputs.len().max(index + 1), String::new());
        self.inputs[index] = name;
    }

    /// The name of an output; empty if it is absent.
    pub(crate) fn output(&self, index: usize) -> &str {
        self.outputs.get(index).map_or("", String::as_str)
    }

    /// The values that it makes.
    pub(crate) fn made(&self) -> impl Iterator<Item = &str> {
        self.outputs.iter().map(String::as_str).filter(|name| !name.is_empty())
    }

    /// The [`Function::id`] of what it would call.
    pub(crate) fn callee(&self) -> [&str; 3] {
        [&self.domain, &self.op_type, &self.overload]
    }

    pub(crate) fn subgraphs_mut(&mut self) -> impl Iterator<Item = &mut Graph> {
        self.attributes.iter_mut().flat_map(|attribute| attribute.g.iter_mut().chain(&mut attribute.graphs))
    }
}

fn constant_in(attribute: &Attribute) -> Option<Result<Tensor>> {
    let text = |bytes: &Bytes| String::from_utf8_lossy(bytes).into_owned();
    let Attribute { floats, ints, strings, .. } = attribute;
    Some(match attribute.name.as_str() {
        "value" => attribute.t.as_ref()?.to_tensor(),
        "sparse_value" => attribute.sparse_tensor.as_ref()?.to_tensor(),
        "value_float" => Tensor::new(&[], &[attribute.f.unwrap_or_default()]),
        "value_floats" => Tensor::new(&[floats.len()], floats),
        "value_int" => Tensor::new(&[], &[attribute.i.unwrap_or_default()]),
        "value_ints" => Tensor::new(&[ints.len()], ints),
        "value_string" => Tensor::from_strings(&[], vec![attribute.s.as_ref().map(text).unwrap_or_default()]),
        "value_strings" => Tensor::from_strings(&[strings.len()], strings.iter().map(text).collect()),
        _ => return None,
    })
}

impl Function {
    /// Its domain, name and overload.
    pub(crate) fn id(&self) -> [&str; 3] {
        [&self.domain, &self.name, &self.overload]
    }
}

impl Graph {
    /// The names of its dense and sparse initializers.
    pub(crate) fn initializer_names(&self) -> impl Iterator<Item = &str> {
        let dense = self.initializers.iter().map(|tensor| tensor.name.as_str());
        dense.chain(self.sparse_initializers.iter().map(|tensor| tensor.name()))
    }

    /// Its inputs, initializers and nodes' outputs. An initializer that is also an input comes twice.
    pub(crate) fn defined(&self) -> impl Iterator<Item = &str> {
        let inputs = self.inputs.iter().map(|input| input.name.as_str());
        inputs.chain(self.initializer_names()).chain(self.nodes.iter().flat_map(Node::made))
    }

    /// Itself and every graph nested in it.
    pub(crate) fn with_nested(&self) -> Vec<&Graph> {
        let mut graphs = vec![self];
        let mut next = 0;
        while let Some(&graph) = graphs.get(next) {
            graphs.extend(graph.nodes.iter().flat_map(Node::subgraphs));
            next += 1;
        }
        graphs
    }

    /// Calls `visit` on itself, then on every graph nested in it.
    pub(crate) fn visit_mut(&mut self, visit: &mut impl FnMut(&mut Graph) -> Result<()>) -> Result<()> {
        visit(self)?;
        self.nodes.iter_mut().flat_map(Node::subgraphs_mut).try_for_each(|graph| graph.visit_mut(visit))
    }
}

macro_rules! attribute_from {
    ($($source:ty => $kind:ident, $field:ident, $convert:expr;)+) => {
        $(impl From<$source> for Attribute {
            fn from(value: $source) -> Self {
                Self { kind: attribute_kind::$kind, $field: $convert(value), ..Self::default() }
            }
        })+
    };
}

attribute_from! {
    f32 => FLOAT, f, Some;
    i64 => INT, i, Some;
    &str => STRING, s, |text: &str| Some(Bytes::from(text.to_owned()));
    &Tensor => TENSOR, t, |tensor| Some(TensorProto::from_tensor("", tensor));
    Graph => GRAPH, g, Some;
    Vec<f32> => FLOATS, floats, Vec::from;
    &[f32] => FLOATS, floats, Vec::from;
    Vec<i64> => INTS, ints, Vec::from;
    &[i64] => INTS, ints, Vec::from;
    &[&str] => STRINGS, strings, |texts: &[&str]| texts.iter().map(|&text| text.to_owned().into()).collect();
}

impl<const N: usize> From<[i64; N]> for Attribute {
    fn from(values: [i64; N]) -> Self {
        Vec::from(values).into()
    }
}
