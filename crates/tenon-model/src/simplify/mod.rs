//! Rewriting the main graph as a smaller one that computes the same, and still trains.

mod branches;
mod constants;
mod convolutions;
mod redundant;
mod sizes;

use std::collections::HashMap;

use tenon_tensor::{Result, Tensor, TensorType};

use self::sizes::Types;
use crate::proto::{Graph, Node};
use crate::surgery::{Editor, Links};
use crate::{Model, ValueType};

/// Picks values from those whose types it is shown.
pub type Choice<'a> = dyn Fn(&HashMap<String, TensorType>) -> Vec<String> + 'a;

/// Knows what operators compute, which this crate doesn't.
pub trait Evaluator {
    /// The types of the main graph's tensors. A size is fixed only if no size of an input moves it.
    fn types(&self, model: &Model) -> Result<HashMap<String, ValueType>>;

    /// The contents of those that `choose` picks among the tensors that need no input.
    fn constants(&self, model: &Model, choose: &Choice) -> Result<HashMap<String, Tensor>>;
}

impl Model {
    /// A model with the same inputs, outputs and metadata, that computes the same with fewer nodes.
    pub fn simplify(&self, evaluator: &dyn Evaluator) -> Result<Self> {
        let mut model = self.pruned()?;
        let mut types = Types::of(&model, evaluator)?;
        // Each rewrite removes a node, so this ends.
        loop {
            let before = count_nodes(model.graph());
            model = model.rewritten(|editor| sizes::fold(editor, &types))?;
            model = model.rewritten(|editor| constants::fold(editor, &model, evaluator))?;
            if let Some(inlined) = branches::take_constant(&model)? {
                model = inlined.pruned()?;
                types = Types::of(&model, evaluator)?;
            }
            model = model.rewritten(redundant::join_views)?;
            model = model.rewritten(|editor| redundant::remove(editor, &types))?;
            model = model.fold_batch_norm(false)?.rewritten(convolutions::absorb)?;
            if count_nodes(model.graph()) >= before {
                return Ok(model);
            }
        }
    }

    fn rewritten(&self, rewrite: impl FnOnce(&mut Editor) -> Result<()>) -> Result<Self> {
        let links = Links::new(self.graph());
        let mut editor = Editor::new(self, &links);
        rewrite(&mut editor)?;
        editor.finish()?.pruned()
    }

    fn pruned(&self) -> Result<Self> {
        self.edited(|graph| {
            graph.prune(std::iter::empty());
            Ok(())
        })
    }
}

fn count_nodes(graph: &Graph) -> usize {
    graph.with_nested().into_iter().map(|graph| graph.nodes.len()).sum()
}

/// Whether a node is a standard one, without subgraphs, that gives the same for the same inputs.
fn is_pure(node: &Node) -> bool {
    let op = node.standard_op();
    let is_random = op.starts_with("Random") || matches!(op, "Bernoulli" | "Multinomial" | "Dropout");
    !op.is_empty() && !is_random && node.subgraphs().next().is_none()
}

/// Runtimes find their integer kernels by where these nodes stand, so each one stays.
fn is_quantisation(node: &Node) -> bool {
    node.op_type.to_lowercase().contains("quantize")
}
