//! Work that a node does in Rust: tables that it builds once, and functions that run with the program.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use tenon_program::Value;
use tenon_program::ops::Host;
use tenon_tensor::{Result, Tensor, TensorType};

use crate::node::Node;

type Table = Arc<dyn Any + Send + Sync>;

/// What nodes have built from their attributes, by each node's address.
#[derive(Default)]
pub(crate) struct Prepared(Mutex<HashMap<(usize, TypeId), Table>>);

impl<'g> Node<'g> {
    /// What `build` makes of the attributes alone. Later lowerings of this node get the same one.
    pub(crate) fn prepared<T: Any + Send + Sync>(
        &self,
        build: impl FnOnce(&Self) -> Result<T>,
    ) -> Result<Arc<T>> {
        // Each call of a function may give other attributes.
        if self.proto.attributes.iter().any(|attribute| !attribute.ref_attr_name.is_empty()) {
            return build(self).map(Arc::new);
        }
        let tables = || self.engine.lowerer.prepared.0.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (std::ptr::from_ref(self.proto).addr(), TypeId::of::<T>());
        if let Some(table) = tables().get(&key).and_then(|table| table.clone().downcast().ok()) {
            return Ok(table);
        }
        let table = Arc::new(build(self)?);
        tables().insert(key, table.clone());
        Ok(table)
    }

    /// `function` of `input`, which gives a tensor of type `output`. It passes no gradient.
    pub(crate) fn host(
        &self,
        input: Value<'g>,
        output: TensorType,
        function: impl Fn(&Tensor, &TensorType) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Result<Value<'g>> {
        let outputs = vec![output.clone()];
        let function = Arc::new(move |inputs: &[Tensor]| Ok(vec![function(&inputs[0], &output)?]));
        self.builder().apply(Host { outputs, function }, &[input])
    }
}
