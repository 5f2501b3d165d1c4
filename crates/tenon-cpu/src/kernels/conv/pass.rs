//! Reduces a convolution and its data gradient to one form of work.
//!
//! The data gradient of a convolution with stride `s` is `s` convolutions with stride 1 along each axis,
//! each with some of the taps, reversed, and each for every `s`th pixel. No tap is wasted on zeros.

use std::ops::Range;

use tenon_program::ops::{Convolution, Sweep};
use tenon_tensor::TensorType;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Direction {
    /// From `x` to `y`.
    Forward,
    /// From the gradient of `y` to that of `x`.
    Backward,
}

/// The sizes of a convolution.
#[derive(Clone, Copy)]
pub(super) struct Geometry {
    pub(super) batch: usize,
    pub(super) axes: [Sweep; 3],
    pub(super) groups: usize,
    /// The channels of `x` in each group.
    pub(super) inputs: usize,
    /// The channels of `y` in each group.
    pub(super) outputs: usize,
}

impl Geometry {
    pub(super) fn new(conv: &Convolution, activation: &TensorType, weight: &TensorType) -> Option<Self> {
        let &[.., inputs, outputs] = weight.shape.as_slice() else { return None };
        let (axes, groups) = (super::three_axes(&conv.window)?, conv.groups);
        Some(Self { batch: activation.shape[0], axes, groups, inputs, outputs: outputs / groups })
    }

    /// The channels that are read and those that are written, in each group.
    pub(super) fn channels(&self, direction: Direction) -> (usize, usize) {
        if direction == Direction::Forward {
            (self.inputs, self.outputs)
        } else {
            (self.outputs, self.inputs)
        }
    }

    /// The one pass of the forward direction.
    pub(super) fn forward(&self) -> Pass {
        let whole = |sweep: Sweep| Track {
            sweep,
            first_tap: 0,
            tap_step: 1,
            all_taps: sweep.kernel,
            start: 0,
            step: 1,
            size: sweep.output,
        };
        Pass { batch: self.batch, tracks: self.axes.map(whole) }
    }

    /// Passes that between them write each pixel of the result once.
    pub(super) fn passes(&self, direction: Direction) -> Vec<Pass> {
        if direction == Direction::Forward {
            return vec![self.forward()];
        }
        let [depth, height, width] = self.axes.map(|sweep| {
            (0..sweep.stride.min(sweep.input)).map(|start| Track::backward(sweep, start)).collect::<Vec<_>>()
        });
        let planes = depth.iter().flat_map(|&depth| height.iter().map(move |&height| (depth, height)));
        let all = planes.flat_map(|(depth, height)| width.iter().map(move |&width| [depth, height, width]));
        all.map(|tracks| Pass { batch: self.batch, tracks }).collect()
    }
}

/// A pass along one axis.
#[derive(Clone, Copy)]
pub(super) struct Track {
    /// Over the tensor that is read. Its kernel may be empty.
    pub(super) sweep: Sweep,
    /// Its tap `t` has the weights of tap `first_tap + t * tap_step`, out of `all_taps`.
    first_tap: usize,
    pub(super) tap_step: isize,
    all_taps: usize,
    /// Its output `o` is position `start + o * step` of the tensor that is written, out of `size`.
    start: usize,
    pub(super) step: usize,
    size: usize,
}

impl Track {
    fn backward(forward: Sweep, start: usize) -> Self {
        let Sweep { input, output, kernel, stride, dilation, pad } = forward;
        let reach = |tap: usize| start as isize + pad - (tap * dilation) as isize;
        let taps: Vec<_> = (0..kernel).rev().filter(|&tap| reach(tap) % stride as isize == 0).collect();
        let first_tap = taps.first().copied().unwrap_or(0);
        let gap = taps.get(1).map_or(stride, |second| first_tap - second);
        let sweep = Sweep {
            input: output,
            output: (input - start).div_ceil(stride),
            kernel: taps.len(),
            stride: 1,
            dilation: if taps.len() > 1 { gap * dilation / stride } else { 1 },
            pad: -reach(first_tap) / stride as isize,
        };
        Self {
            sweep,
            first_tap,
            tap_step: -(gap as isize),
            all_taps: kernel,
            start,
            step: stride,
            size: input,
        }
    }
}

/// A plain convolution that uses some of the weights' taps, and writes some of the result's pixels.
#[derive(Clone, Copy)]
pub(super) struct Pass {
    batch: usize,
    pub(super) tracks: [Track; 3],
}

/// A line of pixels along the last axis: its picture, and its place along the other two.
pub(super) type Line = [usize; 3];

impl Pass {
    pub(super) fn sweeps(&self) -> [Sweep; 3] {
        self.tracks.map(|track| track.sweep)
    }

    pub(super) fn taps(&self) -> usize {
        self.tracks.iter().map(|track| track.sweep.kernel).product()
    }

    /// The lines that it writes.
    pub(super) fn lines(&self) -> usize {
        self.batch * self.tracks[0].sweep.output * self.tracks[1].sweep.output
    }

    /// The pixels that it writes.
    pub(super) fn pixels(&self) -> usize {
        self.lines() * self.tracks[2].sweep.output
    }

    /// Whether it writes every pixel.
    pub(super) fn is_dense(&self) -> bool {
        self.tracks.iter().all(|track| track.sweep.output == track.size)
    }

    /// Whether each pixel sees just itself, so that what it reads is a matrix already.
    pub(super) fn is_pointwise(&self) -> bool {
        self.sweeps().iter().all(|sweep| {
            sweep.kernel == 1 && sweep.stride == 1 && sweep.pad == 0 && sweep.input == sweep.output
        })
    }

    #[inline]
    pub(super) fn line(&self, number: usize) -> Line {
        let (depth, height) = (self.tracks[0].sweep.output, self.tracks[1].sweep.output);
        [number / height / depth, number / height % depth, number % height]
    }

    /// Whether it writes this line. The first pass has every line that a later one has.
    pub(super) fn has(&self, [_, z, y]: Line) -> bool {
        z < self.tracks[0].sweep.output && y < self.tracks[1].sweep.output
    }

    /// Cuts a range of its pixels into stretches of lines.
    #[inline]
    pub(super) fn stretches(&self, pixels: Range<usize>) -> impl Iterator<Item = (Line, Range<usize>)> {
        let width = self.tracks[2].sweep.output;
        (pixels.start / width..pixels.end.div_ceil(width)).map(move |number| {
            let first = number * width;
            (self.line(number), pixels.start.saturating_sub(first)..width.min(pixels.end - first))
        })
    }

    /// The first pixel of the line that a line reads through two taps, unless that is padding.
    #[inline]
    pub(super) fn source(&self, [picture, z, y]: Line, tap_z: usize, tap_y: usize) -> Option<usize> {
        let [depth, height, width] = &self.tracks.each_ref().map(|track| &track.sweep);
        Some(
            ((picture * depth.input + depth.source(z, tap_z)?) * height.input + height.source(y, tap_y)?)
                * width.input,
        )
    }

    /// The pixel of the result that is output `x` of a line.
    #[inline]
    pub(super) fn target(&self, [picture, z, y]: Line, x: usize) -> usize {
        self.tracks
            .iter()
            .zip([z, y, x])
            .fold(picture, |flat, (track, at)| flat * track.size + track.start + at * track.step)
    }

    /// The tap of the weights for one of its own.
    #[inline]
    pub(super) fn weight_tap(&self, taps: [usize; 3]) -> usize {
        let own =
            |track: &Track, tap: usize| track.first_tap.wrapping_add_signed(tap as isize * track.tap_step);
        self.tracks.iter().zip(taps).fold(0, |flat, (track, tap)| flat * track.all_taps + own(track, tap))
    }
}
