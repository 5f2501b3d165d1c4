//! Walking two strided views of one shape together.

use std::ops::Range;

/// One axis: its size, and the distance between its elements in each view.
#[derive(Clone, Copy)]
pub(super) struct Axis {
    pub(super) size: usize,
    pub(super) strides: [isize; 2],
}

/// Axes, without those of size 1, and with neighbours merged where both views allow it. It is never empty.
#[derive(Clone)]
pub(super) struct Walk(pub(super) Vec<Axis>);

impl Walk {
    pub(super) fn new(shape: &[usize], from: &[isize], to: &[isize]) -> Self {
        let mut axes: Vec<Axis> = Vec::new();
        for ((&size, &from), &to) in shape.iter().zip(from).zip(to).filter(|((size, _), _)| **size != 1) {
            match axes.last_mut() {
                Some(last) if last.strides == [from, to].map(|stride| stride * size as isize) => {
                    *last = Axis { size: last.size * size, strides: [from, to] };
                }
                _ => axes.push(Axis { size, strides: [from, to] }),
            }
        }
        Self(if axes.is_empty() { vec![Axis { size: 1, strides: [1, 1] }] } else { axes })
    }

    pub(super) fn len(&self) -> usize {
        self.0.iter().map(|axis| axis.size).product()
    }

    pub(super) fn last(&self) -> Axis {
        self.0[self.0.len() - 1]
    }

    /// The offsets in both views of element number `flat`.
    #[inline]
    pub(super) fn offsets(axes: &[Axis], mut flat: usize) -> [isize; 2] {
        axes.iter().rev().fold([0; 2], |[from, to], axis| {
            let index = (flat % axis.size) as isize;
            flat /= axis.size;
            [from + index * axis.strides[0], to + index * axis.strides[1]]
        })
    }

    /// Calls `visit(offsets, len)` for each run along the last axis among the elements in `range`.
    #[inline(always)]
    pub(super) fn for_each_run(&self, range: Range<usize>, mut visit: impl FnMut([isize; 2], usize)) {
        let (last, outer) = (self.last(), &self.0[..self.0.len() - 1]);
        let next = outer.last().copied().unwrap_or(Axis { size: 1, strides: [0; 2] });
        let (mut row, mut column, mut left) = (range.start / last.size, range.start % last.size, range.len());
        while left > 0 {
            let mut offsets = Self::offsets(outer, row);
            for _ in row % next.size..next.size {
                let len = left.min(last.size - column);
                visit([0, 1].map(|view| offsets[view] + column as isize * last.strides[view]), len);
                offsets = [0, 1].map(|view| offsets[view] + next.strides[view]);
                (row, column, left) = (row + 1, 0, left - len);
                if left == 0 {
                    return;
                }
            }
        }
    }
}
