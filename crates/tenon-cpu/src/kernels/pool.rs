//! Pools and their gradients. Vectors run along the channels.

use std::ops::Range;

use tenon_program::ops::{Pool, Pooling, Sweep, Window};
use tenon_tensor::{DType, Result, admit};

use super::conv::three_axes;
use super::{Choice, Kernel, Site, TASK_LEN, chosen};
use crate::call::Call;
use crate::simd::{MAX_LANES, Vector, dispatch, math, stretches};
use crate::workers::{Shared, Workers, share};

pub(super) fn forward(site: &mut Site<'_>, op: &Pool) -> Choice {
    Windows::new(site, &op.window, op.kind).map_or(Ok(None), |windows| chosen(Forward(windows)))
}

pub(super) fn winners(site: &mut Site<'_>, window: &Window) -> Choice {
    let windows = Windows::new(site, window, Pooling::Max).filter(|_| has_floats(site));
    windows.map_or(Ok(None), |windows| chosen(Winners(windows)))
}

fn has_floats(site: &Site<'_>) -> bool {
    site.inputs()[0].dtype == DType::F32 && !site.inputs()[0].is_empty() && !site.outputs()[0].is_empty()
}

/// The second input, if any, is the pool's own or its winners.
pub(super) fn gradient(site: &mut Site<'_>, window: &Window, kind: Pooling) -> Choice {
    let Some(windows) = Windows::new(site, window, kind).filter(|_| has_floats(site)) else {
        return Ok(None);
    };
    let has_winners = site.inputs().get(1).is_some_and(|ty| ty.dtype == DType::U8);
    let parts = site.threads().div_ceil(site.inputs()[0].shape[0]).min(windows.channels.div_ceil(MAX_LANES));
    chosen(Gradient { windows, parts, has_winners })
}

pub(super) struct Windows {
    is_max: bool,
    pub(super) channels: usize,
    pub(super) axes: [Sweep; 3],
    /// For each axis and output, the first position under its window and the number of taps inside.
    pub(super) covers: [Vec<(usize, usize)>; 3],
}

/// Runs `body` with the offset in a picture of each pixel under the window of output `[z, y, x]`.
macro_rules! for_each_tap {
    ($windows:expr, $at:expr, |$offset:ident| $body:block) => {{
        let [depth, height, width] = &$windows.axes;
        let [(z, planes), (y, lines), (x, pixels)] = [0, 1, 2].map(|axis| $windows.covers[axis][$at[axis]]);
        for plane in 0..planes {
            for line in 0..lines {
                let start = ((z + plane * depth.dilation) * height.input + y + line * height.dilation)
                    * width.input
                    + x;
                for pixel in 0..pixels {
                    let $offset = (start + pixel * width.dilation) * $windows.channels;
                    $body
                }
            }
        }
    }};
}

pub(super) use for_each_tap;

impl Windows {
    pub(super) fn new(site: &Site<'_>, window: &Window, kind: Pooling) -> Option<Self> {
        let axes = three_axes(window)?;
        admit(axes.iter().map(|sweep| sweep.output).sum::<usize>() * size_of::<(usize, usize)>()).ok()?;
        let cover = |sweep: Sweep, output| {
            let taps = sweep.taps_inside(output);
            (sweep.source(output, taps.start).unwrap_or(0), taps.len())
        };
        let covers = axes.map(|sweep| (0..sweep.output).map(|output| cover(sweep, output)).collect());
        Some(Self { is_max: kind == Pooling::Max, channels: *site.inputs()[0].shape.last()?, axes, covers })
    }

    /// The elements in one picture that is pooled.
    pub(super) fn picture_len(&self) -> usize {
        self.axes.iter().map(|sweep| sweep.input).product::<usize>() * self.channels
    }

    /// The lines in one picture of the result, and the floats in each.
    fn lines(&self) -> (usize, usize) {
        (self.axes[0].output * self.axes[1].output, self.axes[2].output * self.channels)
    }
}

struct Forward(Windows);

impl Kernel for Forward {
    fn name(&self) -> &'static str {
        "pool"
    }

    fn run(&self, call: &Call<'_>, workers: &mut Workers<'_>) -> Result<()> {
        let (x, isa, (lines, line_len)) = (call.input::<f32>(0), workers.isa, self.0.lines());
        let each = (TASK_LEN / 4).div_ceil(line_len);
        workers.chunks(call.output(0), each * line_len, |task, out, _| {
            for (out, number) in out.chunks_mut(line_len).zip(task * each..) {
                let picture = &x[number / lines * self.0.picture_len()..];
                dispatch!(isa, pool_line(&self.0, picture, number % lines, out));
            }
        });
        Ok(())
    }
}

#[inline(always)]
fn pool_line<V: Vector>(windows: &Windows, picture: &[f32], line: usize, out: &mut [f32]) {
    let (z, y) = (line / windows.axes[1].output, line % windows.axes[1].output);
    for (x, out) in out.chunks_mut(windows.channels).enumerate() {
        out.fill(if windows.is_max { f32::NEG_INFINITY } else { 0.0 });
        for_each_tap!(windows, [z, y, x], |offset| {
            for (out, from) in out.chunks_mut(V::LANES).zip(picture[offset..].chunks(V::LANES)) {
                let (so_far, value) = (V::load(out), V::load(from));
                if windows.is_max { math::maximum(so_far, value) } else { so_far + value }.store(out);
            }
        });
    }
}

/// The number of the first largest tap under the window at `at`, for the channels from `first` on.
///
/// Taps are counted in floats, so that their numbers can be selected like any other lanes.
#[inline(always)]
fn winner<V: Vector>(windows: &Windows, picture: &[f32], at: [usize; 3], first: usize) -> V {
    let (mut best, mut winner, mut tap) = (V::splat(f32::NEG_INFINITY), V::zero(), V::zero());
    for_each_tap!(windows, at, |offset| {
        let value = V::load(&picture[offset + first..]);
        (winner, best, tap) =
            (V::select(best.less(value), tap, winner), value.max(best), tap + V::splat(1.0));
    });
    winner
}

struct Winners(Windows);

impl Kernel for Winners {
    fn name(&self) -> &'static str {
        "pool winners"
    }

    fn run(&self, call: &Call<'_>, workers: &mut Workers<'_>) -> Result<()> {
        let (x, isa, (lines, line_len)) = (call.input::<f32>(0), workers.isa, self.0.lines());
        workers.chunks(call.output::<u8>(0), line_len, |number, out, _| {
            dispatch!(
                isa,
                mark_line(&self.0, &x[number / lines * self.0.picture_len()..], number % lines, out)
            );
        });
        Ok(())
    }
}

/// Added to a small whole number, it leaves that number in the lowest bits.
const WHOLE_IN_BITS: f32 = (1 << 23) as f32;

#[inline(always)]
fn mark_line<V: Vector>(windows: &Windows, picture: &[f32], line: usize, out: &mut [u8]) {
    let (z, y) = (line / windows.axes[1].output, line % windows.axes[1].output);
    for (x, out) in out.chunks_mut(windows.channels).enumerate() {
        for lanes in stretches::<V>(windows.channels) {
            let numbers = winner::<V>(windows, picture, [z, y, x], lanes.start) + V::splat(WHOLE_IN_BITS);
            let bytes = numbers.to_array(0.0).map(|number| number.to_bits() as u8);
            match lanes.len() == V::LANES {
                true => out[lanes.start..][..V::LANES].copy_from_slice(&bytes[..V::LANES]),
                false => out[lanes.clone()].copy_from_slice(&bytes[..lanes.len()]),
            }
        }
    }
}

#[inline(always)]
fn as_floats<V: Vector>(bytes: &[u8]) -> V {
    let mut lanes = [0.0; MAX_LANES];
    let bytes = bytes.get(..V::LANES).unwrap_or(bytes);
    if bytes.len() == V::LANES {
        (0..V::LANES).for_each(|lane| lanes[lane] = bytes[lane].into());
    } else {
        lanes.iter_mut().zip(bytes).for_each(|(lane, &byte)| *lane = byte.into());
    }
    V::load(&lanes)
}

/// Which pixels under a window get its gradient.
#[derive(Clone, Copy)]
enum Receivers<'a> {
    All,
    /// The first largest of this picture.
    Largest(&'a [f32]),
    Winners(&'a [u8]),
}

struct Gradient {
    windows: Windows,
    has_winners: bool,
    /// Into how many tasks each picture's channels are cut.
    parts: usize,
}

impl Kernel for Gradient {
    fn name(&self) -> &'static str {
        "pool gradient"
    }

    fn run(&self, call: &Call<'_>, workers: &mut Workers<'_>) -> Result<()> {
        let (Self { windows, parts, has_winners }, isa, out) = (self, workers.isa, call.output::<f32>(0));
        let (len, (lines, line_len)) = (windows.picture_len(), windows.lines());
        let (pictures, dy) = (out.len() / len, call.input::<f32>(0));
        let receivers = match (has_winners, windows.is_max) {
            (true, _) => Receivers::Winners(call.input(1)),
            (false, true) => Receivers::Largest(call.input(1)),
            (false, false) => Receivers::All,
        };
        let out = Shared::new(out);
        workers.run(pictures * parts, |task, _| {
            let (picture, channels) =
                (task / parts, share(windows.channels, MAX_LANES, *parts, task % parts));
            let dy = &dy[picture * lines * line_len..][..lines * line_len];
            let receivers = match receivers {
                Receivers::All => Receivers::All,
                Receivers::Largest(x) => Receivers::Largest(&x[picture * len..]),
                Receivers::Winners(winners) => Receivers::Winners(&winners[picture * dy.len()..]),
            };
            // SAFETY: tasks differ in their picture or their channels.
            unsafe { dispatch!(isa, spread_picture(windows, dy, receivers, channels, out, picture * len)) }
        });
        Ok(())
    }
}

/// # Safety
/// Nothing else may use these channels of the picture at `start` of `out`.
#[inline(always)]
unsafe fn spread_picture<V: Vector>(
    windows: &Windows,
    dy: &[f32],
    receivers: Receivers<'_>,
    channels: Range<usize>,
    out: Shared<'_, f32>,
    start: usize,
) {
    // SAFETY: the caller's promise; no two of these slices are alive at once.
    let pixel =
        |offset: usize| unsafe { out.slice(start + offset + channels.start..start + offset + channels.end) };
    let [_, height, width] = windows.axes;
    // Pixels are cleared as the windows reach them, so that each passes through the cache once.
    let mut cleared = 0;
    let mut clear_up_to = |end: usize| {
        (cleared..end).step_by(windows.channels).for_each(|offset| pixel(offset).fill(0.0));
        cleared = cleared.max(end);
    };
    for (line, dy) in dy.chunks(windows.lines().1).enumerate() {
        let (z, y) = (line / height.output, line % height.output);
        let last = |axis: usize, at: usize| {
            let (first, taps) = windows.covers[axis][at];
            first + taps.saturating_sub(1) * windows.axes[axis].dilation
        };
        clear_up_to((last(0, z) * height.input + last(1, y) + 1) * width.input * windows.channels);
        for (column, dy) in dy.chunks(windows.channels).enumerate() {
            for lanes in stretches::<V>(channels.len()) {
                let (first, one) = (channels.start + lanes.start, V::splat(1.0));
                let gradient = V::load(&dy[first..][..lanes.len()]);
                let (mut winner, step) = match receivers {
                    Receivers::All => (V::zero(), V::zero()),
                    Receivers::Largest(x) => (winner(windows, x, [z, y, column], first), one),
                    Receivers::Winners(winners) => (
                        as_floats(&winners[(line * width.output + column) * windows.channels + first..]),
                        one,
                    ),
                };
                for_each_tap!(windows, [z, y, column], |offset| {
                    let sum = &mut pixel(offset)[lanes.clone()];
                    (V::load(sum) + V::select(winner.equal(V::zero()), gradient, V::zero())).store(sum);
                    winner = winner - step;
                });
            }
        }
    }
    clear_up_to(windows.picture_len());
}
