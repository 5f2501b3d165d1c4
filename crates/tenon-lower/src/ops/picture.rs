//! Decoding a picture file that a model takes as bytes.

use image::{ImageError, RgbImage};
use tenon_program::Value;
use tenon_tensor::{Result, Tensor, bail};

use crate::node::Node;
use crate::table::operators_of_family;

operators_of_family! {
    "ImageDecoder" => decode,
}

/// How the two kinds of JPEG 2000 file begin.
const JPEG_2000: [&[u8]; 2] = [b"\0\0\0\x0cjP  ", b"\xff\x4f\xff\x51"];

/// `[height, width, channels]`. What is no picture gives an empty one, as the standard says.
fn decode<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let file = node.known(node.input(0)?)?;
    let file = file.as_slice::<u8>()?;
    if JPEG_2000.iter().any(|start| file.starts_with(start)) {
        bail!(Unsupported, "Tenon can't decode JPEG 2000"; "convert the picture to PNG");
    }
    let picture = match image::load_from_memory(file) {
        Ok(picture) => picture.into_rgb8(),
        Err(ImageError::Limits(cause)) => bail!(Memory, "the picture is too large: {cause}"),
        Err(_) => RgbImage::default(),
    };
    // The luma of ITU-R BT.601, in sixteen bits.
    let gray = |[r, g, b]: [u32; 3]| ((19595 * r + 38470 * g + 7471 * b + 0x8000) >> 16) as u8;
    let pixels = picture.pixels().map(|pixel| pixel.0);
    let (channels, bytes) =
        match node.choice("pixel_format", &[("RGB", 'r'), ("BGR", 'b'), ("Grayscale", 'g')])? {
            'r' => (3, pixels.flatten().collect::<Vec<_>>()),
            'b' => (3, pixels.flat_map(|[r, g, b]| [b, g, r]).collect()),
            _ => (1, pixels.map(|pixel| gray(pixel.map(u32::from))).collect()),
        };
    let shape = [picture.height() as usize, picture.width() as usize, channels];
    Ok(node.builder().constant(Tensor::new(&shape, &bytes)?))
}
