//! Computing, once, what depends on no input.

use std::collections::{HashMap, HashSet};

use tenon_tensor::{Result, Tensor, TensorType};

use super::{Evaluator, is_pure, is_quantisation};
use crate::Model;
use crate::proto::{Node, TensorProto};
use crate::surgery::{Editor, Links};

/// By how many bytes folding one node may grow the file.
const ALLOWANCE: usize = 8192;

pub(super) fn fold(editor: &mut Editor, model: &Model, evaluator: &dyn Evaluator) -> Result<()> {
    let links = editor.links;
    let parameters = model.parameters();
    let choose = |types: &HashMap<String, TensorType>| {
        let folded =
            foldable(links, parameters.iter().map(|parameter| parameter.name.as_str()).collect(), types);
        // What only folded nodes read need not be kept.
        let is_needed =
            |name: &str| links.is_output(name) || links.readers(name).iter().any(|at| !folded.contains(at));
        let nodes = links.graph.nodes.iter().enumerate();
        let last = nodes.filter(|(index, node)| folded.contains(index) && node.made().any(is_needed));
        last.flat_map(|(_, node)| node.made()).map(String::from).collect()
    };
    let values = evaluator.constants(model, &choose)?;
    for (index, node) in links.graph.nodes.iter().enumerate() {
        if let Some(tensors) = node.made().map(|name| values.get(name)).collect::<Option<Vec<_>>>() {
            replace(editor, index, &tensors);
        }
    }
    Ok(())
}

/// Stores a tensor for each output of the node at `index`, in its stead.
pub(super) fn replace(editor: &mut Editor, index: usize, tensors: &[&Tensor]) {
    let stored = editor.links.node(index).made().zip(tensors);
    editor.graph.initializers.extend(stored.map(|(name, tensor)| TensorProto::from_tensor(name, tensor)));
    editor.remove_node(index);
}

/// The nodes whose results can be stored, without a larger file and without parting tied weights.
fn foldable<'a>(
    links: &Links<'a>,
    mut trained: HashSet<&'a str>,
    types: &HashMap<String, TensorType>,
) -> HashSet<usize> {
    let dense = links.graph.initializers.iter().map(|tensor| tensor.name.as_str());
    let (mut constant, mut folded): (HashSet<&str>, _) = (dense.collect(), HashSet::new());
    let bytes = |name: &str| types.get(name).map(TensorType::byte_len);
    for (index, node) in links.graph.nodes.iter().enumerate() {
        let reads = node.reads();
        if !is_pure(node) || is_quantisation(node) || !reads.iter().all(|name| constant.contains(name)) {
            continue;
        }
        let Some(made) = node.made().try_fold(0usize, |sum, name| sum.checked_add(bytes(name)?)) else {
            continue;
        };
        let (own, shared): (Vec<&str>, Vec<&str>) = reads.iter().partition(|name| links.uses(name) == 1);
        let freed = own.into_iter().filter_map(bytes).fold(ALLOWANCE, usize::saturating_add);
        // Behind an Identity, weights are equal rather than tied.
        let unties = !node.is("Identity") && shared.iter().any(|name| trained.contains(name));
        if is_dense_constant(node) || made <= freed && !unties {
            if reads.iter().any(|name| trained.contains(name)) {
                trained.extend(node.made());
            }
            constant.extend(node.made());
            folded.insert(index);
        }
    }
    folded
}

fn is_dense_constant(node: &Node) -> bool {
    node.is("Constant") && node.attribute("sparse_value").is_none()
}
