//! Sequences and optionals. They exist only while a graph is lowered.

use std::ops::Range;

use tenon_program::Value;
use tenon_program::ops::resolve_index;
use tenon_tensor::{Context, DType, Result, bail, ensure};

use super::movement::{split_into, stack, unstack};
use crate::Item;
use crate::attributes::missing;
use crate::node::{Node, sizes};
use crate::table::operators_of_family;

operators_of_family! {
    "ConcatFromSequence" => concat_from_sequence,
    "Optional" => |node| Ok(node.item(0).cloned().unwrap_or(Item::Empty)),
    "OptionalGetElement" => optional_element,
    "OptionalHasElement" => |node| node.builder().numbers(DType::Bool, &[], [i64::from(optional_element(node).is_ok())]),
    "SequenceAt" => sequence_at,
    "SequenceConstruct" => |node| Ok(sequence_of(node.inputs()?)),
    "SequenceEmpty" => |_| Ok(Item::Sequence(Vec::new())),
    "SequenceErase" => sequence_erase,
    "SequenceInsert" => sequence_insert,
    "SequenceLength" => |node| node.builder().numbers(DType::I64, &[], [sequence(node)?.len()]),
    "SequenceMap" => sequence_map,
    "SplitToSequence" => split_to_sequence,
}

fn sequence_of(values: Vec<Value<'_>>) -> Item<'_> {
    Item::Sequence(values.into_iter().map(Item::from).collect())
}

/// The elements of the first input.
fn sequence<'a, 'g>(node: &'a Node<'g>) -> Result<&'a [Item<'g>]> {
    match node.item(0) {
        Some(Item::Sequence(items)) => Ok(items),
        _ => bail!(Model, "input 0 must be a sequence"),
    }
}

/// `items`, with `new` in place of those in `range`.
fn spliced<'g>(
    node: &Node<'g>,
    items: &[Item<'g>],
    range: Range<usize>,
    new: &[Item<'g>],
) -> Result<Item<'g>> {
    /// Copying this many elements takes about as long as lowering a node.
    const ELEMENTS_PER_NODE: usize = 256;
    node.engine.spend(items.len() / ELEMENTS_PER_NODE)?;
    Ok(Item::Sequence([&items[..range.start], new, &items[range.end..]].concat()))
}

fn optional_element<'g>(node: &Node<'g>) -> Result<Item<'g>> {
    match node.item(0) {
        None | Some(Item::Empty) => bail!(Input, "its optional input holds nothing"),
        Some(item) => Ok(item.clone()),
    }
}

fn sequence_at<'g>(node: &Node<'g>) -> Result<Item<'g>> {
    let (items, position) = (sequence(node)?, node.known_number(1)?.ok_or_else(|| missing("position"))?);
    Ok(items[resolve_index(position, items.len())?].clone())
}

fn sequence_erase<'g>(node: &Node<'g>) -> Result<Item<'g>> {
    let items = sequence(node)?;
    let position = resolve_index(node.known_number(1)?.unwrap_or(-1), items.len())?;
    spliced(node, items, position..position + 1, &[])
}

fn sequence_insert<'g>(node: &Node<'g>) -> Result<Item<'g>> {
    let (items, new) = (sequence(node)?, node.input(1)?);
    if let Some(Item::Tensor(first)) = items.first() {
        ensure!(
            first.dtype() == new.dtype(),
            Model,
            "a sequence of {} can't take {}",
            first.dtype(),
            new.ty()
        );
    }
    let position = match node.known_number::<i64>(2)?.filter(|&position| position != items.len() as i64) {
        Some(position) => resolve_index(position, items.len())?,
        None => items.len(),
    };
    spliced(node, items, position..position, &[new.into()])
}

fn concat_from_sequence<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let parts = sequence(node)?.iter().map(|item| item.tensor().copied()).collect::<Result<Vec<_>>>()?;
    ensure!(!parts.is_empty(), Input, "its sequence is empty");
    node.required("axis", Node::int)?;
    if node.flag_or("new_axis", false) {
        stack(&parts, node.axis_or(0, parts[0].rank() + 1)?)
    } else {
        Value::concat(&parts, node.axis_or(0, parts[0].rank())?)
    }
}

/// `split` is the length of each part, or one length for all but the last.
fn split_to_sequence<'g>(node: &Node<'g>) -> Result<Item<'g>> {
    let x = node.input(0)?;
    let axis = node.axis_or(0, x.rank())?;
    let (size, split) = (x.shape()[axis], node.optional(1)?);
    node.engine.spend(size)?;
    if split.is_none() && !node.flag_or("keepdims", true) {
        return unstack(x, axis).map(sequence_of);
    }
    let mut lengths = sizes("split", &node.known_numbers(1)?.unwrap_or(vec![1]))?;
    if split.is_none_or(|split| split.rank() == 0) {
        let len = lengths[0];
        ensure!(len > 0, Model, "its `split` must not be zero");
        lengths = (0..size).step_by(len).map(|start| len.min(size - start)).collect();
    }
    split_into(x, axis, &lengths).map(sequence_of)
}

/// Inputs that are not sequences go to every call of the body.
fn sequence_map<'g>(node: &Node<'g>) -> Result<Vec<Item<'g>>> {
    let (body, count) = (node.graph("body")?, sequence(node)?.len());
    let mut outputs = vec![Vec::new(); body.outputs.len()];
    for position in 0..count {
        let arguments = (0..node.inputs.len()).map(|index| match node.item(index) {
            Some(Item::Sequence(items)) if items.len() == count => Ok(items[position].clone()),
            Some(Item::Sequence(items)) => {
                bail!(Shape, "its sequences have the lengths {count} and {}", items.len())
            }
            other => Ok(other.cloned().unwrap_or(Item::Empty)),
        });
        let results = node.run_graph(body, arguments.collect::<Result<_>>()?)?;
        for (output, result) in outputs.iter_mut().zip(results) {
            // In a loop, sequences of sequences would nest without end.
            output.push((*result.tensor().at(|| "an output of its body")?).into());
        }
    }
    Ok(outputs.into_iter().map(Item::Sequence).collect())
}
