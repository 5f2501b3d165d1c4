//! Recurrent layers.

mod unrolled;

use tenon_program::Value;
use tenon_program::ops::{Cell, CheckIndex, Recurrent};
use tenon_tensor::{DType, Result, ensure};

use self::unrolled::Options;
use super::quantize::Quantized;
use crate::node::Node;
use crate::table::operators_of_family;

operators_of_family! {
    "GRU" => |node| {
        plain(node, if node.flag_or("linear_before_reset", false) { Cell::GruResetAfter } else { Cell::Gru })
    },
    "LSTM" => |node| plain(node, Cell::Lstm),
    "RNN" => |node| plain(node, Cell::Tanh),
    "com.microsoft"."DynamicQuantizeLSTM" => quantized_lstm,
}

/// One direction of a layer, as [`Recurrent`] takes it.
struct Pass<'g> {
    op: Recurrent,
    x: Value<'g>,
    weights: Value<'g>,
    first: Value<'g>,
    side: Value<'g>,
    lengths: Value<'g>,
}

/// A layer's operands with the steps first, and the directions before the batch.
struct Layer<'g> {
    x: Value<'g>,
    input_weights: Value<'g>,
    weights: Value<'g>,
    bias: Value<'g>,
    first: Value<'g>,
    first_memory: Value<'g>,
    lengths: Value<'g>,
}

fn plain<'g>(node: &Node<'g>, cell: Cell) -> Result<Vec<Value<'g>>> {
    recurrent(node, cell, [node.input(0)?, node.input(1)?, node.input(2)?])
}

/// Its weights are transposed codes. Its input is rounded to 8 bits; its states stay floats.
fn quantized_lstm<'g>(node: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let weights = |index, first: usize| {
        let [directions, ..] = node.shape_of::<3>(index)?;
        let parameter =
            |at| node.input(at)?.reshape(&[directions, 1, node.input(at)?.len() / directions.max(1)]);
        let weights =
            Quantized::new(node.input(index)?, Some(parameter(first)?), Some(parameter(first + 1)?))?;
        weights.steps()?.mul(weights.scale)?.transpose(&[0, 2, 1])
    };
    let x = Quantized::dynamically(node.input(0)?)?.real()?;
    recurrent(node, Cell::Lstm, [x, weights(1, 8)?, weights(2, 10)?])
}

/// Every step's state, the last one, and the last memory, from the input and the two weights.
fn recurrent<'g>(node: &Node<'g>, cell: Cell, operands: [Value<'g>; 3]) -> Result<Vec<Value<'g>>> {
    let choices = [("forward", &[false][..]), ("reverse", &[true]), ("bidirectional", &[false, true])];
    let directions = node.choice("direction", &choices)?;
    let layer = Layer::read(node, cell, operands, directions.len())?;
    let mut outputs = [Vec::new(), Vec::new(), Vec::new()];
    for ((direction, &reverse), options) in
        directions.iter().enumerate().zip(Options::read(node, cell, directions.len())?)
    {
        let pass = layer.pass(Recurrent { cell, reverse }, direction)?;
        let results = pass.results(&options, node.optional(4)?.is_some())?;
        outputs.iter_mut().zip(results).for_each(|(parts, result)| parts.push(result));
    }
    let stacked = |parts: &[Value<'g>], axis| {
        Value::concat(&parts.iter().map(|part| part.unsqueeze(axis)).collect::<Result<Vec<_>>>()?, axis)
    };
    // Exporters go on to join the directions along the last axis, which cancels this transpose.
    let (states, batch_first) = (stacked(&outputs[0], 2)?, node.flag_or("layout", false));
    let states = states.transpose(&if batch_first { [1, 0, 2, 3] } else { [0, 2, 1, 3] })?;
    let axis = usize::from(batch_first);
    Ok(vec![states, stacked(&outputs[1], axis)?, stacked(&outputs[2], axis)?])
}

impl<'g> Layer<'g> {
    fn read(node: &Node<'g>, cell: Cell, operands: [Value<'g>; 3], directions: usize) -> Result<Self> {
        let ([x, input_weights, weights], builder) = (operands, node.builder());
        ensure!(
            operands.iter().all(|value| value.rank() == 3),
            Shape,
            "its input and weights need 3 axes each"
        );
        let batch_first = node.flag_or("layout", false);
        let steps_first = |value: Value<'g>| if batch_first { value.move_axis(1, 0) } else { Ok(value) };
        let x = steps_first(x)?;
        let (steps, batch, hidden) = (x.shape()[0], x.shape()[1], weights.shape()[2]);
        let width = cell.gates() * hidden;
        let checked = |name, value: Option<Value<'g>>, shape: &[usize]| {
            let Some(value) = value else { return builder.full(x.dtype(), shape, 0.0) };
            ensure!(
                value.shape() == shape,
                Shape,
                "its {name} is {:?}, but must be {shape:?}",
                value.shape()
            );
            Ok(value)
        };
        let state = |name, index| {
            checked(name, node.optional(index)?.map(steps_first).transpose()?, &[directions, batch, hidden])
        };
        let lengths = match node.optional(4)? {
            Some(lengths) => builder.apply(CheckIndex { size: steps + 1 }, &[lengths.flatten()?])?,
            None => builder.full(DType::I64, &[batch], steps as f64)?,
        };
        Ok(Self {
            x,
            input_weights: checked("W", Some(input_weights), &[directions, width, x.shape()[2]])?,
            weights: checked("R", Some(weights), &[directions, width, hidden])?,
            bias: checked("B", node.optional(3)?, &[directions, 2 * width])?,
            first: state("initial_h", 5)?,
            first_memory: state("initial_c", 6)?,
            lengths,
        })
    }

    /// Applies the input weights and the biases to all steps at once.
    fn pass(&self, op: Recurrent, direction: usize) -> Result<Pass<'g>> {
        let own = |value: Value<'g>| value.narrow(0, direction, 1)?.squeeze(&[0]);
        let (bias, first, weights) = (own(self.bias)?, own(self.first)?, own(self.weights)?);
        let (width, hidden) = (weights.shape()[0], weights.shape()[1]);
        let (recurrent_bias, side) = if op.cell == Cell::GruResetAfter {
            let waiting = bias.narrow(0, 2 * width - hidden, hidden)?.broadcast(&first.shape())?;
            (bias.narrow(0, width, width - hidden)?.pad(&[(0, hidden)])?, waiting)
        } else {
            (bias.narrow(0, width, width)?, own(self.first_memory)?)
        };
        let x = self.x.matmul(own(self.input_weights)?.transpose(&[1, 0])?)?;
        let x = x.add(bias.narrow(0, 0, width)?.add(recurrent_bias)?)?;
        Ok(Pass { op, x, weights, first, side, lengths: self.lengths })
    }
}

impl<'g> Pass<'g> {
    /// Which steps are within their sample's length, as `[steps, batch, 1]`.
    fn live(&self) -> Result<Value<'g>> {
        let steps = self.x.shape()[0];
        self.x.builder().numbers(DType::I64, &[steps, 1, 1], 0..steps)?.less(self.lengths.unsqueeze(1)?)
    }

    fn results(&self, options: &Options<'g>, is_ragged: bool) -> Result<[Value<'g>; 3]> {
        let (builder, steps) = (self.x.builder(), self.x.shape()[0]);
        if self.x.is_empty() {
            let states = builder.full(self.x.dtype(), &[&[steps], &self.first.shape()[..]].concat(), 0.0)?;
            return Ok([states, self.first, self.side]);
        }
        let results = match options.usual_cell(self.op.cell) {
            Some(cell) => {
                let inputs = [self.x, self.weights, self.first, self.side, self.lengths];
                builder.emit(Recurrent { cell, ..self.op }, &inputs)?
            }
            None => options.unroll(self)?,
        };
        let last = |all: Value<'g>| all.narrow(0, self.op.step_at(steps - 1, steps), 1)?.squeeze(&[0]);
        let (states, state, memory) = (results[0], last(results[0])?, last(results[1])?);
        if !is_ragged {
            return Ok([states, state, memory]);
        }
        // A sample of no steps ends in zeros, as in ONNX Runtime.
        let began = self.lengths.unsqueeze(1)?.greater(0.0)?;
        Ok([states.where_(self.live()?, 0.0)?, state.where_(began, 0.0)?, memory.where_(began, 0.0)?])
    }
}
