//! Operators whose output's shape depends on the data.
//!
//! They look at the data to work out indices, and then gather with those, so that gradients flow.

use std::cmp::Ordering;

use tenon_program::Value;
use tenon_tensor::shape::strides;
use tenon_tensor::{DType, Result, Tensor, ensure};

use crate::node::Node;
use crate::table::operators_of_family;

operators_of_family! {
    "Compress" => compress,
    "NonZero" => non_zero,
    "Unique" => unique,
}

fn index_vector<'g>(node: &Node<'g>, indices: Vec<usize>) -> Result<Value<'g>> {
    node.builder().numbers(DType::I64, &[indices.len()], indices)
}

/// The flat positions of the elements that are not zero, false or empty text.
fn true_positions<'g>(node: &Node<'g>, x: Value<'g>) -> Result<Vec<usize>> {
    let truths = match x.dtype() {
        DType::String => x.equal(node.builder().constant(Tensor::zeros(DType::String, &[])?))?.not()?,
        _ => x.cast(DType::Bool)?,
    };
    let truths = node.known(truths)?;
    Ok((0..truths.len()).filter(|&at| truths.bytes()[at] != 0).collect())
}

/// The first input and the attribute `axis`; without one, the input is flattened.
fn input_and_axis<'g>(node: &Node<'g>) -> Result<(Value<'g>, usize)> {
    let x = if node.int("axis").is_some() { node.input(0)? } else { node.input(0)?.flatten()? };
    Ok((x, node.axis_or(0, x.rank())?))
}

fn non_zero<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (shape, positions) = (node.input(0)?.shape(), &true_positions(node, node.input(0)?)?);
    let axes = strides(&shape).into_iter().zip(&shape);
    let coordinates = axes.flat_map(|(stride, size)| positions.iter().map(move |at| at / stride % size));
    node.builder().numbers(DType::I64, &[shape.len(), positions.len()], coordinates)
}

/// The condition may be shorter or longer than the axis.
fn compress<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let ((x, axis), condition) = (input_and_axis(node)?, node.input(1)?);
    ensure!(condition.rank() == 1, Shape, "its condition must be a vector");
    let mut kept = true_positions(node, condition)?;
    kept.retain(|&at| at < x.shape()[axis]);
    x.take(axis, index_vector(node, kept)?)
}

fn unique<'g>(node: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let (x, axis) = input_and_axis(node)?;
    let (count, slices) = (x.shape()[axis], node.known(x.move_axis(axis, 0)?)?);
    // Slices with nothing in them take no memory, but their numbers do.
    let order = node.known(super::constant::counting(node.builder(), DType::I64, count)?)?.to_vec()?;
    let mut groups = match slices.dtype() {
        DType::String => equal_rows(slices.as_strings()?, order),
        dtype if dtype.is_float() => equal_rows(&slices.to_vec::<f64>()?, order),
        _ => equal_rows(&slices.to_vec::<i128>()?, order),
    };
    if !node.flag_or("sorted", true) {
        groups.sort_unstable_by_key(|group| group[0]);
    }
    let mut inverse = vec![0; count];
    for (number, group) in groups.iter().enumerate() {
        group.iter().for_each(|&member| inverse[member] = number);
    }
    let firsts = index_vector(node, groups.iter().map(|group| group[0]).collect())?;
    let counts = index_vector(node, groups.iter().map(Vec::len).collect())?;
    Ok(vec![x.take(axis, firsts)?, firsts, index_vector(node, inverse)?, counts])
}

/// The numbers of all `rows`, grouped by what the rows hold, in rising order. NaNs are equal, and last.
fn equal_rows<T: PartialOrd>(elements: &[T], mut rows: Vec<usize>) -> Vec<Vec<usize>> {
    let width = elements.len() / rows.len().max(1);
    let row = |number: usize| &elements[number * width..][..width];
    let is_nan = |element: &T| element.partial_cmp(element).is_none();
    let compare = |&a: &usize, &b: &usize| {
        let pairs = row(a).iter().zip(row(b));
        let mut orders = pairs.map(|(a, b)| a.partial_cmp(b).unwrap_or_else(|| is_nan(a).cmp(&is_nan(b))));
        orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
    };
    rows.sort_by(compare);
    rows.chunk_by(|a, b| compare(a, b).is_eq()).map(Vec::from).collect()
}
