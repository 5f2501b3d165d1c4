//! The activation that turns a model's scores into probabilities.

use crate::Model;
use crate::surgery::Links;

/// Which function closes a model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClosingKind {
    /// Probabilities that sum to one.
    Softmax,
    /// Their logarithms.
    LogSoftmax,
    /// Independent probabilities.
    Sigmoid,
}

/// An activation that makes one of a model's outputs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Closing {
    /// Which function it is.
    pub kind: ClosingKind,
    /// The value that enters it.
    pub logits: String,
}

impl Model {
    /// The activation that makes `output`, looking through nodes that keep the elements and their order.
    pub fn closing_activation(&self, output: &str) -> Option<Closing> {
        let links = Links::new(self.graph());
        let mut node = links.made_by(output)?;
        let mut is_logarithm = false;
        let kind = loop {
            match (node.standard_op(), is_logarithm) {
                ("Softmax", false) => break ClosingKind::Softmax,
                ("Softmax", true) | ("LogSoftmax", false) => break ClosingKind::LogSoftmax,
                ("Sigmoid", false) => break ClosingKind::Sigmoid,
                ("Log", false) => is_logarithm = true,
                ("Identity" | "Cast" | "Reshape" | "Flatten" | "Squeeze" | "Unsqueeze", _) => {}
                ("QuantizeLinear" | "DequantizeLinear", _) => {}
                _ => return None,
            }
            node = links.made_by(node.input(0))?;
        };
        Some(Closing { kind, logits: node.input(0).into() })
    }
}
