//! The small fusions that ONNX Runtime's optimiser leaves in transformers.

use tenon_program::Value;
use tenon_program::ops::Activation;
use tenon_tensor::{Result, ensure};

use crate::node::Node;
use crate::table::operators_of_family;

operators_of_family! {
    "com.microsoft"."BiasGelu" => |node| biased(node)?.activate(Activation::Gelu),
    "com.microsoft"."BiasSoftmax" => bias_softmax,
    "com.microsoft"."FastGelu" => |node| biased(node)?.activate(Activation::GeluTanh),
    "com.microsoft"."FusedMatMul" => fused_matmul,
    "com.microsoft"."Gelu" => |node| node.input(0)?.activate(Activation::Gelu),
    "com.microsoft"."QuickGelu" => quick_gelu,
    "com.microsoft"."TransposeMatMul" => fused_matmul,
}

/// The first input, plus the second if there is one.
fn biased<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    node.optional(1)?.map_or(node.input(0), |bias| node.input(0)?.add(bias))
}

fn quick_gelu<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let x = node.input(0)?;
    x.mul(x.mul(node.float_or("alpha", 1.702))?.sigmoid()?)
}

/// The rows of the bias go round and round the rows of the data or, if "inner", each serves a run of them.
fn bias_softmax<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (x, bias) = (node.input(0)?, node.input(1)?);
    if x.is_empty() {
        return Ok(x);
    }
    let width: usize = x.shape()[node.axis_or(1, x.rank())?..].iter().product();
    ensure!(x.len().is_multiple_of(bias.len()), Shape, "its bias doesn't repeat evenly over its data");
    let (rows, repeats) = (bias.len() / width, x.len() / bias.len());
    let sum = if node.flag_or("is_inner_broadcast", false) {
        x.reshape(&[rows, repeats, width])?.add(bias.reshape(&[rows, 1, width])?)
    } else {
        x.reshape(&[repeats, rows, width])?.add(bias.reshape(&[rows, width])?)
    };
    sum?.softmax(2, false)?.reshape(&x.shape())
}

/// An operand may have its rows before its batch axes, and may be transposed.
fn fused_matmul<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let operand = |index, rows_first, transposed| {
        let x = node.input(index)?;
        let Some(rows) = x.rank().checked_sub(2) else { return Ok(x) };
        let x = if node.flag_or(rows_first, false) { x.move_axis(0, rows)? } else { x };
        if node.flag_or(transposed, false) { x.move_axis(rows + 1, rows) } else { Ok(x) }
    };
    let product = operand(0, "transBatchA", "transA")?.matmul(operand(1, "transBatchB", "transB")?)?;
    product.mul(node.float_or("alpha", 1.0))
}
