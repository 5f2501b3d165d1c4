//! The frame of every rewriting pass: build the program again, one instruction at a time.

use std::collections::HashMap;

use tenon_tensor::{Context, Result};

use crate::ops::Broadcast;
use crate::{Builder, Op, Program, Source, Value, ValueId};

/// One instruction, with its inputs as they stand in the new program.
pub(super) struct Site<'a, 'g> {
    pub(super) builder: &'g Builder<'g>,
    pub(super) op: &'a Op,
    pub(super) inputs: Vec<Value<'g>>,
    uses: &'a HashMap<ValueId, usize>,
}

/// A rule's answer: `None` keeps the instruction; a value replaces its one output.
pub(super) type Rewritten<'g> = Option<Result<Value<'g>>>;

impl<'g> Site<'_, 'g> {
    /// Whether this instruction is all that reads `value`, so that absorbing its producer repeats no work.
    pub(super) fn is_only_reader(&self, value: Value<'g>) -> bool {
        self.readers(value) == 1
    }

    /// How many times `value` is read.
    pub(super) fn readers(&self, value: Value<'g>) -> usize {
        self.uses.get(&value.id()).copied().unwrap_or(0)
    }

    /// The instruction again, on other inputs.
    pub(super) fn reapply(&self, inputs: &[Value<'g>]) -> Result<Value<'g>> {
        // The methods merge a movement with the one before it.
        match self.op {
            Op::Reshape(op) => inputs[0].reshape(&op.shape),
            Op::Transpose(op) => inputs[0].transpose(&op.order),
            Op::Broadcast(Broadcast { shape }) => inputs[0].broadcast(shape),
            op => self.builder.apply(op.clone(), inputs),
        }
    }
}

/// Copies `program`, giving `rule` the chance to replace each instruction that has one output.
pub(super) fn rewrite(
    program: &Program,
    rule: impl for<'g> Fn(&Site<'_, 'g>) -> Rewritten<'g>,
) -> Result<Program> {
    let builder = Builder::new();
    let (old_uses, mut uses) = (program.use_counts(), HashMap::new());
    let mut values = copy_leaves(program, &builder);
    for instruction in &program.instructions {
        builder.set_origin(instruction.origin.clone());
        let inputs = current(&values, &instruction.inputs);
        let at = Site { builder: &builder, op: &instruction.op, inputs, uses: &uses };
        let outputs = match instruction.outputs.len() {
            1 => rule(&at).unwrap_or_else(|| at.reapply(&at.inputs)).map(|value| vec![value]),
            _ => builder.emit(instruction.op.clone(), &at.inputs),
        };
        for (&id, value) in instruction.outputs.iter().zip(outputs.at(|| &instruction.origin.node)?) {
            *uses.entry(value.id()).or_default() += old_uses[id];
            values[id] = Some(value);
        }
    }
    Ok(builder.finish(&current(&values, &program.outputs)))
}

/// What stands for the old values `ids` in the new program.
fn current<'g>(values: &[Option<Value<'g>>], ids: &[ValueId]) -> Vec<Value<'g>> {
    let latest = |mut value: Value<'g>| {
        while let Some(&next) = value.builder().state.borrow().successors.get(&value.id()) {
            value = value.builder().value(next);
        }
        value
    };
    ids.iter().filter_map(|&id| values[id]).map(latest).collect()
}

/// The new value for each of `program`'s that no instruction makes.
pub(super) fn copy_leaves<'g>(program: &Program, builder: &'g Builder<'g>) -> Vec<Option<Value<'g>>> {
    let copies = program.values.iter().map(|info| match &info.source {
        Source::Input(position) => Some(builder.input(*position, info.ty.clone())),
        Source::Variable(slot) => Some(builder.variable(*slot, info.ty.clone())),
        Source::Constant(tensor) => Some(builder.constant(tensor.clone())),
        Source::Result(_) => None,
    });
    copies.collect()
}
