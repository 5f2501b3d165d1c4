//! The test vectors: inputs from the data or from noise, with what Tenon makes of them.

use std::collections::HashMap;

use tenon_c::{Fold, Labels, Proof, Scaling, Vector};
use tenon_data::Preprocess;
use tenon_program::ops::{Compare, Elementwise};
use tenon_program::{Instruction, Op, Program, Source, ValueId};
use tenon_tensor::{DType, ErrorKind, Result, Rng, Tensor, TensorType, error};

use super::int8::at_port;
use super::program::Lowering;
use super::setting::Setting;
use crate::arrays::to_arrays;
use crate::event::Watch;
use crate::feeds::NamedFeeds;
use crate::{Event, Session, Stage};

/// How many vectors are made of noise, unless the user says.
const VECTORS: usize = 2;

/// Floats are drawn from this many numbers, so that the test program can store each in a byte.
const LEVELS: usize = 256;

/// What the noise for each input is drawn from.
pub(super) struct Noise(Vec<(String, TensorType, Draw)>);

struct Draw {
    /// The numbers that suit the input.
    levels: Vec<f64>,
    /// What a single number is compared with, such as a sampling rate. It is tried first.
    favourite: Option<f64>,
}

/// The position of the input that `id` has the numbers of.
fn input_behind(program: &Program, id: ValueId) -> Option<usize> {
    match (&program.values[id].source, program.producer(id)) {
        (&Source::Input(position), _) => Some(position),
        (_, Some(Instruction { op, inputs, .. })) => {
            let keeps_numbers = matches!(
                op,
                Op::Reshape(_) | Op::Transpose(_) | Op::Slice(_) | Op::Elementwise(Elementwise::Cast(_))
            );
            keeps_numbers.then(|| input_behind(program, inputs[0]))?
        }
        _ => None,
    }
}

impl Draw {
    /// Integers that are no indices are 0 or 1, which any mask accepts; bytes take any value.
    fn integers(program: &Program, position: usize, ty: &TensorType, fold: Fold<'_>) -> Result<Self> {
        let (mut sizes, mut favourite) = (Vec::new(), None);
        for Instruction { op, inputs, .. } in &program.instructions {
            let Some(side) = inputs.iter().position(|&id| input_behind(program, id) == Some(position)) else {
                continue;
            };
            match op {
                Op::Gather(op) if side == 1 => sizes.push(program.values[inputs[0]].ty.shape[op.axis]),
                Op::CheckIndex(op) => sizes.push(op.size),
                Op::Elementwise(Elementwise::Compare(Compare::Equal))
                    if ty.len() == 1 && program.values[inputs[1 - side]].fixed =>
                {
                    favourite = favourite.or(fold(program, inputs[1 - side])?.to_vec()?.pop());
                }
                _ => {}
            }
        }
        let (least, greatest) = ty.dtype.integer_range().unwrap_or((0, 1));
        let (low, high) = match sizes.into_iter().min() {
            Some(size) => (0, greatest.min(size.max(1) as i128 - 1)),
            None if ty.dtype.bits() <= 8 => (least, greatest),
            None => (0, 1),
        };
        let levels =
            (0..LEVELS as i128).map(|level| (low + level * (high - low + 1) / LEVELS as i128) as f64);
        Ok(Self { levels: levels.collect(), favourite })
    }
}

impl Noise {
    /// Floats span the levels of a picture or the codes of a quantised input, and are otherwise normal.
    pub(super) fn new(plain: &Lowering, preprocess: Option<&Preprocess>, fold: Fold<'_>) -> Result<Self> {
        let draws = plain.inputs.iter().enumerate().map(|(position, port)| {
            let (scaling, mut rng) =
                (Scaling::of_input(&plain.optimised, position, fold)?, Rng::new(&[position as u64]));
            let level = |level: usize| match (scaling, preprocess.filter(|_| position == 0)) {
                (Some(Scaling { scale, zero }), _) => f64::from(level as i32 - 128 - zero) * f64::from(scale),
                (_, Some(Preprocess { normalization, .. })) => {
                    f64::from((level as f32 - normalization.mean[0]) / normalization.std[0])
                }
                _ => rng.normal(),
            };
            let draw = match port.ty.dtype.is_float() {
                true => Draw { levels: (0..LEVELS).map(level).collect(), favourite: None },
                false => Draw::integers(&plain.program, position, &port.ty, fold)?,
            };
            Ok((port.name.clone(), port.ty.clone(), draw))
        });
        draws.collect::<Result<_>>().map(Self)
    }

    /// With `is_plain`, every integer is 1 and no float is negative, which suits divisors, counts and logarithms.
    fn feeds(&self, seed: u64, is_plain: bool) -> Result<NamedFeeds> {
        let feeds = self.0.iter().zip(0..).map(|((name, ty, Draw { levels, favourite }), position)| {
            let mut rng = Rng::new(&[seed, position]);
            let constant = favourite
                .filter(|_| seed.is_multiple_of(2))
                .or((is_plain && !ty.dtype.is_float()).then_some(1.0));
            let numbers = (0..ty.len()).map(|_| constant.unwrap_or_else(|| levels[rng.below(levels.len())]));
            let numbers =
                numbers.map(|number| if is_plain && ty.dtype.is_float() { number.abs() } else { number });
            Ok((name.clone(), Tensor::from_numbers(ty.dtype, &ty.shape, numbers)?.into()))
        });
        feeds.collect()
    }
}

fn vector(session: &Session, lowering: &Lowering, feeds: NamedFeeds) -> Result<Vector> {
    let inputs = lowering.inputs.iter().zip(&feeds).map(|(port, (_, data))| at_port(port, data.tensor()?));
    let (inputs, mut arrays) = (inputs.collect::<Result<_>>()?, HashMap::new());
    session.rewind();
    for (name, data) in
        session.runtime.output_names().iter().zip(session.run(crate::Feeds::from_iter(feeds))?)
    {
        arrays.extend(to_arrays(name, &data)?);
    }
    let outputs = lowering.outputs.iter().map(|port| {
        at_port(
            port,
            arrays
                .get(&port.name)
                .ok_or_else(|| error!(Internal, "the output `{}` is missing", port.name))?,
        )
    });
    Ok(Vector { inputs, outputs: outputs.collect::<Result<_>>()? })
}

/// Whether it expects nothing but NaN, which any code that went wrong would give too.
fn proves_nothing(vector: &Vector) -> bool {
    let is_nan =
        |output: &Tensor| output.to_vec::<f64>().is_ok_and(|all| all.iter().all(|number| number.is_nan()));
    vector.outputs.iter().all(is_nan) && vector.outputs.iter().any(|output| !output.is_empty())
}

/// Noise that the model rejects, as it may an index or a divisor, is drawn again.
fn from_noise(
    session: &Session,
    lowering: &Lowering,
    noise: &Noise,
    count: usize,
    watch: Watch,
) -> Result<Vec<Vector>> {
    let (mut vectors, mut hollow, mut rejection) = (Vec::new(), None, None);
    for (is_plain, seed) in
        [false, true].into_iter().flat_map(|is_plain| (0..2 * count as u64).map(move |seed| (is_plain, seed)))
    {
        match vector(session, lowering, noise.feeds(seed, is_plain)?) {
            Ok(vector) if proves_nothing(&vector) => hollow = Some(vector),
            Ok(vector) => vectors.push(vector),
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::Interrupted | ErrorKind::Internal | ErrorKind::Memory
                ) =>
            {
                return Err(error);
            }
            Err(error) => rejection = Some(error),
        }
        if vectors.len() == count {
            break;
        }
    }
    if let Some(vector) = hollow.filter(|_| vectors.is_empty()) {
        watch(Event::Warning(
            "the model gives only NaN for noise, so its test proves little; give real inputs with `--data`",
        ))?;
        return Ok(vec![vector]);
    }
    if let Some(error) = rejection.filter(|_| vectors.is_empty()) {
        let cause = error.message();
        watch(Event::Warning(&format!(
            "there are no test vectors, as the model rejects noise ({cause}); give some with `--data`"
        )))?;
    }
    Ok(vectors)
}

pub(super) fn proof(
    session: &Session,
    lowering: &Lowering,
    Setting { batches, labels, .. }: Setting,
    noise: &Noise,
    count: Option<usize>,
    watch: Watch,
) -> Result<Proof> {
    if batches.is_empty() {
        return Ok(Proof {
            vectors: from_noise(session, lowering, noise, count.unwrap_or(VECTORS), watch)?,
            labels: None,
        });
    }
    let (total, mut vectors) = (batches.len(), Vec::new());
    for feeds in batches {
        watch(Stage::Evaluating.at(vectors.len(), Some(total)))?;
        vectors.push(vector(session, lowering, feeds)?);
    }
    let labels = labels.and_then(|(name, rows)| {
        let output =
            lowering.outputs.iter().position(|port| port.name == name && port.ty.dtype != DType::Bool)?;
        let classes = lowering.outputs[output].ty.len() / (rows.len() / total);
        (classes > 1).then_some(Labels { output, classes, rows })
    });
    Ok(Proof { vectors, labels })
}
