//! Walks graphs, subgraphs and functions, and keeps track of what each name stands for.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use tenon_model::{Attribute, Function, Graph, Opset};
use tenon_program::{Builder, Origin, Value, ValueId};
use tenon_tensor::{Context, Error, Result, ensure, error};

use crate::frame::Frame;
use crate::node::Node;
use crate::{BatchStatistics, Item, Lowerer, Request, arity, table};

/// How deep subgraphs and function calls may nest.
const MAX_DEPTH: usize = 64;

/// How many nodes one run may visit. It ends a loop that would not end by itself.
const MAX_NODES: usize = 2_000_000;

/// One lowering in progress.
pub(crate) struct Engine<'g> {
    pub(crate) lowerer: &'g Lowerer,
    pub(crate) builder: &'g Builder<'g>,
    pub(crate) random_key: Value<'g>,
    pub(crate) training: bool,
    pub(crate) statistics: RefCell<Vec<BatchStatistics<'g>>>,
    /// How many random tensors each node with a seed has made, by its address, and all others together.
    streams: RefCell<HashMap<Option<usize>, u64>>,
    bindings: HashMap<String, Item<'g>>,
    /// The model's functions, by their plain names.
    functions: HashMap<&'g str, Vec<&'g Function>>,
    frames: RefCell<Vec<Frame<'g>>>,
    visited: Cell<usize>,
    /// Set when an attribute is read as a kind that it isn't, to fail the node that is being lowered.
    pub(crate) mistyped: Cell<Option<Error>>,
}

/// What a function's body, or the main graph, shares with its subgraphs.
pub(crate) struct Environment<'g> {
    pub(crate) opsets: &'g [Opset],
    /// The attributes of the call; `None` outside functions.
    pub(crate) arguments: Option<HashMap<&'g str, &'g Attribute>>,
}

impl<'g> Engine<'g> {
    pub(crate) fn new(lowerer: &'g Lowerer, builder: &'g Builder<'g>, request: &Request<'g>) -> Rc<Self> {
        let mut functions = HashMap::<_, Vec<_>>::new();
        for function in lowerer.model.functions() {
            functions.entry(function.name.as_str()).or_default().push(function);
        }
        Rc::new(Self {
            functions,
            lowerer,
            builder,
            random_key: request.random_key,
            training: request.training,
            bindings: request.bindings.clone(),
            statistics: RefCell::default(),
            streams: RefCell::default(),
            frames: RefCell::default(),
            visited: Cell::default(),
            mistyped: Cell::default(),
        })
    }

    fn main_environment(&self) -> Rc<Environment<'g>> {
        Rc::new(Environment { opsets: self.lowerer.model.opsets(), arguments: None })
    }

    pub(crate) fn run_main(self: &Rc<Self>, wanted: &[String]) -> Result<Vec<Item<'g>>> {
        let (graph, environment) = (self.lowerer.model.graph(), self.main_environment());
        let wanted: Vec<_> = wanted.iter().map(String::as_str).collect();
        self.run_body(&graph.nodes, self.main_names(&environment)?, &wanted, environment)
    }

    fn main_names(&self, environment: &Environment<'g>) -> Result<HashMap<&'g str, Item<'g>>> {
        let graph = self.lowerer.model.graph();
        let mut values = self.constants(graph, environment)?;
        let made = graph.nodes.iter().flat_map(|node| &node.outputs);
        let names = graph.inputs.iter().map(|input| &input.name).chain(made);
        values.extend(names.filter_map(|name| Some((name.as_str(), self.bindings.get(name)?.clone()))));
        Ok(values)
    }

    pub(crate) fn survey_main(self: &Rc<Self>) -> (HashMap<String, Item<'g>>, Vec<Error>) {
        let (environment, mut errors) = (self.main_environment(), Vec::new());
        let values = self.main_names(&environment).map_err(|error| errors.push(error)).unwrap_or_default();
        self.frames.borrow_mut().push(Frame::new(values, environment));
        for node in &self.lowerer.model.graph().nodes {
            // What follows a failure is not a failure of its own.
            if node.reads().into_iter().all(|name| self.lookup(name).is_ok()) {
                errors.extend(self.run_node(node).err());
            }
        }
        let values = self.frames.take().into_iter().flat_map(|frame| frame.values);
        (values.map(|(name, item)| (name.into(), Rc::unwrap_or_clone(item))).collect(), errors)
    }

    /// Lowers a subgraph, which sees the names around it.
    pub(crate) fn run_graph(
        self: &Rc<Self>,
        graph: &'g Graph,
        arguments: Vec<Item<'g>>,
        environment: Rc<Environment<'g>>,
    ) -> Result<Vec<Item<'g>>> {
        let mut values = self.constants(graph, &environment)?;
        let needed = graph.inputs.iter().filter(|input| !values.contains_key(input.name.as_str())).count();
        let (given, most) = (arguments.len(), graph.inputs.len());
        ensure!(
            (needed..=most).contains(&given),
            Model,
            "its subgraph takes {needed} inputs, but gets {given}"
        );
        values.extend(graph.inputs.iter().map(|input| input.name.as_str()).zip(arguments));
        let wanted: Vec<_> = graph.outputs.iter().map(|output| output.name.as_str()).collect();
        self.run_body(&graph.nodes, values, &wanted, environment)
    }

    fn call(self: &Rc<Self>, function: &'g Function, call: &Node<'g>) -> Result<Vec<Item<'g>>> {
        let defaults = function.attributes.iter().map(|attribute| (attribute.name.as_str(), attribute));
        let names = call.proto.attributes.iter().map(|attribute| attribute.name.as_str());
        let arguments =
            defaults.chain(names.filter_map(|name| Some((name, call.attribute(name)?)))).collect();
        let opsets = if function.opsets.is_empty() { self.lowerer.model.opsets() } else { &function.opsets };
        // An input that the call leaves out is absent inside too.
        let inputs = function.inputs.iter().enumerate();
        let values =
            inputs.map(|(index, name)| (name.as_str(), call.item(index).cloned().unwrap_or(Item::Empty)));
        let wanted: Vec<_> = function.outputs.iter().take(call.output_count()).map(String::as_str).collect();
        let environment = Rc::new(Environment { opsets, arguments: Some(arguments) });
        self.run_body(&function.nodes, values.collect(), &wanted, environment)
    }

    /// A graph's initializers and Constant nodes, or what is bound in their stead.
    fn constants(
        &self,
        graph: &'g Graph,
        environment: &Environment<'g>,
    ) -> Result<HashMap<&'g str, Item<'g>>> {
        let mut values = HashMap::new();
        let bound = |name: &str| self.bindings.get(name).filter(|_| environment.arguments.is_none()).cloned();
        let mut define = |name: &'g str, decode: &dyn Fn() -> Result<tenon_tensor::Tensor>| -> Result<()> {
            let stored = || decode().map(|tensor| self.builder.constant(tensor).into());
            values.insert(name, bound(name).map_or_else(stored, Ok).at(|| format!("initializer `{name}`"))?);
            Ok(())
        };
        for dense in &graph.initializers {
            define(&dense.name, &|| self.lowerer.decode(dense, |dense| dense.to_tensor()))?;
        }
        for sparse in &graph.sparse_initializers {
            define(sparse.name(), &|| self.lowerer.decode(sparse, |sparse| sparse.to_tensor()))?;
        }
        let constants =
            graph.nodes.iter().filter(|node| node.op_type == "Constant").flat_map(|node| &node.outputs);
        values.extend(constants.filter_map(|name| Some((name.as_str(), bound(name)?))));
        Ok(values)
    }

    fn run_body(
        self: &Rc<Self>,
        nodes: &'g [tenon_model::Node],
        values: HashMap<&'g str, Item<'g>>,
        wanted: &[&str],
        environment: Rc<Environment<'g>>,
    ) -> Result<Vec<Item<'g>>> {
        ensure!(
            self.frames.borrow().len() < MAX_DEPTH,
            Model,
            "subgraphs and functions nest over {MAX_DEPTH} deep"
        );
        self.spend(1)?;
        let mut frame = Frame::new(values, environment);
        let needed = frame.plan(nodes, wanted);
        self.frames.borrow_mut().push(frame);
        let finished = needed.into_iter().try_for_each(|(node, names)| {
            self.run_node(node)?;
            if let Some(frame) = self.frames.borrow_mut().last_mut() {
                frame.retire(node, &names);
            }
            Ok(())
        });
        let results: Result<Vec<_>> =
            finished.and_then(|()| wanted.iter().map(|name| self.lookup(name)).collect());
        self.frames.borrow_mut().pop();
        Ok(results?.into_iter().map(Rc::unwrap_or_clone).collect())
    }

    /// The number of the next random tensor of a `seeded` node, or of any other.
    pub(crate) fn next_stream(&self, seeded: Option<&tenon_model::Node>) -> u64 {
        let mut streams = self.streams.borrow_mut();
        let count = streams.entry(seeded.map(|node| std::ptr::from_ref(node).addr())).or_default();
        std::mem::replace(count, *count + 1)
    }

    /// Counts work against the limit of one run.
    pub(crate) fn spend(&self, nodes: usize) -> Result<()> {
        self.visited.set(self.visited.get().saturating_add(nodes));
        ensure!(
            self.visited.get() < MAX_NODES,
            Unsupported, "one run visits more than {MAX_NODES} nodes"; "check that the model's loops end"
        );
        Ok(())
    }

    fn run_node(self: &Rc<Self>, proto: &'g tenon_model::Node) -> Result<()> {
        tenon_program::interrupt::check()?;
        let (label, outer) = (proto.label(), self.builder.origin());
        self.builder.set_origin(Origin { node: label.as_str().into(), ..outer });
        let results = self.lower_node(proto);
        let results = self.mistyped.take().map_or(results, Err).at(|| label);
        self.builder.set_origin(outer);
        if let Some(frame) = self.frames.borrow_mut().last_mut() {
            for (name, item) in proto.outputs.iter().zip(results?) {
                frame.values.entry(name).or_insert(Rc::new(item));
            }
        }
        Ok(())
    }

    fn lower_node(self: &Rc<Self>, proto: &'g tenon_model::Node) -> Result<Vec<Item<'g>>> {
        self.spend(1)?;
        let inputs =
            proto.inputs.iter().map(|name| (!name.is_empty()).then(|| self.lookup(name)).transpose());
        let environment = self
            .frames
            .borrow()
            .last()
            .map_or_else(|| self.main_environment(), |top| top.environment.clone());
        let node = Node { engine: self.clone(), proto, inputs: inputs.collect::<Result<_>>()?, environment };
        let mut namesakes = self.functions.get(proto.op_type.as_str()).into_iter().flatten();
        let results = match namesakes.find(|function| proto.calls(function)) {
            Some(function) => self.call(function, &node)?,
            None => {
                let operator =
                    table::find(proto).ok_or_else(|| error!(Unsupported, "Tenon lacks this operator"))?;
                arity::check(proto)
                    .and_then(|()| (operator.lower)(&node))
                    .map_err(|error| node.explain(error))?
            }
        };
        let (made, named) = (results.len(), node.output_count());
        ensure!(made >= named, Model, "it has {named} outputs, but its operator gives {made}");
        Ok(results)
    }

    fn lookup(&self, name: &str) -> Result<Rc<Item<'g>>> {
        let frames = self.frames.borrow();
        let is_visible = |frame: &&Frame<'g>| {
            frames.last().is_some_and(|top| Rc::ptr_eq(&top.environment, &frame.environment))
        };
        let found = frames.iter().rev().take_while(is_visible).find_map(|frame| frame.values.get(name));
        found.cloned().ok_or_else(|| error!(Model, "there is no value called `{name}`"))
    }

    /// The values that some node has yet to read.
    pub(crate) fn live_values(&self) -> Vec<ValueId> {
        self.frames.borrow().iter().flat_map(Frame::live_values).collect()
    }
}
