//! Pictures as 8-bit pixels.

mod decode;
mod fit;
mod format;
mod resize;
mod tiff_gaps;

use std::path::Path;

use image::codecs::png::PngEncoder;
use image::{ExtendedColorType, ImageEncoder};
use tenon_tensor::file::write_atomically;
use tenon_tensor::{Result, ensure};

pub(crate) use decode::{decode_file, decode_upright, upright_size};
pub(crate) use fit::{Fitted, Frame};
pub(crate) use format::{has_picture_extension, is_picture};
pub(crate) use resize::nearest_sources;
pub(crate) use tiff_gaps::detach_palette;

/// Rows of grey or interleaved RGB pixels. Neither side is zero.
#[derive(Clone)]
pub struct Picture {
    pub height: usize,
    pub width: usize,
    pub channels: usize,
    pub pixels: Vec<u8>,
}

impl Picture {
    fn black(height: usize, width: usize, channels: usize) -> Self {
        Self { height, width, channels, pixels: vec![0; height * width * channels] }
    }

    pub fn row(&self, y: usize) -> &[u8] {
        let len = self.width * self.channels;
        &self.pixels[y * len..][..len]
    }

    fn rows_mut(&mut self) -> impl Iterator<Item = &mut [u8]> {
        self.pixels.chunks_exact_mut(self.width * self.channels)
    }

    /// As a PNG, shrunk to fit a square of this `side`.
    pub(crate) fn thumbnail(&self, side: usize) -> Option<Vec<u8>> {
        let longest = self.height.max(self.width).max(side);
        let [height, width] = [self.height, self.width].map(|own| (own * side / longest).max(1));
        let (small, mut png) = (resize::resize(self, (height, width), 0..height, 0..width), Vec::new());
        let colours = if self.channels == 1 { ExtendedColorType::L8 } else { ExtendedColorType::Rgb8 };
        PngEncoder::new(&mut png).write_image(&small.pixels, width as u32, height as u32, colours).ok()?;
        Some(png)
    }

    /// The luma of an RGB picture, by ITU-R 601.
    fn to_grey(&self) -> Self {
        let luma = |rgb: &[u8; 3]| {
            let [red, green, blue] = rgb.map(u32::from);
            ((19595 * red + 38470 * green + 7471 * blue + (1 << 15)) >> 16) as u8
        };
        Self { channels: 1, pixels: self.pixels.as_chunks().0.iter().map(luma).collect(), ..*self }
    }
}

/// Writes 8-bit grey pixels, row by row, as a PNG of the given height and width.
pub fn write_grey_png(path: &Path, (height, width): (usize, usize), pixels: &[u8]) -> Result<()> {
    let fits = height.checked_mul(width) == Some(pixels.len()) && u32::try_from(height.max(width)).is_ok();
    ensure!(fits, Shape, "{} pixels don't make a picture of {height}x{width}", pixels.len());
    write_atomically(path, |out| {
        let written =
            PngEncoder::new(out).write_image(pixels, width as u32, height as u32, ExtendedColorType::L8);
        written.map_err(std::io::Error::other)
    })
}
