use std::fs;

use tenon_data::{Preprocess, Resize, parse_size, read_npz};
use tenon_tensor::{Rng, Tensor};

use crate::{assert_fails, fixture, raw, write};

fn largest_difference(got: &Tensor, expected: &Tensor) -> i64 {
    assert_eq!(&got.shape()[1..], expected.shape());
    let pairs = got.to_vec::<i64>().unwrap().into_iter().zip(expected.to_vec::<i64>().unwrap());
    pairs.map(|(got, expected)| (got - expected).abs()).max().unwrap()
}

#[test]
fn every_format_reads_as_in_pillow() {
    let mut failures = Vec::new();
    for (name, expected) in read_npz(&fixture("formats.npz")).unwrap() {
        let got = raw((expected.shape()[0], expected.shape()[1])).load(&fixture("formats").join(&name));
        // JPEG's standard leaves a decoder's rounding open.
        let tolerance = if name.to_lowercase().contains("jp") { 3 } else { 0 };
        match got.map(|got| largest_difference(&got, &expected)) {
            Ok(difference) if difference <= tolerance => {}
            other => failures.push(format!("{name}: {other:?}")),
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn resizing_equals_pillows() {
    for (name, expected) in read_npz(&fixture("resized.npz")).unwrap() {
        let [resize, mode, size] = name.split(' ').collect::<Vec<_>>()[..] else { panic!("{name}") };
        let (resize, channels) = (resize.parse().unwrap(), mode.len());
        let preprocess = Preprocess { resize, channels, ..raw(parse_size(size).unwrap()) };
        assert_eq!(
            largest_difference(&preprocess.load(&fixture("noise.png")).unwrap(), &expected),
            0,
            "{name}"
        );
    }
}

#[test]
fn a_picture_one_pixel_thin_fits_any_frame() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("line.png");
    for size in [(1, 5000), (5000, 1), (1, 1)] {
        tenon_data::write_grey_png(&path, size, &vec![200; size.0 * size.1]).unwrap();
        for &resize in Resize::ALL {
            let levels = Preprocess { resize, ..raw((9, 16)) }.load(&path).unwrap().to_vec::<i64>().unwrap();
            assert_eq!(levels.iter().max(), Some(&200), "{size:?} {resize}");
        }
    }
}

#[test]
fn what_cannot_be_read_is_named_and_explained() {
    let sound = |name| fs::read(fixture("formats").join(name)).unwrap();
    let (jpeg, png, tiff) = (sound("rgb.jpg"), sound("rgb.png"), sound("rgb.tif"));
    let thumbnail = [&jpeg[..2], b"\xFF\xE1\x00\x06\xFF\xD8\xFF\xD9", &jpeg[2..jpeg.len() - 9]].concat();
    let mut bomb = sound("rgb.bmp");
    bomb[18..26].copy_from_slice(&[30000u32.to_le_bytes(); 2].concat());
    let cases: &[(&str, &[u8], &str)] = &[
        ("empty.jpg", b"", "empty"),
        ("short.jpg", &jpeg[..jpeg.len() - 9], "cut off"),
        ("thumbnail.jpg", &thumbnail, "cut off"),
        ("short.png", &png[..png.len() / 2], "cut off"),
        ("phone.jpg", b"\0\0\0\x18ftypheic\0\0\0\0", "HEIC pictures\n  help: convert"),
        ("web.avif", b"\0\0\0\x18ftypavif\0\0\0\0", "AVIF"),
        ("camera.NEF", &tiff, "RAW"),
        ("page.png", b"\n<!DOCTYPE html>", "web page"),
        ("lfs.png", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("bomb.bmp", &bomb, "too large"),
    ];
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes, words) in cases {
        let result = raw((4, 4)).load(&write(&folder, name, bytes));
        assert_fails(result.clone(), name);
        assert_fails(result, words);
    }
    raw((4, 4)).load(&write(&folder, "trailer.jpg", [&jpeg[..], b"a phone's video"].concat())).unwrap();
}

#[test]
fn a_damaged_picture_gives_pixels_or_an_error_with_its_name() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), Rng::new(&[0]));
    for path in tenon_data::list_pictures(&fixture("formats")).unwrap() {
        for _ in 0..10 {
            let mut bytes = fs::read(&path).unwrap();
            let at = rng.below(bytes.len());
            bytes[at] = rng.bits() as u8;
            match raw((4, 4)).load(&write(&folder, "damaged", bytes)) {
                Ok(tensor) => assert_eq!(tensor.shape(), [1, 4, 4, 3]),
                failed => assert_fails(failed, "damaged: "),
            }
        }
    }
}
