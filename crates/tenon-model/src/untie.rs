//! Separating weights that are one in the file, but were never one in the network.

use std::collections::{HashMap, HashSet};

use tenon_tensor::Result;

use crate::Model;
use crate::names::Names;
use crate::proto::{Graph, TensorProto};
use crate::surgery::{Links, is_trainable};
use crate::weights::Stored;

impl Model {
    /// A model that computes the same, in which weights that only happened to be equal can move apart.
    ///
    /// - An initializer that an exporter merged behind Identity nodes gets a copy for each, named as its output.
    /// - Running statistics that have any other use get a copy for their node.
    /// - Constants of one name in several subgraphs get names of their own.
    ///
    /// A weight that several nodes name directly stays tied. Copies share their memory.
    pub fn untie(&self) -> Result<Self> {
        let mut names = Names::new(self.graph());
        let mut seen = HashSet::new();
        self.edited(|main| {
            main.visit_mut(&mut |graph| {
                rename_repeats(graph, &mut seen, &mut names);
                replace_identities(graph);
                copy_shared_statistics(graph, &mut names)
            })?;
            if self.proto().ir_version < 4 {
                main.list_initializers_as_inputs();
            }
            Ok(())
        })
    }
}

fn holds_floats(stored: Stored) -> bool {
    stored.ty().is_some_and(|ty| is_trainable(ty.dtype))
}

fn replace_identities(graph: &mut Graph) {
    let links = Links::new(graph);
    let mut sources: HashMap<&str, &TensorProto> = HashMap::new();
    sources.extend(graph.initializers.iter().map(|tensor| (tensor.name.as_str(), tensor)));
    sources.retain(|_, tensor| holds_floats(Stored::Dense(tensor)));
    let mut moved: HashMap<&str, usize> = HashMap::new();
    let mut copies = Vec::new();
    for node in
        graph.nodes.iter().rev().filter(|node| node.is("Identity") && !links.is_output(node.output(0)))
    {
        let Some(&tensor) = links.constant(node.input(0)).and_then(|found| sources.get(found.source)) else {
            continue;
        };
        // A value's last use keeps it.
        let gone = moved.entry(node.input(0)).or_default();
        if links.uses(node.input(0)) > *gone + 1 && is_alias(&links, node.input(0)) {
            *gone += 1;
            copies.push(TensorProto { name: node.output(0).into(), ..tensor.clone() });
        }
    }
    let copied: HashSet<&str> = copies.iter().map(|copy| copy.name.as_str()).collect();
    graph.nodes.retain(|node| !copied.contains(node.output(0)));
    graph.initializers.extend(copies.into_iter().rev());
}

/// Whether only Identity nodes lie between a constant and where it is stored.
fn is_alias(links: &Links, name: &str) -> bool {
    let mut makers = std::iter::successors(links.made_by(name), |node| links.made_by(node.input(0)));
    makers.all(|node| node.is("Identity"))
}

fn copy_shared_statistics(graph: &mut Graph, names: &mut Names) -> Result<()> {
    let links = Links::new(graph);
    let mut copies = Vec::new();
    for (index, node) in graph.nodes.iter().enumerate().filter(|(_, node)| node.is("BatchNormalization")) {
        for (slot, part) in [(3, "mean"), (4, "variance")] {
            if let Some(shared) = links.floats(node.input(slot)).filter(|found| !found.is_private) {
                let name = names.fresh(&format!("{}.running_{part}", node.output(0)));
                copies.push((index, slot, TensorProto::from_tensor(name, &shared.tensor()?)));
            }
        }
    }
    for (index, slot, copy) in copies {
        graph.nodes[index].set_input(slot, copy.name.clone());
        graph.initializers.push(copy);
    }
    Ok(())
}

fn rename_repeats(graph: &mut Graph, seen: &mut HashSet<String>, names: &mut Names) {
    let repeats = graph.stored().filter(|&(name, stored)| !seen.insert(name.into()) && holds_floats(stored));
    let renames: HashMap<String, String> =
        repeats.map(|(name, _)| (name.into(), names.fresh(name))).collect();
    if !renames.is_empty() {
        graph.rename(&renames);
    }
}
