//! Recurrent layers with rare options, spelled out step by step.

use tenon_program::Value;
use tenon_program::ops::{Activation, Cell, Real, Unary};
use tenon_tensor::{Result, bail, ensure};

use super::Pass;
use crate::node::Node;
use crate::ops::activation::exponential_below_zero;

/// A gate's activation function, with its parameters.
#[derive(Clone, Copy, PartialEq)]
enum Function {
    Sigmoid,
    Tanh,
    Relu,
    Affine(f64, f64),
    LeakyRelu(f64),
    ThresholdedRelu(f64),
    ScaledTanh(f64, f64),
    HardSigmoid(f64, f64),
    Elu(f64),
    Softsign,
    Softplus,
}

impl Function {
    /// The functions that a node names. Each takes only the parameters that it has from the two lists.
    fn listed(node: &Node<'_>) -> Result<Vec<Self>> {
        let list = |name| {
            let mut numbers = node.attribute(name).into_iter().flat_map(|found| &found.floats);
            move |default| numbers.next().map_or(default, |&number| f64::from(number))
        };
        let (mut alpha, mut beta) = (list("activation_alpha"), list("activation_beta"));
        let names = node.attribute("activations").into_iter().flat_map(|found| &found.strings);
        let functions = names.map(|name| {
            Ok(match String::from_utf8_lossy(name).to_lowercase().as_str() {
                "sigmoid" => Self::Sigmoid,
                "tanh" => Self::Tanh,
                "relu" => Self::Relu,
                "affine" => Self::Affine(alpha(1.0), beta(0.0)),
                "leakyrelu" => Self::LeakyRelu(alpha(0.01)),
                "thresholdedrelu" => Self::ThresholdedRelu(alpha(1.0)),
                "scaledtanh" => Self::ScaledTanh(alpha(1.0), beta(1.0)),
                "hardsigmoid" => Self::HardSigmoid(alpha(0.2), beta(0.5)),
                "elu" => Self::Elu(alpha(1.0)),
                "softsign" => Self::Softsign,
                "softplus" => Self::Softplus,
                other => bail!(Model, "`{other}` is no activation of a recurrent layer"),
            })
        });
        functions.collect()
    }

    fn usual(cell: Cell) -> &'static [Self] {
        match cell {
            Cell::Tanh => &[Self::Tanh],
            Cell::Relu => &[Self::Relu],
            Cell::Gru | Cell::GruResetAfter => &[Self::Sigmoid, Self::Tanh],
            Cell::Lstm => &[Self::Sigmoid, Self::Tanh, Self::Tanh],
        }
    }

    fn of(self, x: Value<'_>) -> Result<Value<'_>> {
        match self {
            Self::Sigmoid => x.sigmoid(),
            Self::Tanh => x.tanh(),
            Self::Relu => x.activate(Activation::RELU),
            Self::Affine(alpha, beta) => x.mul(alpha)?.add(beta),
            Self::LeakyRelu(alpha) => x.activate(Activation::Leaky(Real(alpha))),
            Self::ThresholdedRelu(alpha) => x.where_(x.greater(alpha)?, 0.0),
            Self::ScaledTanh(alpha, beta) => x.mul(beta)?.tanh()?.mul(alpha),
            Self::HardSigmoid(alpha, beta) => x.mul(alpha)?.add(beta)?.clamp(0.0, 1.0),
            Self::Elu(alpha) => exponential_below_zero(x, alpha),
            Self::Softsign => x.div(x.abs()?.add(1.0)?),
            Self::Softplus => x.unary(Unary::Softplus),
        }
    }
}

/// How one direction of a layer may differ from the usual cell.
pub(super) struct Options<'g> {
    functions: Vec<Function>,
    clip: Option<f64>,
    /// Whether an LSTM forgets as much as it takes in.
    coupled: bool,
    peepholes: Option<Value<'g>>,
}

impl<'g> Options<'g> {
    /// The options of each direction.
    pub(super) fn read(node: &Node<'g>, cell: Cell, directions: usize) -> Result<Vec<Self>> {
        let (listed, each) = (Function::listed(node)?, Function::usual(cell).len());
        let functions = if listed.is_empty() { Function::usual(cell).repeat(directions) } else { listed };
        let needed = each * directions;
        ensure!(functions.len() >= needed, Model, "it names {} activations, not {needed}", functions.len());
        let options = functions.chunks(each).take(directions).enumerate().map(|(direction, functions)| {
            Ok(Self {
                functions: functions.into(),
                clip: node.float("clip").filter(|&clip| clip > 0.0),
                coupled: node.flag_or("input_forget", false),
                peepholes: node.optional(7)?.map(|all| all.narrow(0, direction, 1)).transpose()?,
            })
        });
        options.collect()
    }

    /// The primitive's cell that does the same, if it has one.
    pub(super) fn usual_cell(&self, cell: Cell) -> Option<Cell> {
        let cell = if self.functions == [Function::Relu] { Cell::Relu } else { cell };
        let is_bare = self.clip.is_none() && !self.coupled && self.peepholes.is_none();
        (is_bare && self.functions == Function::usual(cell)).then_some(cell)
    }

    /// Every step's state and side value, as the primitive would give them.
    pub(super) fn unroll(&self, pass: &Pass<'g>) -> Result<Vec<Value<'g>>> {
        let (steps, live) = (pass.x.shape()[0], pass.live()?);
        let (mut carried, mut history) = ([pass.first, pass.side], [Vec::new(), Vec::new()]);
        for turn in 0..steps {
            tenon_program::interrupt::check()?;
            let now = |all: Value<'g>| all.narrow(0, pass.op.step_at(turn, steps), 1)?.squeeze(&[0]);
            let next = self.advance(pass, now(pass.x)?, carried)?;
            for ((old, new), history) in carried.iter_mut().zip(next).zip(&mut history) {
                *old = new.where_(now(live)?, *old)?;
                history.push(old.unsqueeze(0)?);
            }
        }
        if pass.op.reverse {
            history.iter_mut().for_each(|history| history.reverse());
        }
        history.iter().map(|history| Value::concat(history, 0)).collect()
    }

    fn advance(
        &self,
        pass: &Pass<'g>,
        x: Value<'g>,
        [state, side]: [Value<'g>; 2],
    ) -> Result<[Value<'g>; 2]> {
        let hidden = state.shape()[1];
        let part = |gates: Value<'g>, gate: usize| gates.narrow(1, gate * hidden, hidden);
        let weights = pass.weights.transpose(&[1, 0])?;
        let product = |state: Value<'g>, gate| state.matmul(part(weights, gate)?);
        let sum = |gate| product(state, gate)?.add(part(x, gate)?);
        let activate = |function: usize, x: Value<'g>| {
            self.functions[function].of(self.clip.map_or(Ok(x), |clip| x.clamp(-clip, clip))?)
        };
        match pass.op.cell {
            Cell::Tanh | Cell::Relu => Ok([activate(0, sum(0)?)?, side]),
            cell @ (Cell::Gru | Cell::GruResetAfter) => {
                let (update, reset) = (activate(0, sum(0)?)?, activate(0, sum(1)?)?);
                let own = match cell {
                    Cell::Gru => product(state.mul(reset)?, 2)?,
                    _ => product(state, 2)?.add(side)?.mul(reset)?,
                };
                let candidate = activate(1, own.add(part(x, 2)?)?)?;
                Ok([state.sub(candidate)?.mul(update)?.add(candidate)?, side])
            }
            Cell::Lstm => {
                let gate = |gate, memory: Value<'g>| match self.peepholes {
                    Some(peepholes) => activate(0, sum(gate)?.add(memory.mul(part(peepholes, gate)?)?)?),
                    None => activate(0, sum(gate)?),
                };
                let input = gate(0, side)?;
                let forget = if self.coupled { input.sub_from(1.0)? } else { gate(2, side)? };
                let memory = side.mul(forget)?.add(input.mul(activate(1, sum(3)?)?)?)?;
                Ok([gate(1, memory)?.mul(self.functions[2].of(memory)?)?, memory])
            }
        }
    }
}
