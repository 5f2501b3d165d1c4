//! The way out for what is no tensor arithmetic, such as decision trees and text.

use std::fmt;
use std::sync::Arc;

use tenon_tensor::{Result, Tensor, TensorType};

use super::Primitive;

/// The body of a [`Host`] primitive.
pub type HostFunction = dyn Fn(&[Tensor]) -> Result<Vec<Tensor>> + Send + Sync;

/// A Rust function whose outputs' types are known beforehand. No gradient flows through it.
#[derive(Clone)]
pub struct Host {
    /// What it returns.
    pub outputs: Vec<TensorType>,
    /// The function; two are equal only if they are the same allocation.
    pub function: Arc<HostFunction>,
}

impl Primitive for Host {
    fn infer(&self, _: &[&TensorType]) -> Result<Vec<TensorType>> {
        Ok(self.outputs.clone())
    }

    fn reference(&self, inputs: &[Tensor], outputs: &[TensorType]) -> Result<Vec<Tensor>> {
        let results = (self.function)(inputs)?;
        let as_declared = results.iter().map(Tensor::ty).eq(outputs);
        tenon_tensor::ensure!(as_declared, Internal, "a host function gave {results:?}, not {outputs:?}");
        Ok(results)
    }

    fn passes_gradient(&self) -> bool {
        false
    }
}

impl PartialEq for Host {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.function, &other.function)
    }
}

impl Eq for Host {}

impl std::hash::Hash for Host {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        Arc::as_ptr(&self.function).addr().hash(state);
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Host")
    }
}
