//! Rewrites that keep what a program computes.
//!
//! A program to be differentiated goes through [`simplify`] first, so that its backward pass is born in the
//! same layout and with the same fusions. Every program goes through [`optimise`] last.

mod idioms;
mod layers;
mod layout;
mod maps;
mod rewrite;
mod schedule;
mod widen;

use tenon_tensor::Result;

use self::rewrite::rewrite;
use crate::Program;

/// When a pass runs.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Its result must still have a gradient.
    BeforeGradients,
    /// It need not.
    Final,
}

/// Makes a program cheaper, and leaves it differentiable. Half-precision outputs become `float32`.
pub fn simplify(program: &Program) -> Result<Program> {
    rewrite_layers(program, Stage::BeforeGradients)
}

/// Makes a program ready for a memory plan and a back end.
pub fn optimise(program: &Program) -> Result<Program> {
    let program = rewrite_layers(program, Stage::Final)?;
    Ok(schedule::schedule(&maps::fuse_elementwise(&program)))
}

fn rewrite_layers(program: &Program, stage: Stage) -> Result<Program> {
    let program = rewrite(&widen::compute_halves_as_floats(program, stage)?, layout::sink_transposes)?;
    let program = rewrite(&program, |at| layout::drop_idle_transpose(at).or_else(|| idioms::recognise(at)))?;
    rewrite(&program, |at| layers::fuse(at, stage))
}
