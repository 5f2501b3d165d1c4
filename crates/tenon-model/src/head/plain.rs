//! A head whose scores reach the output as they are, which numbers and independent labels need.

use tenon_tensor::{DType, Result, Tensor, ensure};

use super::{ACTIVATIONS, MOVES, RESHAPES, Site};
use crate::Model;
use crate::surgery::{Editor, LayerKind, Links, transpose};

impl Model {
    /// The model with no activation after its head. With `sigmoid`, probabilities become independent ones.
    pub fn without_head_activations(&self, sigmoid: bool) -> Result<Self> {
        let links = Links::new(self.graph());
        let (site, mut editor) = (Site::find(&links)?, Editor::new(self, &links));
        let op = |index: usize| links.node(index).standard_op();
        let closing = site
            .after
            .iter()
            .find(|&&index| sigmoid && matches!(op(index), "Softmax" | "LogSoftmax" | "Sigmoid"));
        for index in site.after.iter().filter(|&&index| ACTIVATIONS.contains(&op(index))) {
            let node = &mut editor.graph.nodes[*index];
            node.op_type = if Some(index) == closing { "Sigmoid" } else { "Identity" }.into();
            node.attributes.clear();
            node.inputs.truncate(1);
        }
        editor.finish()
    }

    /// The model whose head gives `factor · score + offset` for each of its scores, given those pairs.
    pub fn with_head_rescaled(&self, changes: &[(f64, f64)]) -> Result<Self> {
        let links = Links::new(self.graph());
        let site = Site::find(&links)?;
        let (node, classes) = (links.node(site.layer.node()), site.layer.channels);
        ensure!(
            site.window == 1 && changes.len() == classes,
            Shape,
            "the head can't be rescaled for {} scores",
            changes.len()
        );
        let stored = site.layer.weight.constant.tensor()?;
        let has_rows = site.layer.kind == LayerKind::Conv || node.flag("transB");
        let rows =
            if has_rows { stored } else { transpose(&stored.reshape(&[site.inputs, classes])?, &[1, 0])? };
        let factor =
            |name: &str| node.attribute(name).and_then(|attribute| attribute.f).map_or(1.0, f64::from);
        let (alpha, beta) = (factor("alpha"), factor("beta"));
        let weights = rows.to_vec::<f64>()?.into_iter().enumerate();
        let weights = weights.map(|(at, weight)| alpha * weight * changes[at / site.inputs].0);
        let biases = site.bias.as_ref().map_or_else(|| Ok(vec![0.0; classes]), |bias| bias.read())?;
        let biases =
            biases.into_iter().zip(changes).map(|(bias, (factor, offset))| beta * bias * factor + offset);
        self.with_head_weights(
            &Tensor::from_numbers(DType::F64, &[classes, site.inputs], weights)?,
            &Tensor::from_numbers(DType::F64, &[classes], biases)?,
        )
    }
}

impl Site<'_> {
    pub(super) fn is_plain(&self, links: &Links) -> bool {
        let keeps_scale = |&index: &usize| {
            let op = links.node(index).standard_op();
            RESHAPES.contains(&op)
                || MOVES.contains(&op)
                || self.bias.as_ref().is_some_and(|bias| bias.node == index)
        };
        let node = links.node(self.layer.node());
        let has_odd_bias = self.bias.is_none() && !node.input(2).is_empty();
        node.is_standard() && !has_odd_bias && self.after.iter().all(keeps_scale)
    }
}
