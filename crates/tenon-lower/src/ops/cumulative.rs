//! Running sums and products.

use tenon_program::Value;
use tenon_program::ops::{CumSum, Unary};
use tenon_tensor::Result;
use tenon_tensor::shape::resolve_axis;

use super::arithmetic::in_full_precision;
use super::movement::reversed;
use crate::attributes::missing;
use crate::node::Node;
use crate::table::operators_of_family;

operators_of_family! {
    "CumProd" => |node| cumulative(node, 1.0, running_product),
    "CumSum" => |node| {
        cumulative(node, 0.0, |x, axis, reverse| x.builder().apply(CumSum { axis, reverse }, &[x]))
    },
    "LogCumSumExp" => |node| {
        in_full_precision(node.input(0)?, |x| running(x, node.axis_or(0, x.rank())?, log_add_exp))
    },
}

/// Applies `inclusive(x, axis, reverse)`. With `exclusive`, the input first moves along by one `neutral`.
fn cumulative<'g>(
    node: &Node<'g>,
    neutral: f64,
    inclusive: impl Fn(Value<'g>, usize, bool) -> Result<Value<'g>>,
) -> Result<Value<'g>> {
    let (mut x, reverse) = (node.input(0)?, node.flag_or("reverse", false));
    let axis = resolve_axis(node.known_number(1)?.ok_or_else(|| missing("axis"))?, x.rank())?;
    if node.flag_or("exclusive", false) && !x.is_empty() {
        let rest = x.narrow(axis, usize::from(reverse), x.shape()[axis] - 1)?;
        let edge = node.builder().full(x.dtype(), &x.narrow(axis, 0, 1)?.shape(), neutral)?;
        x = Value::concat(&if reverse { [rest, edge] } else { [edge, rest] }, axis)?;
    }
    inclusive(x, axis, reverse)
}

fn running_product(x: Value<'_>, axis: usize, reverse: bool) -> Result<Value<'_>> {
    let facing = |x| if reverse { reversed(x, axis) } else { Ok(x) };
    in_full_precision(x, |x| facing(running(facing(x)?, axis, Value::mul)?))
}

/// Combines each element with all before it, doubling the reach each round. Nothing is divided, so the
/// gradient holds at zeros too.
fn running<'g>(
    mut x: Value<'g>,
    axis: usize,
    combine: impl Fn(Value<'g>, Value<'g>) -> Result<Value<'g>>,
) -> Result<Value<'g>> {
    let (size, mut reach) = (x.shape()[axis], 1);
    while reach < size {
        let combined = combine(x.narrow(axis, 0, size - reach)?, x.narrow(axis, reach, size - reach)?)?;
        x = Value::concat(&[x.narrow(axis, 0, reach)?, combined], axis)?;
        reach *= 2;
    }
    Ok(x)
}

/// `log(exp(a) + exp(b))`, without overflow.
fn log_add_exp<'g>(a: Value<'g>, b: Value<'g>) -> Result<Value<'g>> {
    let larger = a.max(b)?;
    let gap = a.min(b)?.sub(larger)?.where_(larger.abs()?.less(f64::INFINITY)?, 0.0)?;
    larger.add(gap.unary(Unary::Softplus)?)
}
