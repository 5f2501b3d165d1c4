//! Fused element-wise arithmetic.

use tenon_tensor::{Result, Tensor, TensorType, error};

use super::{Broadcast, Elementwise, Primitive};

/// Element-wise steps done in one pass over memory. The inputs broadcast to `shape`.
///
/// Values are numbered: first the inputs, then each step's result. The last one is the output.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Map {
    /// The shape of the output.
    pub shape: Vec<usize>,
    /// What is done to each element.
    pub steps: Vec<MapStep>,
}

/// One step of a [`Map`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MapStep {
    /// The function.
    pub op: Elementwise,
    /// The numbers of the values that it takes.
    pub operands: Vec<usize>,
}

impl Map {
    /// The result of the last step, where `apply` computes each step from its operands.
    fn fold<T: Clone>(
        &self,
        mut values: Vec<T>,
        apply: impl Fn(Elementwise, Vec<T>) -> Result<Vec<T>>,
    ) -> Result<Vec<T>> {
        for step in &self.steps {
            let operands =
                step.operands.iter().map(|&number| values.get(number).cloned()).collect::<Option<_>>();
            values.extend(apply(
                step.op,
                operands.ok_or_else(|| error!(Internal, "a fused step is out of order"))?,
            )?);
        }
        Ok(values.pop().into_iter().collect())
    }

    fn broadcast(&self) -> Broadcast {
        Broadcast { shape: self.shape.clone() }
    }
}

impl Primitive for Map {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let whole = inputs.iter().map(|&ty| self.broadcast().infer(&[ty])).collect::<Result<Vec<_>>>()?;
        self.fold(whole.concat(), |op, operands| op.infer(&operands.iter().collect::<Vec<_>>()))
    }

    fn reference(&self, inputs: &[Tensor], _: &[TensorType]) -> Result<Vec<Tensor>> {
        let apply = |op: &dyn Primitive, operands: &[Tensor]| {
            op.reference(operands, &op.infer(&operands.iter().map(Tensor::ty).collect::<Vec<_>>())?)
        };
        let whole =
            inputs.chunks(1).map(|input| apply(&self.broadcast(), input)).collect::<Result<Vec<_>>>()?;
        self.fold(whole.concat(), |op, operands| apply(&op, &operands))
    }
}
