//! RNN, GRU and LSTM.
//!
//! ONNX's operators know padding only at the end of a sequence. A mask may have gaps anywhere, so the steps
//! that count are moved to the front, and their results are moved back. All of that is standard operators,
//! which is how a mask survives in the saved file.

use std::sync::Arc;

use tenon_model::Dim;
use tenon_tensor::{DType, Result, Tensor, TensorType, ensure};

use super::fragment::{Fragment, Local, call_for_all};
use super::layer::{Layer, options};
use super::{Init, Symbol};

/// A recurrent layer, or a stack of them. Its weights are laid out as ONNX's, one direction each.
#[derive(Clone)]
pub struct Recurrent {
    layer: Arc<Layer>,
    units: usize,
    gates: usize,
    layers: usize,
    bidirectional: bool,
    init: Init,
}

impl Recurrent {
    /// A plain recurrent layer with `tanh`. Its state is `h`.
    pub fn rnn(units: usize) -> Self {
        Self::new("RNN", 1, units)
    }

    /// A GRU that applies its reset gate after the recurrent weights, as PyTorch's does. Its state is `h`.
    pub fn gru(units: usize) -> Self {
        Self::new("GRU", 3, units)
    }

    /// An LSTM, whose forget gate starts open. Its state is `h` and `c`.
    pub fn lstm(units: usize) -> Self {
        Self::new("LSTM", 4, units)
    }

    fn new(op: &str, gates: usize, units: usize) -> Self {
        Self {
            layer: Layer::new(op),
            units,
            gates,
            layers: 1,
            bidirectional: false,
            init: Init::GlorotUniform,
        }
    }

    options! {
        /// How many are stacked; 1 by default.
        layers: usize,
        /// Whether each also runs backwards; the two outputs are joined.
        bidirectional: bool,
        /// How the weights start; by default, Glorot's uniform.
        init: Init,
    }

    /// Runs over `x: [batch, time, features]`, or takes one step on `[batch, features]`. It gives the output
    /// of each step, and the last state.
    ///
    /// A state is a list of `[batch, units]`: `h`, and `c` for an LSTM, for each direction of each layer in
    /// turn. An empty list means zeros. Where `mask: [batch, time]` is false, the step is skipped: state and
    /// output stay as they were.
    pub fn call(&self, x: &Symbol, state: &[Symbol], mask: Option<&Symbol>) -> Result<(Symbol, Vec<Symbol>)> {
        let mut outputs = call_for_all(&self.layer, |f| {
            let (mut sequence, is_step) = (f.floats(x, 2, "[batch, time, features]")?, x.rank() == 2);
            self.check(x, state)?;
            let mut mask = mask.map(|mask| mask_of(f, mask, x, x.rank() - 1)).transpose()?;
            if is_step {
                sequence = f.along("Unsqueeze", sequence, &[1])?;
                mask = mask.map(|mask| f.along("Unsqueeze", mask, &[1])).transpose()?;
            }
            let (gaps, batch) = (mask.map(|mask| Gaps::new(f, mask)).transpose()?, f.size(sequence, 0));
            let mut given = state.iter();
            let mut first_state = || match given.next() {
                Some(state) => f.along("Unsqueeze", f.input(state), &[0]),
                None if gaps.is_none() => Ok(Local::ABSENT),
                None => f.full(&[f.ints(&[1])?, batch, f.ints(&[self.units as i64])?], x.dtype(), 0.0),
            };
            let (mut features, mut last_state) = (x.fixed(x.rank() - 1)?, Vec::new());
            for depth in 0..self.layers {
                let packed = f.transpose(
                    gaps.as_ref().map_or(Ok(sequence), |gaps| rows(f, sequence, gaps.order))?,
                    &[1, 0, 2],
                );
                let mut directions = Vec::new();
                for reverse in [false, true].into_iter().take(self.directions()) {
                    let first = (0..self.states()).map(|_| first_state()).collect::<Result<Vec<_>>>()?;
                    let weights = self.weights(f, x.dtype(), features, depth, reverse)?;
                    let (output, last) = self.sweep(f, packed, weights, &first, gaps.as_ref(), reverse)?;
                    directions.push(output);
                    last_state.extend(last);
                }
                sequence = if self.bidirectional { f.concat(&directions, 2) } else { directions[0] };
                features = self.units * self.directions();
            }
            let output = if is_step { f.along("Squeeze", sequence, &[1]) } else { Ok(sequence) };
            [output]
                .into_iter()
                .chain(last_state.into_iter().map(|last| f.along("Squeeze", last, &[0])))
                .collect()
        })?;
        Ok((outputs.remove(0), outputs))
    }

    fn directions(&self) -> usize {
        1 + usize::from(self.bidirectional)
    }

    /// For one direction of one layer.
    fn states(&self) -> usize {
        if self.layer.kind == "LSTM" { 2 } else { 1 }
    }

    fn check(&self, x: &Symbol, state: &[Symbol]) -> Result<()> {
        ensure!(x.rank() <= 3, Shape, "its input is {x}"; "reshape it to [batch, time, features]");
        let is_sane = (1..=1000).contains(&self.layers) && (1..1 << 24).contains(&self.units);
        ensure!(is_sane, Input, "it has {} layers of {} units", self.layers, self.units);
        let (needed, names) =
            (self.layers * self.directions() * self.states(), ["h", "h and c"][self.states() - 1]);
        ensure!(
            state.is_empty() || state.len() == needed,
            Input, "it has {needed} states ({names} for each layer and direction), but got {}", state.len();
            "it takes one input; to give it several, join them with `concat` first"
        );
        for (index, given) in state.iter().enumerate() {
            let fits = given.dtype() == x.dtype()
                && given.starts_like(x, 1)
                && given.shape()[1..] == [Dim::Fixed(self.units)];
            ensure!(fits, Shape, "its state {index} is {given}, but it has {} units and its input is {x}", self.units; "give it [batch, {}]", self.units);
        }
        Ok(())
    }

    fn weights(
        &self,
        f: &Fragment,
        dtype: DType,
        features: usize,
        depth: usize,
        reverse: bool,
    ) -> Result<[Local; 3]> {
        let (rows, place) =
            (self.gates * self.units, if depth == 0 { String::new() } else { format!("_{depth}") });
        let suffix = |what: &str| format!("{what}{place}{}", if reverse { "_reverse" } else { "" });
        let matrix = |what, columns| {
            f.weight_with_fans(
                &suffix(what),
                TensorType::new(dtype, [1, rows, columns]),
                &self.init,
                (columns, rows),
            )
        };
        // ONNX orders an LSTM's gates as input, output, forget, cell.
        let is_forget = |index: usize| self.layer.kind == "LSTM" && index / self.units == 2;
        let bias = Init::Values(Tensor::from_numbers(
            dtype,
            &[1, 2 * rows],
            (0..2 * rows).map(|index| f64::from(is_forget(index))),
        )?);
        Ok([
            matrix("weight", features),
            matrix("recurrent_weight", self.units),
            f.weight(&suffix("bias"), dtype, &[1, 2 * rows], &bias),
        ])
    }

    /// One direction of one layer, over `[time, batch, features]`. States are `[1, batch, units]`.
    fn sweep(
        &self,
        f: &Fragment,
        x: Local,
        weights: [Local; 3],
        first: &[Local],
        gaps: Option<&Gaps>,
        reverse: bool,
    ) -> Result<(Local, Vec<Local>)> {
        let mut attributes = vec![("hidden_size", (self.units as i64).into())];
        attributes.extend(reverse.then(|| ("direction", "reverse".into())));
        attributes.extend((self.layer.kind == "GRU").then(|| ("linear_before_reset", 1.into())));
        let mut inputs =
            [&[x], &weights[..], &[gaps.map_or(Local::ABSENT, |gaps| gaps.lengths)], first].concat();
        while inputs.last() == Some(&Local::ABSENT) {
            inputs.pop();
        }
        let mut last = f.nodes(&self.layer.kind, &inputs, attributes, 1 + first.len());
        let output = f.along("Squeeze", last.remove(0), &[1])?;
        let Some(gaps) = gaps else { return Ok((f.transpose(output, &[1, 0, 2]), last)) };
        let with_first = f.transpose(f.concat(&[first[0], output], 0), &[1, 0, 2]);
        let last =
            last.into_iter().zip(first).map(|(last, &first)| f.op("Where", &[gaps.has_steps, last, first]));
        Ok((rows(f, with_first, gaps.latest[usize::from(reverse)])?, last.collect()))
    }
}

/// A mask for the first `axes` axes of `x`, as booleans.
pub(super) fn mask_of(f: &Fragment, mask: &Symbol, x: &Symbol, axes: usize) -> Result<Local> {
    let fits = mask.rank() == axes && mask.starts_like(x, axes);
    ensure!(fits, Shape, "its mask is {mask}, for {x}"; "give the mask that shape without the features, with the same names for free sizes");
    Ok(if mask.dtype() == DType::Bool { f.input(mask) } else { f.cast(f.input(mask), DType::Bool) })
}

/// For each sample of `x: [batch, time, features]`, the steps that `indices: [batch, time]` name.
fn rows(f: &Fragment, x: Local, indices: Local) -> Result<Local> {
    Ok(f.node("GatherND", &[x, f.along("Unsqueeze", indices, &[2])?], [("batch_dims", 1.into())]))
}

/// What follows from a mask of `[batch, time]`.
struct Gaps {
    /// The steps that count, and then the others.
    order: Local,
    /// How many count.
    lengths: Local,
    /// Whether any counts, as `[batch, 1]`. Where none does, the node would give zeros for the state.
    has_steps: Local,
    /// For each step, the number from 1 of the latest that counted, or 0: going forwards, and backwards.
    latest: [Local; 2],
}

impl Gaps {
    fn new(f: &Fragment, mask: Local) -> Result<Self> {
        let (zero, one) = (f.scalar(DType::I64, 0.0)?, f.scalar(DType::I64, 1.0)?);
        let counts = f.cast(mask, DType::I64);
        let (kept, skipped) =
            (f.op("CumSum", &[counts, one]), f.op("CumSum", &[f.op("Sub", &[one, counts]), one]));
        let total = f.along("ReduceSum", counts, &[1])?;
        let place = f.op("Sub", &[f.op("Where", &[mask, kept, f.op("Add", &[total, skipped])]), one]);
        let step = f.op("Sub", &[f.op("Add", &[kept, skipped]), one]);
        let before = f.op("Sub", &[kept, counts]);
        Ok(Self {
            order: f.node("ScatterElements", &[place, place, step], [("axis", 1.into())]),
            lengths: f.cast(f.along("Squeeze", total, &[1])?, DType::I32),
            has_steps: f.op("Greater", &[total, zero]),
            latest: [
                kept,
                f.op("Where", &[f.op("Less", &[before, total]), f.op("Add", &[before, one]), zero]),
            ],
        })
    }
}
