//! Builds a small network in Rust, trains it to tell two spirals apart, and runs the result.
//!
//! `cargo run --release -p tenon --example spirals`

use tenon::nn::{self, Dense, Symbol};
use tenon::optim::{Adam, Optimizer};
use tenon::{DType, Dim, Model, Result, Session, Tensor, Trainer, TrainerOptions};

/// Points along two interleaved spirals, and the spiral of each. `offset` moves them along it.
fn spirals(count: usize, offset: f32) -> Result<(Tensor, Vec<i64>)> {
    let point = |index: usize| {
        let along = (index as f32 + offset) / count as f32;
        let (angle, radius) = (9.0 * along + std::f32::consts::PI * (index % 2) as f32, 0.3 + 2.0 * along);
        [radius * angle.cos(), radius * angle.sin()]
    };
    let points: Vec<f32> = (0..count).flat_map(point).collect();
    Ok((Tensor::new(&[count, 2], &points)?, (0..count as i64).map(|index| index % 2).collect()))
}

fn network() -> Result<Model> {
    let points = Symbol::input("points", DType::F32, &[Dim::Named("batch".into()), Dim::Fixed(2)])?;
    let hidden = (0..3).try_fold(points.clone(), |x, _| Dense::new(32).call(&x)?.gelu())?;
    nn::model(&[&points], &[("scores", &Dense::new(2).call(&hidden)?)], 0)
}

/// The share of unseen points that the trained network gets right.
fn train_and_test() -> Result<f64> {
    let mut options = TrainerOptions::default();
    options.optimizer = Optimizer::Adam(Adam::new(1e-2, 0.0));
    let mut trainer = Trainer::new(&network()?, &options)?;
    let (points, labels) = spirals(200, 0.0)?;
    let labels = Tensor::new(&[labels.len()], &labels)?;
    for _ in 0..400 {
        trainer.step(points.clone(), &labels)?;
    }

    let (points, labels) = spirals(200, 0.5)?;
    let outputs = Session::new(&trainer.model()?)?.run(points)?;
    let answers =
        outputs[0].tensor()?.as_slice::<f32>()?.chunks(2).map(|scores| i64::from(scores[1] > scores[0]));
    Ok(answers.zip(&labels).filter(|(answer, label)| answer == *label).count() as f64 / labels.len() as f64)
}

fn main() -> Result<()> {
    println!("{:.1}% of unseen points are right", 100.0 * train_and_test()?);
    Ok(())
}

#[test]
fn it_learns() {
    assert!(train_and_test().unwrap() > 0.95);
}
