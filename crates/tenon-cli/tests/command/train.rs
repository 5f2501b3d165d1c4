//! `tenon train`, and `eval` and `run` on pictures.

use std::fs;

use serde_json::{Value, json};
use tenon::data::{read_npz, write_grey_png};
use tenon::{DType, Model, Tensor};
use tenon_tensor::Rng;

use crate::folder::{CLASSIFIER, Folder};

const PIXELS: &[u8] = include_bytes!("../../demo/pictures.bin");

/// Where each class's training pictures start in the demo's.
const FIRST: [usize; 4] = [0, 80, 160, 240];

/// A folder with the demo's model as `m.onnx`, and so many of its pictures of each class in `data`.
pub fn clothes(classes: &[(&str, usize)]) -> Folder {
    let folder = Folder::with(CLASSIFIER);
    fs::write(folder.path("m.onnx"), include_bytes!("../../demo/pretrained.onnx")).unwrap();
    for (&(name, count), first) in classes.iter().zip(FIRST) {
        let pictures = PIXELS.chunks(28 * 28).skip(first).take(count);
        pictures
            .enumerate()
            .for_each(|(number, pixels)| put(&folder, &format!("data/{name}/{number}.png"), pixels));
    }
    folder
}

fn put(folder: &Folder, name: &str, pixels: &[u8]) {
    let (path, side) = (folder.path(name), pixels.len().isqrt());
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    write_grey_png(&path, (side, side), pixels).unwrap();
}

/// Classes that are noise with a bright left half, and with a bright right half.
fn sides(folder: &Folder, count: usize) {
    let mut rng = Rng::new(&[1]);
    for (class, number) in (0..2).flat_map(|class| (0..count).map(move |number| (class, number))) {
        let pixels: Vec<u8> =
            (0..64).map(|at| rng.below(100) as u8 + if at % 8 / 4 == class { 150 } else { 0 }).collect();
        put(folder, &format!("data/{}/{number}.png", ["left", "right"][class]), &pixels);
    }
}

pub fn number(json: &Value, key: &str) -> f64 {
    json[key].as_f64().unwrap_or_else(|| panic!("no `{key}` in {json}"))
}

fn assert_learnt(report: &Value) {
    assert!(number(report, "loss_after") < 0.7 * number(report, "loss_before"), "{report}");
}

const TRAIN: &str = "train m.onnx --data data --out new.onnx";

#[test]
fn uneven_folders_with_a_broken_picture_train_and_carry_their_names() {
    let folder = clothes(&[("=bag", 40), ("coat", 10), ("robe d'été", 1)]);
    fs::write(folder.path("data/coat/broken.jpg"), "no picture").unwrap();
    let report = folder.json(&format!("{TRAIN} --epochs 2"), 0);
    let plan = &report["plan"];
    assert_learnt(&report);
    assert_eq!((&plan["counts"], &plan["class_weights"]), (&json!([36, 9, 1]), &json!([1.0, 4.0, 36.0])));
    assert_eq!(
        (&plan["head"], &plan["batch_norms"]["restored"], &report["skipped"]),
        (&json!("replaced"), &json!(4), &json!(1))
    );
    let saved = tenon_model::Model::load(folder.path("new.onnx")).unwrap();
    assert!(saved.graph().nodes.iter().all(|node| node.op_type != "BatchNormalization"));

    // Classes are found by name, wherever they sort.
    fs::rename(folder.path("data/coat"), folder.path("data/COAT")).unwrap();
    fs::remove_dir_all(folder.path("data/robe d'été")).unwrap();
    let scores = folder.json("eval new.onnx --data data", 0);
    assert_eq!(
        (&scores["classes"], &scores["samples"], &scores["skipped"]),
        (&json!(["=bag", "coat", "robe d'été"]), &json!(50), &json!(1))
    );
    assert!(number(&scores, "top1") > 0.9 && number(&scores, "balanced") > 0.85, "{scores}");

    let results = folder.json("run new.onnx data --out all.csv", 0);
    let is_right = |picture: &&Value| {
        picture["path"]
            .as_str()
            .unwrap()
            .to_lowercase()
            .contains(picture["top"][0]["class"].as_str().unwrap())
    };
    let right = results["pictures"].as_array().unwrap().iter().filter(is_right).count();
    assert_eq!(right as f64 / 50.0, number(&scores, "top1"));
    let sheet = fs::read_to_string(folder.path("all.csv")).unwrap();
    assert!(
        sheet.starts_with("path,class,probability,class_2")
            && sheet.contains(",'=bag,")
            && !sheet.contains(",=bag")
    );
    folder.json("run new.onnx data/COAT/0.png data/COAT/1.png --out two.npz", 0);
    let shapes: Vec<_> = read_npz(&folder.path("two.npz"))
        .unwrap()
        .into_iter()
        .map(|(name, array)| format!("{name}{:?}", array.shape()))
        .collect();
    assert_eq!(shapes, ["scores[2, 3]", "paths[2]", "classes[3]", "probabilities[2, 3]"]);
}

#[test]
fn every_option_trains_and_a_seed_repeats_its_bytes() {
    let folder = clothes(&[("bag", 12), ("coat", 12)]);
    let flags = [
        "--batch-size 1",
        "--optimizer sgd",
        "--optimizer adam --augment none",
        "--val-split 0",
        "--size 36x20",
        "--loss mse",
        "--epochs 0",
    ];
    for flags in flags {
        let epochs = if flags.contains("epochs") { "" } else { "--epochs 1" };
        let report = folder.json(&format!("{TRAIN} {epochs} {flags}"), 0);
        assert_learnt(&report);
        assert_eq!(report["plan"]["batch_norms"]["restored"] == 0, flags == "--batch-size 1");
        assert!(number(&folder.json("eval new.onnx --data data", 0), "top1") > 0.8, "{flags}");
    }
    let bytes = |seed: u64| {
        folder.json(&format!("{TRAIN} --epochs 1 --seed {seed}"), 0);
        fs::read(folder.path("new.onnx")).unwrap()
    };
    assert!(bytes(1) == bytes(1) && bytes(1) != bytes(2));
}

#[test]
fn frozen_weights_keep_every_bit() {
    let folder = clothes(&[("bag", 12), ("coat", 12)]);
    let weights = |name| Model::load(folder.path(name)).unwrap().parameters().unwrap();
    for (patterns, frozen) in [("backbone", 8), ("conv1,conv2", 4)] {
        folder.json(&format!("{TRAIN} --epochs 1 --val-split 0 --freeze {patterns}"), 0);
        let same: Vec<_> =
            weights("m.onnx").into_iter().zip(weights("new.onnx")).map(|(old, new)| old == new).collect();
        assert_eq!(same, (0..10).map(|index| index < frozen).collect::<Vec<_>>(), "{patterns}");
    }
}

#[test]
fn a_wild_rate_leaves_the_fitted_head_or_advice() {
    let folder = clothes(&[("bag", 30), ("coat", 30), ("dress", 30)]);
    let report = folder.json(&format!("{TRAIN} --epochs 1 --lr 1 --batch-size 4"), 0);
    assert_eq!(report["kept_epoch"], 0);
    assert_learnt(&report);
    let outcome =
        folder.run("train m.onnx --data data --out never.onnx --optimizer sgd --lr 1e30 --batch-size 4");
    assert!(outcome.status == 1 && outcome.err.contains("lower the learning rate"), "{}", outcome.err);
    assert!(!folder.path("never.onnx").exists());
}

#[test]
fn a_baked_batch_is_freed_and_flips_that_mislead_are_left_out() {
    let folder = Folder::with(CLASSIFIER);
    sides(&folder, 30);
    let report = folder.json(&format!("{TRAIN} --epochs 1"), 0);
    assert_eq!((&report["plan"]["augment"], &report["plan"]["batch_size"]), (&json!("none"), &json!(8)));
    assert_eq!(folder.json("eval new.onnx --data data", 0)["top1"], 1.0);
    assert_eq!(
        Model::load(folder.path("new.onnx")).unwrap().inputs()[0].ty.to_string(),
        "float32 [batch, 3, 8, 8]"
    );
}

#[test]
fn a_size_that_the_model_cannot_take_is_refused() {
    let pooled =
        "in x [1,1,8,8]; out y [1,2]; weight k [4,1,1,1]; weight w [4,2]; ints flat [-1,4]; c = Conv x k;
        p = AveragePool c kernel_shape=[8,8] strides=[8,8]; f = Reshape p flat; y = MatMul f w";
    for (model, size, cause) in [
        (CLASSIFIER, 12, "Reshape"),
        (pooled, 16, "one row"),
        (pooled, 12, "averages a window"),
        (pooled, 4, "4x4"),
    ] {
        let folder = Folder::with(model);
        sides(&folder, 2);
        folder.refuses(&format!("{TRAIN} --preprocess unit --size {size}"), &[cause, "`--size 8`"]);
    }
}

#[test]
fn bad_input_is_explained_before_any_training() {
    let folder = clothes(&[("bag", 2), ("coat", 2)]);
    put(&folder, "one/cat/0.png", &[0; 4]);
    folder.model(
        "q.onnx",
        "in x [1,4]; out y [1,4]; floats s [0.1]; q = QuantizeLinear x s; y = DequantizeLinear q s",
    );
    let cases: [(&str, &[&str]); 7] = [
        ("train m.onnx --data data --out missing/new.onnx", &["missing", "doesn't exist"]),
        ("train m.onnx --data nowhere --out new.onnx", &["nowhere"]),
        ("train m.onnx --data one --out new.onnx", &["only one class"]),
        ("train m.onnx --data data --out new.onnx --val-split 0 --freeze conv9", &["conv9", "did you mean"]),
        ("train q.onnx --data data --out new.onnx", &["q.onnx", "quantised", "float model"]),
        ("eval m.onnx --data data", &["no class named `bag`", "t-shirt"]),
        ("run m.onnx nowhere.jpg", &["nowhere.jpg"]),
    ];
    cases.iter().for_each(|(line, words)| folder.refuses(line, words));
    folder.model("unnamed.onnx", CLASSIFIER);
    folder
        .refuses("eval unnamed.onnx --data data --preprocess unit", &["scores 5 classes", "the data has 2"]);
}

#[test]
fn a_score_near_chance_names_the_better_flag() {
    let folder = clothes(&[("bag", 20), ("coat", 20), ("dress", 20), ("sneaker", 20)]);
    folder.json(&format!("{TRAIN} --epochs 0"), 0);
    let outcome = folder.run("eval new.onnx --data data --mean 0 --std 25500");
    assert!(outcome.status == 0 && outcome.err.contains("`--preprocess unit` scores"), "{}", outcome.err);
    assert!(folder.json("eval new.onnx --data data", 0)["advice"].is_null());
}

#[test]
fn arrays_train_for_each_kind_of_target() {
    const ROWS: usize = 240;
    let mut rng = Rng::new(&[2]);
    let values: Vec<f64> = (0..ROWS * 4).map(|_| rng.normal()).collect();
    let x = |shape: &[usize]| Tensor::from_numbers(DType::F64, shape, values.iter().copied()).unwrap();
    let each = |dtype, shape: &[usize], run: usize, target: fn(&[f64]) -> f64| {
        Tensor::from_numbers(dtype, shape, values.chunks(run).map(target)).unwrap()
    };
    let dense = "in x [1,4]; out y [1,3]; weight w [4,3]; y = MatMul x w";
    let two = "in a [1,4]; in b [1,4]; out y [1,2]; weight v [4,2]; weight w [4,2]; p = MatMul a v; q = MatMul b w; y = Add p q";
    let pixels = "in x [1,1,2,2]; out y [1,2,2,2]; weight k [2,1,1,1]; y = Conv x k";
    let sign = |row: &[f64]| f64::from(row[0] > 0.0);
    let cases = [
        (dense, &["x"][..], x(&[ROWS, 4]), each(DType::U8, &[ROWS], 4, sign), "cross_entropy", "auroc"),
        (dense, &["any"], x(&[ROWS, 2, 2]), each(DType::F32, &[ROWS], 4, sign), "cross_entropy", "top1"),
        (
            dense,
            &["x"],
            x(&[ROWS, 4]),
            each(DType::F32, &[ROWS, 2], 2, |pair| 50.0 + pair[0] - pair[1]),
            "mse",
            "mae",
        ),
        (two, &["a", "b"], x(&[ROWS, 4]), each(DType::I64, &[ROWS], 4, sign), "cross_entropy", "top1"),
        (
            pixels,
            &["x"],
            x(&[ROWS, 1, 2, 2]),
            each(DType::I32, &[ROWS, 2, 2], 1, sign),
            "cross_entropy",
            "miou",
        ),
    ];
    for (model, names, input, targets, loss, metric) in cases {
        let folder = Folder::with(model);
        let arrays: Vec<_> =
            names.iter().map(|&name| (name, input.clone())).chain([("y", targets)]).collect();
        folder.npz("data.npz", &arrays);
        let report = folder.json("train m.onnx --data data.npz --out new.onnx --lr 0.02", 0);
        assert_eq!(report["plan"]["loss"], loss);
        assert_learnt(&report);
        let score = number(&folder.json("eval new.onnx --data data.npz", 0), metric);
        assert!(if metric == "mae" { score < 0.1 } else { score > 0.9 }, "{model}: {metric} {score}");
    }
}

#[test]
fn the_demo_runs_again_and_again_but_spares_other_files() {
    let folder = Folder::with(CLASSIFIER);
    let outcome = folder.run("demo --out here");
    assert!(
        outcome.status == 0 && outcome.out.contains("$ tenon train here/pretrained.onnx"),
        "{}",
        outcome.err
    );
    for name in ["finetuned", "int8"] {
        assert!(
            number(&folder.json(&format!("eval here/{name}.onnx --data here/pictures"), 0), "top1") > 0.85
        );
    }
    assert!(fs::read_to_string(folder.path("here/c/model.h")).unwrap().contains("const int8_t *in0"));
    assert_eq!(folder.run("demo --out here").status, 0);
    for name in ["here/pictures/test/bag/07.png", "here/finetuned.onnx"] {
        fs::write(folder.path(name), "mine").unwrap();
        folder.refuses("demo --out here", &[name, "won't overwrite"]);
        assert_eq!(fs::read(folder.path(name)).unwrap(), b"mine");
    }
}
