//! One test program, since each costs a link. `../fixtures/make.py` writes the files that Pillow and NumPy vouch for.

mod arrays;
mod folders;
mod loader;
mod pictures;
mod preprocess;
mod tables;

use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use tenon_data::{Batch, Dataset, Layout, Loader, LoaderOptions, Preprocess, Preset, write_grey_png};
use tenon_tensor::Result;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// Leaves the levels as they are, in the order of a picture's own pixels.
fn raw(size: (usize, usize)) -> Preprocess {
    Preprocess { layout: Layout::Nhwc, ..Preprocess::new(size, Preset::Raw) }
}

/// A folder with a picture at each path, all of whose pixels are its position in the list.
fn tree(paths: &[impl AsRef<Path>]) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    for (level, path) in paths.iter().enumerate() {
        let path = root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        write_grey_png(&path, (2, 2), &[level as u8; 4]).unwrap();
    }
    root
}

fn write(folder: &TempDir, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.path().join(name);
    fs::write(&path, bytes).unwrap();
    path
}

fn train(path: &Path) -> Dataset {
    Dataset::open(path).unwrap().for_training().unwrap()
}

fn epoch(dataset: &Dataset, options: LoaderOptions, number: u64) -> Vec<Batch> {
    Loader::new(dataset.clone(), options).unwrap().epoch(number).unwrap().map(Result::unwrap).collect()
}

fn sized(size: (usize, usize)) -> LoaderOptions {
    LoaderOptions { preprocess: Some(raw(size)), ..LoaderOptions::default() }
}

fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(|&name| name.into()).collect()
}

#[track_caller]
fn assert_fails<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    let message = result.expect_err(words).to_string();
    assert!(message.contains(words), "`{message}` lacks `{words}`");
}
