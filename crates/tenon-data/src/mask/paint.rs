//! From a model's scores to a mask of its picture's own size, and on to a file.

use std::fmt;
use std::path::Path;

use png::{BitDepth, ColorType};
use tenon_tensor::file::write_atomically;
use tenon_tensor::{Result, ensure};

use super::legend::{Legend, colour_of, is_colour};
use crate::Preprocess;

/// Stands for a pixel that a crop kept from the model.
const UNSEEN: u16 = u16::MAX;

/// The class that a model found for each pixel of a picture.
#[derive(Clone)]
pub struct Mask {
    size: (usize, usize),
    classes: Vec<u16>,
    legend: Legend,
}

/// The two cells of a map that a pixel lies between, along one axis, and the second's share.
type Between = Option<(usize, usize, f32)>;

impl Mask {
    /// For a picture of `size`, from the `scores` of a map of `cells` with each cell's classes together.
    ///
    /// Scores are interpolated, so edges are as smooth as the model knows them.
    #[doc(hidden)]
    pub fn from_scores(
        scores: &[f32],
        cells: (usize, usize),
        legend: &Legend,
        preprocess: &Preprocess,
        size: (usize, usize),
    ) -> Result<Self> {
        let count = legend.classes();
        let fits = (1..usize::from(UNSEEN)).contains(&count) && scores.len() == cells.0 * cells.1 * count;
        ensure!(fits, Shape, "{} scores don't make a map of {count} classes", scores.len());
        let frame = preprocess.frame();
        let scaled = frame.scaled(size);
        let (top, left) = frame.corner(scaled);
        let rows = locate(size.0, scaled.0, top, frame.height, cells.0);
        let columns = locate(size.1, scaled.1, left, frame.width, cells.1);

        let largest = |score: &dyn Fn(usize) -> f32| {
            (0..count)
                .fold((0, f32::NEG_INFINITY), |best, class| {
                    Some((class, score(class))).filter(|next| next.1 > best.1).unwrap_or(best)
                })
                .0 as u16
        };
        let winners: Vec<u16> = scores.chunks(count).map(|cell| largest(&|class| cell[class])).collect();
        let pixel = |(above, below, down): (usize, usize, f32),
                     (before, after, across): (usize, usize, f32)| {
            let corners = [(above, before), (above, after), (below, before), (below, after)]
                .map(|(y, x)| y * cells.1 + x);
            if corners.iter().all(|&corner| winners[corner] == winners[corners[0]]) {
                return winners[corners[0]];
            }
            let shares =
                [(1.0 - down) * (1.0 - across), (1.0 - down) * across, down * (1.0 - across), down * across];
            largest(&|class| {
                corners.iter().zip(shares).map(|(corner, share)| share * scores[corner * count + class]).sum()
            })
        };
        let line = |row: Between| {
            columns
                .iter()
                .map(move |&column| row.zip(column).map_or(UNSEEN, |(row, column)| pixel(row, column)))
        };
        Ok(Self { size, classes: rows.into_iter().flat_map(line).collect(), legend: legend.clone() })
    }

    /// Its height and width, which are the picture's.
    pub fn size(&self) -> (usize, usize) {
        self.size
    }

    /// Each pixel's class, row by row; `None` where a crop kept the pixel from the model.
    pub fn classes(&self) -> impl Iterator<Item = Option<usize>> {
        self.classes.iter().map(|&class| (class != UNSEEN).then_some(class.into()))
    }

    /// The share of the pixels that each class has.
    pub fn shares(&self) -> Vec<f64> {
        let mut counts = vec![0usize; self.legend.classes()];
        self.classes().flatten().for_each(|class| counts[class] += 1);
        counts.into_iter().map(|count| count as f64 / self.classes.len() as f64).collect()
    }

    /// Writes a PNG with the values, and any palette, of the masks that the model learnt from.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let Legend { values, ignored, palette } = &self.legend;
        let unseen = ignored.unwrap_or(values[0]);
        let pixels = self.classes().map(|class| class.map_or(unseen, |class| values[class]));
        let largest = values.iter().copied().fold(unseen, u32::max);
        let (colour, depth, bytes): (_, _, Vec<u8>) = match largest {
            _ if is_colour(largest) => {
                (ColorType::Rgb, BitDepth::Eight, pixels.flat_map(colour_of).collect())
            }
            256.. => (
                ColorType::Grayscale,
                BitDepth::Sixteen,
                pixels.flat_map(|value| (value as u16).to_be_bytes()).collect(),
            ),
            _ if palette.is_some() => {
                (ColorType::Indexed, BitDepth::Eight, pixels.map(|value| value as u8).collect())
            }
            _ => (ColorType::Grayscale, BitDepth::Eight, pixels.map(|value| value as u8).collect()),
        };
        write_atomically(path.as_ref(), |out| {
            let mut encoder = png::Encoder::new(out, self.size.1 as u32, self.size.0 as u32);
            encoder.set_color(colour);
            encoder.set_depth(depth);
            if let (ColorType::Indexed, Some(palette)) = (colour, palette) {
                let colours = (0..=largest as usize)
                    .flat_map(|index| palette.get(index).copied().unwrap_or([index as u8; 3]));
                encoder.set_palette(colours.collect::<Vec<_>>());
            }
            let mut writer = encoder.write_header()?;
            writer.write_image_data(&bytes)?;
            Ok(writer.finish()?)
        })
    }
}

impl fmt::Debug for Mask {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Mask({}x{})", self.size.0, self.size.1)
    }
}

/// Where each of `pixels` lies among `cells`, once they are `scaled` and a `side` from `start` is kept.
fn locate(pixels: usize, scaled: usize, start: isize, side: usize, cells: usize) -> Vec<Between> {
    let at = |pixel: usize| {
        let share = ((pixel as f64 + 0.5) * scaled as f64 / pixels as f64 - start as f64) / side as f64;
        let cell = (share * cells as f64 - 0.5).clamp(0.0, (cells - 1) as f64);
        (0.0..=1.0).contains(&share).then_some((cell as usize, cell.ceil() as usize, cell.fract() as f32))
    };
    (0..pixels).map(at).collect()
}
