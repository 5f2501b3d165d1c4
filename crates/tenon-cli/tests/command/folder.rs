//! A temporary folder to run the command in.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tenon::Tensor;

use crate::build;

/// A classifier whose batch of one is baked into a Reshape, and whose head needs 8x8 pictures.
pub const CLASSIFIER: &str = "in x [1,3,8,8]; out y [1,5];
    weight kernel [4,3,3,3]; weight bias [4]; weight dense [5,144]; ints flat [1,144];
    conv = Conv x kernel bias; relu = Relu conv; features = Reshape relu flat; y = Gemm features dense transB=1";

/// A model with operators that nobody has, between two that everybody has.
pub const EXOTIC: &str = "in x [2,3]; out y [2,4]; weight w [3,4];
    a = Relu x; b = acme.Twist a; c = acme.Twist b; d = acme.Shout c; y = MatMul d w";

pub struct Folder(tempfile::TempDir);

pub struct Outcome {
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Folder {
    /// With a model in `m.onnx`, whose nodes are named after their outputs, as in `relu_node`.
    pub fn with(model: &str) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.model("m.onnx", model);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn model(&self, name: &str, text: &str) {
        let mut graph = build::graph(text);
        graph.nodes.iter_mut().for_each(|node| node.name = format!("{}_node", node.outputs[0]));
        tenon_model::Model::from_graph(graph, 17).unwrap().save(self.path(name)).unwrap();
    }

    pub fn npy(&self, name: &str, array: &Tensor) {
        tenon_data::write_npy(&self.path(name), array).unwrap();
    }

    pub fn npz(&self, name: &str, arrays: &[(&str, Tensor)]) {
        let arrays: Vec<_> = arrays.iter().map(|(name, array)| (name.to_string(), array.clone())).collect();
        tenon_data::write_npz(&self.path(name), &arrays).unwrap();
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tenon"));
        command.current_dir(self.0.path()).args(line.split_whitespace());
        command
    }

    pub fn run(&self, line: &str) -> Outcome {
        let output = self.command(line).output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Outcome { status: output.status.code().unwrap(), out, err }
    }

    /// What a command that ends with `status` prints with `--json`.
    pub fn json(&self, line: &str, status: i32) -> Value {
        let outcome = self.run(&format!("{line} --json"));
        assert_eq!(outcome.status, status, "{line}: {}", outcome.err);
        serde_json::from_str(&outcome.out).unwrap_or_else(|_| panic!("{line}: {}", outcome.err))
    }

    /// Checks that a command fails with one message that has all of `words`, and prints no result.
    pub fn refuses(&self, line: &str, words: &[&str]) {
        let Outcome { status, out, err } = self.run(line);
        assert!(status == 1 && out.is_empty() && err.starts_with("error: "), "{line}: {status} {out} {err}");
        assert!(!err.contains("bug") && words.iter().all(|word| err.contains(word)), "{line}: {err}");
    }
}

pub fn floats(shape: &[usize], values: &[f32]) -> Tensor {
    Tensor::new(shape, values).unwrap()
}
