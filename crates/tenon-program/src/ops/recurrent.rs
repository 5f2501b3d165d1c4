//! A recurrent layer over a whole sequence, in one direction.

use std::ops::Range;

use tenon_tensor::{DType, Result, Tensor, TensorType, ensure};

use super::{
    Gradients, MatMul, Primitive, Step, Unary, ensure_float, ensure_same_dtype, exactly, reals, rounded,
};
use crate::Value;

/// What one step computes. The gates are in ONNX's order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cell {
    /// One gate, through `tanh`.
    Tanh,
    /// One gate, through ReLU.
    Relu,
    /// Update, reset and candidate, where the reset state is what the candidate's weights multiply.
    /// Its side values are those reset states.
    Gru,
    /// The same gates, where the reset comes after the candidate's weights, and after the bias that is its
    /// side input. Its side values are what is reset.
    GruResetAfter,
    /// Input, output, forget and candidate. Its side input and values are the cell's memory.
    Lstm,
}

impl Cell {
    /// How many gates it has.
    pub fn gates(self) -> usize {
        match self {
            Self::Tanh | Self::Relu => 1,
            Self::Gru | Self::GruResetAfter => 3,
            Self::Lstm => 4,
        }
    }
}

/// Runs a cell along `x: [steps, batch, gates * hidden]`, the inputs after their own weights and biases.
///
/// Its inputs are `x`, `weights: [gates * hidden, hidden]`, the first state and the [cell's](Cell) side input,
/// both `[batch, hidden]`, and `lengths: int64 [batch]`. Its outputs are each step's state, side value and
/// activated gates. Past its length a sample keeps its state and its memory, and all else is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Recurrent {
    /// What a step computes.
    pub cell: Cell,
    /// Whether it starts from the last step.
    pub reverse: bool,
}

/// The recurrent weights, a row for each unit of each gate.
struct Weights<'a> {
    rows: &'a [f64],
    hidden: usize,
}

impl Weights<'_> {
    fn times(&self, row: usize, state: &[f64]) -> f64 {
        self.rows[row * self.hidden..].iter().zip(state).map(|(weight, state)| weight * state).sum()
    }

    /// What the gradients of `rows` give one unit of the state.
    fn back(&self, rows: Range<usize>, gradients: &[f64], unit: usize) -> f64 {
        rows.zip(gradients).map(|(row, gradient)| self.rows[row * self.hidden + unit] * gradient).sum()
    }
}

impl Recurrent {
    /// The step that comes at `turn`, of `steps`.
    #[inline]
    pub fn step_at(self, turn: usize, steps: usize) -> usize {
        if self.reverse { steps - 1 - turn } else { turn }
    }

    /// The next state and side value of one sample. `gates` come in as that step's `x`.
    fn advance(self, weights: &Weights<'_>, [state, side]: [&[f64]; 2], gates: &mut [f64]) -> [Vec<f64>; 2] {
        let (n, sigmoids) = (weights.hidden, (self.cell.gates() - 1) * weights.hidden);
        (0..sigmoids)
            .for_each(|row| gates[row] = Unary::Sigmoid.real(gates[row] + weights.times(row, state)));
        let reset: Vec<_> = gates.iter().skip(n).zip(state).map(|(gate, state)| gate * state).collect();
        let units = (0..n).map(|unit| {
            let last = sigmoids + unit;
            let own = weights.times(last, if self.cell == Cell::Gru { &reset } else { state });
            gates[last] = match self.cell {
                Cell::Relu => (gates[last] + own).clamp(0.0, f64::INFINITY),
                Cell::GruResetAfter => (gates[last] + gates[n + unit] * (own + side[unit])).tanh(),
                _ => (gates[last] + own).tanh(),
            };
            let blended = gates[last] + gates[unit] * (state[unit] - gates[last]);
            match self.cell {
                Cell::Tanh | Cell::Relu => (gates[last], 0.0),
                Cell::Gru => (blended, reset[unit]),
                Cell::GruResetAfter => (blended, own + side[unit]),
                Cell::Lstm => {
                    let memory = gates[2 * n + unit] * side[unit] + gates[unit] * gates[last];
                    (gates[n + unit] * memory.tanh(), memory)
                }
            }
        });
        units.unzip::<_, _, Vec<_>, Vec<_>>().into()
    }

    /// The state that each step began with.
    fn earlier_states<'g>(self, first: Value<'g>, states: Value<'g>) -> Result<Value<'g>> {
        let others = states.narrow(0, usize::from(self.reverse), states.shape()[0] - 1)?;
        let first = first.unsqueeze(0)?;
        Value::concat(&if self.reverse { [others, first] } else { [first, others] }, 0)
    }
}

impl Primitive for Recurrent {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [x, weights, first, side, lengths] = exactly(inputs)?;
        ensure_float(x)?;
        ensure_same_dtype(&inputs[..4])?;
        ensure!(x.shape.len() == 3 && weights.shape.len() == 2, Shape, "it can't run {weights} along {x}");
        let (steps, batch, hidden) = (x.shape[0], x.shape[1], weights.shape[1]);
        let fits = [x.shape[2], weights.shape[0]] == [self.cell.gates() * hidden; 2];
        ensure!(fits, Shape, "its weights {weights} don't fit {} gates on {x}", self.cell.gates());
        let fits = first.shape == [batch, hidden] && side == first;
        ensure!(fits, Shape, "its starting states {first} and {side} are not [{batch}, {hidden}]");
        let fits = *lengths == TensorType::new(DType::I64, [batch]);
        ensure!(fits, Shape, "its lengths {lengths} don't fit a batch of {batch}");
        let states = TensorType::new(x.dtype, [steps, batch, hidden]);
        Ok(vec![states.clone(), states, x.clone()])
    }

    fn reference(&self, inputs: &[Tensor], outputs: &[TensorType]) -> Result<Vec<Tensor>> {
        let (data, shape) = (reals(inputs)?, &outputs[0].shape);
        let (steps, batch, n, width) = (shape[0], shape[1], shape[2], outputs[2].shape[2]);
        let weights = Weights { rows: &data[1], hidden: n };
        let (mut states, mut sides) = (vec![0.0; outputs[0].len()], vec![0.0; outputs[0].len()]);
        let mut all_gates = data[0].clone();
        for sample in 0..batch {
            let [mut state, mut carried] = [2, 3].map(|input| data[input][sample * n..][..n].to_vec());
            for step in (0..steps).map(|turn| self.step_at(turn, steps)) {
                let (row, mut side) = (step * batch + sample, vec![0.0; n]);
                let gates = &mut all_gates[row * width..][..width];
                if (step as f64) < data[4][sample] {
                    [state, side] = self.advance(&weights, [&state, &carried], gates);
                } else {
                    gates.fill(0.0);
                    if self.cell == Cell::Lstm {
                        side.clone_from(&carried);
                    }
                }
                states[row * n..][..n].copy_from_slice(&state);
                sides[row * n..][..n].copy_from_slice(&side);
                if self.cell == Cell::Lstm {
                    carried = side;
                }
            }
        }
        rounded(outputs, [states, sides, all_gates])
    }

    /// Only the states and an LSTM's memory are results. The other outputs serve this rule.
    fn gradient<'g>(&self, at: &Step<'g>) -> Result<Gradients<'g>> {
        let (first, states, sides, gates) = (at.inputs[2], at.outputs[0], at.outputs[1], at.outputs[2]);
        let earlier = self.earlier_states(first, states)?;
        let dy = at.dy()?;
        let dmemory = if self.cell == Cell::Lstm { at.gradient_of(1)? } else { dy };
        let inputs = [dy, dmemory, at.inputs[1], at.inputs[4], at.inputs[3], earlier, sides, gates];
        let results = at.builder.emit(RecurrentGrad(*self), &inputs)?;
        let (dx, hidden) = (results[0], first.shape()[1]);
        let outer = |gradients: Value<'g>, states: Value<'g>| {
            let rows = |value: Value<'g>| value.reshape(&[states.len() / hidden, value.shape()[2]]);
            at.builder.apply(MatMul::new(true, false), &[rows(gradients)?, rows(states)?])
        };
        let (dweights, dside) = match self.cell {
            Cell::Gru | Cell::GruResetAfter => {
                let dcandidate = dx.narrow(2, 2 * hidden, hidden)?;
                let dreset = dcandidate.mul(gates.narrow(2, hidden, hidden)?)?;
                let (last, dbias) = if self.cell == Cell::Gru {
                    (outer(dcandidate, sides)?, None)
                } else {
                    (outer(dreset, earlier)?, Some(dreset.sum(&[0])?.squeeze(&[0])?))
                };
                (Value::concat(&[outer(dx.narrow(2, 0, 2 * hidden)?, earlier)?, last], 0)?, dbias)
            }
            _ => (outer(dx, earlier)?, Some(results[2])),
        };
        Ok(vec![Some(dx), Some(dweights), Some(results[1]), dside])
    }

    fn flops(&self, inputs: &[&TensorType], _: &[&TensorType]) -> f64 {
        2.0 * inputs[0].len() as f64 * inputs[1].shape[1] as f64
    }
}

/// The gradients of a recurrent layer's `x`, first state and first memory (zero, but for an LSTM).
///
/// Its inputs are the gradients of the states and of the memories, the weights, the lengths, the first memory,
/// the state that each step began with, the side values and the gates. A cell reads only those that it has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RecurrentGrad(pub Recurrent);

impl RecurrentGrad {
    /// Takes the gradients of one sample's state and memory a step back, and fills in that of its `x`.
    ///
    /// `old` is the memory that the step began with or, where the cell has none, the state.
    fn retreat(
        self,
        weights: &Weights<'_>,
        [old, side, gates]: [&[f64]; 3],
        [dstate, dmemory, dx]: [&mut [f64]; 3],
    ) {
        let (cell, n) = (self.0.cell, weights.hidden);
        let sigmoids = dx.len() - n;
        // First the gradients of the activated gates, and what passes them by.
        for unit in 0..n {
            let (last, dy) = (sigmoids + unit, std::mem::take(&mut dstate[unit]));
            match cell {
                Cell::Tanh | Cell::Relu => dx[last] = dy,
                Cell::Gru | Cell::GruResetAfter => {
                    (dx[unit], dx[last]) = (dy * (old[unit] - gates[last]), dy * (1.0 - gates[unit]));
                    dstate[unit] = dy * gates[unit];
                }
                Cell::Lstm => {
                    let squashed = side[unit].tanh();
                    let dc = dmemory[unit] + dy * gates[n + unit] * (1.0 - squashed * squashed);
                    (dx[unit], dx[n + unit]) = (dc * gates[last], dy * squashed);
                    (dx[2 * n + unit], dx[last]) = (dc * old[unit], dc * gates[unit]);
                    dmemory[unit] = dc * gates[2 * n + unit];
                }
            }
            dx[last] *=
                if cell == Cell::Relu { f64::from(gates[last] > 0.0) } else { 1.0 - gates[last].powi(2) };
        }
        let reset_after = |unit| if cell == Cell::GruResetAfter { gates[n + unit] } else { 1.0 };
        let dproducts: Vec<_> = (0..n).map(|unit| dx[sigmoids + unit] * reset_after(unit)).collect();
        for unit in 0..n {
            let through = weights.back(sigmoids..sigmoids + n, &dproducts, unit);
            dstate[unit] += if cell == Cell::Gru { through * gates[n + unit] } else { through };
            match cell {
                Cell::Gru => dx[n + unit] = through * old[unit],
                Cell::GruResetAfter => dx[n + unit] = dx[sigmoids + unit] * side[unit],
                _ => {}
            }
        }
        (0..sigmoids).for_each(|row| dx[row] *= gates[row] * (1.0 - gates[row]));
        (0..n).for_each(|unit| dstate[unit] += weights.back(0..sigmoids, dx, unit));
    }
}

impl Primitive for RecurrentGrad {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let [dy, dmemory, weights, lengths, first, earlier, sides, gates] = exactly(inputs)?;
        let states = self.0.infer(&[gates, weights, first, first, lengths])?.swap_remove(0);
        ensure!(
            [dy, dmemory, earlier, sides] == [&states; 4],
            Internal,
            "a {states} value got a {dy} gradient"
        );
        Ok(vec![gates.clone(), first.clone(), first.clone()])
    }

    fn reference(&self, inputs: &[Tensor], outputs: &[TensorType]) -> Result<Vec<Tensor>> {
        let (data, shape) = (reals(inputs)?, inputs[0].shape());
        let (steps, batch, n, width) = (shape[0], shape[1], shape[2], outputs[0].shape[2]);
        let (weights, is_lstm) = (Weights { rows: &data[2], hidden: n }, self.0.cell == Cell::Lstm);
        let [mut dx, mut dstates, mut dmemories] = [0, 1, 2].map(|output| vec![0.0; outputs[output].len()]);
        for sample in 0..batch {
            let (dstate, dmemory) = (&mut dstates[sample * n..][..n], &mut dmemories[sample * n..][..n]);
            let row = |turn| self.0.step_at(turn, steps) * batch + sample;
            let of = |input: usize, turn| &data[input][row(turn) * n..][..n];
            for turn in (0..steps).rev() {
                dstate.iter_mut().zip(of(0, turn)).for_each(|(sum, part)| *sum += part);
                let old = match turn {
                    _ if !is_lstm => of(5, turn),
                    0 => &data[4][sample * n..][..n],
                    _ => of(6, turn - 1),
                };
                if is_lstm {
                    dmemory.iter_mut().zip(of(1, turn)).for_each(|(sum, part)| *sum += part);
                }
                if (self.0.step_at(turn, steps) as f64) < data[3][sample] {
                    let gates = row(turn) * width..(row(turn) + 1) * width;
                    let kept = [old, of(6, turn), &data[7][gates.clone()]];
                    self.retreat(&weights, kept, [dstate, dmemory, &mut dx[gates]]);
                }
            }
        }
        rounded(outputs, [dx, dstates, dmemories])
    }

    fn flops(&self, inputs: &[&TensorType], _: &[&TensorType]) -> f64 {
        self.0.flops(&[inputs[7], inputs[2]], &[])
    }
}
