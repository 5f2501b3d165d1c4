//! A convolution's input as a matrix, with a row for each output pixel and a column for each tap and channel.
//!
//! It never exists whole. A block that fits the cache is put together just before it is multiplied.

use std::ops::Range;

use super::pass::Pass;
use crate::Isa;
use crate::kernels::gemm::{Left, Matrix};
use crate::simd::{Vector, dispatch};

pub(super) struct Patches<'a> {
    pub(super) pass: &'a Pass,
    pub(super) data: &'a [f32],
    pub(super) groups: usize,
    /// In each group.
    pub(super) channels: usize,
}

impl Left for Patches<'_> {
    fn block<'s>(
        &'s self,
        isa: Isa,
        group: usize,
        pixels: Range<usize>,
        columns: Range<usize>,
        scratch: &'s mut [f32],
    ) -> Matrix<'s> {
        if self.pass.is_pointwise() {
            return Matrix::rows(self.data, self.groups * self.channels)
                .from(pixels.start, group * self.channels + columns.start);
        }
        dispatch!(isa, gather(self, group, pixels, &columns, scratch));
        Matrix::rows(scratch, columns.len())
    }
}

/// The same matrix with its rows as columns, as the weights' gradient needs it.
pub(super) struct Transposed<'a>(pub(super) Patches<'a>);

impl Left for Transposed<'_> {
    fn block<'s>(
        &'s self,
        isa: Isa,
        group: usize,
        rows: Range<usize>,
        pixels: Range<usize>,
        scratch: &'s mut [f32],
    ) -> Matrix<'s> {
        self.0.block(isa, group, pixels, rows, scratch).transposed()
    }
}

fn intersect(a: &Range<usize>, b: &Range<usize>) -> Range<usize> {
    let start = a.start.max(b.start).min(a.end);
    start..a.end.min(b.end).max(start)
}

#[inline(always)]
fn gather<V: Vector>(
    patches: &Patches<'_>,
    group: usize,
    pixels: Range<usize>,
    columns: &Range<usize>,
    to: &mut [f32],
) {
    let Patches { pass, channels, groups, .. } = *patches;
    let (data, pixel_len, row_len) = (&patches.data[group * channels..], groups * channels, columns.len());
    let [depth, height, width] = pass.sweeps();
    // Taps that are neighbours in memory are copied as one, which matters where the channels are few.
    let merged = if groups == 1 && width.dilation == 1 { width.kernel.max(1) } else { 1 };
    for first_tap in (0..width.kernel).step_by(merged) {
        let clear =
            intersect(&width.outputs_inside(first_tap), &width.outputs_inside(first_tap + merged - 1));
        let mut first_row = 0;
        for (line, xs) in pass.stretches(pixels.clone()) {
            for tap_z in 0..depth.kernel {
                for tap_y in 0..height.kernel {
                    let first_column =
                        ((tap_z * height.kernel + tap_y) * width.kernel + first_tap) * channels;
                    let wanted = intersect(&(first_column..first_column + merged * channels), columns);
                    if wanted.is_empty() {
                        continue;
                    }
                    let to = &mut to[first_row * row_len + wanted.start - columns.start..];
                    let source = pass.source(line, tap_z, tap_y);
                    let inside = if source.is_some() { intersect(&xs, &clear) } else { xs.start..xs.start };
                    if let Some((source, x)) =
                        source.zip(width.source(inside.start, first_tap)).filter(|_| !inside.is_empty())
                    {
                        let from = &data[(source + x) * pixel_len + wanted.start - first_column..];
                        let to = &mut to[(inside.start - xs.start) * row_len..];
                        copy_rows::<V>(
                            from,
                            width.stride * pixel_len,
                            to,
                            row_len,
                            inside.len(),
                            wanted.len(),
                        );
                    }
                    for x in (xs.start..inside.start).chain(inside.end..xs.end) {
                        let to = &mut to[(x - xs.start) * row_len..][..wanted.len()];
                        to.fill(0.0);
                        let taps = intersect(&width.taps_inside(x), &(first_tap..first_tap + merged));
                        let start = first_column + (taps.start.max(first_tap) - first_tap) * channels;
                        let part = intersect(&(start..start + taps.len() * channels), &wanted);
                        if let Some((source, x)) =
                            source.zip(width.source(x, taps.start)).filter(|_| !part.is_empty())
                        {
                            let from = &data[(source + x) * pixel_len + part.start - start..];
                            copy_rows::<V>(from, 0, &mut to[part.start - wanted.start..], 0, 1, part.len());
                        }
                    }
                }
            }
            first_row += xs.len();
        }
    }
}

/// Copies `rows > 0` runs of `len` floats.
#[inline(always)]
fn copy_rows<V: Vector>(
    from: &[f32],
    from_stride: usize,
    to: &mut [f32],
    to_stride: usize,
    rows: usize,
    len: usize,
) {
    assert!((rows - 1) * from_stride + len <= from.len() && (rows - 1) * to_stride + len <= to.len());
    for row in 0..rows {
        // SAFETY: the last row was checked to end within both slices.
        unsafe {
            let (from, to) = (from.as_ptr().add(row * from_stride), to.as_mut_ptr().add(row * to_stride));
            if len < V::LANES {
                V::read_partial(from, len).write_partial(to, len);
                continue;
            }
            // The last vector overlaps the one before, where a partial one would be slower.
            for vector in 0..len.div_ceil(V::LANES) {
                let at = (vector * V::LANES).min(len - V::LANES);
                V::read(from.add(at)).write(to.add(at));
            }
        }
    }
}
