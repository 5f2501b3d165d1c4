//! Datasets and arrays.

use std::io::{Cursor, Write};
use std::path::Path;

use tenon::data::{Dataset, read_npy, read_npz};
use tenon_tensor::{Result, Rng};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::write;
use crate::{Target, mutate};

/// An input is the file of labels, in its first twelve bytes, and then that of the pictures.
pub(super) const IDX: Target = Target { name: "idx", seeds: idx_seeds, mutate: mutate::bytes, run: idx };

pub(super) const CIFAR: Target = Target {
    name: "cifar",
    seeds: || vec![vec![7; 2 * 3073], vec![42; 3074]],
    mutate: mutate::bytes,
    run: |input, folder| Dataset::open(&write(folder, "train.bin", input)).map(drop),
};

pub(super) const NPY: Target = Target {
    name: "npy",
    seeds: npy_seeds,
    mutate: mutate_npy,
    run: |input, folder| read_npy(&write(folder, "array.npy", input)).map(drop),
};

pub(super) const NPZ: Target = Target { name: "npz", seeds: npz_seeds, mutate: mutate_npz, run: npz };

fn idx_seeds() -> Vec<Vec<u8>> {
    let labels = [0, 0, 8, 1, 0, 0, 0, 4, 0, 1, 2, 1];
    let pictures = [&[0, 0, 8, 3, 0, 0, 0, 4, 0, 0, 0, 2, 0, 0, 0, 3][..], &[9; 24]].concat();
    let mut gzip = flate2::write::GzEncoder::new(labels.into(), flate2::Compression::fast());
    gzip.write_all(&pictures).unwrap();
    vec![[&labels[..], &pictures].concat(), gzip.finish().unwrap()]
}

fn idx(input: &[u8], folder: &Path) -> Result<()> {
    let (labels, pictures) = input.split_at(input.len().min(12));
    write(folder, "train-labels-idx1-ubyte", labels);
    Dataset::open(&write(folder, "train-images-idx3-ubyte", pictures)).map(drop)
}

fn npy(header: &[u8], elements: &[u8]) -> Vec<u8> {
    [b"\x93NUMPY\x01\0", &(header.len() as u16).to_le_bytes()[..], header, elements].concat()
}

fn npy_seeds() -> Vec<Vec<u8>> {
    let kinds =
        [("<f4", "4, 3"), ("<i8", "4,"), (">f8", "2, 1, 2"), ("|b1", ""), ("<U3", "4,"), ("|S2", "2, 2")];
    let seed = |(descr, shape), order| {
        let header = format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape}), }}\n");
        npy(header.as_bytes(), &[1, 0, 0, 0, 0, 0, 0, 0].repeat(6))
    };
    kinds.into_iter().flat_map(|kind| [seed(kind, "False"), seed(kind, "True")]).collect()
}

/// Mostly changes the header as text, and keeps its stated length true.
fn mutate_npy(input: &[u8], donor: &[u8], rng: &mut Rng) -> Vec<u8> {
    let (start, elements) = super::halves(input, b'\n');
    match start.get(10..) {
        Some(header) if rng.below(4) > 0 => {
            npy(&[&mutate::text(header, donor, rng)[..], b"\n"].concat(), elements)
        }
        _ => mutate::bytes(input, donor, rng),
    }
}

fn archive(inputs: &[u8], targets: &[u8], method: CompressionMethod) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, array) in [("input.npy", inputs), ("y.npy", targets)] {
        archive.start_file(name, SimpleFileOptions::default().compression_method(method)).unwrap();
        archive.write_all(array).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn npz_seeds() -> Vec<Vec<u8>> {
    let arrays = npy_seeds();
    [CompressionMethod::Stored, CompressionMethod::Deflated]
        .map(|how| archive(&arrays[0], &arrays[2], how))
        .into()
}

/// Damages the archive, or makes a sound one of damaged arrays.
fn mutate_npz(input: &[u8], donor: &[u8], rng: &mut Rng) -> Vec<u8> {
    if rng.below(2) == 0 {
        return mutate::bytes(input, donor, rng);
    }
    let arrays = npy_seeds();
    let [inputs, targets] = [(); 2].map(|()| match (&arrays[rng.below(arrays.len())], rng.below(2)) {
        (array, 0) => array.clone(),
        (array, _) => mutate_npy(array, array, rng),
    });
    archive(&inputs, &targets, CompressionMethod::Stored)
}

fn npz(input: &[u8], folder: &Path) -> Result<()> {
    let path = write(folder, "arrays.npz", input);
    read_npz(&path).and_then(|_| Dataset::open(&path)).map(drop)
}
