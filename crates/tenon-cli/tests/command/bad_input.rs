//! What every command does with files and flags that are wrong.

use std::process::Stdio;

use crate::folder::{CLASSIFIER, EXOTIC, Folder, floats};

#[test]
fn a_file_that_is_no_model_is_told_for_what_it_is() {
    let folder = Folder::with(CLASSIFIER);
    let whole = std::fs::read(folder.path("m.onnx")).unwrap();
    let cases: [(&[u8], _); 5] = [
        (b"", "empty"),
        (&whole[..whole.len() / 2], "cut off"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS"),
        (b"<!DOCTYPE html><html><body>Not found</body></html>", "HTML"),
        (b"PK\x03\x04\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x10\0\0\0archive/data.pkl", "PyTorch"),
    ];
    let commands = ["inspect", "bench", "run", "diff m.onnx", "edit --classes 2 --out new.onnx"];
    for command in commands {
        folder.refuses(&format!("{command} missing.onnx"), &["missing.onnx", "no such file"]);
        for (bytes, looks_like) in cases {
            std::fs::write(folder.path("bad.onnx"), bytes).unwrap();
            folder.refuses(&format!("{command} bad.onnx"), &["bad.onnx", looks_like, "help: "]);
        }
    }
}

#[test]
fn a_graph_that_cannot_run_names_its_nodes() {
    let cases: [(_, &[_]); 4] = [
        (EXOTIC, &["acme.Twist", "`b_node`", "`c_node`", "acme.Shout", "`d_node`"]),
        (
            "in x [2,3]; out y [2,4]; weight w [5,4]; y = MatMul x w",
            &["`y_node` (MatMul)", "[2, 3]", "[5, 4]"],
        ),
        ("in x [2,3]; out y [2,3]; ints k [1]; y = Add x k", &["`y_node` (Add)", "int64"]),
        ("in x [2,3]; out y [1,3]; ints at [7]; y = Gather x at", &["`y_node` (Gather)", "7"]),
    ];
    for (model, words) in cases {
        let folder = Folder::with(model);
        folder.npy("x.npy", &floats(&[2, 3], &[0.0; 6]));
        for command in ["run m.onnx x.npy", "bench m.onnx", "diff m.onnx m.onnx"] {
            folder.refuses(command, words);
        }
    }
}

#[test]
fn a_cycle_or_a_missing_value_is_found_on_loading() {
    let folder = Folder::with("in x [2]; out y [2]; one = Relu x; two = Relu one; y = Relu two");
    let whole = std::fs::read(folder.path("m.onnx")).unwrap();
    // The one mention of `one` as an input follows its field's tag and length.
    let read = whole.windows(5).position(|bytes| bytes == b"\x0a\x03one").unwrap() + 2;
    for (name, words) in [(b"two", ["cycle", "`two_node`"]), (b"six", ["`six`", "`two_node`"])] {
        std::fs::write(folder.path("bad.onnx"), [&whole[..read], name, &whole[read + 3..]].concat()).unwrap();
        folder.refuses("inspect bad.onnx", &words);
    }
}

#[test]
fn sizes_beyond_any_machine_are_errors() {
    let folder = Folder::with(CLASSIFIER);
    let huge = "4000000000000000000";
    for flags in
        [format!("--batch-size {huge}"), format!("--input-shape {huge},3,8,8"), format!("--threads {huge}")]
    {
        folder.refuses(&format!("bench m.onnx {flags}"), &[]);
    }
    folder.refuses(&format!("edit m.onnx --out new.onnx --classes {huge}"), &["too large"]);
}

#[test]
fn wrong_usage_has_a_status_of_its_own() {
    let folder = Folder::with(CLASSIFIER);
    let lines = [
        "",
        "insepct m.onnx",
        "inspect",
        "inspect m.onnx --input-shape x=1,3,8.5,8",
        "edit m.onnx --out new.onnx",
        "diff m.onnx",
        "train m.onnx --data data --out new.onnx --lr 0",
        "train m.onnx --data data --out new.onnx --lr nan",
        "bench m.onnx --threads 0",
        "bench m.onnx --device tpu",
    ];
    for line in lines {
        let outcome = folder.run(line);
        assert!(outcome.status == 2 && outcome.out.is_empty() && !outcome.err.is_empty(), "{line}");
    }
    let help = folder.run("--help");
    assert!(help.status == 0 && help.out.contains("inspect") && help.err.is_empty());
    // A device that is well named but not there is no wrong usage. What is said of it depends on the build.
    let absent = folder.run("bench m.onnx --device gpu:99");
    let reasons = ["there is no gpu:99", "no GPU was found", "can't use a GPU"];
    assert!(absent.status == 1 && reasons.iter().any(|reason| absent.err.contains(reason)), "{}", absent.err);
}

#[test]
fn names_cannot_steer_the_terminal() {
    let name = "a\u{1b}[2J\u{9b}\u{202e}";
    let folder = Folder::with(&format!("in x [2]; out {name} [2]; {name} = acme.Twist x"));
    for line in ["inspect m.onnx --all", "inspect m.onnx --json", "bench m.onnx"] {
        let outcome = folder.run(line);
        assert!((outcome.out + &outcome.err).contains(r"a\u001b[2J\u009b\u202e"), "{line}");
    }
    assert_eq!(folder.json("inspect m.onnx", 0)["outputs"][0]["name"], name);
}

#[test]
fn a_closed_pipe_is_no_failure() {
    let (folder, (reader, writer)) = (Folder::with(CLASSIFIER), std::io::pipe().unwrap());
    drop(reader);
    let output = folder.command("inspect m.onnx").stdout(writer).stderr(Stdio::piped()).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}
