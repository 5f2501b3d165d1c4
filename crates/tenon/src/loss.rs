//! Losses, written in primitives, so that they fuse with the model and differentiate like it.

use std::str::FromStr;

use tenon_data::IGNORED;
use tenon_program::ops::{Elementwise, Unary};
use tenon_program::{Op, Value};
use tenon_tensor::shape::resolve_axis;
use tenon_tensor::{DType, Error, Result, Tensor, bail, ensure};

/// How far a model's output is from its targets. Each is a mean over the batch.
///
/// A closing Softmax, LogSoftmax or Sigmoid is seen through, so a model may end in one or not. To all but
/// `Mse` and `L1`, a target of -100 counts for nothing, as masks use it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Loss {
    /// For one class out of several. Targets are class numbers, or probabilities of the output's shape.
    CrossEntropy(CrossEntropy),
    /// For independent yes-or-no outputs. Targets lie between 0 and 1.
    BinaryCrossEntropy,
    /// The mean squared difference.
    Mse,
    /// The mean absolute difference.
    L1,
    /// One less the overlap of each class with its mask. Targets are class numbers, or masks of the output's shape.
    Dice,
    /// The sum of those two, with which small objects are learnt as fast as large ones. One score is for two classes.
    CrossEntropyAndDice,
}

/// The settings of [`Loss::CrossEntropy`], which mean what PyTorch's do.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct CrossEntropy {
    /// A weight for each class.
    pub class_weights: Option<Vec<f32>>,
    /// The share of each target that is spread over all classes.
    pub label_smoothing: f64,
    /// A target that counts for nothing, such as padding, in place of -100.
    pub ignore_index: Option<i64>,
}

impl Default for Loss {
    fn default() -> Self {
        Self::CrossEntropy(CrossEntropy::default())
    }
}

impl FromStr for Loss {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name {
            "cross_entropy" => Self::default(),
            "binary_cross_entropy" => Self::BinaryCrossEntropy,
            "mse" => Self::Mse,
            "l1" => Self::L1,
            "dice" => Self::Dice,
            "cross_entropy+dice" => Self::CrossEntropyAndDice,
            _ => {
                bail!(Input, "there is no loss `{name}`"; "use cross_entropy, binary_cross_entropy, mse, l1, dice or cross_entropy+dice")
            }
        })
    }
}

/// A loss in a program.
pub(crate) struct Lowered<'g> {
    pub(crate) value: Value<'g>,
    /// The number of classes, where the targets are class numbers.
    pub(crate) classes: Option<usize>,
}

impl Loss {
    pub(crate) fn lower<'g>(
        &self,
        output: Value<'g>,
        targets: Value<'g>,
        class_axis: i64,
    ) -> Result<Lowered<'g>> {
        let ty = output.ty();
        ensure!(ty.dtype.is_float(), Input, "the output is {ty}, but a loss needs floats"; "cut it at its scores");
        ensure!(targets.dtype() != DType::String, Input, "the targets are strings"; "give class numbers");
        ensure!(!ty.is_empty(), Input, "the batch is empty"; "give at least one sample");
        let mean = |terms: Value<'g>| terms.total()?.div(terms.len() as f64);
        let value = match self {
            Self::CrossEntropy(settings) => {
                return settings.lower(Classified::new(output, targets, class_axis)?);
            }
            Self::Dice => return dice(Classified::new(output, targets, class_axis)?),
            Self::CrossEntropyAndDice => return with_dice(output, targets, class_axis),
            Self::Mse => mean(output.sub(shaped_like(output, targets)?)?.square()?)?,
            Self::L1 => mean(output.sub(shaped_like(output, targets)?)?.abs()?)?,
            Self::BinaryCrossEntropy => mean(binary_cross_entropy(output, shaped_like(output, targets)?)?)?,
        };
        Ok(Lowered { value, classes: None })
    }

    /// What it divides by for these targets, up to a factor that all batches share. They may be class numbers.
    pub(crate) fn mass(&self, targets: &Tensor, are_numbers: bool) -> Result<f64> {
        let (Self::CrossEntropy(settings), true) = (self, are_numbers) else {
            return Ok(targets.len() as f64);
        };
        let weight = |class: i64| {
            settings
                .class_weights
                .as_ref()
                .and_then(|all| all.get(class as usize))
                .map_or(1.0, |&own| own.into())
        };
        let classes = targets.to_vec::<i64>()?.into_iter();
        Ok(classes.filter(|&class| class != settings.ignore_index.unwrap_or(IGNORED)).map(weight).sum())
    }

    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::CrossEntropy(_) => "cross_entropy",
            Self::BinaryCrossEntropy => "binary_cross_entropy",
            Self::Mse => "mse",
            Self::L1 => "l1",
            Self::Dice => "dice",
            Self::CrossEntropyAndDice => "cross_entropy+dice",
        }
    }

    /// Checks class numbers before a run, so that the error can speak of targets.
    pub(crate) fn check_targets(&self, targets: &Tensor, classes: usize) -> Result<()> {
        let ignored = if let Self::CrossEntropy(settings) = self { settings.ignore_index } else { None };
        let is_valid =
            |&class: &i64| (0..classes as i64).contains(&class) || class == ignored.unwrap_or(IGNORED);
        match targets.to_vec::<i64>()?.into_iter().find(|class| !is_valid(class)) {
            None => Ok(()),
            Some(class) => bail!(
                Input, "a target is {class}, but the model has {classes} classes";
                "number them from 0, replace the head, or name the value as `ignore_index`"
            ),
        }
    }
}

/// The activation that ends a model.
#[derive(Clone, Copy, PartialEq)]
enum Closing {
    /// Softmax or its logarithm, over this many classes.
    Softmax(usize),
    Sigmoid,
}

/// The closing activation of `output` and what entered it, laid out as `output` is.
fn before_closing(output: Value<'_>) -> Result<(Option<Closing>, Value<'_>)> {
    let (mut value, mut moves) = (output, Vec::new());
    while let Some((op, inputs)) = value.producer() {
        value = inputs[0];
        let closing = match op {
            Op::Softmax(_) => Closing::Softmax(value.shape()[value.rank() - 1]),
            Op::Elementwise(Elementwise::Unary(Unary::Sigmoid)) => Closing::Sigmoid,
            Op::Reshape(_) | Op::Transpose(_) | Op::Elementwise(Elementwise::Cast(_)) => {
                moves.push(op);
                continue;
            }
            _ => break,
        };
        let logits =
            moves.into_iter().rev().try_fold(value, |value, op| output.builder().apply(op, &[value]))?;
        return Ok((Some(closing), logits));
    }
    Ok((None, output))
}

/// Whether two shapes differ at most in axes of size 1.
pub(crate) fn is_alike(a: &[usize], b: &[usize]) -> bool {
    a.iter().filter(|&&size| size != 1).eq(b.iter().filter(|&&size| size != 1))
}

fn shaped_like<'g>(output: Value<'g>, targets: Value<'g>) -> Result<Value<'g>> {
    let (shape, given) = (output.shape(), targets.shape());
    ensure!(is_alike(&shape, &given), Input, "the targets are {given:?}, but the output is {shape:?}"; "give them one shape");
    targets.cast(output.dtype())?.reshape(&shape)
}

fn binary_cross_entropy<'g>(output: Value<'g>, targets: Value<'g>) -> Result<Value<'g>> {
    const LEAST_PROBABILITY: f64 = 1e-7;
    let logits = match before_closing(output)? {
        (Some(Closing::Softmax(_)), _) => {
            let probability = output.clamp(LEAST_PROBABILITY, 1.0 - LEAST_PROBABILITY)?;
            probability.div(probability.sub_from(1.0)?)?.log()?
        }
        (_, logits) => logits,
    };
    logits.unary(Unary::Softplus)?.sub(logits.mul(targets)?)?.where_(counting(targets)?, 0.0)
}

/// Where `targets` count for something.
fn counting(targets: Value<'_>) -> Result<Value<'_>> {
    targets.equal(targets.builder().numbers(targets.dtype(), &[], [IGNORED])?)?.not()
}

/// A model's scores as `[positions, classes]`, with their targets.
struct Classified<'g> {
    logits: Value<'g>,
    closing: Option<Closing>,
    targets: Targets<'g>,
}

enum Targets<'g> {
    /// `[positions]`
    Numbers(Value<'g>),
    /// `[positions, classes]`
    Shares(Value<'g>),
}

impl<'g> Classified<'g> {
    fn new(output: Value<'g>, targets: Value<'g>, class_axis: i64) -> Result<Self> {
        let (shape, given) = (output.shape(), targets.ty());
        let axis = resolve_axis(class_axis, shape.len()).map_err(|error| error.at("`class_axis`"))?;
        let (classes, positions) = (shape[axis], [&shape[..axis], &shape[axis + 1..]].concat());
        let rows = |value: Value<'g>| {
            value.move_axis(axis, shape.len() - 1)?.reshape(&[value.len() / classes, classes])
        };
        let (closing, logits) = match before_closing(output)? {
            (Some(Closing::Softmax(over)), _) if over != classes => (None, output),
            found => found,
        };
        let targets = if is_alike(&shape, &given.shape) {
            Targets::Shares(rows(shaped_like(output, targets)?)?)
        } else {
            ensure!(
                is_alike(&positions, &given.shape) && !given.dtype.is_float(),
                Input, "the targets are {given}, but the output is {shape:?}, with its classes along axis {axis}";
                "give integers of shape {positions:?}, or floats of the output's shape, or another `class_axis`"
            );
            Targets::Numbers(targets.cast(DType::I64)?.flatten()?)
        };
        Ok(Self { logits: rows(logits)?, closing, targets })
    }

    fn lowered(&self, value: Value<'g>) -> Lowered<'g> {
        Lowered {
            value,
            classes: matches!(self.targets, Targets::Numbers(_)).then(|| self.logits.shape()[1]),
        }
    }
}

impl CrossEntropy {
    fn lower<'g>(&self, batch: Classified<'g>) -> Result<Lowered<'g>> {
        let (builder, dtype, smoothing) =
            (batch.logits.builder(), batch.logits.dtype(), self.label_smoothing);
        let (positions, classes) = (batch.logits.shape()[0], batch.logits.shape()[1]);
        ensure!(classes > 1, Input, "the model has one output for each sample"; "use binary_cross_entropy or mse");
        ensure!((0.0..=1.0).contains(&smoothing), Input, "`label_smoothing` is {smoothing}"; "keep it between 0 and 1");
        let weights = self.class_weights.clone().unwrap_or_else(|| vec![1.0; classes]);
        ensure!(
            weights.len() == classes,
            Input,
            "there are {} class weights for {classes} classes",
            weights.len()
        );
        let weights = builder.numbers(dtype, &[classes], weights)?;
        let logs = batch.logits.softmax(1, true)?;
        let mean = match batch.targets {
            Targets::Shares(shares) => {
                let shares = shares.mul(1.0 - smoothing)?.add(smoothing / classes as f64)?;
                logs.mul(shares)?.mul(weights)?.total()?.div(positions as f64)?
            }
            Targets::Numbers(numbers) => {
                let ignored = builder.numbers(DType::I64, &[], [self.ignore_index.unwrap_or(IGNORED)])?;
                let counts = numbers.equal(ignored)?.not()?;
                let numbers = numbers.where_(counts, 0.0)?;
                let row_starts =
                    builder.numbers(DType::I64, &[positions], (0..positions).map(|row| row * classes))?;
                let weight = weights.take(0, numbers)?.where_(counts, 0.0)?;
                let mut terms = logs.flatten()?.take(0, row_starts.add(numbers)?)?.mul(weight)?;
                if smoothing > 0.0 {
                    let spread = logs.mul(weights)?.mean(&[1])?.flatten()?;
                    terms = terms.mul(1.0 - smoothing)?.add(spread.mul(smoothing)?)?;
                }
                // A batch in which everything is ignored has no loss.
                terms.where_(counts, 0.0)?.total()?.div(weight.total()?.max(1e-30)?)?
            }
        };
        Ok(batch.lowered(mean.neg()?))
    }
}

fn with_dice<'g>(output: Value<'g>, targets: Value<'g>, class_axis: i64) -> Result<Lowered<'g>> {
    let has_one_score = !targets.dtype().is_float() && is_alike(&output.shape(), &targets.shape());
    let (output, targets, axis, loss) = match has_one_score {
        true => (output.reshape(&[output.len(), 1])?, targets.flatten()?, 1, Loss::BinaryCrossEntropy),
        false => (output, targets, class_axis, Loss::default()),
    };
    let entropy = loss.lower(output, targets, axis)?;
    Ok(Lowered { value: entropy.value.add(Loss::Dice.lower(output, targets, axis)?.value)?, ..entropy })
}

fn dice(batch: Classified<'_>) -> Result<Lowered<'_>> {
    // Makes a class that is neither there nor predicted a perfect match.
    const SMOOTHING: f64 = 1.0;
    let (logits, classes) = (batch.logits, batch.logits.shape()[1]);
    let is_independent = classes == 1 || batch.closing == Some(Closing::Sigmoid);
    let predicted = if is_independent { logits.sigmoid()? } else { logits.softmax(1, false)? };
    let counts = match batch.targets {
        Targets::Shares(shares) => counting(shares)?,
        Targets::Numbers(numbers) => counting(numbers.unsqueeze(1)?)?,
    };
    let predicted = predicted.where_(counts, 0.0)?;
    let masks = match batch.targets {
        Targets::Shares(shares) => shares.where_(counts, 0.0)?,
        Targets::Numbers(numbers) => numbers
            .unsqueeze(1)?
            .equal(logits.builder().numbers(DType::I64, &[classes], 0..classes)?)?
            .cast(logits.dtype())?,
    };
    let overlap = predicted.mul(masks)?.sum_rows()?.mul(2.0)?.add(SMOOTHING)?;
    let scores = overlap.div(predicted.add(masks)?.sum_rows()?.add(SMOOTHING)?)?;
    Ok(batch.lowered(scores.total()?.div(classes as f64)?.sub_from(1.0)?))
}

/// The last axis, or axis 1 where `output` comes from a convolution with its layout unchanged.
pub(crate) fn default_class_axis(model: &tenon_model::Model, output: &str) -> i64 {
    let mut wanted = std::collections::HashSet::from([output]);
    for node in model.graph().nodes.iter().rev() {
        if node.outputs.iter().any(|output| wanted.contains(output.as_str())) {
            match node.op_type.as_str() {
                "Conv" | "ConvTranspose" | "FusedConv" => return 1,
                "Transpose" | "MatMul" | "Gemm" | "Flatten" | "Reshape" | "Einsum" => {}
                "Add" | "Sum" | "Mul" | "Concat" => wanted.extend(node.inputs.iter().map(String::as_str)),
                _ => wanted.extend(node.inputs.first().map(String::as_str)),
            }
        }
    }
    -1
}
