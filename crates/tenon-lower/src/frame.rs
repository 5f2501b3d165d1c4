//! The names of one graph or function body, while it is lowered.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use tenon_model::Node;
use tenon_program::ValueId;

use crate::Item;
use crate::engine::Environment;

/// Only the end of a long sequence counts as live, so that a loop which grows one stays linear.
const LIVE_TAIL: usize = 64;

/// What each name stands for, until its last read.
pub(crate) struct Frame<'g> {
    pub(crate) values: HashMap<&'g str, Rc<Item<'g>>>,
    pub(crate) environment: Rc<Environment<'g>>,
    /// The reads of each name that are still to come.
    reads: HashMap<&'g str, usize>,
}

impl<'g> Frame<'g> {
    pub(crate) fn new(values: HashMap<&'g str, Item<'g>>, environment: Rc<Environment<'g>>) -> Self {
        let values = values.into_iter().map(|(name, item)| (name, Rc::new(item))).collect();
        Self { values, environment, reads: HashMap::new() }
    }

    /// The nodes that lead to `wanted`, in order, each with the names that it reads.
    pub(crate) fn plan(&mut self, nodes: &'g [Node], wanted: &[&str]) -> Vec<(&'g Node, Vec<&'g str>)> {
        let wanted: HashSet<_> = wanted.iter().copied().collect();
        let made = nodes.iter().flat_map(|node| &node.outputs).map(String::as_str);
        let names = self.values.keys().copied().chain(made);
        self.reads.extend(names.filter(|name| wanted.contains(name)).map(|name| (name, 1)));
        let mut needed = Vec::new();
        for node in nodes.iter().rev() {
            let is_missing = |name: &str| self.reads.contains_key(name) && !self.values.contains_key(name);
            if node.outputs.iter().any(|name| is_missing(name)) {
                let names = node.reads();
                names.iter().for_each(|name| *self.reads.entry(name).or_default() += 1);
                needed.push((node, names));
            }
        }
        self.values.retain(|name, _| self.reads.contains_key(name));
        needed.reverse();
        needed
    }

    /// Notes that `node` has read `names`, and forgets what nothing else will read.
    pub(crate) fn retire(&mut self, node: &'g Node, names: &[&'g str]) {
        for &name in names {
            if let Entry::Occupied(mut reads) = self.reads.entry(name) {
                *reads.get_mut() -= 1;
                if *reads.get() == 0 {
                    reads.remove();
                }
            }
        }
        for name in names.iter().copied().chain(node.outputs.iter().map(String::as_str)) {
            if !self.reads.contains_key(name) {
                self.values.remove(name);
            }
        }
    }

    /// The values that some node has yet to read.
    pub(crate) fn live_values(&self) -> impl Iterator<Item = ValueId> {
        let items = self.values.values().flat_map(|item| match &**item {
            Item::Sequence(items) => &items[items.len().saturating_sub(LIVE_TAIL)..],
            other => std::slice::from_ref(other),
        });
        items.filter_map(|item| if let Item::Tensor(value) = item { Some(value.id()) } else { None })
    }
}
