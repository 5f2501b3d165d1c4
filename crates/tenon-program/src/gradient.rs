//! Reverse-mode differentiation. The rules sit beside their primitives.

use tenon_tensor::{Context, Result, ensure};

use crate::ops::Step;
use crate::{Builder, Origin, Phase, Value, ValueId};

impl Builder<'_> {
    /// Adds the backward pass, from `(value, its gradient)` pairs to `wrt`.
    ///
    /// A gradient is `None` where no seed depends on that value through floats.
    pub fn gradients<'g>(
        &'g self,
        seeds: &[(Value<'g>, Value<'g>)],
        wrt: &[Value<'g>],
    ) -> Result<Vec<Option<Value<'g>>>> {
        let active = self.reached_from(wrt, true);
        let mut gradients: Vec<Option<Value<'g>>> = vec![None; active.len()];
        let accumulate = |gradients: &mut [Option<Value<'g>>], id: ValueId, part: Value<'g>| -> Result<()> {
            let (ty, given) = (self.value(id).ty(), part.ty());
            ensure!(ty == given, Internal, "a {ty} value got a {given} gradient");
            gradients[id] = Some(gradients[id].map_or(Ok(part), |sum| sum.add(part))?);
            Ok(())
        };
        let forward_len = self.with_program(|program| program.instructions.len());
        for &(value, seed) in seeds.iter().filter(|(value, _)| active[value.id()]) {
            accumulate(&mut gradients, value.id(), seed)?;
        }
        for position in (0..forward_len).rev() {
            let instruction = self.with_program(|program| program.instructions[position].clone());
            let output_gradients: Vec<_> = instruction.outputs.iter().map(|&id| gradients[id]).collect();
            if output_gradients.iter().all(Option::is_none)
                || !instruction.inputs.iter().any(|&id| active[id])
            {
                continue;
            }
            let node = instruction.origin.node;
            self.set_origin(Origin { node: node.clone(), phase: Phase::Backward });
            let values = |ids: &[ValueId]| ids.iter().map(|&id| self.value(id)).collect();
            let (inputs, outputs) = (values(&instruction.inputs), values(&instruction.outputs));
            let step = Step { builder: self, inputs, outputs, gradients: output_gradients };
            let parts = instruction.op.primitive().gradient(&step).at(|| &node)?;
            for (&id, part) in instruction.inputs.iter().zip(parts).filter(|&(&id, _)| active[id]) {
                part.map_or(Ok(()), |part| accumulate(&mut gradients, id, part)).at(|| &node)?;
            }
        }
        Ok(wrt.iter().map(|value| gradients[value.id()]).collect())
    }

    /// The node where the path from `value` to `targets` stops being differentiable.
    pub fn gradient_blocker(&self, value: Value<'_>, targets: &[Value<'_>]) -> Option<String> {
        let (active, reached) = (self.reached_from(&[value], true), self.reached_from(&[value], false));
        self.with_program(|program| {
            targets.iter().find(|target| reached[target.id()] && !active[target.id()])?;
            let blocker = program.instructions.iter().rev().find(|instruction| {
                instruction.inputs.iter().any(|&id| active[id])
                    && instruction.outputs.iter().any(|&id| !active[id])
            });
            blocker.map(|instruction| instruction.origin.node.to_string())
        })
    }

    /// Which values depend on `roots`; with `smoothly`, only along paths that carry a gradient.
    fn reached_from(&self, roots: &[Value<'_>], smoothly: bool) -> Vec<bool> {
        self.with_program(|program| {
            let mut reached = vec![false; program.values.len()];
            roots.iter().for_each(|root| reached[root.id()] = true);
            for instruction in &program.instructions {
                let passes = !smoothly || instruction.op.primitive().passes_gradient();
                if passes && instruction.inputs.iter().any(|&id| reached[id]) {
                    for &id in &instruction.outputs {
                        reached[id] |= !smoothly || program.values[id].ty.dtype.is_float();
                    }
                }
            }
            reached
        })
    }
}
