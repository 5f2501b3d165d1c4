//! Laying a right-hand matrix out for the tiles.
//!
//! It is cut into panels of [`Isa::panel`] columns. Each is stored whole, row after row, and the last is
//! padded with zeros to whole vectors.

use std::ops::Range;

use crate::Isa;
use crate::simd::{MAX_LANES, Vector, dispatch, stretches};
use crate::workers::steps;

/// A view of a matrix whose rows or whose columns are contiguous.
#[derive(Clone, Copy)]
pub(in crate::kernels) struct Matrix<'a> {
    pub(in crate::kernels) data: &'a [f32],
    /// The distance between two rows.
    pub(in crate::kernels) row: usize,
    /// The distance between two columns.
    pub(in crate::kernels) column: usize,
}

impl<'a> Matrix<'a> {
    /// A matrix with contiguous rows that are `stride` apart.
    pub(in crate::kernels) fn rows(data: &'a [f32], stride: usize) -> Self {
        Self { data, row: stride, column: 1 }
    }

    pub(in crate::kernels) fn transposed(self) -> Self {
        Self { row: self.column, column: self.row, ..self }
    }

    /// The part from this row and column on.
    #[inline(always)]
    pub(in crate::kernels) fn from(self, row: usize, column: usize) -> Self {
        Self { data: &self.data[row * self.row + column * self.column..], ..self }
    }

    /// The top left `rows × columns`, each at most `LANES`, as a vector for each row.
    #[inline(always)]
    pub(in crate::kernels) fn square<V: Vector>(self, rows: usize, columns: usize) -> [V; MAX_LANES] {
        let (lines, len, stride) =
            if self.column == 1 { (rows, columns, self.row) } else { (columns, rows, self.column) };
        let mut square = [V::zero(); MAX_LANES];
        for line in 0..V::LANES {
            if line < lines {
                square[line] = V::load(&self.data[line * stride..][..len]);
            }
        }
        if self.column != 1 {
            V::transpose(&mut square);
        }
        square
    }
}

/// The floats that a packed `[depth, columns]` takes.
pub(in crate::kernels) fn packed_len(isa: Isa, depth: usize, columns: usize) -> usize {
    depth * columns.next_multiple_of(isa.lanes())
}

/// Packs the top left of `from` as the rows `rows` of a `[depth, columns]`.
pub(in crate::kernels) fn pack(
    isa: Isa,
    from: Matrix<'_>,
    rows: Range<usize>,
    depth: usize,
    columns: usize,
    to: &mut [f32],
) {
    dispatch!(isa, pack_panels(from, rows, depth, columns, to));
}

#[inline(always)]
fn pack_panels<V: Vector>(
    from: Matrix<'_>,
    rows: Range<usize>,
    depth: usize,
    columns: usize,
    to: &mut [f32],
) {
    let panel = V::LANES * V::TILE_VECTORS;
    // Either way, the source is read along its contiguous axis.
    if from.column == 1 {
        for (line, row) in rows.enumerate() {
            let source = &from.data[line * from.row..][..columns];
            let mut panels = source.chunks_exact(panel);
            let mut start = 0;
            for source in &mut panels {
                let target = &mut to[start + row * panel..][..panel];
                for vector in 0..V::TILE_VECTORS {
                    V::load(&source[vector * V::LANES..]).store(&mut target[vector * V::LANES..]);
                }
                start += panel * depth;
            }
            let width = panels.remainder().len().next_multiple_of(V::LANES);
            for (vector, source) in panels.remainder().chunks(V::LANES).enumerate() {
                V::load(source).store(&mut to[start + row * width + vector * V::LANES..][..V::LANES]);
            }
        }
        return;
    }
    for columns in steps(0..columns, panel) {
        let width = columns.len().next_multiple_of(V::LANES);
        let to = &mut to[columns.start * depth + rows.start * width..];
        for across in stretches::<V>(columns.len()) {
            for down in stretches::<V>(rows.len()) {
                let square =
                    from.from(down.start, columns.start + across.start).square::<V>(down.len(), across.len());
                for line in 0..V::LANES {
                    if line < down.len() {
                        square[line].store(&mut to[(down.start + line) * width + across.start..][..V::LANES]);
                    }
                }
            }
        }
    }
}
