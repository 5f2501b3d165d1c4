//! Adding a few nodes to a loaded graph, and leaving the rest of its file as it is.

use tenon_model::{Graph, Model, Names, Node, TensorProto};
use tenon_tensor::{DType, Result, Tensor};

/// A copy of a model's main graph, to which nodes are added under names that begin with a scope.
pub(crate) struct Splice<'a> {
    pub(crate) graph: Graph,
    model: &'a Model,
    scope: &'a str,
    names: Names,
}

impl<'a> Splice<'a> {
    pub(crate) fn new(model: &'a Model, scope: &'a str) -> Self {
        Self { graph: model.graph().clone(), model, scope, names: Names::new(model.graph()) }
    }

    /// `wanted`, with a number after it if it is taken.
    pub(crate) fn fresh(&mut self, wanted: &str) -> String {
        self.names.fresh(wanted)
    }

    /// Gives `node` one output, and returns its name.
    pub(crate) fn add(&mut self, node: Node) -> String {
        let name = self.names.fresh(&format!("{}/{}", self.scope, node.op_type));
        self.graph.nodes.push(Node { name: name.clone(), outputs: vec![name.clone()], ..node });
        name
    }

    /// Adds a node that has no attributes.
    pub(crate) fn op(&mut self, op: &str, inputs: &[&str]) -> String {
        self.add(Node::new(op, inputs, &[]))
    }

    pub(crate) fn cast(&mut self, value: &str, dtype: DType) -> String {
        self.add(Node::new("Cast", &[value], &[]).with("to", i64::from(dtype.onnx_code())))
    }

    pub(crate) fn constant(&mut self, name: &str, tensor: &Tensor) -> String {
        let name = self.names.fresh(&format!("{}.{name}", self.scope));
        self.graph.initializers.push(TensorProto::from_tensor(&name, tensor));
        name
    }

    /// Adds a list of int64.
    pub(crate) fn ints(&mut self, values: &[i64]) -> Result<String> {
        Ok(self.constant("ints", &Tensor::new(&[values.len()], values)?))
    }

    /// Adds a node whose second input is a list of int64.
    pub(crate) fn with_ints(&mut self, op: &str, value: &str, ints: &[i64]) -> Result<String> {
        let ints = self.ints(ints)?;
        Ok(self.op(op, &[value, &ints]))
    }

    /// Makes the latest node give the value `name`.
    pub(crate) fn name_last(&mut self, name: &str) {
        self.graph.nodes.last_mut().into_iter().for_each(|node| node.outputs = vec![name.into()]);
    }

    pub(crate) fn finish(self) -> Result<Model> {
        let mut proto = self.model.proto().clone();
        proto.graph = Some(self.graph);
        Model::from_proto(proto)
    }
}
