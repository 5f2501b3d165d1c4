//! What all calls of one layer share: its name and its weights.

use std::fmt;
use std::sync::{Arc, OnceLock};

use tenon_tensor::{Result, TensorType, ensure};

use super::Init;

pub(super) struct Layer {
    /// What it is called in messages and, with a number, in a model where it has no name.
    pub(super) kind: String,
    pub(super) name: Option<String>,
    /// The loaded model that it is, if it is one. Holding it keeps its address from being used again.
    pub(super) graft: Option<crate::Model>,
    /// Settled by the first call that succeeds.
    weights: OnceLock<Vec<Weight>>,
}

/// A weight, before it has values.
#[derive(Clone)]
pub(super) struct Weight {
    /// Follows the layer's name and a dot.
    pub(super) suffix: String,
    pub(super) ty: TensorType,
    pub(super) init: Init,
    /// How many inputs each output has, and how many outputs each input.
    pub(super) fans: (usize, usize),
}

impl Layer {
    pub(super) fn new(kind: &str) -> Arc<Self> {
        Self::named(kind, "")
    }

    pub(super) fn named(kind: &str, name: &str) -> Arc<Self> {
        Arc::new(Self {
            kind: kind.into(),
            name: (!name.is_empty()).then(|| name.into()),
            graft: None,
            weights: OnceLock::new(),
        })
    }

    pub(super) fn graft(model: &crate::Model) -> Arc<Self> {
        let name = Some(model.0.graph().name.clone()).filter(|name| !name.is_empty());
        Arc::new(Self { kind: "Model".into(), name, graft: Some(model.clone()), weights: OnceLock::new() })
    }

    pub(super) fn weights(&self) -> &[Weight] {
        self.weights.get().map_or(&[], Vec::as_slice)
    }

    /// Checks that a call needs the weights that the first one made.
    pub(super) fn settle(&self, needed: &[Weight]) -> Result<()> {
        for (own, needed) in self.weights.get_or_init(|| needed.into()).iter().zip(needed) {
            ensure!(
                own.ty == needed.ty,
                Shape, "its `{}` is {} from its first call, but this one needs {}", own.suffix, own.ty, needed.ty;
                "give a shared layer inputs of one width, or make another layer"
            );
        }
        Ok(())
    }
}

impl fmt::Display for Layer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.name {
            Some(name) => write!(f, "layer `{name}` ({})", self.kind),
            None => write!(f, "layer {}", self.kind),
        }
    }
}

/// The methods that set a layer's name and its options. Each makes a new layer, with weights of its own.
macro_rules! options {
    ($($(#[$doc:meta])+ $name:ident: $ty:ty,)*) => {
        /// Names the layer. Its weights are then `<name>.weight` and so on.
        #[must_use]
        pub fn named(mut self, name: &str) -> Self {
            self.layer = Layer::named(&self.layer.kind, name);
            self
        }

        $($(#[$doc])+
        #[must_use]
        pub fn $name(mut self, $name: $ty) -> Self {
            self.$name = $name.into();
            let name = self.layer.name.clone().unwrap_or_default();
            self.named(&name)
        })*
    };
}

pub(super) use options;
