//! From a file to the values of a mask: palette indices, grey levels or colours, exactly as they are stored.

use std::io::Cursor;
use std::path::Path;

use image::codecs::bmp::BmpDecoder;
use image::{DynamicImage, ImageFormat};
use tenon_tensor::Result;

use super::legend::{Palette, value_of};
use crate::picture::{decode_file, decode_upright, detach_palette, upright_size};

pub(super) struct Stored {
    pub height: usize,
    pub width: usize,
    /// Row by row.
    pub values: Vec<u32>,
    pub palette: Option<Palette>,
    pub is_jpeg: bool,
}

impl Stored {
    pub fn open(path: &Path) -> Result<Self> {
        decode_file(path, |format, mut bytes| {
            let palette = (format == ImageFormat::Tiff).then(|| detach_palette(&mut bytes)).flatten();
            // This refuses a size that would take too much memory.
            upright_size(format, &bytes)?;
            let indexed = match format {
                ImageFormat::Png => indexed_png(&bytes),
                ImageFormat::Gif => indexed_gif(&bytes),
                ImageFormat::Bmp => indexed_bmp(&bytes),
                _ => None,
            };
            let is_jpeg = format == ImageFormat::Jpeg;
            indexed.map_or_else(
                || Ok(Self { palette, is_jpeg, ..Self::of(decode_upright(format, &bytes)?) }),
                Ok,
            )
        })
    }

    fn of(image: DynamicImage) -> Self {
        let (height, width) = (image.height() as usize, image.width() as usize);
        let values = match image {
            DynamicImage::ImageLuma8(levels) => levels.iter().map(|&level| level.into()).collect(),
            DynamicImage::ImageLuma16(levels) => levels.iter().map(|&level| level.into()).collect(),
            DynamicImage::ImageLumaA16(levels) => levels.pixels().map(|pixel| pixel[0].into()).collect(),
            other => other.into_rgb8().pixels().map(|pixel| value_of(pixel.0)).collect(),
        };
        Self { height, width, values, palette: None, is_jpeg: false }
    }

    fn indexed(
        height: usize,
        width: usize,
        indices: impl Iterator<Item = u8>,
        palette: &[u8],
    ) -> Option<Self> {
        let (values, palette) =
            (Vec::from_iter(indices.map(u32::from)), Some(palette.as_chunks().0.to_vec()));
        (values.len() == height * width).then_some(Self { height, width, values, palette, is_jpeg: false })
    }
}

fn indexed_png(bytes: &[u8]) -> Option<Stored> {
    let mut reader = png::Decoder::new(Cursor::new(bytes)).read_info().ok()?;
    let info = reader.info();
    let palette = info.palette.as_ref().filter(|_| info.color_type == png::ColorType::Indexed)?.to_vec();
    let mut packed = vec![0; reader.output_buffer_size()?];
    let frame = reader.next_frame(&mut packed).ok()?;
    let (height, width, bits) = (frame.height as usize, frame.width as usize, frame.bit_depth as usize);
    let rows = packed.chunks(frame.line_size).take(height);
    let indices =
        rows.flat_map(|row| (0..width).map(move |x| row[x * bits / 8] << (x * bits % 8) >> (8 - bits)));
    Stored::indexed(height, width, indices, &palette)
}

fn indexed_gif(bytes: &[u8]) -> Option<Stored> {
    let mut decoder = gif::DecodeOptions::new().read_info(bytes).ok()?;
    let (height, width) = (decoder.height().into(), decoder.width().into());
    let global = decoder.global_palette().map(<[u8]>::to_vec);
    let frame = decoder.read_next_frame().ok()??;
    Stored::indexed(height, width, frame.buffer.iter().copied(), frame.palette.as_ref().or(global.as_ref())?)
}

fn indexed_bmp(bytes: &[u8]) -> Option<Stored> {
    let mut decoder = BmpDecoder::new(Cursor::new(bytes)).ok()?;
    let palette = decoder.get_palette()?.concat();
    // The decoder gives indices only for a byte a pixel.
    (bytes.get(28) == Some(&8)).then_some(())?;
    decoder.set_indexed_color(true);
    let indices = DynamicImage::from_decoder(decoder).ok()?.into_luma8();
    Stored::indexed(indices.height() as usize, indices.width() as usize, indices.iter().copied(), &palette)
}
