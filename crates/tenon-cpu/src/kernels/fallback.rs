//! The kernel for whatever has no tuned one.

use tenon_program::Op;
use tenon_tensor::{Buffer, Result, Tensor, TensorType, admit};

use super::{Kernel, Site};
use crate::call::Call;
use crate::workers::Workers;

/// Copies the operands out, runs the primitive's reference implementation, and copies the results in.
pub(super) struct Reference {
    op: Op,
    inputs: Vec<TensorType>,
    outputs: Vec<TensorType>,
}

impl Reference {
    pub(super) fn new(site: &Site<'_>) -> Self {
        let owned = |types: Vec<&TensorType>| types.into_iter().cloned().collect();
        Self { op: site.instruction.op.clone(), inputs: owned(site.inputs()), outputs: owned(site.outputs()) }
    }
}

impl Kernel for Reference {
    fn name(&self) -> &'static str {
        "reference"
    }

    fn run(&self, call: &Call<'_>, _: &mut Workers<'_>) -> Result<()> {
        // Reference code works on copies in 64 bits.
        admit(self.inputs.iter().chain(&self.outputs).map(|ty| ty.len() * size_of::<f64>()).sum())?;
        let mut outputs: Vec<&mut [u8]> = (0..self.outputs.len()).map(|index| call.output(index)).collect();
        let copy = |(index, ty): (usize, &TensorType)| {
            // Only an update's variables are in place here, each in the output of its own number.
            let bytes = call.input_unless_in_place(index).unwrap_or_else(|| outputs[index]);
            Tensor::from_bytes(ty.dtype, &ty.shape, Buffer::copy_of(bytes)?.into_bytes())
        };
        let inputs = self.inputs.iter().enumerate().map(copy).collect::<Result<Vec<_>>>()?;
        let results = self.op.primitive().reference(&inputs, &self.outputs)?;
        outputs.iter_mut().zip(results).for_each(|(output, result)| output.copy_from_slice(result.bytes()));
        Ok(())
    }
}
