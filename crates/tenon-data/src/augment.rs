//! Random changes to training pictures.

use std::fmt;
use std::str::FromStr;

use tenon_tensor::{Error, Result, Rng, bail};

use crate::picture::Fitted;

/// The random changes that a training picture gets. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Augment {
    /// Mirror half of the pictures from left to right.
    pub flip: bool,
    /// Move the crop by up to an eighth of each side. The scale stays that of evaluation.
    pub crop: bool,
}

/// How far a crop of this length may move, either way.
pub(crate) fn max_shift(side: usize) -> usize {
    side / 8
}

impl Augment {
    pub(crate) fn draw(self, (height, width): (usize, usize), mut rng: Rng) -> View {
        let flip = rng.below(2) == 1;
        let shift =
            [height, width].map(max_shift).map(|most| rng.below(2 * most + 1) as isize - most as isize);
        View { flip: flip && self.flip, shift: if self.crop { shift } else { [0; 2] } }
    }
}

impl FromStr for Augment {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut augment = Self::default();
        for word in text.split(',') {
            match word.trim().to_lowercase().as_str() {
                "flip" => augment.flip = true,
                "crop" => augment.crop = true,
                "none" if !text.contains(',') => {}
                _ => {
                    bail!(Input, "`{text}` is not an augmentation"; "use `none`, `flip`, `crop` or `flip,crop`")
                }
            }
        }
        Ok(augment)
    }
}

impl fmt::Display for Augment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match (self.flip, self.crop) {
            (false, false) => "none",
            (true, false) => "flip",
            (false, true) => "crop",
            (true, true) => "flip,crop",
        })
    }
}

/// One draw of an [`Augment`].
#[derive(Clone, Copy, Default)]
pub(crate) struct View {
    flip: bool,
    /// Down, and to the right.
    shift: [isize; 2],
}

impl View {
    /// The row of `fitted` that each row of the input shows, and likewise the columns.
    pub(crate) fn sources(
        self,
        fitted: &Fitted,
        (height, width): (usize, usize),
    ) -> (Vec<usize>, Vec<usize>) {
        let rows = mirrored(fitted.top as isize + self.shift[0], height, fitted.picture.height);
        let mut columns = mirrored(fitted.left as isize + self.shift[1], width, fitted.picture.width);
        if self.flip {
            columns.reverse();
        }
        (rows, columns)
    }
}

/// `count` positions from `start`, reflected at the ends of `0..len`. A shift is too short to reflect twice.
fn mirrored(start: isize, count: usize, len: usize) -> Vec<usize> {
    let reflect = |at: usize| at.min(2 * (len - 1) - at);
    (start..).take(count).map(|at| reflect(at.unsigned_abs())).collect()
}
