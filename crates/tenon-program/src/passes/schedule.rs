//! Puts instructions in the order that they run in.

use crate::{Op, Phase, Program};

/// Orders by phase, and moves each update to the first place where it is safe, so its gradient dies early.
pub(super) fn schedule(program: &Program) -> Program {
    let mut instructions = program.instructions.clone();
    // An instruction runs no later than the first phase that reads its result.
    let mut needed_by = vec![Phase::Backward; program.values.len()];
    for instruction in instructions.iter_mut().rev() {
        let phase =
            instruction.outputs.iter().map(|&id| needed_by[id]).fold(instruction.origin.phase, Phase::min);
        instruction.origin.phase = phase;
        instruction.inputs.iter().for_each(|&id| needed_by[id] = needed_by[id].min(phase));
    }
    instructions.sort_by_key(|instruction| instruction.origin.phase);

    let (updates, others): (Vec<_>, Vec<_>) =
        instructions.into_iter().partition(|i| i.op.updated_variables() > 0);
    // Places count from 1, so that 0 is before everything. A reshape shares its input's memory.
    let mut memory: Vec<_> = (0..program.values.len()).collect();
    let (mut made_at, mut last_read_at) = (vec![0; memory.len()], vec![0; memory.len()]);
    for (instruction, place) in others.iter().zip(1..) {
        if let Op::Reshape(_) = instruction.op {
            memory[instruction.outputs[0]] = memory[instruction.inputs[0]];
        }
        instruction.inputs.iter().for_each(|&id| last_read_at[memory[id]] = place);
        instruction.outputs.iter().for_each(|&id| made_at[id] = place);
    }
    let mut placed = Vec::new();
    for mut update in updates {
        let phase_start = others.partition_point(|other| other.origin.phase < update.origin.phase);
        let overwritten = update.inputs[..update.op.updated_variables()].iter().map(|&id| last_read_at[id]);
        let place =
            update.inputs.iter().map(|&id| made_at[id]).chain(overwritten).fold(phase_start, usize::max);
        if let Some(before) = place.checked_sub(1) {
            update.origin.phase = update.origin.phase.max(others[before].origin.phase);
        }
        placed.push(((place, 1), update));
    }
    placed.extend(others.into_iter().zip(1..).map(|(other, place)| ((place, 0), other)));
    placed.sort_by_key(|(place, instruction)| (*place, instruction.origin.phase));
    let ordered = placed.into_iter().map(|(_, instruction)| instruction).collect();
    program.assemble(ordered, &program.outputs, |id| program.values[id].clone())
}
