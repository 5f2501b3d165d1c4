//! The targets, a family of formats to a file.

mod checkpoint;
mod data;
mod mxnet;
mod n2d2;
mod onnx;

use std::path::{Path, PathBuf};

use crate::Target;

/// Every target.
pub const TARGETS: &[Target] = &[
    onnx::FILE,
    onnx::MODEL,
    mxnet::PARAMS,
    mxnet::SYMBOL,
    n2d2::INI,
    n2d2::WEIGHTS,
    data::IDX,
    data::CIFAR,
    data::NPY,
    data::NPZ,
    checkpoint::CHECKPOINT,
];

fn write(folder: &Path, name: &str, contents: &[u8]) -> PathBuf {
    let path = folder.join(name);
    std::fs::write(&path, contents).expect("the temporary folder can be written");
    path
}

/// An input that holds two files, around the first `separator`.
fn halves(input: &[u8], separator: u8) -> (&[u8], &[u8]) {
    let mut parts = input.splitn(2, |&byte| byte == separator);
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}
