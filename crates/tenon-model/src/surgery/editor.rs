//! Changing a copy of the main graph, and tidying up afterwards.

use std::collections::{HashMap, HashSet};

use tenon_tensor::{Result, Tensor};

use super::Links;
use crate::names::Names;
use crate::proto::{Graph, Node, TensorProto, ValueInfo};
use crate::{Model, ValueType};

/// An edit in progress. The original's nodes keep their positions until [`finish`](Self::finish).
pub(crate) struct Editor<'a> {
    /// The graph as it was.
    pub(crate) links: &'a Links<'a>,
    /// The graph as it will be. New nodes go at its end.
    pub(crate) graph: Graph,
    /// The version of the standard operators.
    pub(crate) opset: i64,
    pub(crate) names: Names,
    model: &'a Model,
    replaced: HashMap<&'a str, Tensor>,
}

impl<'a> Editor<'a> {
    pub(crate) fn new(model: &'a Model, links: &'a Links<'a>) -> Self {
        let (graph, opset) = (model.graph().clone(), model.opset("").unwrap_or(1));
        Self { links, names: Names::new(&graph), graph, opset, model, replaced: HashMap::new() }
    }

    /// Adds an initializer, named much like `name`.
    pub(crate) fn add_constant(&mut self, name: &str, tensor: &Tensor) -> String {
        let name = self.names.fresh(name);
        self.graph.initializers.push(TensorProto::from_tensor(&name, tensor));
        name
    }

    /// Adds an initializer that is a list of int64.
    pub(crate) fn add_integers(&mut self, name: &str, values: &[i64]) -> Result<String> {
        Ok(self.add_constant(name, &Tensor::new(&[values.len()], values)?))
    }

    /// Adds a node with one output, named much like `name`.
    pub(crate) fn add_node(&mut self, name: &str, mut node: Node) -> String {
        let name = self.names.fresh(name);
        node.outputs = vec![name.clone()];
        self.graph.nodes.push(node);
        name
    }

    /// Puts `node` after the one at `index`, whose output it reads first and whose output's name it takes.
    pub(crate) fn insert_after(&mut self, index: usize, suffix: &str, mut node: Node) {
        let name = self.graph.nodes[index].output(0).to_owned();
        let between = self.names.fresh(&format!("{name}{suffix}"));
        self.rename_output(index, between.clone());
        node.inputs.insert(0, between);
        node.outputs = vec![name];
        self.graph.nodes.push(node);
    }

    /// Gives a node's first output another name. Its readers don't follow.
    pub(crate) fn rename_output(&mut self, index: usize, name: String) {
        if let Some(output) = self.graph.nodes[index].outputs.first_mut() {
            *output = name;
        }
    }

    pub(crate) fn remove_node(&mut self, index: usize) {
        self.graph.nodes[index] = Node::default();
    }

    /// Makes one input of a node the constant `tensor`, without any other use seeing the change.
    ///
    /// Where it can, it keeps the name of what was stored, and the nodes between that and its use.
    pub(crate) fn set_operand(&mut self, index: usize, slot: usize, tensor: &Tensor) -> Result<()> {
        let node = self.links.node(index);
        let name = match (self.links.constant(node.input(slot)), node.input(slot)) {
            (Some(old), _) if old.is_private && old.ty == *tensor.ty() => {
                self.replaced.insert(old.source, old.as_stored(tensor)?);
                return Ok(());
            }
            (Some(old), _) if old.is_private => {
                self.replaced.insert(old.source, tensor.clone());
                old.source.into()
            }
            (_, "") if tensor.dtype().is_float() => {
                self.add_constant(&format!("{}.bias", node.output(0)), tensor)
            }
            (_, old) => self.add_constant(&format!("{old}@{}", node.output(0)), tensor),
        };
        self.graph.nodes[index].set_input(slot, name);
        Ok(())
    }

    /// Drops the declared types of values whose shapes have changed.
    pub(crate) fn forget_shapes(&mut self, stale: &HashSet<&str>) {
        self.graph.forget_shapes(stale);
    }

    pub(crate) fn is_unchanged(&self) -> bool {
        // Whatever is added gets read by a node that was there before.
        let same = |(new, old): (&Node, &Node)| new.op_type == old.op_type && new.inputs == old.inputs;
        self.replaced.is_empty() && self.graph.nodes.iter().zip(&self.links.graph.nodes).all(same)
    }

    /// Removes what the edit left unused, and declares what it added.
    pub(crate) fn finish(self) -> Result<Model> {
        let Self { links, mut graph, model, replaced, .. } = self;
        graph.nodes.retain(|node| *node != Node::default());
        graph.store(|name| replaced.get(name));
        for info in graph.inputs.iter_mut().chain(&mut graph.value_info) {
            if let Some(tensor) = replaced.get(info.name.as_str()) {
                let ty = ValueType::fixed(tensor.dtype(), tensor.shape());
                info.type_proto = ValueInfo::new("", &ty).type_proto;
            }
        }
        let is_idle = |name: &str| links.uses(name) == 0;
        let idle_nodes =
            links.graph.nodes.iter().filter(|node| node.made().all(is_idle)).flat_map(Node::made);
        graph.prune(idle_nodes.chain(links.graph.initializer_names().filter(|name| is_idle(name))));
        if model.proto().ir_version < 4 {
            graph.list_initializers_as_inputs();
        }
        model.edited(|old| {
            *old = graph;
            Ok(())
        })
    }
}

impl Graph {
    /// Removes the nodes and initializers that neither its outputs nor `kept` depend on.
    pub(crate) fn prune<'k>(&mut self, kept: impl Iterator<Item = &'k str>) {
        let kept: Vec<&str> = kept.collect();
        let results = self.outputs.iter().map(|output| output.name.as_str()).chain(kept);
        let needed: HashSet<String> =
            Links::new(self).before(results).into_iter().map(String::from).collect();
        let stored: HashSet<String> = self.initializer_names().map(String::from).collect();
        self.nodes.retain(|node| node.made().any(|name| needed.contains(name)));
        self.initializers.retain(|tensor| needed.contains(&tensor.name));
        self.sparse_initializers.retain(|tensor| needed.contains(tensor.name()));
        self.inputs.retain(|input| needed.contains(&input.name) || !stored.contains(&input.name));
        let defined: HashSet<String> = self.defined().map(String::from).collect();
        self.value_info.retain(|info| defined.contains(&info.name));
    }

    /// Drops the declared types of `stale` values, and the sizes in the subgraphs that make them.
    pub(crate) fn forget_shapes(&mut self, stale: &HashSet<&str>) {
        self.value_info.retain(|info| !stale.contains(info.name.as_str()));
        let affected = self.nodes.iter_mut().filter(|node| node.made().any(|name| stale.contains(name)));
        affected.flat_map(Node::subgraphs_mut).for_each(Graph::forget_all_shapes);
    }

    fn forget_all_shapes(&mut self) {
        self.value_info.clear();
        let types =
            self.inputs.iter_mut().chain(&mut self.outputs).filter_map(|info| info.type_proto.as_mut());
        types
            .filter_map(|ty| ty.tensor.as_mut()?.shape.as_mut())
            .for_each(|shape| shape.dims.fill(Default::default()));
        self.nodes.iter_mut().flat_map(Node::subgraphs_mut).for_each(Graph::forget_all_shapes);
    }

    /// Before IR 4, every initializer must also be an input.
    pub(crate) fn list_initializers_as_inputs(&mut self) {
        let listed: HashSet<String> = self.inputs.iter().map(|input| input.name.clone()).collect();
        let declare = |tensor: &TensorProto| {
            Some(ValueInfo::new(&tensor.name, &ValueType::fixed(tensor.dtype()?, &tensor.shape().ok()?)))
        };
        self.inputs.extend(
            self.initializers.iter().filter(|tensor| !listed.contains(&tensor.name)).filter_map(declare),
        );
    }
}
