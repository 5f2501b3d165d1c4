//! The common TIFFs that the `image` crate refuses: those with a palette, and grey ones with alpha.

use std::io::Cursor;

use image::metadata::Orientation;
use image::{DynamicImage, ImageBuffer};
use tiff::ColorType;
use tiff::decoder::{Decoder, DecodingResult};
use tiff::tags::Tag;

const PHOTOMETRIC_TAG: usize = 262;
const COLOUR_MAP_TAG: usize = 320;
const GREY: u8 = 1;
const PALETTE: usize = 3;

/// If the file has a palette of 256 colours, returns it and relabels the file as grey, to decode as indices.
pub(crate) fn detach_palette(bytes: &mut [u8]) -> Option<Vec<[u8; 3]>> {
    let big_endian = bytes.starts_with(b"MM");
    let number = |at: usize, len: usize| {
        let digits = bytes.get(at..)?.get(..len)?.iter();
        let push = |number: usize, &digit: &u8| number << 8 | usize::from(digit);
        Some(if big_endian { digits.fold(0, push) } else { digits.rev().fold(0, push) })
    };
    // An entry is a tag, a type, a count, and a value or its offset: 2, 2, 4 and 4 bytes.
    let directory = number(4, 4)?;
    let entries = (0..number(directory, 2)?).map(|entry| directory + 2 + 12 * entry);
    let find = |tag| entries.clone().find(|&entry| number(entry, 2) == Some(tag));
    let (photometric, map) = (find(PHOTOMETRIC_TAG)? + 8, find(COLOUR_MAP_TAG)?);
    if number(photometric, 2)? != PALETTE || number(map + 4, 4)? != 3 * 256 {
        return None;
    }
    let colours = number(map + 8, 4)?;
    let level = |plane: usize, index: usize| {
        Some((number(colours.checked_add(2 * (256 * plane + index))?, 2)? >> 8) as u8)
    };
    let palette =
        (0..256).map(|i| Some([level(0, i)?, level(1, i)?, level(2, i)?])).collect::<Option<_>>()?;
    bytes[photometric + usize::from(big_endian)] = GREY;
    Some(palette)
}

/// The upright picture, if the file is grey with alpha and within the decoder's own limit of size.
pub(super) fn grey_with_alpha(bytes: &[u8]) -> Option<DynamicImage> {
    let mut decoder = Decoder::new(Cursor::new(bytes)).ok()?;
    let ColorType::Multiband { bit_depth: 8 | 16, num_samples: 2 } = decoder.colortype().ok()? else {
        return None;
    };
    let (width, height) = decoder.dimensions().ok().filter(|&(width, height)| width > 0 && height > 0)?;
    let orientation = decoder.get_tag_unsigned(Tag::Orientation).ok().and_then(Orientation::from_exif);
    let mut image = match decoder.read_image().ok()? {
        DecodingResult::U8(levels) => {
            DynamicImage::ImageLumaA8(ImageBuffer::from_raw(width, height, levels)?)
        }
        DecodingResult::U16(levels) => {
            DynamicImage::ImageLumaA16(ImageBuffer::from_raw(width, height, levels)?)
        }
        _ => return None,
    };
    image.apply_orientation(orientation.unwrap_or(Orientation::NoTransforms));
    Some(image)
}
