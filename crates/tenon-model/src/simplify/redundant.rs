//! Nodes that change nothing, or that repeat or undo another.

use std::collections::{HashMap, HashSet};

use prost::Message;
use tenon_tensor::Result;
use tenon_tensor::shape::permute;

use super::{Types, is_pure, is_quantisation};
use crate::Dim;
use crate::proto::{Node, TensorProto};
use crate::surgery::{Editor, Links, permutation};

/// Makes a Transpose or a Reshape that follows another read from where that one does.
pub(super) fn join_views(editor: &mut Editor) -> Result<()> {
    let links = editor.links;
    for (index, node) in links.graph.nodes.iter().enumerate() {
        // A weight's views are left to be folded, or to show that it is tied.
        let Some(earlier) = links.maker(node.input(0)).filter(|_| links.constant(node.input(0)).is_none())
        else {
            continue;
        };
        let (earlier, is_sole) = (editor.graph.nodes[earlier].clone(), links.uses(node.input(0)) == 1);
        let joined = &mut editor.graph.nodes[index];
        match (earlier.standard_op(), node.standard_op()) {
            ("Transpose", "Transpose") => match compose(&earlier, node) {
                Some(order) if order.is_sorted() => {
                    (joined.op_type, joined.attributes) = ("Identity".into(), Vec::new())
                }
                Some(order) if is_sole => {
                    joined.set("perm", order.iter().map(|&axis| axis as i64).collect::<Vec<_>>())
                }
                _ => continue,
            },
            // A zero would copy a size from the earlier result.
            ("Flatten" | "Reshape" | "Squeeze" | "Unsqueeze", "Reshape")
                if links.list(node, "shape", 1).is_some_and(|sizes| !sizes.contains(&0)) => {}
            _ => continue,
        }
        joined.set_input(0, earlier.input(0).into());
    }
    Ok(())
}

/// The order of axes after both. Two that merely reverse them cancel at any rank.
fn compose(first: &Node, second: &Node) -> Option<Vec<usize>> {
    let rank = first.attribute("perm").or(second.attribute("perm")).map_or(0, |perm| perm.ints.len());
    Some(permute(&permutation(first, rank)?, &permutation(second, rank)?))
}

/// Removes the nodes whose results already exist under other names.
pub(super) fn remove(editor: &mut Editor, types: &Types) -> Result<()> {
    let links = editor.links;
    let inner =
        links.graph.nodes.iter().filter(|node| node.subgraphs().next().is_some()).flat_map(Node::reads);
    // These values keep their names.
    let pinned: HashSet<&str> =
        inner.chain(links.graph.outputs.iter().map(|output| output.name.as_str())).collect();
    let mut aliases = equal_constants(&links.graph.initializers);
    let (mut seen, mut renames) = (HashMap::new(), HashMap::new());
    for (index, original) in links.graph.nodes.iter().enumerate() {
        let node = &mut editor.graph.nodes[index];
        for input in &mut node.inputs {
            aliases.get(input.as_str()).inspect(|source| input.clone_from(source));
        }
        let sources = if changes_nothing(original, links, types) {
            vec![node.input(0).to_owned()]
        } else if is_pure(node) && !is_quantisation(node) && !node.is("Constant") {
            match *seen.entry(signature(node)).or_insert(index) {
                first if first == index => continue,
                first => links.node(first).made().map(String::from).collect(),
            }
        } else {
            continue;
        };
        let pairs: Vec<(&str, String)> = original.made().zip(sources).collect();
        let can_rename = |source: &str| {
            links.maker(source).is_some() && !pinned.contains(source) && !renames.contains_key(source)
        };
        if pairs.iter().all(|(name, source)| !pinned.contains(name) || can_rename(source)) {
            for (name, source) in pairs {
                renames.extend(pinned.contains(name).then(|| (source.clone(), name.to_owned())));
                aliases.insert(name, source);
            }
            editor.remove_node(index);
        }
    }
    editor.graph.value_info.retain(|info| !renames.contains_key(&info.name));
    editor.graph.rename(&renames);
    Ok(())
}

/// What two nodes that give the same results have in common.
fn signature(node: &Node) -> Vec<u8> {
    let outputs = node.outputs.iter().map(|name| name.is_empty().to_string()).collect();
    let mut attributes = node.attributes.clone();
    attributes.sort_by(|a, b| a.name.cmp(&b.name));
    let (op_type, inputs) = (node.op_type.clone(), node.inputs.clone());
    Node { op_type, inputs, outputs, attributes, ..Node::default() }.encode_to_vec()
}

/// For each short list of integers, the first that equals it. Floats may be trained apart, so they stay.
fn equal_constants(initializers: &[TensorProto]) -> HashMap<&str, String> {
    let mut first = HashMap::new();
    let alias = |stored: &'_ TensorProto| {
        let is_short = stored.shape().ok()?.iter().product::<usize>() <= 64;
        let tensor = (is_short && stored.dtype()?.is_integer()).then(|| stored.to_tensor().ok())??;
        let key = (tensor.dtype(), tensor.shape().to_vec(), tensor.bytes().clone());
        Some(first.entry(key).or_insert(stored.name.clone()).clone())
    };
    let sources = initializers.iter().map(alias);
    initializers
        .iter()
        .zip(sources)
        .filter_map(|(stored, source)| Some((stored.name.as_str(), source?)))
        .collect()
}

fn changes_nothing(node: &Node, links: &Links, types: &Types) -> bool {
    let (input, output) = (node.input(0), node.output(0));
    let keeps_shape = |most_unknown: usize| {
        let dims = types.dims(input).filter(|&dims| Some(dims) == types.dims(output));
        dims.is_some_and(|dims| dims.iter().filter(|dim| **dim == Dim::Unknown).count() <= most_unknown)
    };
    match node.standard_op() {
        _ if input.is_empty() || node.outputs.len() != 1 => false,
        // It tells a trainer that equal weights are not tied.
        "Identity" => links.uses(input) == 1 || links.floats(input).is_none(),
        "Cast" | "CastLike" => types.dtype(input).is_some_and(|dtype| Some(dtype) == types.dtype(output)),
        // The count of elements stays, which settles one size.
        "Flatten" | "Reshape" => keeps_shape(1),
        "Expand" => keeps_shape(0),
        "Concat" => node.inputs.len() == 1,
        "Pad" => links.list(node, "pads", 1).is_some_and(|pads| pads.iter().all(|&pad| pad == 0)),
        "Transpose" => node.attribute("perm").is_some_and(|perm| perm.ints.is_sorted()),
        _ => false,
    }
}
