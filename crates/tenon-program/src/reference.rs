//! Running a program with each primitive's plain implementation.

use tenon_tensor::{Context, Result, Tensor, error};

use crate::{Program, Source, ValueId};

/// Runs `program`, and applies its updates to `variables`.
pub fn run(program: &Program, inputs: &[Tensor], variables: &mut [Tensor]) -> Result<Vec<Tensor>> {
    let leaves = program.values.iter().map(|info| match &info.source {
        Source::Input(position) => inputs.get(*position).cloned(),
        Source::Variable(slot) => variables.get(*slot).cloned(),
        Source::Constant(tensor) => Some(tensor.clone()),
        Source::Result(_) => None,
    });
    let mut values: Vec<_> = leaves.collect();
    let mut uses = program.use_counts();
    let mut read = |values: &mut [Option<Tensor>], ids: &[ValueId]| -> Result<Vec<Tensor>> {
        let read_one = |&id: &ValueId| {
            uses[id] -= 1;
            let tensor = if uses[id] == 0 { values[id].take() } else { values[id].clone() };
            let ty = &program.values[id].ty;
            tensor
                .filter(|tensor| tensor.ty() == ty)
                .ok_or_else(|| error!(Internal, "a {ty} value is missing"))
        };
        ids.iter().map(read_one).collect()
    };
    for instruction in &program.instructions {
        let arguments = read(&mut values, &instruction.inputs)?;
        let types: Vec<_> = program.types(&instruction.outputs).into_iter().cloned().collect();
        let results =
            instruction.op.primitive().reference(&arguments, &types).at(|| &instruction.origin.node)?;
        for (&id, result) in instruction.inputs.iter().zip(&results).take(instruction.op.updated_variables())
        {
            if let Source::Variable(slot) = program.values[id].source {
                variables[slot] = result.clone();
            }
        }
        instruction.outputs.iter().zip(results).for_each(|(&id, result)| values[id] = Some(result));
    }
    read(&mut values, &program.outputs)
}
