//! Moving tiles between pictures and the `N²` planes that their transforms are spread over.

use std::ops::Range;

use tenon_program::ops::Sweep;

use super::transform::{self, Transform, both_axes};
use crate::kernels::finish::Finish;
use crate::simd::{Lookahead, Vector, math, stretches};
use crate::workers::Shared;

/// The distance between two planes of `len` floats. An odd number of cache lines spreads them over the sets.
pub(super) fn plane_stride(len: usize) -> usize {
    (len.div_ceil(16) | 1) * 16
}

/// Spreads a transformed tile over the planes.
#[inline(always)]
pub(super) fn scatter<V: Vector, const N: usize>(square: &[[V; 6]; 6], to: &mut [f32], stride: usize) {
    assert!((N * N - 1) * stride + V::LANES <= to.len());
    for row in 0..N {
        for column in 0..N {
            // SAFETY: the last plane's vector was checked to be in bounds.
            unsafe { square[row][column].write(to.as_mut_ptr().add((row * N + column) * stride)) };
        }
    }
}

/// The inverse of [`scatter`].
#[inline(always)]
pub(super) fn collect<V: Vector, const N: usize>(from: &[f32], stride: usize) -> [[V; 6]; 6] {
    assert!((N * N - 1) * stride + V::LANES <= from.len());
    let mut square = [[V::zero(); 6]; 6];
    for row in 0..N {
        for column in 0..N {
            // SAFETY: the last plane's vector was checked to be in bounds.
            square[row][column] = unsafe { V::read(from.as_ptr().add((row * N + column) * stride)) };
        }
    }
    square
}

/// How tiles lie on a batch of channels-last pictures.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    /// The tiles down and across each picture.
    counts: [usize; 2],
    /// The distance between two tiles.
    step: usize,
    /// The height and width of a picture.
    size: [usize; 2],
    /// How far the first tile starts before the picture.
    pad: [isize; 2],
    channels: usize,
}

impl Tiling {
    /// The tilings of what a pass reads and of what it writes, for patches of `n`.
    pub(super) fn pair(
        [_, down, across]: [Sweep; 3],
        n: usize,
        (read, written): (usize, usize),
    ) -> (Self, Self) {
        let (step, size) = (n - 2, [down.output, across.output]);
        let output =
            Self { counts: size.map(|size| size.div_ceil(step)), step, size, pad: [0; 2], channels: written };
        (
            Self { size: [down.input, across.input], pad: [down.pad, across.pad], channels: read, ..output },
            output,
        )
    }

    /// The tiles in each picture.
    pub(super) fn len(&self) -> usize {
        self.counts[0] * self.counts[1]
    }

    /// The offset of each row and each column of a tile; `None` outside the picture.
    #[inline(always)]
    fn locate(&self, tile: usize) -> [[Option<usize>; 6]; 2] {
        let [height, width] = self.size;
        let (picture, y, x) =
            (tile / self.len(), tile / self.counts[1] % self.counts[0], tile % self.counts[1]);
        let mut offsets = [[None; 6]; 2];
        for index in 0..6 {
            let row = (y * self.step + index).wrapping_add_signed(-self.pad[0]);
            let column = (x * self.step + index).wrapping_add_signed(-self.pad[1]);
            offsets[0][index] = (row < height).then(|| (picture * height + row) * width * self.channels);
            offsets[1][index] = (column < width).then(|| column * self.channels);
        }
        offsets
    }

    /// Prefetches the pixels that a tile has and those before it don't. It may lie past the end.
    pub(super) fn prefetch(&self, pictures: *const f32, tile: usize, n: usize) {
        let [rows, columns] = self.locate(tile);
        let fresh = n - self.step..n;
        let Some(first) = columns[fresh.clone()].iter().flatten().next() else { return };
        for row in rows[fresh].iter().flatten() {
            Lookahead::new(pictures.wrapping_add(row + first), self.step * self.channels, 1).advance();
        }
    }

    /// The floats of the pictures up to and including that of `tile`.
    #[inline(always)]
    fn end(&self, tile: usize) -> usize {
        (tile / self.len() + 1) * self.size[0] * self.size[1] * self.channels
    }
}

/// Transforms some channels of some tiles into planes of `[tiles, width]`.
#[inline(always)]
pub(super) fn enter<V: Vector, T: Transform, const N: usize>(
    (tiling, from): (&Tiling, &[f32]),
    tiles: Range<usize>,
    channels: Range<usize>,
    (to, stride, width): (&mut [f32], usize, usize),
) {
    let side = T::sizes(N).0;
    assert!(tiling.end(tiles.end - 1) <= from.len() && channels.end <= tiling.channels);
    for (row, tile) in tiles.enumerate() {
        let [rows, columns] = tiling.locate(tile);
        let is_inside = rows[0].and(rows[side - 1]).and(columns[0]).and(columns[side - 1]).is_some();
        let (corner, line) =
            (rows[0].unwrap_or(0) + columns[0].unwrap_or(0), tiling.size[1] * tiling.channels);
        for lanes in stretches::<V>(channels.len()) {
            let (from, mut square) =
                (from.as_ptr().wrapping_add(channels.start + lanes.start), [[V::zero(); 6]; 6]);
            if is_inside && lanes.len() == V::LANES {
                for y in 0..side {
                    for x in 0..side {
                        // SAFETY: the whole tile lies in a picture that was checked to be in bounds.
                        square[y][x] = unsafe { V::read(from.add(corner + y * line + x * tiling.channels)) };
                    }
                }
                scatter::<V, N>(&both_axes::<V, T, N>(&square), &mut to[row * width + lanes.start..], stride);
                continue;
            }
            for y in 0..side {
                for x in 0..side {
                    if let (Some(y_offset), Some(x_offset)) = (rows[y], columns[x]) {
                        // SAFETY: the pixel lies in a picture that was checked to be in bounds.
                        square[y][x] = unsafe { V::read_up_to(from.add(y_offset + x_offset), lanes.len()) };
                    }
                }
            }
            scatter::<V, N>(&both_axes::<V, T, N>(&square), &mut to[row * width + lanes.start..], stride);
        }
    }
}

/// Turns planes of `[tiles, width]` into finished pixels.
///
/// # Safety
/// Nothing else may use these channels of these tiles of `out`.
#[inline(always)]
pub(super) unsafe fn leave<V: Vector, const N: usize>(
    (from, stride, width): (&[f32], usize, usize),
    tiles: Range<usize>,
    channels: Range<usize>,
    (tiling, out): (&Tiling, Shared<'_, f32>),
    finish: &Finish<'_>,
) {
    assert!(channels.end <= tiling.channels);
    let (touched, (low, high)) = (0..tiling.end(tiles.end - 1), finish.bounds());
    let (to, addend) = (out.pointer(touched.clone()), finish.addend_at(out, touched));
    for (row, tile) in tiles.enumerate() {
        let [rows, columns] = tiling.locate(tile);
        for lanes in stretches::<V>(channels.len()) {
            let first = channels.start + lanes.start;
            let bias = finish.bias_of::<V>(first..first + lanes.len());
            let square = both_axes::<V, transform::Output, N>(&collect::<V, N>(
                &from[row * width + lanes.start..],
                stride,
            ));
            for y in 0..N - 2 {
                for x in 0..N - 2 {
                    let (Some(y_offset), Some(x_offset)) = (rows[y], columns[x]) else { continue };
                    let (at, mut value) = (y_offset + x_offset + first, square[y][x] + bias);
                    // SAFETY: the pixel lies in a picture that was checked to be in bounds, and is the caller's.
                    unsafe {
                        if !addend.is_null() {
                            value = value + V::read_up_to(addend.add(at), lanes.len());
                        }
                        math::clamp(value, low, high).write_up_to(to.add(at), lanes.len());
                    }
                }
            }
        }
    }
}
