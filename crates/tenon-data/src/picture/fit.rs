//! Bringing a picture to a model's size.

use std::ops::Range;

use super::Picture;
use super::resize::resize;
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

impl Frame {
    pub fn fit(self, picture: &Picture) -> Fitted {
        if self.grey && picture.channels != 1 {
            return self.fit(&picture.to_grey());
        }
        match self.resize {
            Resize::Crop => self.crop(picture),
            Resize::Pad => Fitted { picture: self.pad(picture), top: 0, left: 0 },
            Resize::Stretch => Fitted { picture: whole(picture, (self.height, self.width)), top: 0, left: 0 },
        }
    }

    /// The picture's height at the frame's width, and its width at the frame's height.
    fn scaled_sides(self, picture: &Picture) -> (f64, f64) {
        let (height, width) = (picture.height as f64, picture.width as f64);
        (height * self.width as f64 / width, width * self.height as f64 / height)
    }

    fn crop(self, picture: &Picture) -> Fitted {
        let (height, width) = self.scaled_sides(picture);
        let size = ((height as usize).max(self.height), (width as usize).max(self.width));
        let ((rows, top), (columns, left)) = (window(size.0, self.height), window(size.1, self.width));
        Fitted { picture: resize(picture, size, rows, columns), top, left }
    }

    fn pad(self, picture: &Picture) -> Picture {
        let (height, width) = self.scaled_sides(picture);
        let inside = |side: f64, most: usize| (side.round_ties_even() as usize).clamp(1, most);
        let inner = whole(picture, (inside(height, self.height), inside(width, self.width)));
        let (top, left) = (half(self.height - inner.height), half(self.width - inner.width));
        let mut padded = Picture::black(self.height, self.width, inner.channels);
        for (out, row) in padded.rows_mut().skip(top).zip((0..inner.height).map(|y| inner.row(y))) {
            out[left * inner.channels..][..row.len()].copy_from_slice(row);
        }
        padded
    }
}

fn whole(picture: &Picture, size: (usize, usize)) -> Picture {
    resize(picture, size, 0..size.0, 0..size.1)
}

/// The part of `0..len` to keep around a centred `side`, and where that side starts within it.
fn window(len: usize, side: usize) -> (Range<usize>, usize) {
    let start = half(len - side);
    let before = start.min(max_shift(side));
    (start - before..len.min(start + side + max_shift(side)), before)
}

/// Rounded to even, which centres as Pillow and torchvision do.
fn half(spare: usize) -> usize {
    (spare as f64 / 2.0).round_ties_even() as usize
}
