//! The optimisers of `ai.onnx.preview.training`, each one step as a pure function.

use tenon_program::Value;
use tenon_tensor::{DType, Result, ensure};

use crate::node::Node;
use crate::table::operators_of_family;

operators_of_family! {
    "ai.onnx.preview.training"."Adagrad" => |node| step_each(node, adagrad),
    "ai.onnx.preview.training"."Adam" => |node| step_each(node, adam),
    "ai.onnx.preview.training"."Momentum" => |node| step_each(node, momentum),
}

/// What updates one tensor, which has `N` tensors of state.
struct Update<'g, const N: usize> {
    rate: Value<'g>,
    /// How many steps came before, in `float64`.
    count: Value<'g>,
    x: Value<'g>,
    /// With the weight decay in it.
    gradient: Value<'g>,
    state: [Value<'g>; N],
}

/// The new tensor, and its new state.
type Updated<'g, const N: usize> = Result<(Value<'g>, [Value<'g>; N])>;

/// The inputs are the rate, the count, all tensors, all gradients and then each kind of state. So are the outputs.
fn step_each<'g, const N: usize>(
    node: &Node<'g>,
    step: fn(&Node<'g>, Update<'g, N>) -> Updated<'g, N>,
) -> Result<Vec<Value<'g>>> {
    let inputs = node.inputs()?;
    let tensors = inputs.len().saturating_sub(2) / (N + 2);
    ensure!(
        inputs.len() == 2 + tensors * (N + 2),
        Model,
        "it needs 2 inputs, and {} more for each tensor",
        N + 2
    );
    let (mut outputs, count) = (vec![Vec::new(); N + 1], inputs[1].reshape(&[])?.cast(DType::F64)?);
    for at in 0..tensors {
        let input = |kind: usize| inputs[2 + kind * tensors + at];
        let (x, state) = (input(0), std::array::from_fn(|kind| input(2 + kind)));
        let gradient = x.mul(node.float_or("norm_coefficient", 0.0))?.add(input(1))?;
        let (x, state) = step(node, Update { rate: inputs[0].cast(x.dtype())?, count, x, gradient, state })?;
        outputs.iter_mut().zip([x].into_iter().chain(state)).for_each(|(kind, value)| kind.push(value));
    }
    Ok(outputs.concat())
}

fn adagrad<'g>(node: &Node<'g>, at: Update<'g, 1>) -> Updated<'g, 1> {
    let rate =
        at.rate.div(at.count.mul(node.float_or("decay_factor", 0.0))?.add(1.0)?.cast(at.x.dtype())?)?;
    let squares = at.state[0].add(at.gradient.square()?)?;
    let direction = at.gradient.div(squares.sqrt()?.add(node.float_or("epsilon", 1e-6))?)?;
    Ok((at.x.sub(direction.mul(rate)?)?, [squares]))
}

fn adam<'g>(node: &Node<'g>, at: Update<'g, 2>) -> Updated<'g, 2> {
    let (alpha, beta) = (node.float_or("alpha", 0.9), node.float_or("beta", 0.999));
    let mean = at.state[0].mul(alpha)?.add(at.gradient.mul(1.0 - alpha)?)?;
    let squares = at.state[1].mul(beta)?.add(at.gradient.square()?.mul(1.0 - beta)?)?;
    let filled = |decay| node.builder().full(DType::F64, &[], decay)?.pow(at.count)?.sub_from(1.0);
    let correction = filled(beta)?.sqrt()?.div(filled(alpha)?)?.where_(at.count.greater(0.0)?, 1.0)?;
    let direction = mean.div(squares.sqrt()?.add(node.float_or("epsilon", 1e-6))?)?;
    let x = at.x.sub(direction.mul(at.rate.mul(correction.cast(at.x.dtype())?)?)?)?;
    Ok((x.mul(1.0 - node.float_or("norm_coefficient_post", 0.0))?, [mean, squares]))
}

fn momentum<'g>(node: &Node<'g>, at: Update<'g, 1>) -> Updated<'g, 1> {
    let (alpha, beta) = (node.required("alpha", Node::float)?, node.required("beta", Node::float)?);
    let share = at.gradient.mul(beta)?.where_(at.count.greater(0.0)?, at.gradient)?;
    let velocity = at.state[0].mul(alpha)?.add(share)?;
    let looks_ahead = node.choice("mode", &[("standard", false), ("nesterov", true)])?;
    let direction = if looks_ahead { at.gradient.add(velocity.mul(alpha)?)? } else { velocity };
    Ok((at.x.sub(direction.mul(at.rate)?)?, [velocity]))
}
