//! Dropout.

use tenon_program::Value;
use tenon_program::ops::Compare;
use tenon_tensor::{DType, Result, ensure};

use crate::node::Node;
use crate::table::operators_of_family;

operators_of_family! {
    "Dropout" => dropout,
}

/// It drops when a trainer lowers it, or when its `training_mode` input says so.
fn dropout<'g>(node: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let x = node.input(0)?;
    let is_active = node.engine.training || node.known_number::<i64>(2)?.is_some_and(|mode| mode != 0);
    let ratio = if is_active { node.known_number(1)?.unwrap_or(node.float_or("ratio", 0.5)) } else { 0.0 };
    ensure!((0.0..1.0).contains(&ratio), Model, "its ratio is {ratio}, but must be at least 0 and below 1");
    let mask_type = if node.version() < 10 { x.dtype() } else { DType::Bool };
    if ratio == 0.0 {
        return Ok(vec![x, node.builder().full(mask_type, &x.shape(), 1.0)?]);
    }
    let kept = node
        .builder()
        .full(DType::F32, &[], ratio)?
        .compare(Compare::LessOrEqual, node.uniform(&x.shape())?)?;
    Ok(vec![x.mul(1.0 / (1.0 - ratio))?.where_(kept, 0.0)?, kept.cast(mask_type)?])
}
