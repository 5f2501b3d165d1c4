//! Who makes and who reads each value of one graph.

use std::collections::{HashMap, HashSet};

use crate::proto::{Graph, Node};
use crate::weights::Stored;

/// An index of a graph. Nodes are known by their position in it.
pub(crate) struct Links<'a> {
    pub(crate) graph: &'a Graph,
    pub(crate) stored: HashMap<&'a str, Stored<'a>>,
    makers: HashMap<&'a str, usize>,
    /// A node is listed once for each time that it names the value.
    readers: HashMap<&'a str, Vec<usize>>,
    outputs: HashSet<&'a str>,
}

impl<'a> Links<'a> {
    pub(crate) fn new(graph: &'a Graph) -> Self {
        let (mut makers, mut readers) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for (index, node) in graph.nodes.iter().enumerate() {
            makers.extend(node.made().map(|name| (name, index)));
            node.reads().into_iter().for_each(|name| readers.entry(name).or_default().push(index));
        }
        let outputs = graph.outputs.iter().map(|output| output.name.as_str()).collect();
        Self { graph, stored: graph.stored().collect(), makers, readers, outputs }
    }

    pub(crate) fn node(&self, index: usize) -> &'a Node {
        &self.graph.nodes[index]
    }

    pub(crate) fn maker(&self, name: &str) -> Option<usize> {
        self.makers.get(name).copied()
    }

    pub(crate) fn made_by(&self, name: &str) -> Option<&'a Node> {
        self.maker(name).map(|index| self.node(index))
    }

    pub(crate) fn readers(&self, name: &str) -> &[usize] {
        self.readers.get(name).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn is_output(&self, name: &str) -> bool {
        self.outputs.contains(name)
    }

    /// How many times nodes and the graph's outputs name it.
    pub(crate) fn uses(&self, name: &str) -> usize {
        self.readers(name).len() + usize::from(self.is_output(name))
    }

    /// The node that reads `name`, if that is its one use.
    pub(crate) fn sole_reader(&self, name: &str) -> Option<usize> {
        self.readers(name).first().copied().filter(|_| self.uses(name) == 1)
    }

    /// `sources`, and every value that depends on one of them.
    pub(crate) fn after(&self, sources: impl IntoIterator<Item = &'a str>) -> HashSet<&'a str> {
        reach(sources, |name| self.readers(name).iter().flat_map(|&index| self.node(index).made()).collect())
    }

    /// `results`, and every value that one of them depends on.
    pub(crate) fn before(&self, results: impl IntoIterator<Item = &'a str>) -> HashSet<&'a str> {
        reach(results, |name| self.made_by(name).map(Node::reads).unwrap_or_default())
    }
}

fn reach<'a>(
    start: impl IntoIterator<Item = &'a str>,
    next: impl Fn(&str) -> Vec<&'a str>,
) -> HashSet<&'a str> {
    let (mut reached, mut waiting) = (HashSet::new(), Vec::from_iter(start));
    while let Some(name) = waiting.pop() {
        if reached.insert(name) {
            waiting.extend(next(name));
        }
    }
    reached
}
