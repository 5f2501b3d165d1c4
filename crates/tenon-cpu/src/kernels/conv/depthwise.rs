//! Convolutions where each channel is a group. Vectors run along the channels, and a strip of neighbouring
//! pixels shares its loads.

use tenon_program::ops::Epilogue;
use tenon_tensor::Result;

use super::pass::{Direction, Geometry, Line, Pass};
use crate::call::Call;
use crate::kernels::finish::{Finish, activate_in_place};
use crate::kernels::reduce::sum_parts;
use crate::kernels::{Choice, Kernel, Site, TASK_LEN, chosen};
use crate::simd::{Lookahead, Vector, dispatch, math, stretches};
use crate::workers::{Shared, Workers, share, steps};

/// The pixels of a strip. With the widest row of taps, they fit in sixteen registers.
const STRIP: usize = 7;

/// The most rows of taps that a kernel may have.
const MAX_ROWS: usize = 128;

pub(super) fn suits(geometry: &Geometry) -> bool {
    let is_separate = geometry.groups > 1 && geometry.inputs == 1 && geometry.outputs == 1;
    // A backward pass may have to take its taps one at a time even where the forward pass need not.
    is_separate && geometry.forward().taps() <= MAX_ROWS
}

/// Calls `kernel[TAPS, STRIDE]` for the rows of taps that have their own code; any other is taken a tap at a time.
macro_rules! for_row_of_taps {
    ($isa:expr, $pass:expr, $kernel:ident $arguments:tt) => {{
        let width = $pass.sweeps()[2];
        match (width.kernel, width.stride, width.dilation) {
            (2, 1, 1) => dispatch!($isa, $kernel[2, 1] $arguments),
            (3, 1, 1) => dispatch!($isa, $kernel[3, 1] $arguments),
            (3, 2, 1) => dispatch!($isa, $kernel[3, 2] $arguments),
            (5, 1, 1) => dispatch!($isa, $kernel[5, 1] $arguments),
            (7, 1, 1) => dispatch!($isa, $kernel[7, 1] $arguments),
            _ => dispatch!($isa, $kernel[1, 1] $arguments),
        }
    }};
}

/// The rows of taps that one line reads through, without those in the padding.
struct Rows<'a> {
    /// The line that each reads, the position of its first tap for output 0, and that tap's weights.
    rows: [(&'a [f32], isize, usize); MAX_ROWS],
    len: usize,
    channels: usize,
    /// Of the lines that are read, in pixels.
    width: usize,
    stride: usize,
    /// The first position of any tap, and one past the last, for output 0.
    reach: (isize, isize),
    /// The distance between the weights of two taps.
    tap_step: isize,
}

impl<'a> Rows<'a> {
    fn new(pass: &Pass, channels: usize) -> Self {
        let (sweep, tap_step) = (pass.sweeps()[2], pass.tracks[2].tap_step * channels as isize);
        let reach = (-sweep.pad, (sweep.kernel.saturating_sub(1) * sweep.dilation) as isize + 1 - sweep.pad);
        Self {
            rows: [(&[], 0, 0); MAX_ROWS],
            len: 0,
            channels,
            width: sweep.input,
            stride: sweep.stride,
            reach,
            tap_step,
        }
    }

    fn find(&mut self, pass: &Pass, line: Line, x: &'a [f32], taps: usize) {
        let [depth, height, width] = pass.sweeps();
        self.len = 0;
        for (tap_z, tap_y) in (0..depth.kernel).flat_map(|z| (0..height.kernel).map(move |y| (z, y))) {
            let Some(source) = pass.source(line, tap_z, tap_y) else { continue };
            for tap_x in (0..width.kernel).step_by(taps) {
                let pixels = &x[source * self.channels..][..self.width * self.channels];
                let weights = pass.weight_tap([tap_z, tap_y, tap_x]) * self.channels;
                self.rows[self.len] = (pixels, (tap_x * width.dilation) as isize - width.pad, weights);
                self.len += 1;
            }
        }
    }

    /// The calls of [`Lookahead::advance`] that a line makes: one for each strip and vector of channels.
    #[inline(always)]
    fn steps<V: Vector>(&self, pass: &Pass) -> usize {
        pass.sweeps()[2].output.div_ceil(STRIP) * self.channels.div_ceil(V::LANES)
    }

    /// The lines that the next line will read, and this one doesn't.
    #[inline(always)]
    fn lookahead<V: Vector>(&self, pass: &Pass) -> Lookahead {
        let last = self.rows[self.len.saturating_sub(1)].0;
        Lookahead::new(
            last.as_ptr_range().end,
            last.len() * pass.sweeps()[1].stride.min(2),
            self.steps::<V>(pass),
        )
    }

    /// Whether the strip from output `x` reads no padding.
    #[inline(always)]
    fn is_clear(&self, x: usize) -> bool {
        let position = |x: usize| (x * self.stride) as isize;
        position(x) + self.reach.0 >= 0 && position(x + STRIP - 1) + self.reach.1 <= self.width as isize
    }

    /// Load `index` of a strip, which serves output `p` as tap `t` if `index == p * STRIDE + t`.
    ///
    /// # Safety
    /// `pixels` must be a line of `rows`, and `channel + lanes <= channels`. With `CLEAR`, the strip from
    /// `first` must be clear and `lanes` a whole vector.
    #[inline(always)]
    unsafe fn load<V: Vector, const TAPS: usize, const CLEAR: bool>(
        &self,
        pixels: &[f32],
        first: isize,
        index: usize,
        channel: usize,
        lanes: usize,
    ) -> V {
        let position = (first + (index * if TAPS == 1 { self.stride } else { 1 }) as isize) as usize;
        let from = pixels.as_ptr().wrapping_add(position.wrapping_mul(self.channels).wrapping_add(channel));
        // SAFETY: the position is within the line, by the caller's promise or by the check.
        unsafe {
            match () {
                _ if CLEAR => V::read(from),
                _ if position < self.width => V::read_up_to(from, lanes),
                _ => V::zero(),
            }
        }
    }
}

pub(super) fn sweep(geometry: Geometry, direction: Direction, epilogue: Epilogue) -> Choice {
    chosen(Depthwise { channels: geometry.groups, passes: geometry.passes(direction), direction, epilogue })
}

struct Depthwise {
    channels: usize,
    passes: Vec<Pass>,
    direction: Direction,
    epilogue: Epilogue,
}

/// The operands of a [`Depthwise`].
struct Operands<'a> {
    x: &'a [f32],
    weights: &'a [f32],
    out: Shared<'a, f32>,
    finish: Finish<'a>,
}

impl Kernel for Depthwise {
    fn name(&self) -> &'static str {
        if self.direction == Direction::Forward { "depthwise" } else { "depthwise data gradient" }
    }

    fn run(&self, call: &Call<'_>, workers: &mut Workers<'_>) -> Result<()> {
        let (out, finish) = (call.output::<f32>(0), Finish::of(self.epilogue, call, 2));
        let (isa, channels, tasks) =
            (workers.isa, self.channels, out.len().div_ceil(TASK_LEN).min(self.passes[0].lines()));
        let operands = Operands { x: call.input(0), weights: call.input(1), out: Shared::new(out), finish };
        // A task takes the same lines of every pass, so that the pixels that they interleave are written together.
        workers.run(tasks, |task, _| {
            for pass in &self.passes {
                let mut rows = Rows::new(pass, channels);
                for line in share(self.passes[0].lines(), 1, tasks, task)
                    .map(|number| self.passes[0].line(number))
                    .filter(|&line| pass.has(line))
                {
                    for_row_of_taps!(isa, pass, sweep_line(&operands, pass, line, &mut rows));
                    let Some(curve) = finish.curve() else { continue };
                    for first in (0..pass.sweeps()[2].output).map(|x| pass.target(line, x) * channels) {
                        // SAFETY: each pixel belongs to one line of one pass, and each of those to one task.
                        activate_in_place(isa, curve, unsafe { operands.out.slice(first..first + channels) });
                    }
                }
            }
        });
        Ok(())
    }
}

#[inline(always)]
fn sweep_line<'a, V: Vector, const TAPS: usize, const STRIDE: usize>(
    operands: &Operands<'a>,
    pass: &Pass,
    line: Line,
    rows: &mut Rows<'a>,
) {
    let (Operands { x, weights, out, finish }, channels) = (operands, rows.channels);
    let (pixel_step, (low, high)) = (pass.tracks[2].step * channels, finish.bounds());
    rows.find(pass, line, x, TAPS);
    let (start, line_len) = (pass.target(line, 0) * channels, pass.sweeps()[2].output * pixel_step);
    let next_line = out.pointer(start..start).wrapping_add(line_len * pass.tracks[1].step);
    let mut ahead = [rows.lookahead::<V>(pass), Lookahead::new(next_line, line_len, rows.steps::<V>(pass))];
    for strip in steps(0..pass.sweeps()[2].output, STRIP) {
        let first = pass.target(line, strip.start) * channels;
        let touched = first..first + (strip.len() - 1) * pixel_step + channels;
        let (to, addend, is_clear) =
            (out.pointer(touched.clone()), finish.addend_at(*out, touched), rows.is_clear(strip.start));
        for lanes in stretches::<V>(channels) {
            ahead.iter_mut().for_each(Lookahead::advance);
            let mut sums = [finish.bias_of::<V>(lanes.clone()); STRIP];
            // SAFETY: `CLEAR` is used only as `load` demands. The strip's pixels were checked to be in
            // bounds, and belong to this task alone.
            unsafe {
                if is_clear && lanes.len() == V::LANES {
                    accumulate::<V, TAPS, STRIDE, true>(
                        &mut sums,
                        rows,
                        weights,
                        strip.start,
                        lanes.start,
                        V::LANES,
                    );
                } else {
                    accumulate::<V, TAPS, STRIDE, false>(
                        &mut sums,
                        rows,
                        weights,
                        strip.start,
                        lanes.start,
                        lanes.len(),
                    );
                }
                for pixel in 0..STRIP {
                    if pixel < strip.len() {
                        let at = pixel * pixel_step + lanes.start;
                        let sum = if addend.is_null() {
                            sums[pixel]
                        } else {
                            sums[pixel] + V::read_up_to(addend.add(at), lanes.len())
                        };
                        math::clamp(sum, low, high).write_up_to(to.add(at), lanes.len());
                    }
                }
            }
        }
    }
}

/// # Safety
/// As for [`Rows::load`].
#[inline(always)]
unsafe fn accumulate<V: Vector, const TAPS: usize, const STRIDE: usize, const CLEAR: bool>(
    sums: &mut [V; STRIP],
    rows: &Rows<'_>,
    weights: &[f32],
    x: usize,
    channel: usize,
    lanes: usize,
) {
    for &(pixels, shift, first_weight) in &rows.rows[..rows.len] {
        let mut taps = [V::zero(); TAPS];
        for tap in 0..TAPS {
            taps[tap] = V::load(
                &weights[(first_weight + channel).wrapping_add_signed(tap as isize * rows.tap_step)..]
                    [..lanes],
            );
        }
        for index in 0..(STRIP - 1) * STRIDE + TAPS {
            // SAFETY: the caller's promise.
            let value = unsafe {
                rows.load::<V, TAPS, CLEAR>(pixels, (x * rows.stride) as isize + shift, index, channel, lanes)
            };
            for pixel in 0..STRIP {
                if index.wrapping_sub(pixel * STRIDE) < TAPS {
                    sums[pixel] = value.mul_add(taps[index - pixel * STRIDE], sums[pixel]);
                }
            }
        }
    }
}

pub(super) fn weight_gradient(site: &mut Site<'_>, geometry: Geometry) -> Choice {
    let (pass, channels) = (geometry.forward(), geometry.groups);
    let parts = (pass.pixels() * channels).div_ceil(TASK_LEN).min(pass.lines()).min(8 * site.threads());
    site.scratch = parts * pass.taps() * channels;
    chosen(WeightGradient { pass, channels, parts })
}

struct WeightGradient {
    pass: Pass,
    channels: usize,
    parts: usize,
}

impl Kernel for WeightGradient {
    fn name(&self) -> &'static str {
        "depthwise weight gradient"
    }

    fn run(&self, call: &Call<'_>, workers: &mut Workers<'_>) -> Result<()> {
        let (x, dy, out, partial) =
            (call.input(0), call.input::<f32>(1), call.output::<f32>(0), call.scratch());
        let (isa, pass, line_len) = (workers.isa, &self.pass, dy.len() / self.pass.lines());
        workers.chunks(partial, out.len(), |task, sums, _| {
            sums.fill(0.0);
            let mut rows = Rows::new(pass, self.channels);
            for number in share(pass.lines(), 1, self.parts, task) {
                let dy = &dy[number * line_len..][..line_len];
                for_row_of_taps!(isa, pass, correlate_line(x, dy, sums, pass, pass.line(number), &mut rows));
            }
        });
        sum_parts(partial, out, workers);
        Ok(())
    }
}

#[inline(always)]
fn correlate_line<'a, V: Vector, const TAPS: usize, const STRIDE: usize>(
    x: &'a [f32],
    dy: &[f32],
    sums: &mut [f32],
    pass: &Pass,
    line: Line,
    rows: &mut Rows<'a>,
) {
    rows.find(pass, line, x, TAPS);
    let mut ahead =
        [rows.lookahead::<V>(pass), Lookahead::new(dy.as_ptr_range().end, dy.len(), rows.steps::<V>(pass))];
    for strip in steps(0..pass.sweeps()[2].output, STRIP) {
        let is_clear = rows.is_clear(strip.start);
        for lanes in stretches::<V>(rows.channels) {
            ahead.iter_mut().for_each(Lookahead::advance);
            let mut gradients = [V::zero(); STRIP];
            for pixel in 0..STRIP {
                if pixel < strip.len() {
                    gradients[pixel] =
                        V::load(&dy[(strip.start + pixel) * rows.channels + lanes.start..][..lanes.len()]);
                }
            }
            // SAFETY: `CLEAR` is used only as `load` demands.
            unsafe {
                if is_clear && lanes.len() == V::LANES {
                    correlate::<V, TAPS, STRIDE, true>(
                        &gradients,
                        rows,
                        sums,
                        strip.start,
                        lanes.start,
                        V::LANES,
                    );
                } else {
                    correlate::<V, TAPS, STRIDE, false>(
                        &gradients,
                        rows,
                        sums,
                        strip.start,
                        lanes.start,
                        lanes.len(),
                    );
                }
            }
        }
    }
}

/// # Safety
/// As for [`Rows::load`].
#[inline(always)]
unsafe fn correlate<V: Vector, const TAPS: usize, const STRIDE: usize, const CLEAR: bool>(
    gradients: &[V; STRIP],
    rows: &Rows<'_>,
    sums: &mut [f32],
    x: usize,
    channel: usize,
    lanes: usize,
) {
    for &(pixels, shift, first_weight) in &rows.rows[..rows.len] {
        let mut taps = [V::zero(); TAPS];
        for index in 0..(STRIP - 1) * STRIDE + TAPS {
            // SAFETY: the caller's promise.
            let value = unsafe {
                rows.load::<V, TAPS, CLEAR>(pixels, (x * rows.stride) as isize + shift, index, channel, lanes)
            };
            for pixel in 0..STRIP {
                if index.wrapping_sub(pixel * STRIDE) < TAPS {
                    taps[index - pixel * STRIDE] =
                        value.mul_add(gradients[pixel], taps[index - pixel * STRIDE]);
                }
            }
        }
        for tap in 0..TAPS {
            let sum = &mut sums[first_weight + tap * rows.channels + channel..][..lanes];
            (V::load(sum) + taps[tap]).store(sum);
        }
    }
}
