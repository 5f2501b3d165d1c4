//! Bringing a picture to a model's size.

use std::ops::Range;

use super::Picture;
use super::resize::{nearest, resize};
use crate::Resize;
use crate::augment::max_shift;

/// The part of preprocessing that works on 8-bit pixels.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Frame {
    pub height: usize,
    pub width: usize,
    pub grey: bool,
    pub resize: Resize,
}

/// A picture at the model's scale, with as much around the frame as a random crop can reach.
pub(crate) struct Fitted {
    pub picture: Picture,
    /// The frame's first row.
    pub top: usize,
    /// The frame's first column.
    pub left: usize,
}

/// Gives some rows and columns of a picture at another size.
type Filter = fn(&Picture, (usize, usize), Range<usize>, Range<usize>) -> Picture;

impl Frame {
    pub fn fit(self, picture: &Picture) -> Fitted {
        if self.grey && picture.channels != 1 {
            return self.fit(&picture.to_grey());
        }
        self.fit_with(picture, resize, 0)
    }

    /// The same for a mask, whose values must not be blended. Padding gets the value `outside`.
    pub fn fit_classes(self, mask: &Picture, outside: u8) -> Fitted {
        self.fit_with(mask, nearest, outside)
    }

    /// The size that a picture is scaled to, before it is cropped or padded.
    pub fn scaled(self, (height, width): (usize, usize)) -> (usize, usize) {
        // Its height at the frame's width, and its width at the frame's height.
        let (height, width) = (height as f64, width as f64);
        let (height, width) = (height * self.width as f64 / width, width * self.height as f64 / height);
        let inside = |side: f64, most: usize| (side.round_ties_even() as usize).clamp(1, most);
        match self.resize {
            Resize::Crop => ((height as usize).max(self.height), (width as usize).max(self.width)),
            Resize::Pad => (inside(height, self.height), inside(width, self.width)),
            Resize::Stretch => (self.height, self.width),
        }
    }

    /// The row and the column of a [`scaled`](Self::scaled) picture at which the frame starts.
    pub fn corner(self, scaled: (usize, usize)) -> (isize, isize) {
        // Rounded to even, which centres as Pillow and torchvision do.
        let start = |len: usize, side: usize| ((len as f64 - side as f64) / 2.0).round_ties_even() as isize;
        (start(scaled.0, self.height), start(scaled.1, self.width))
    }

    fn fit_with(self, picture: &Picture, filter: Filter, outside: u8) -> Fitted {
        let size = self.scaled((picture.height, picture.width));
        let (top, left) = self.corner(size);
        let (top, left) = (top.unsigned_abs(), left.unsigned_abs());
        if self.resize != Resize::Pad {
            let ((rows, top), (columns, left)) =
                (window(size.0, top, self.height), window(size.1, left, self.width));
            return Fitted { picture: filter(picture, size, rows, columns), top, left };
        }
        let inner = filter(picture, size, 0..size.0, 0..size.1);
        let mut padded = Picture::black(self.height, self.width, inner.channels);
        padded.pixels.fill(outside);
        for (out, row) in padded.rows_mut().skip(top).zip((0..inner.height).map(|y| inner.row(y))) {
            out[left * inner.channels..][..row.len()].copy_from_slice(row);
        }
        Fitted { picture: padded, top: 0, left: 0 }
    }
}

/// The part of `0..len` to keep around a `side` from `start`, and where that side starts within it.
fn window(len: usize, start: usize, side: usize) -> (Range<usize>, usize) {
    let before = start.min(max_shift(side));
    (start - before..len.min(start + side + max_shift(side)), before)
}
