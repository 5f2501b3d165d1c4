//! Telling what a file is.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use image::ImageFormat;
use tenon_tensor::{Error, Result, error};

const READABLE: &[&str] = &["jpg", "jpeg", "jpe", "jfif", "png", "bmp", "webp", "tif", "tiff", "gif"];
const CAMERA_RAW: &[&str] = &["arw", "cr2", "cr3", "dng", "nef", "nrw", "orf", "pef", "raf", "rw2", "srw"];
/// These count as pictures, so that they are reported and not silently left out.
const UNREADABLE: &[&str] =
    &["heic", "heif", "avif", "jxl", "jp2", "psd", "svg", "dcm", "exr", "tga", "pbm", "pgm", "ppm"];

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}

/// Whether the name is that of a picture, readable or not.
pub(crate) fn has_picture_extension(path: &Path) -> bool {
    let extension = extension(path);
    [READABLE, CAMERA_RAW, UNREADABLE].iter().any(|known| known.contains(&extension.as_str()))
}

/// Whether a file is a picture by its name or, failing that, by its first bytes.
pub(crate) fn is_picture(path: &Path) -> bool {
    let mut start = [0; 16];
    has_picture_extension(path)
        || path.is_file()
            && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && (readable_format(&start).is_some() || phone_format(&start).is_some())
}

fn readable_format(bytes: &[u8]) -> Option<ImageFormat> {
    // Text may start with a bitmap's `BM`, but lacks the zeros in the size of its header.
    let plausible = |format: &ImageFormat| *format != ImageFormat::Bmp || bytes.get(15) == Some(&0);
    image::guess_format(bytes).ok().filter(ImageFormat::reading_enabled).filter(plausible)
}

fn phone_format(bytes: &[u8]) -> Option<&'static str> {
    match bytes.get(4..12)? {
        b"ftypheic" | b"ftypheix" | b"ftyphevc" | b"ftypmif1" | b"ftypmsf1" => Some("HEIC"),
        b"ftypavif" | b"ftypavis" => Some("AVIF"),
        _ => None,
    }
}

/// The format of a file's contents, or what they look like instead.
pub(super) fn identify(path: &Path, bytes: &[u8]) -> Result<ImageFormat> {
    let extension = extension(path);
    match readable_format(bytes) {
        // Most RAW files are TIFFs whose first picture is only a thumbnail.
        None | Some(ImageFormat::Tiff) if CAMERA_RAW.contains(&extension.as_str()) => Err(
            error!(Unsupported, "Tenon can't read camera RAW files"; "export it as JPEG from a photo editor"),
        ),
        Some(format) => Ok(format),
        None => Err(not_readable(&extension, bytes)),
    }
}

fn not_readable(extension: &str, bytes: &[u8]) -> Error {
    let by_name = UNREADABLE.contains(&extension).then(|| extension.to_uppercase());
    if bytes.is_empty() {
        error!(Input, "the file is empty"; "copy or download it again")
    } else if bytes.starts_with(b"version https://git-lfs") {
        error!(Input, "this is a Git LFS pointer, not a picture"; "run `git lfs pull`")
    } else if let Some(name) = phone_format(bytes).map(String::from).or(by_name) {
        error!(Unsupported, "Tenon can't read {name} pictures";
            "convert them to JPEG or PNG, for example with `magick mogrify -format jpg FILES`")
    } else if bytes.trim_ascii_start().starts_with(b"<") {
        error!(Input, "this looks like a web page, not a picture"; "download it again")
    } else {
        error!(Input, "this is not a picture"; "Tenon reads JPEG, PNG, BMP, WebP, TIFF and GIF")
    }
}

/// Whether a JPEG reaches its closing marker. Its decoder fills in the rest of a cut-off file without a word.
pub(super) fn jpeg_is_whole(mut rest: &[u8]) -> bool {
    while let Some(at) = rest.iter().position(|&byte| byte == 0xFF) {
        rest = &rest[at + 1..];
        match *rest {
            [0xD9, ..] => return true,
            // An escaped data byte, padding, or a marker with no contents.
            [0x00 | 0x01 | 0xD0..=0xD8 | 0xFF, ..] => {}
            // A segment is skipped whole, since a thumbnail in it has a closing marker of its own.
            [_, high, low, ..] => {
                rest = rest.get(1 + usize::from(u16::from_be_bytes([high, low]))..).unwrap_or_default();
            }
            _ => break,
        }
    }
    false
}
