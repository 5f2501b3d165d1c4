//! Training's checkpoints, from which a small run is resumed.

use std::path::Path;

use tenon::data::{Source, read_npz, write_npz};
use tenon::{DType, FinetuneOptions, Model, Tensor};
use tenon_tensor::{Result, Rng};

use super::write;
use crate::{Target, mutate};

const MODEL: &[u8] = include_bytes!("../../../../tests/formats/checkpoint-1/model.onnx");
const DATA: &[u8] = include_bytes!("../../../../tests/formats/checkpoint-1/data.npz");
const SAVED: &[u8] = include_bytes!("../../../../tests/formats/checkpoint-1/out.onnx.checkpoint");

pub(super) const CHECKPOINT: Target =
    Target { name: "checkpoint", seeds: || vec![SAVED.into()], mutate, run };

/// Checksums stop most changes to the bytes, so it mostly makes a sound archive of changed contents.
fn mutate(input: &[u8], donor: &[u8], rng: &mut Rng) -> Vec<u8> {
    let folder = tempfile::tempdir().expect("there is a folder for temporary files");
    let path = write(folder.path(), "run", input);
    let arrays = read_npz(&path).ok().filter(|arrays| !arrays.is_empty() && rng.below(8) > 0);
    let Some(mut arrays) = arrays else { return mutate::bytes(input, donor, rng) };
    let [one, other] = [(); 2].map(|()| rng.below(arrays.len()));
    match rng.below(8) {
        0 => drop(arrays.remove(one)),
        1 => arrays[one].1 = arrays[other].1.clone(),
        2 => arrays[one].1 = arrays[one].1.cast(DType::I64).unwrap_or_else(|_| arrays[other].1.clone()),
        _ => {
            let record = mutate::text(arrays[0].1.bytes(), arrays[0].1.bytes(), rng);
            arrays[0].1 = Tensor::new(&[record.len()], &record).expect("bytes make a tensor");
        }
    }
    write_npz(&path, &arrays).ok().and_then(|()| std::fs::read(&path).ok()).unwrap_or_default()
}

fn run(input: &[u8], folder: &Path) -> Result<()> {
    let mut options = FinetuneOptions::default();
    (options.checkpoint, options.resume) = (Some(write(folder, "run", input)), true);
    (options.epochs, options.threads) = (Some(4), Some(1));
    let data = Source::open(write(folder, "data.npz", DATA))?;
    tenon::finetune(&Model::from_bytes(MODEL)?, data, &options, |_| Ok(()))?
        .write_report(folder.join("report.html"))
}
