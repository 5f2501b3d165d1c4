//! Codes that are packed into the bits of words.

use tenon_program::Value;
use tenon_tensor::shape::checked_len;
use tenon_tensor::{DType, Result, Tensor, TensorType, bail, ensure, error};

use super::gguf::FORMATS;
use crate::node::{Node, sizes};
use crate::table::operators_of_family;

operators_of_family! {
    "DequantizePacked" => dequantize_packed,
    "Pack" => pack,
    "Unpack" => unpack,
}

/// Each `group` codes are the digits of one number, which takes `width` bits. The low ones of both come first.
#[derive(Clone, Copy)]
struct Packing {
    radix: u128,
    group: usize,
    width: usize,
    word_bits: usize,
}

impl Packing {
    fn read(node: &Node<'_>, word: DType) -> Result<Self> {
        ensure!(matches!(word, DType::U8 | DType::U32), Model, "its words are {word}, not uint8 or uint32");
        let (radix, group) = match (node.int("bits"), node.int("radix"), node.int("group_size")) {
            (Some(bits @ 1..=8), None, None) => (1 << bits, 1),
            (None, Some(radix @ 2..=256), Some(group @ 1..64)) => (radix, group as u32),
            _ => bail!(
                Model,
                "it needs either `bits` from 1 to 8, or a `radix` from 2 to 256 and a `group_size`"
            ),
        };
        let numbers =
            radix.checked_pow(group).ok_or_else(|| error!(Model, "its groups don't fit in 63 bits"))?;
        let width = (numbers - 1).ilog2() as usize + 1;
        Ok(Self { radix: radix as u128, group: group as usize, width, word_bits: word.bits() })
    }

    fn words(self, codes: usize) -> usize {
        (codes.div_ceil(self.group) * self.width).div_ceil(self.word_bits)
    }

    fn pack(self, codes: &[usize]) -> Vec<i128> {
        let numbers = codes.chunks(self.group).map(|digits| {
            digits.iter().rev().fold(0, |number, &digit| number * self.radix + digit as u128 % self.radix)
        });
        regrouped(numbers, self.width, self.word_bits).map(|word| word as i128).collect()
    }

    fn unpack(self, words: &[usize]) -> Vec<i128> {
        let numbers = regrouped(words.iter().map(|&word| word as u128), self.word_bits, self.width);
        let digits =
            |number| (0..self.group as u32).map(move |place| number / self.radix.pow(place) % self.radix);
        numbers.flat_map(digits).map(|digit: u128| digit as i128).collect()
    }
}

/// A stream of numbers of `from` bits as one of `to` bits. The last one is filled up with zeros.
fn regrouped(mut numbers: impl Iterator<Item = u128>, from: usize, to: usize) -> impl Iterator<Item = u128> {
    let (mut held, mut count) = (0, 0);
    std::iter::from_fn(move || {
        while count < to {
            let Some(number) = numbers.next() else { break };
            (held, count) = (held | number << count, count + from);
        }
        let next = (count > 0).then_some(held & ((1 << to) - 1));
        (held, count) = (held >> to, count.saturating_sub(to));
        next
    })
}

/// Replaces each row along `axis` by the first `len` of what `convert` makes of it.
fn along_rows<'g>(
    node: &Node<'g>,
    axis: usize,
    (dtype, len): (DType, usize),
    convert: impl Fn(&[usize]) -> Vec<i128> + Send + Sync + 'static,
) -> Result<Value<'g>> {
    let (x, last) = (node.input(0)?, node.input(0)?.rank() - 1);
    let (rows, width) = (x.move_axis(axis, last)?, x.shape()[axis].max(1));
    let converted = node.host(
        rows,
        TensorType::new(dtype, [&rows.shape()[..last], &[len]].concat()),
        move |rows, out| {
            let rows = rows.to_vec::<usize>()?;
            Tensor::from_numbers(
                out.dtype,
                &out.shape,
                rows.chunks(width).flat_map(|row| convert(row).into_iter().take(len)),
            )
        },
    );
    converted?.move_axis(last, axis)
}

fn pack<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (x, word) = (node.input(0)?, node.dtype("output_type")?.unwrap_or(DType::U8));
    let (axis, packing) = (node.axis_or(-1, x.rank())?, Packing::read(node, word)?);
    along_rows(node, axis, (word, packing.words(x.shape()[axis])), move |codes| packing.pack(codes))
}

fn unpack<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (x, count) = (node.input(0)?, checked_len(&node.known_sizes("count", 1)?)?);
    let (axis, packing) = (node.axis_or(-1, x.rank())?, Packing::read(node, x.dtype())?);
    let (needed, given) = (packing.words(count), x.shape()[axis]);
    ensure!(needed == given, Shape, "{count} codes take {needed} words, not {given}");
    along_rows(node, axis, (DType::U8, count), move |words| packing.unpack(words))
}

fn dequantize_packed<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (x, name) = (node.input(0)?, node.required("format", Node::text)?);
    let found = FORMATS.iter().find(|format| name.strip_prefix("gguf:") == Some(format.0));
    let &(_, len, bytes, element) =
        found.ok_or_else(|| error!(Unsupported, "Tenon lacks the format `{name}`"))?;
    let shape = sizes("shape", node.required("shape", Node::ints)?)?;
    ensure!(
        shape.last().is_some_and(|row| row.is_multiple_of(len)),
        Shape,
        "its rows must be whole blocks of {len}"
    );
    let needed = TensorType::new(DType::U8, [checked_len(&shape)? / len * bytes]);
    ensure!(x.ty() == needed, Shape, "its input must be {needed}");
    let decoded = node.host(x, TensorType::new(DType::F32, shape), move |x, out| {
        let elements = x.bytes().chunks(bytes).flat_map(|block| (0..len).map(move |at| element(block, at)));
        Tensor::from_numbers(out.dtype, &out.shape, elements)
    });
    decoded?.cast(node.dtype("output_dtype")?.unwrap_or(DType::F32))
}
