//! The trainer from Rust, on models small enough to follow by hand.

use tenon::data::Source;
use tenon::nn::{self, Dense, Symbol};
use tenon::optim::{Optimizer, Schedule, Sgd};
use tenon::{Backward, DType, Dim, Feeds, Fit, FitOptions, Loss, Milestone, Model, Result, Session, Tensor};
use tenon::{Trainer, TrainerOptions};

fn number(value: f64) -> Result<Tensor> {
    Tensor::from_numbers(DType::F32, &[1, 1], [value])
}

/// For an input of 0, each output is its own bias.
fn two_outputs() -> Result<Model> {
    let x = Symbol::input("x", DType::F32, &[Dim::Named("batch".into()), Dim::Fixed(1)])?;
    nn::model(&[&x], &[("a", &Dense::new(1).call(&x)?), ("b", &Dense::new(1).call(&x)?)], 0)
}

fn biases(model: &Model) -> Result<Vec<f64>> {
    let outputs = Session::new(model)?.run(number(0.0)?)?;
    outputs.iter().map(|output| Ok(output.tensor()?.to_vec::<f64>()?[0])).collect()
}

fn plain_sgd() -> TrainerOptions {
    let mut options = TrainerOptions::default();
    (options.loss, options.optimizer) = (Loss::Mse, Optimizer::Sgd(Sgd::new(0.1, 0.0)));
    options
}

fn assert_near(actual: &[f64], expected: &[f64]) {
    let is_near =
        actual.len() == expected.len() && actual.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-5);
    assert!(is_near, "{actual:?} is not {expected:?}");
}

#[test]
fn weighted_losses_are_clipped_together() -> Result<()> {
    let (model, mut options) = (two_outputs()?, plain_sgd());
    options.losses = Some(vec![("a".into(), Loss::Mse), ("b".into(), Loss::L1)]);
    (options.loss_weights, options.clip_norm) = (vec![("b".into(), 4.0)], Some(1.0));
    let (start, mut trainer) = (biases(&model)?, Trainer::new(&model, &options)?);
    let targets = [("b", number(start[1] - 2.0)?), ("a", number(start[0] + 1.5)?)];
    assert_near(&[trainer.step(number(0.0)?, targets)?], &[2.25 + 4.0 * 2.0]);
    assert_near(&[trainer.losses()[0].1, trainer.losses()[1].1], &[2.25, 2.0]);
    // The gradients are -3 and 4, with a norm of 5.
    assert_near(&biases(&trainer.model()?)?, &[start[0] + 0.06, start[1] - 0.08]);
    Ok(())
}

#[test]
fn a_pass_that_does_not_accumulate_leaves_nothing_to_update() -> Result<()> {
    let model = two_outputs()?;
    let (mut trainer, mut from) = (Trainer::new(&model, &plain_sgd())?, Backward::default());
    (from.targets, from.wrt, from.accumulate) = (Some(number(5.0)?.into()), vec!["x".into()], false);
    trainer.forward(number(0.0)?)?;
    assert_eq!(trainer.backward(&from)?.len(), 1);
    trainer.update()?;
    assert_near(&biases(&trainer.model()?)?, &biases(&model)?);
    Ok(())
}

#[test]
fn a_fit_follows_its_schedule_until_it_is_stopped() -> Result<()> {
    let (mut options, mut run) = (plain_sgd(), FitOptions::default());
    (options.schedule, run.epochs) = (Some(Schedule::StepDecay { every: 1, factor: 0.5 }), 10);
    let mut trainer = Trainer::new(&two_outputs()?, &options)?;
    let data = Source::from_batches(|| Ok((0..2).map(|_| Ok((Feeds::from(number(0.0)?), number(1.0)?)))));
    let (mut fit, mut rates) = (Fit::new(&mut trainer, data, &run, |_| Ok(()))?, Vec::new());
    while let Some(milestone) = fit.advance(&mut trainer, |_| Ok(()))? {
        if let Milestone::Step { step, lr, .. } = milestone {
            rates.push(lr);
            if step == 3 {
                fit.stop();
            }
        }
    }
    assert_near(&rates, &[0.1, 0.05, 0.025]);
    assert_eq!(fit.epochs().len(), 2);
    Ok(())
}
