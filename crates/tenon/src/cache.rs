//! A bounded cache of compiled programs.

use std::sync::Arc;

use tenon_tensor::Tensor;

/// Enough for the batch sizes and padded lengths of one job.
const CAPACITY: usize = 32;

/// The contents that some inputs must have, by position, for a program to hold.
pub(crate) type Conditions = Vec<(usize, Tensor)>;

/// Programs by key, the most recently used last.
pub(crate) struct Cache<K, V>(Vec<(K, Conditions, Arc<V>)>);

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K: PartialEq, V> Cache<K, V> {
    pub(crate) fn find(&mut self, key: &K, inputs: &[Tensor]) -> Option<Arc<V>> {
        let holds =
            |conditions: &Conditions| conditions.iter().all(|(at, tensor)| inputs.get(*at) == Some(tensor));
        let found = self.0.iter().rposition(|(own, conditions, _)| own == key && holds(conditions))?;
        self.0[found..].rotate_left(1);
        self.0.last().map(|(_, _, program)| program.clone())
    }

    pub(crate) fn insert(&mut self, key: K, conditions: Conditions, program: Arc<V>) {
        if self.0.len() == CAPACITY {
            self.0.remove(0);
        }
        self.0.push((key, conditions, program));
    }
}
