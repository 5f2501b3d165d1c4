//! Reading and replacing the tensors that a model stores.

use std::collections::{BTreeMap, HashMap};

use tenon_tensor::{Context, Result, Tensor, TensorType, bail, ensure};

use crate::Model;
use crate::names::unknown_name;
use crate::proto::{Graph, Node, SparseTensorProto, TensorProto};

/// Where a named constant lives.
#[derive(Clone, Copy)]
pub(crate) enum Stored<'a> {
    Dense(&'a TensorProto),
    Sparse(&'a SparseTensorProto),
    Node(&'a Node),
}

impl Stored<'_> {
    /// Its type, found without decoding a large tensor.
    pub(crate) fn ty(self) -> Option<TensorType> {
        match self {
            Self::Dense(tensor) => Some(TensorType::new(tensor.dtype()?, tensor.shape().ok()?)),
            Self::Sparse(tensor) => {
                Some(TensorType::new(tensor.values.as_ref()?.dtype()?, tensor.shape().ok()?))
            }
            Self::Node(node) => match node.attribute("value").and_then(|value| value.t.as_ref()) {
                Some(tensor) => Stored::Dense(tensor).ty(),
                None => Some(node.constant_value().ok()?.ty().clone()),
            },
        }
    }

    pub(crate) fn tensor(self) -> Result<Tensor> {
        match self {
            Self::Dense(tensor) => tensor.to_tensor(),
            Self::Sparse(tensor) => tensor.to_tensor(),
            Self::Node(node) => node.constant_value(),
        }
    }
}

impl Graph {
    /// Its own initializers and Constant nodes, by the name of their value.
    pub(crate) fn stored(&self) -> impl Iterator<Item = (&str, Stored<'_>)> {
        let dense = self.initializers.iter().map(|tensor| (tensor.name.as_str(), Stored::Dense(tensor)));
        let sparse = self.sparse_initializers.iter().map(|tensor| (tensor.name(), Stored::Sparse(tensor)));
        let nodes = self.nodes.iter().filter(|node| node.is("Constant"));
        dense.chain(sparse).chain(nodes.map(|node| (node.output(0), Stored::Node(node))))
    }

    /// Gives its own constants the tensors that `new` has for them. A sparse one becomes dense.
    pub(crate) fn store<'t>(&mut self, new: impl Fn(&str) -> Option<&'t Tensor>) {
        for sparse in self.sparse_initializers.extract_if(.., |sparse| new(sparse.name()).is_some()) {
            self.initializers.extend(sparse.values);
        }
        for initializer in &mut self.initializers {
            if let Some(tensor) = new(&initializer.name) {
                initializer.store(tensor);
            }
        }
        for node in self.nodes.iter_mut().filter(|node| node.is("Constant")) {
            let Some(tensor) = new(node.output(0)) else { continue };
            node.attributes.retain(|attribute| attribute.name == "value");
            match node.attributes.first_mut().and_then(|attribute| attribute.t.as_mut()) {
                Some(stored) => stored.store(tensor),
                None => node.set("value", tensor),
            }
        }
    }
}

/// Every constant of a graph and its subgraphs, by name.
pub(crate) struct Places<'a> {
    outer: HashMap<&'a str, Stored<'a>>,
    inner: HashMap<&'a str, Vec<Stored<'a>>>,
}

impl<'a> Places<'a> {
    pub(crate) fn new(graph: &'a Graph) -> Self {
        let mut inner: HashMap<&str, Vec<Stored>> = HashMap::new();
        for (name, stored) in graph.with_nested().into_iter().skip(1).flat_map(Graph::stored) {
            inner.entry(name).or_default().push(stored);
        }
        Self { outer: graph.stored().collect(), inner }
    }

    /// Whether several constants have this name.
    pub(crate) fn is_repeated(&self, name: &str) -> bool {
        usize::from(self.outer.contains_key(name)) + self.inner.get(name).map_or(0, Vec::len) > 1
    }

    fn find(&self, name: &str) -> Result<Stored<'a>> {
        match (self.outer.get(name), self.inner.get(name).map(Vec::as_slice)) {
            (Some(&stored), _) | (None, Some(&[stored])) => Ok(stored),
            (None, Some(_)) => bail!(Input, "several subgraphs hold a weight called `{name}`"),
            (None, None) => {
                Err(unknown_name("weight", name, self.outer.keys().chain(self.inner.keys()).copied()))
            }
        }
    }
}

impl Model {
    /// The main graph's initializers and Constant nodes, by the name of their value.
    pub fn weights(&self) -> Result<BTreeMap<String, Tensor>> {
        self.graph().stored().map(|(name, stored)| Ok((name.into(), stored.tensor()?))).collect()
    }

    /// The constant that [`with_weights`](Self::with_weights) means by `name`, which may be in a subgraph.
    pub fn weight(&self, name: &str) -> Result<Tensor> {
        Places::new(self.graph()).find(name)?.tensor()
    }

    /// As [`weights`](Self::weights), and those of subgraphs too, where their names are not taken.
    pub fn all_weights(&self) -> Result<BTreeMap<String, Tensor>> {
        let stored = self.graph().with_nested().into_iter().rev().flat_map(Graph::stored);
        stored.map(|(name, stored)| Ok((name.into(), stored.tensor()?))).collect()
    }

    /// The model with new values for some of its constants, cast to the types that they are stored in.
    ///
    /// A name means the main graph's constant, or else the only one of that name in a subgraph.
    pub fn with_weights(&self, weights: &BTreeMap<String, Tensor>) -> Result<Self> {
        let places = Places::new(self.graph());
        let outer = &places.outer;
        let mut fitted = HashMap::new();
        for (name, new) in weights {
            fitted.insert(name.as_str(), fit(new, places.find(name)?).at(|| format!("weight `{name}`"))?);
        }
        self.edited(|graph| {
            graph.store(|name| fitted.get(name).filter(|_| outer.contains_key(name)));
            graph.nodes.iter_mut().flat_map(Node::subgraphs_mut).try_for_each(|subgraph| {
                subgraph.visit_mut(&mut |nested| {
                    nested.store(|name| fitted.get(name).filter(|_| !outer.contains_key(name)));
                    Ok(())
                })
            })
        })
    }
}

fn fit(new: &Tensor, stored: Stored) -> Result<Tensor> {
    let Some(old) = stored.ty() else { return stored.tensor() };
    ensure!(new.shape() == old.shape, Shape, "it has shape {:?}, but {:?} was given", old.shape, new.shape());
    new.cast(old.dtype)
}
