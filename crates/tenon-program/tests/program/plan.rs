//! The planner saves memory, and the checker catches plans that are wrong.

use tenon_program::ops::Update;
use tenon_program::plan::{Needs, Place, check, plan};
use tenon_program::{Builder, Program, Value};
use tenon_tensor::{DType, Result, Rng, TensorType};

const BYTES: usize = 1024;

fn vector() -> TensorType {
    TensorType::new(DType::F32, [BYTES / 4])
}

fn needs(program: &Program, may_overwrite: &[usize]) -> Vec<Needs> {
    vec![Needs { scratch: 0, may_overwrite: may_overwrite.into() }; program.instructions.len()]
}

#[test]
fn a_chain_takes_two_buffers_or_one_in_place() -> Result<()> {
    // The longer chain is packed by the method for large programs.
    for len in [10, 5000] {
        let builder = Builder::new();
        let program = builder.finish(&[(0..len).try_fold(builder.input(0, vector()), |x, _| x.exp())?]);
        assert_eq!(plan(&program, &needs(&program, &[]))?.arena, 2 * BYTES);
        assert_eq!(plan(&program, &needs(&program, &[0]))?.arena, BYTES);
    }
    Ok(())
}

#[test]
fn random_programs_get_plans_that_the_checker_accepts() -> Result<()> {
    for (seed, len) in (0..40).zip([30, 300, 30, 30, 30, 30, 30, 9000].into_iter().cycle()) {
        let (builder, mut rng) = (Builder::new(), Rng::new(&[seed]));
        let mut values = vec![builder.input(0, vector())];
        for _ in 0..len {
            let [a, b] = [0; 2].map(|_| values[values.len() - 1 - rng.below(values.len().min(20))]);
            let part = rng.below(a.len().min(b.len())) + 1;
            values.push(match rng.below(3) {
                0 => Value::concat(&[a.narrow(0, 0, part)?, values[0], b.narrow(0, 0, 1)?], 0)?,
                1 => a.unsqueeze(0)?.exp()?.flatten()?,
                _ => a.narrow(0, 0, part)?.add(b.narrow(0, 0, part)?)?,
            });
        }
        let program = builder.finish(&values.into_iter().step_by(7).collect::<Vec<_>>());
        let needs = program
            .instructions
            .iter()
            .map(|_| Needs { scratch: rng.below(500), may_overwrite: vec![0; rng.below(2)] });
        // It runs the checker itself.
        assert!(plan(&program, &needs.collect::<Vec<_>>())?.arena >= BYTES);
    }
    Ok(())
}

#[test]
fn the_checker_refuses_every_overlap_of_live_values() -> Result<()> {
    let builder = Builder::new();
    let first = builder.input(0, vector()).exp()?;
    let program = builder.finish(&[first.tanh()?.neg()?.add(first)?]);
    let (needs, results) =
        (needs(&program, &[]), program.instructions.iter().map(|instruction| instruction.outputs[0]));
    let (good, results) = (plan(&program, &needs)?, results.collect::<Vec<_>>());
    let Place::Arena(kept) = good.places[results[0]] else { panic!("a result is outside the arena") };
    for (&moved, offset) in
        results[1..].iter().flat_map(|id| [kept, kept + 64, good.arena, 1].map(|offset| (id, offset)))
    {
        let mut bad = good.clone();
        bad.places[moved] = Place::Arena(offset);
        assert!(check(&program, &needs, &bad).is_err(), "value {moved} at {offset}");
    }
    Ok(())
}

#[test]
fn a_variable_is_updated_only_after_its_last_read() -> Result<()> {
    let builder = Builder::new();
    let (variable, settings) =
        (builder.variable(0, vector()), builder.numbers(DType::F64, &[2], [1.0, 1.0])?);
    builder.emit(Update::Blend, &[variable, builder.input(0, vector()), settings])?;
    let early = builder.finish(&[variable.unsqueeze(0)?.exp()?]);
    assert!(plan(&early, &needs(&early, &[])).is_err());
    let scheduled = tenon_program::passes::optimise(&early)?;
    assert!(plan(&scheduled, &needs(&scheduled, &[])).is_ok());
    Ok(())
}
