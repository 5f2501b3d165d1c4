//! Rewrites that keep what a program computes.
//!
//! A program to be differentiated goes through [`simplify`] first, so that its backward pass is born in the
//! same layout and with the same fusions. Every program goes through [`optimise`] last.

mod attention;
mod idioms;
mod integer;
mod joins;
mod layers;
mod layout;
mod maps;
mod norms;
mod repeats;
mod rewrite;
mod schedule;
mod summaries;
mod widen;

use tenon_tensor::{Context, Result, admit};

pub use self::joins::read_parts;
pub use self::maps::fuse_elementwise;
use self::rewrite::rewrite;
pub use self::summaries::keep_summaries;
use crate::Program;

/// When a pass runs.
#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// Its result must still have a gradient.
    BeforeGradients,
    /// It need not.
    Final,
}

/// How a quantised model computes.
#[derive(Clone, Copy, PartialEq)]
enum Arithmetic {
    Floats,
    Integers,
}

/// Makes a program cheaper, and leaves it differentiable. Half-precision outputs become `float32`.
pub fn simplify(program: &Program) -> Result<Program> {
    rewrite(&rewrite_layers(program, Stage::BeforeGradients, Arithmetic::Floats)?, attention::guard_softmax)
}

/// Makes a program ready for a memory plan and a back end.
pub fn optimise(program: &Program) -> Result<Program> {
    finish(program, Arithmetic::Integers)
}

/// The same for a back end with no integer kernels: what lies between quantisers stays in floats.
pub fn optimise_in_floats(program: &Program) -> Result<Program> {
    finish(program, Arithmetic::Floats)
}

fn finish(program: &Program, arithmetic: Arithmetic) -> Result<Program> {
    let program = rewrite_layers(program, Stage::Final, arithmetic)?;
    Ok(schedule::schedule(&maps::fuse_floats(&program)))
}

/// Passes and kernels make tables along axes before there is a plan, whose refusal would come too late.
/// A tensor that is only large is left to the plan, which can tell what batch would fit.
fn admit_long_axes(program: &Program) -> Result<()> {
    const LONG: usize = 1 << 22;
    let made = program.instructions.iter().flat_map(|made| made.outputs.iter().map(move |&id| (made, id)));
    let long = made.map(|(made, id)| (made, &program.values[id].ty));
    let long = long.filter(|(_, ty)| ty.shape.iter().any(|&size| size > LONG));
    let Some((made, ty)) = long.max_by_key(|(_, ty)| ty.byte_len()) else { return Ok(()) };
    admit(ty.byte_len()).at(|| format!("{}: {ty}", made.origin.node))
}

fn rewrite_layers(program: &Program, stage: Stage, arithmetic: Arithmetic) -> Result<Program> {
    admit_long_axes(program)?;
    let program = widen::compute_halves_as_floats(program, stage)?;
    // These go first, as the transposes that they bring are to cancel with the exporter's.
    let program = rewrite(&program, |at| norms::recognise(at).or_else(|| attention::recognise(at)))?;
    let program = rewrite(&program, layout::sink_transposes)?;
    let program = rewrite(&program, |at| layout::drop_idle_transpose(at).or_else(|| idioms::recognise(at)))?;
    let program = if arithmetic == Arithmetic::Integers { integer::use_integers(program)? } else { program };
    let program = rewrite(&program, |at| {
        norms::absorb_affine(at).or_else(|| repeats::recognise(at)).or_else(|| layers::fuse(at, stage))
    })?;
    joins::convolve_parts(program)
}
