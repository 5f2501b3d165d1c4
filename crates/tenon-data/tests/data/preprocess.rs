use tenon_data::metadata::{CLASSES, decode_names, encode_classes};
use tenon_data::{Augment, Layout, Normalization, Preprocess, Preset, Resize, parse_size};
use tenon_tensor::Result;

use crate::{assert_fails, fixture, names, raw};

#[test]
fn presets_follow_their_formulas() {
    type Formula = fn([f64; 3], usize) -> f64;
    let cases: [(&str, Formula); 4] = [
        ("imagenet", |rgb, c| (rgb[c] / 255.0 - [0.485, 0.456, 0.406][c]) / [0.229, 0.224, 0.225][c]),
        ("unit", |rgb, c| rgb[c] / 255.0),
        ("signed", |rgb, c| rgb[c] / 127.5 - 1.0),
        ("Caffe", |rgb, c| rgb[2 - c] - [103.939, 116.779, 123.68][c]),
    ];
    let load =
        |preprocess: Preprocess| preprocess.load(&fixture("noise.png")).unwrap().to_vec::<f64>().unwrap();
    let levels = load(raw((2, 3)));
    for (name, formula) in cases {
        for (at, got) in
            load(Preprocess::new((2, 3), name.parse::<Preset>().unwrap())).into_iter().enumerate()
        {
            assert!((got - formula(levels.as_chunks().0[at % 6], at / 6)).abs() < 1e-4, "{name}");
        }
    }
}

#[test]
fn mean_and_deviation_take_either_unit() {
    let custom = |mean: &[f32], std: &[f32]| {
        Normalization::custom(
            Some(mean).filter(|v| !v.is_empty()),
            Some(std).filter(|v| !v.is_empty()),
            false,
        )
    };
    let cases: &[(&[f32], &[f32], &str)] = &[
        (&[0.485, 0.456, 0.406], &[0.229, 0.224, 0.225], "imagenet"),
        (&[123.675, 116.28, 103.53], &[58.395, 57.12, 57.375], "imagenet"),
        (&[0.5], &[0.5], "signed"),
        (&[0.0], &[1.0], "unit"),
        (&[], &[255.0], "unit"),
        (&[123.68, 116.779, 103.939], &[], "caffe, RGB"),
    ];
    for (mean, std, shown) in cases {
        assert_eq!(custom(mean, std).unwrap().to_string(), *shown);
    }
    assert_fails(custom(&[0.5], &[58.0]), "different units");
    assert_fails(custom(&[128.0], &[0.017]), "different units");
    assert_fails(custom(&[0.5], &[0.0]), "above zero");
    assert_fails(custom(&[f32::NAN], &[]), "not finite");
    assert_fails(custom(&[0.5, 0.5], &[]), "has 2 values");
}

#[test]
fn options_parse() {
    assert_eq!([parse_size("96").unwrap(), parse_size("48x192").unwrap()], [(96, 96), (48, 192)]);
    for bad in ["", "0", "-3", "3x", "3x4x5", "99999999"] {
        assert_fails(parse_size(bad), "is not a size");
    }
    for text in ["none", "flip", "crop", "flip,crop"] {
        assert_eq!(text.parse::<Augment>().unwrap().to_string(), text);
    }
    assert_fails("none,flip".parse::<Augment>(), "`flip,crop`");
    assert_fails("torch".parse::<Preset>(), "`imagenet`, `unit`, `raw`, `signed`, `caffe`");
}

const STORED: [(&str, &str); 7] = [
    ("tenon.image.version", "1"),
    ("tenon.image.size", "48x64"),
    ("tenon.image.resize", "pad"),
    ("tenon.image.layout", "NHWC"),
    ("tenon.image.channels", "BGR"),
    ("tenon.image.mean", "[103.939, 116.779, 123.68]"),
    ("tenon.image.std", "[1.0, 1.0, 1.0]"),
];

fn read(pairs: &[(impl AsRef<str>, impl AsRef<str>)]) -> Result<Option<Preprocess>> {
    Preprocess::from_metadata(|key| {
        pairs.iter().find(|pair| pair.0.as_ref() == key).map(|pair| pair.1.as_ref())
    })
}

#[test]
fn the_stored_form_never_changes() {
    let colour =
        Preprocess { layout: Layout::Nhwc, resize: Resize::Pad, ..Preprocess::new((48, 64), Preset::Caffe) };
    assert_eq!(colour.to_metadata(), STORED.map(|(key, value)| (key.to_owned(), value.to_owned())));
    assert_eq!(read(&STORED).unwrap(), Some(colour));

    let grey = Preprocess { channels: 1, ..Preprocess::new((5, 5), Preset::Imagenet) };
    let load = |preprocess: Preprocess| preprocess.load(&fixture("noise.png")).unwrap();
    assert_eq!(load(read(&grey.to_metadata()).unwrap().unwrap()), load(grey));

    let classes = names(&["a, b", "\"é\""]);
    assert_eq!(encode_classes(&classes), r#"["a, b","\"é\""]"#);
    assert_eq!(decode_names(CLASSES, &encode_classes(&classes)).unwrap(), classes);
}

#[test]
fn bad_metadata_names_its_key() {
    assert_eq!(read(&STORED[1..]).unwrap(), None);
    assert_fails(read(&STORED[..6]), "`tenon.image.std`: it is missing");
    assert_fails(read(&[("tenon.image.version", "2")]), "upgrade Tenon");
    assert_fails(read(&[&[("tenon.image.std", "[0]")], &STORED[..]].concat()), "above zero");
    assert_fails(decode_names(CLASSES, "cat, dog"), "tenon.classes");
}
