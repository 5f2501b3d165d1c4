//! Matrix products and determinants.

use tenon_program::Value;
use tenon_program::ops::Determinant;
use tenon_tensor::Result;

use crate::node::Node;
use crate::table::operators_of_family;

operators_of_family! {
    "Det" => |node| node.builder().apply(Determinant { cofactors: false }, &[node.input(0)?]),
    "Gemm" => gemm,
    "MatMul" => |node| node.input(0)?.matmul(node.input(1)?),
}

/// `alpha * a * b + beta * c`
pub(super) fn gemm<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let matrix = |index, transposed| {
        // Early exporters pass more axes than two, and mean those after the first to be flattened.
        let (value, shape) = (node.input_of_rank(index, 2)?, node.input(index)?.shape());
        let matrix = value.reshape(&[shape[0], shape[1..].iter().product()])?;
        if node.flag_or(transposed, false) { matrix.transpose(&[1, 0]) } else { Ok(matrix) }
    };
    let product = matrix(0, "transA")?.matmul(matrix(1, "transB")?)?.mul(node.float_or("alpha", 1.0))?;
    match (node.optional(2)?, node.float_or("beta", 1.0)) {
        (Some(c), beta) if beta != 0.0 => product.add(c.mul(beta)?.broadcast(&product.shape())?),
        _ => Ok(product),
    }
}
