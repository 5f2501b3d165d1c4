//! What convolutions and pools share: the attributes of a window, and the change to channels-last.

use tenon_program::Value;
use tenon_program::ops::{Sweep, Window};
use tenon_tensor::{Result, ensure};

use crate::node::Node;

/// `[batch, channels, spatial..]` as `[batch, spatial.., channels]`.
pub(super) fn channels_last(x: Value<'_>) -> Result<Value<'_>> {
    x.move_axis(1, x.rank().saturating_sub(1))
}

/// The inverse of [`channels_last`].
pub(super) fn channels_first(x: Value<'_>) -> Result<Value<'_>> {
    x.move_axis(x.rank().saturating_sub(1), 1)
}

/// A vector, shaped to broadcast along the channels of `x: [batch, channels, ..]`.
pub(super) fn along_channels<'g>(vector: Value<'g>, x: Value<'g>) -> Result<Value<'g>> {
    vector.reshape(&[vec![vector.len()], vec![1; x.rank().saturating_sub(2)]].concat())
}

/// How the padding is decided.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum AutoPad {
    /// By `pads`.
    Explicit,
    /// There is none.
    Valid,
    /// So that the size is kept, with an odd one at the end.
    SameUpper,
    /// Likewise, with an odd one at the start.
    SameLower,
}

/// A window's attributes along one axis. All are small enough that sums and products don't overflow.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub(super) kernel: i64,
    pub(super) stride: i64,
    pub(super) dilation: i64,
    pub(super) before: i64,
    pub(super) after: i64,
    pub(super) auto_pad: AutoPad,
}

impl Axis {
    /// Reads one for each size of `kernel`.
    pub(super) fn read_all(node: &Node<'_>, kernel: &[usize]) -> Result<Vec<Self>> {
        use AutoPad::*;
        let modes =
            [("NOTSET", Explicit), ("VALID", Valid), ("SAME_UPPER", SameUpper), ("SAME_LOWER", SameLower)];
        let (auto_pad, rank) = (node.choice("auto_pad", &modes)?, kernel.len());
        let (strides, dilations) =
            (per_axis(node, "strides", rank, 1, 1)?, per_axis(node, "dilations", rank, 1, 1)?);
        let pads = if auto_pad == Explicit {
            per_axis(node, "pads", 2 * rank, 0, -LIMIT)?
        } else {
            vec![0; 2 * rank]
        };
        let is_sane = kernel.iter().all(|&size| (1..LIMIT as usize).contains(&size));
        ensure!(is_sane, Model, "its kernel {kernel:?} is out of range");
        let axis = |at: usize| Self {
            kernel: kernel[at] as i64,
            stride: strides[at],
            dilation: dilations[at],
            before: pads[at],
            after: pads[rank + at],
            auto_pad,
        };
        Ok((0..rank).map(axis).collect())
    }

    /// How many positions the dilated kernel covers.
    pub(super) fn extent(&self) -> i64 {
        (self.kernel - 1) * self.dilation + 1
    }

    /// Settles an automatic padding, for an input of this size.
    pub(super) fn padded(self, input: usize) -> Self {
        let steps = (input as i64 + self.stride - 1) / self.stride - 1;
        let total = (steps * self.stride + self.extent() - input as i64).max(0);
        match self.auto_pad {
            AutoPad::Explicit | AutoPad::Valid => self,
            AutoPad::SameUpper => Self { before: total / 2, after: total - total / 2, ..self },
            AutoPad::SameLower => Self { before: total - total / 2, after: total / 2, ..self },
        }
    }

    /// The path over an input of this size. With `ceil`, a last window may hang over the end.
    pub(super) fn sweep(self, input: usize, ceil: bool) -> Result<Sweep> {
        let Self { stride, before, after, .. } = self.padded(input);
        let room = input as i64 + before + after - self.extent() + if ceil { stride - 1 } else { 0 };
        let extent = self.extent();
        ensure!(room >= 0, Shape, "its kernel covers {extent} positions, but its input has only {input}");
        let steps = room / stride;
        // A window that would start in the padding at the end is dropped.
        let output = steps + i64::from(!ceil || steps * stride < input as i64 + before);
        Ok(self.between(input, output as usize, before))
    }

    /// The path between two given sizes.
    pub(super) fn between(self, input: usize, output: usize, pad: i64) -> Sweep {
        let [kernel, stride, dilation] = [self.kernel, self.stride, self.dilation].map(|size| size as usize);
        Sweep { input, output, kernel, stride, dilation, pad: pad as isize }
    }
}

/// Attributes stay below this.
const LIMIT: i64 = 1 << 30;

/// An attribute with `len` integers of at least `least`.
pub(super) fn per_axis(
    node: &Node<'_>,
    name: &str,
    len: usize,
    default: i64,
    least: i64,
) -> Result<Vec<i64>> {
    let values = node.ints(name).filter(|values| !values.is_empty()).map_or(vec![default; len], Vec::from);
    let fits = values.len() == len && values.iter().all(|value| (least..LIMIT).contains(value));
    ensure!(
        fits,
        Model,
        "its `{name}` is {values:?}, but must be {len} numbers of at least {least}, and below {LIMIT}"
    );
    Ok(values)
}

/// The window of `kernel` over `x: [batch, channels, spatial..]`.
pub(super) fn window(node: &Node<'_>, x: Value<'_>, kernel: &[usize]) -> Result<Window> {
    let (shape, ceil) = (x.shape(), node.flag_or("ceil_mode", false));
    ensure!(shape.len() == kernel.len() + 2, Shape, "its kernel {kernel:?} doesn't fit the input {shape:?}");
    let sweeps = Axis::read_all(node, kernel)?
        .into_iter()
        .zip(&shape[2..])
        .map(|(axis, &size)| axis.sweep(size, ceil));
    Ok(Window(sweeps.collect::<Result<_>>()?))
}

/// Applies `layer`, which wants channels first, to an `x` whose layout the attribute `channels_last` states.
pub(super) fn in_stated_layout<'g>(
    node: &Node<'g>,
    x: Value<'g>,
    layer: impl FnOnce(Value<'g>) -> Result<Value<'g>>,
) -> Result<Value<'g>> {
    let is_last = node.flag_or("channels_last", node.proto.op_type.starts_with("Nhwc"));
    if is_last { channels_last(layer(channels_first(x)?)?) } else { layer(x) }
}
