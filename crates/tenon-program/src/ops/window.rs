//! The geometry of convolution and pooling, on channels-last tensors.

use std::ops::Range;

use tenon_tensor::shape::{checked_len, for_each_index};
use tenon_tensor::{Result, TensorType, ensure};

/// A window's path along one axis.
///
/// Tap `k` of output `o` reads position `o * stride + k * dilation - pad`; outside the input lies padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sweep {
    /// The size of the input.
    pub input: usize,
    /// The size of the output.
    pub output: usize,
    /// The number of taps.
    pub kernel: usize,
    /// The distance between two windows.
    pub stride: usize,
    /// The distance between two taps.
    pub dilation: usize,
    /// The padding before the input; negative where the input is cropped.
    pub pad: isize,
}

impl Sweep {
    /// An axis of size 1.
    pub const UNIT: Self = Self { input: 1, output: 1, kernel: 1, stride: 1, dilation: 1, pad: 0 };

    /// The position that a tap reads, unless that is padding.
    #[inline]
    pub fn source(&self, output: usize, tap: usize) -> Option<usize> {
        let position = (output * self.stride + tap * self.dilation).wrapping_add_signed(-self.pad);
        (position < self.input).then_some(position)
    }

    /// The taps of one output that are not padding.
    #[inline]
    pub fn taps_inside(&self, output: usize) -> Range<usize> {
        self.inside((output * self.stride) as isize - self.pad, self.dilation, self.kernel)
    }

    /// The outputs for which one tap is not padding.
    #[inline]
    pub fn outputs_inside(&self, tap: usize) -> Range<usize> {
        self.inside((tap * self.dilation) as isize - self.pad, self.stride, self.output)
    }

    /// Which of `count` positions, `step` apart from `start`, lie in the input.
    #[inline]
    fn inside(&self, start: isize, step: usize, count: usize) -> Range<usize> {
        let first_at = |position: isize| ((position - start).max(0) as usize).div_ceil(step).min(count);
        first_at(0)..first_at(self.input as isize)
    }
}

/// A window's path along every spatial axis of `[batch, spatial.., channels]`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Window(pub Vec<Sweep>);

impl Window {
    /// The size of the kernel along each axis.
    pub fn kernel(&self) -> Vec<usize> {
        self.0.iter().map(|sweep| sweep.kernel).collect()
    }

    /// The number of taps.
    pub fn taps(&self) -> usize {
        self.0.iter().map(|sweep| sweep.kernel).product()
    }

    /// The shape that it sweeps over.
    pub fn input_shape(&self, batch: usize, channels: usize) -> Vec<usize> {
        [batch].into_iter().chain(self.0.iter().map(|sweep| sweep.input)).chain([channels]).collect()
    }

    /// The shape that it makes.
    pub fn output_shape(&self, batch: usize, channels: usize) -> Vec<usize> {
        [batch].into_iter().chain(self.0.iter().map(|sweep| sweep.output)).chain([channels]).collect()
    }

    /// The batch size and channels of `ty`, which `shape` must give back.
    pub(super) fn fit(
        &self,
        ty: &TensorType,
        shape: fn(&Self, usize, usize) -> Vec<usize>,
    ) -> Result<(usize, usize)> {
        // Below this, no position can overflow.
        const LIMIT: usize = i32::MAX as usize;
        let sane = |sweep: &Sweep| {
            [sweep.kernel, sweep.stride, sweep.dilation].iter().all(|size| (1..LIMIT).contains(size))
                && sweep.input.max(sweep.output).max(sweep.pad.unsigned_abs()) < LIMIT
        };
        ensure!(self.0.iter().all(sane), Model, "its kernel, strides, dilations or pads are out of range");
        checked_len(&self.kernel())?;
        let (batch, channels) =
            (ty.shape.first().map_or(0, |&size| size), ty.shape.last().map_or(0, |&size| size));
        ensure!(ty.shape == shape(self, batch, channels), Shape, "{ty} doesn't fit the window {:?}", self.0);
        Ok((batch, channels))
    }

    /// Calls `visit(output pixel, tap, input pixel)` for each tap that is not padding.
    pub(super) fn for_each_tap(&self, batch: usize, mut visit: impl FnMut(usize, usize, usize)) {
        let (kernel, mut pixel) = (self.kernel(), 0);
        for_each_index(&self.output_shape(batch, 1), |at| {
            let mut tap = 0;
            for_each_index(&kernel, |taps| {
                let source =
                    self.0.iter().zip(&at[1..]).zip(taps).try_fold(
                        at[0],
                        |flat, ((sweep, &output), &tap)| {
                            Some(flat * sweep.input + sweep.source(output, tap)?)
                        },
                    );
                if let Some(source) = source {
                    visit(pixel, tap, source);
                }
                tap += 1;
            });
            pixel += 1;
        });
    }
}
