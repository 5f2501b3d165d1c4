//! Replacing an If whose condition is a constant by the branch that it takes.

use std::collections::HashMap;

use tenon_tensor::Result;

use crate::Model;
use crate::names::Names;
use crate::proto::{Graph, Node};
use crate::surgery::{Editor, Links};

/// `None` if the main graph has no such node.
pub(super) fn take_constant(model: &Model) -> Result<Option<Model>> {
    let links = Links::new(model.graph());
    let nodes = links.graph.nodes.iter().enumerate();
    let taken: Vec<_> =
        nodes.filter_map(|(index, node)| Some((index, taken_branch(node, &links)?))).collect();
    if taken.is_empty() {
        return Ok(None);
    }
    let mut definitions: HashMap<&str, usize> = HashMap::new();
    links.graph.all_names().into_iter().for_each(|name| *definitions.entry(name).or_default() += 1);
    let mut node_names = Names::default();
    links.graph.nodes.iter().for_each(|node| drop(node_names.fresh(&node.name)));

    let mut editor = Editor::new(model, &links);
    for (index, original) in taken {
        let repeated =
            original.defined().filter(|name| definitions.get(name).is_some_and(|&count| count > 1));
        let mut branch = original.clone();
        branch.rename(&repeated.map(|name| (name.into(), editor.names.fresh(name))).collect());
        for node in branch.nodes.iter_mut().filter(|node| !node.name.is_empty()) {
            node.name = node_names.fresh(&node.name);
        }
        let results =
            branch.outputs.iter().zip(&links.node(index).outputs).filter(|(_, name)| !name.is_empty());
        branch.nodes.extend(results.map(|(result, name)| Node::new("Identity", &[&result.name], &[name])));
        editor.remove_node(index);
        editor.graph.nodes.extend(branch.nodes);
        editor.graph.initializers.extend(branch.initializers);
        editor.graph.sparse_initializers.extend(branch.sparse_initializers);
    }
    editor.finish().map(Some)
}

fn taken_branch<'a>(node: &'a Node, links: &Links) -> Option<&'a Graph> {
    let [condition] = node.is("If").then(|| links.integers(node.input(0)))??[..] else { return None };
    let branch = node.attribute(if condition == 0 { "else_branch" } else { "then_branch" })?.g.as_ref()?;
    (branch.outputs.len() >= node.outputs.len()).then_some(branch)
}
