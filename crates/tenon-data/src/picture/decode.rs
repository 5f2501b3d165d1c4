//! From a file to upright 8-bit pixels.

use std::io::Cursor;
use std::panic::UnwindSafe;
use std::path::Path;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder, ImageError, ImageFormat, ImageReader, Limits};
use tenon_tensor::{Context, Error, Result, admit, ensure, error};

use super::{Picture, format, tiff_gaps};

/// More than a camera takes. A file of a few bytes can claim any size.
const MAX_PIXELS: u64 = 1 << 28;
/// For a file, and for its decoded pixels.
const MAX_BYTES: u64 = 1 << 30;

impl Picture {
    /// Decodes the file by its contents, whatever its name. Errors name the file.
    pub fn open(path: &Path) -> Result<Self> {
        decode_file(path, decode)
    }
}

/// What `decode` makes of a picture's file and its format. Errors name the file.
pub(crate) fn decode_file<T>(
    path: &Path,
    decode: impl FnOnce(ImageFormat, Vec<u8>) -> Result<T> + UnwindSafe,
) -> Result<T> {
    let bytes = read(path)?;
    // One odd file must not end a run, even through a fault in a decoder.
    let decoded = std::panic::catch_unwind(|| match format::identify(path, &bytes)? {
        ImageFormat::Jpeg if !format::jpeg_is_whole(&bytes) => Err(cut_off()),
        format => decode(format, bytes),
    });
    decoded.unwrap_or_else(|_| Err(damaged("its decoder gave up"))).at(|| path.display())
}

fn read(path: &Path) -> Result<Vec<u8>> {
    let found = path.metadata().map_err(|error| Error::io(path, &error))?;
    if !found.is_file() || found.len() > MAX_BYTES {
        return Err(error!(Input, "this is not a picture's file of at most 1 GiB").at(path.display()));
    }
    std::fs::read(path).map_err(|error| Error::io(path, &error))
}

fn decode(format: ImageFormat, mut bytes: Vec<u8>) -> Result<Picture> {
    let palette = (format == ImageFormat::Tiff).then(|| tiff_gaps::detach_palette(&mut bytes)).flatten();
    let image =
        decode_upright(format, &bytes).or_else(|error| tiff_gaps::grey_with_alpha(&bytes).ok_or(error))?;
    let picture = to_eight_bits(image);
    Ok(match palette {
        Some(palette) if picture.channels == 1 => {
            let pixels = picture.pixels.iter().flat_map(|&index| palette[usize::from(index)]).collect();
            Picture { channels: 3, pixels, ..picture }
        }
        _ => picture,
    })
}

/// A decoder that has read the header, and found the size within the limits.
fn decoder(format: ImageFormat, bytes: &[u8]) -> Result<impl ImageDecoder> {
    let mut limits = Limits::default();
    limits.max_alloc = Some(2 * MAX_BYTES);
    let mut reader = ImageReader::with_format(Cursor::new(bytes), format);
    reader.limits(limits);
    let decoder = reader.into_decoder().map_err(explain)?;
    let (width, height) = decoder.dimensions();
    ensure!(width > 0 && height > 0, Input, "the picture has no pixels");
    ensure!(
        u64::from(width) * u64::from(height) <= MAX_PIXELS && decoder.total_bytes() <= MAX_BYTES,
        Input, "the picture is too large, at {height}x{width}"; "scale it down or cut it into tiles"
    );
    // Turning it upright or to eight bits makes a copy.
    admit(2 * decoder.total_bytes() as usize)
        .map_err(|error| error.help("scale it down or cut it into tiles"))?;
    Ok(decoder)
}

/// The height and width that the picture has once it is upright.
pub(crate) fn upright_size(format: ImageFormat, bytes: &[u8]) -> Result<(usize, usize)> {
    use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
    let mut decoder = decoder(format, bytes)?;
    let (width, height) = (decoder.dimensions().0 as usize, decoder.dimensions().1 as usize);
    let is_sideways =
        matches!(decoder.orientation(), Ok(Rotate90 | Rotate90FlipH | Rotate270 | Rotate270FlipH));
    Ok(if is_sideways { (width, height) } else { (height, width) })
}

pub(crate) fn decode_upright(format: ImageFormat, bytes: &[u8]) -> Result<DynamicImage> {
    let mut decoder = decoder(format, bytes)?;
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut image = DynamicImage::from_decoder(decoder).map_err(explain)?;
    image.apply_orientation(orientation);
    Ok(image)
}

/// Scales by the bit depth, and drops alpha.
fn to_eight_bits(image: DynamicImage) -> Picture {
    let (height, width) = (image.height() as usize, image.width() as usize);
    let (channels, pixels) = match image.color().has_color() {
        true => (3, image.into_rgb8().into_raw()),
        false => (1, image.into_luma8().into_raw()),
    };
    Picture { height, width, channels, pixels }
}

fn explain(error: ImageError) -> Error {
    match error {
        ImageError::IoError(_) => cut_off(),
        ImageError::Limits(_) => {
            error!(Input, "the picture is too large"; "scale it down or cut it into tiles")
        }
        ImageError::Unsupported(cause) => {
            error!(Unsupported, "Tenon can't read this kind of picture ({cause})"; "convert it to PNG or JPEG")
        }
        other => damaged(other.to_string().trim()),
    }
}

fn cut_off() -> Error {
    error!(Input, "the picture is cut off"; "copy or download it again")
}

fn damaged(cause: &str) -> Error {
    error!(Input, "the picture is damaged ({cause})"; "replace it or remove it")
}
