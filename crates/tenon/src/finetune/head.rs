//! Fitting the head by itself, on the features of the frozen network.
//!
//! The problem is convex, so it is solved rather than trained: on standardised features, with a penalty on the
//! weights whose strength is chosen on a fifth of the samples.

use tenon_data::take_rows;
use tenon_model::Model;
use tenon_program::Builder;
use tenon_program::ops::MatMul;
use tenon_tensor::{DType, Result, Rng, Tensor, TensorType, ensure};

use super::{lbfgs, rows, targets};
use crate::Loss;
use crate::backend::Executable;
use crate::evaluate::Judge;
use crate::event::{Stage, Watch};
use crate::intake::Reader;
use crate::runtime::Runtime;
use crate::tap::Tap;

/// The squared lengths that a class's weights are expected to have, from the strongest penalty to the weakest.
const PRIORS: [f64; 5] = [0.5, 2.0, 8.0, 32.0, 128.0];

/// For too few samples to choose by.
const USUAL_PRIOR: f64 = 8.0;
const MIN_SAMPLES_TO_CHOOSE: usize = 100;

/// How many pictures give pixels, for masks.
const MAX_PICTURES: usize = 128;

const SOLVER_STEPS: usize = 50;

/// Bounds the memory that the features take.
const MAX_FEATURES: usize = 1 << 26;

/// The share of the mean variance that is added to each feature's, so that a rare one gets no huge weight.
const VARIANCE_FLOOR: f64 = 0.2;

/// The constant feature that stands for the bias. It is large, so that the bias settles as fast as the weights.
const ONE: f32 = 4.0;

/// `model` with its head fitted to a sample of what `reader` gives, which is for its part `fed`.
pub(super) fn fit(
    model: &Model,
    fed: &Model,
    judge: &Judge,
    reader: &Reader,
    seed: u64,
    watch: Watch,
) -> Result<Model> {
    let head = model.head()?;
    let has_masks = judge.goal.has_masks();
    let count = if has_masks {
        MAX_PICTURES
    } else {
        (10 * head.classes).max(4096).min(MAX_FEATURES / head.inputs.max(1))
    };
    let (reader, collect) =
        (reader.evenly(count, seed), if has_masks { rows::of_pixels } else { rows::of_samples });
    let (features, targets) = collect(fed, &head, judge, &reader, watch)?;
    ensure!(features.iter().all(|feature| feature.is_finite()), Diverged, "the model's features are NaN or infinite before any training";
        "check the data for NaNs, and that it is scaled as the model expects");
    let standard = Standard::of(&features, head.inputs);
    // Dice's coefficient is not convex.
    let loss = match head.classes {
        1 if has_masks => Loss::BinaryCrossEntropy,
        _ if has_masks => Loss::default(),
        _ => targets::rebalanced(judge.loss.clone().unwrap_or_default(), &targets)?,
    };
    let runtime = Runtime::new(model.clone(), judge.compute)?;
    let solver = Solver {
        runtime: &runtime,
        loss: &loss,
        shape: [head.classes, head.inputs + 1],
        total: reader.len(),
    };
    let solution = solver.solve(&standard.apply(features)?, &targets, watch)?;
    let (weight, mut bias) = standard.fold(&solution)?;
    let fitted = |bias: &[f32]| model.with_head_weights(&weight, &Tensor::new(&[head.classes], bias)?);

    // A Relu after the head, as in SqueezeNet, does nothing once every score is raised above zero.
    let is_rectified = model
        .graph()
        .nodes
        .iter()
        .any(|node| node.op_type.ends_with("Relu") && node.inputs.contains(&head.logits));
    if is_rectified && matches!(loss, Loss::CrossEntropy(_)) {
        let mut tap = Tap::new(
            &fed.with_head_weights(&weight, &Tensor::new(&[head.classes], &bias)?)?,
            vec![head.logits.clone()],
            judge.compute,
            |values, _| Ok(values.to_vec()),
        )?;
        let step = reader.randomly(1, seed).first()?;
        let least = tap.run(&step.feeds, &step.targets)?[0].to_vec::<f32>()?.into_iter().fold(0.0, f32::min);
        bias.iter_mut().for_each(|bias| *bias -= least);
    }
    fitted(&bias)
}

/// `model` with a head to start from, after a decoder that has never been trained and so has nothing to fit to.
///
/// Its weights are of full size, and its bias holds the classes' shares. From small weights and no bias, every
/// feature is drawn to the background, and is then dead where the objects are.
pub(super) fn seed(model: &Model, judge: &Judge, reader: &Reader, seed: u64, watch: Watch) -> Result<Model> {
    let (head, mut rng) = (model.head()?, Rng::new(&[seed]));
    let (_, classes) = rows::of_pixels(model, &head, judge, &reader.evenly(MAX_PICTURES / 4, seed), watch)?;
    let mut counts = vec![1.0f64; head.classes.max(2)];
    classes.to_vec::<usize>()?.into_iter().for_each(|class| counts[class] += 1.0);
    let bias = counts[counts.len() - head.classes..].iter().map(|count| (count / counts[0]).ln());
    let weights = (0..head.classes * head.inputs).map(|_| rng.normal() * (2.0 / head.inputs as f64).sqrt());
    model.with_head_weights(
        &Tensor::from_numbers(DType::F32, &[head.classes, head.inputs], weights)?,
        &Tensor::from_numbers(DType::F32, &[head.classes], bias)?,
    )
}

/// What centres the features and gives them about the same spread.
struct Standard {
    means: Vec<f64>,
    spreads: Vec<f64>,
}

impl Standard {
    fn of(features: &[f32], width: usize) -> Self {
        let samples = (features.len() / width) as f64;
        let mean_of = |term: &dyn Fn(usize, f64) -> f64| {
            let mut sums = vec![0.0; width];
            features
                .iter()
                .zip((0..width).cycle())
                .for_each(|(&value, at)| sums[at] += term(at, value.into()) / samples);
            sums
        };
        let means = mean_of(&|_, value| value);
        let variances = mean_of(&|at, value| (value - means[at]).powi(2));
        // A spread that is lost in the rounding of the mean is no signal.
        let floor = |(variance, mean): (&f64, &f64)| VARIANCE_FLOOR * variance + 1e-6 * mean * mean + 1e-8;
        let floor = variances.iter().zip(&means).map(floor).sum::<f64>() / width as f64;
        Self { spreads: variances.iter().map(|variance| (variance + floor).sqrt()).collect(), means }
    }

    /// The standardised rows, each followed by [`ONE`].
    fn apply(&self, features: Vec<f32>) -> Result<Tensor> {
        let width = self.means.len();
        let rows = features.chunks(width).flat_map(|row| {
            (0..width).map(|at| (f64::from(row[at]) - self.means[at]) / self.spreads[at]).chain([ONE.into()])
        });
        Tensor::from_numbers(DType::F32, &[features.len() / width, width + 1], rows)
    }

    /// The weight and bias that do on the features what `solution` does on the standardised ones.
    fn fold(&self, solution: &[f32]) -> Result<(Tensor, Vec<f32>)> {
        let (width, mut weights, mut biases) = (self.means.len(), Vec::new(), Vec::new());
        for row in solution.chunks(width + 1) {
            let scaled = (0..width).map(|at| f64::from(row[at]) / self.spreads[at]);
            let centre: f64 = scaled.clone().zip(&self.means).map(|(weight, mean)| weight * mean).sum();
            biases.push(row[width] * ONE - centre as f32);
            weights.extend(scaled);
        }
        Ok((Tensor::from_numbers(DType::F32, &[biases.len(), width], weights)?, biases))
    }
}

struct Solver<'a> {
    runtime: &'a Runtime,
    loss: &'a Loss,
    /// Of the weights, with the bias as their last column.
    shape: [usize; 2],
    /// For progress reports.
    total: Option<usize>,
}

/// Some samples, and the program that gives their loss and its gradient.
struct Problem {
    features: Tensor,
    targets: Tensor,
    executable: Executable,
}

impl Solver<'_> {
    fn solve(&self, features: &Tensor, targets: &Tensor, watch: Watch) -> Result<Vec<f32>> {
        let samples = features.shape()[0];
        let part = |is_held_out: bool| {
            let rows: Vec<_> = (0..samples).filter(|row| (row % 5 == 2) == is_held_out).collect();
            self.problem(take_rows(features, &rows)?, take_rows(targets, &rows)?)
        };
        let (mut weights, mut prior) = (vec![0.0; self.shape[0] * self.shape[1]], USUAL_PRIOR);
        if samples >= MIN_SAMPLES_TO_CHOOSE {
            let (rest, held_out, mut least) = (part(false)?, part(true)?, f64::INFINITY);
            for next in PRIORS {
                let trial = self.descend(&rest, weights.clone(), next, watch)?;
                let (loss, _) = self.run(&held_out, &trial)?;
                if loss >= least {
                    break;
                }
                (weights, prior, least) = (trial, next, loss);
            }
        }
        self.descend(&self.problem(features.clone(), targets.clone())?, weights, prior, watch)
    }

    fn problem(&self, features: Tensor, targets: Tensor) -> Result<Problem> {
        let builder = Builder::new();
        let weights = builder.input(2, TensorType::new(DType::F32, self.shape));
        let logits =
            builder.apply(MatMul::new(false, true), &[builder.input(0, features.ty().clone()), weights])?;
        let loss = self.loss.lower(logits, builder.input(1, targets.ty().clone()), 1)?.value;
        // These losses are means over the outputs too, while the penalty is a sum over them.
        let loss = if let Loss::CrossEntropy(_) = self.loss { loss } else { loss.mul(self.shape[0] as f64)? };
        let gradient = builder.gradients(&[(loss, builder.full(DType::F32, &[], 1.0)?)], &[weights])?[0];
        let results = [loss, crate::gradients::or_zeros(gradient, weights)?];
        Ok(Problem { features, targets, executable: self.runtime.compile(&builder.finish(&results))? })
    }

    fn run(&self, problem: &Problem, weights: &[f32]) -> Result<(f64, Vec<f32>)> {
        let inputs = [problem.features.clone(), problem.targets.clone(), Tensor::new(&self.shape, weights)?];
        let results = self.runtime.with_arena(|arena| problem.executable.run(arena, &inputs))?;
        Ok((results[0].to_vec::<f64>()?[0], results[1].as_slice()?.to_vec()))
    }

    fn descend(&self, problem: &Problem, start: Vec<f32>, prior: f64, watch: Watch) -> Result<Vec<f32>> {
        let columns = self.shape[1];
        let penalty = (columns as f64 / (prior * problem.features.shape()[0] as f64)) as f32;
        lbfgs::minimise(start, SOLVER_STEPS, |weights| {
            watch(Stage::Head.at(self.total.unwrap_or(1), self.total))?;
            let (mut loss, mut gradient) = self.run(problem, weights)?;
            for (row, slopes) in weights.chunks(columns).zip(gradient.chunks_mut(columns)) {
                for (weight, slope) in row[..columns - 1].iter().zip(slopes) {
                    loss += f64::from(penalty * weight * weight) / 2.0;
                    *slope += penalty * weight;
                }
            }
            Ok((loss, gradient))
        })
    }
}
