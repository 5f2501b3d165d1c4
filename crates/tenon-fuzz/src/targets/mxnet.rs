//! MXNet's checkpoints, starting from those that MXNet wrote for the tests.

use std::io::{Cursor, Read};
use std::path::Path;

use serde_json::{Value, json};
use tenon::{Dim, MxnetCheckpoint, MxnetOptions};
use tenon_tensor::{Result, Rng};

use super::{halves, write};
use crate::{Target, mutate};

const RECORDED: &[u8] = include_bytes!("../../../../tests/mxnet_oracle/recorded.zip");

pub(super) const PARAMS: Target = Target {
    name: "params",
    seeds: params_seeds,
    mutate: mutate::bytes,
    run: |input, _| tenon_mxnet::read_params(input, input.len() as u64).map(drop),
};

/// An input is a symbol with its inputs' `shapes` added, a zero byte, and the `.params` file.
pub(super) const SYMBOL: Target =
    Target { name: "symbol", seeds: symbol_seeds, mutate: mutate_symbol, run: convert };

/// The recorded files whose names end so, in the order of their cases.
fn recorded(ending: &str) -> Vec<Vec<u8>> {
    let mut archive = zip::ZipArchive::new(Cursor::new(RECORDED)).unwrap();
    let read = |index| {
        let (mut entry, mut bytes) = (archive.by_index(index).unwrap(), Vec::new());
        entry
            .name_raw()
            .ends_with(ending.as_bytes())
            .then(|| entry.read_to_end(&mut bytes).unwrap())
            .map(|_| bytes)
    };
    (0..zip::ZipArchive::new(Cursor::new(RECORDED)).unwrap().len()).filter_map(read).collect()
}

fn params_seeds() -> Vec<Vec<u8>> {
    // As 32-bit words: the magic number, the storage, the shapes, the device, the types and the elements.
    let oldest = vec![2, 1, 2, 1, 0, 0, 7, 7];
    let rows = vec![0xF993_FAC9, 1, 2, 1, 0, 2, 0, 2, 3, 0, 2, 0, 1, 0, 0, 6, 1, 1, 0, 7, 7, 2, 0];
    let csr =
        vec![0xF993_FAC9, 2, 1, 1, 0, 2, 1, 0, 3, 0, 1, 0, 0, 6, 1, 2, 0, 6, 1, 1, 0, 7, 0, 0, 1, 0, 2, 0];
    let file = |array: Vec<u32>| {
        let words =
            [&[0x112, 0, 0, 0, 1, 0], &array[..], &[1, 0, 4, 0, u32::from_le_bytes(*b"name")]].concat();
        words.into_iter().flat_map(u32::to_le_bytes).collect()
    };
    let small = recorded(".params").into_iter().filter(|file| (100..400).contains(&file.len()));
    [oldest, rows, csr].map(file).into_iter().chain(small.take(3)).collect()
}

fn symbol_seeds() -> Vec<Vec<u8>> {
    let folder = tempfile::tempdir().unwrap();
    let seed = |((symbol, params), arrays): ((Vec<u8>, Vec<u8>), Vec<u8>)| {
        let mut symbol: Value = serde_json::from_slice(&symbol).unwrap();
        for (name, array) in tenon::data::read_npz(&write(folder.path(), "case.npz", &arrays)).unwrap() {
            if let Some(input) = name.strip_prefix("in:") {
                symbol["shapes"][input] = json!(array.shape());
            }
        }
        [symbol.to_string().as_bytes(), &[0], &params].concat()
    };
    recorded("-symbol.json").into_iter().zip(recorded(".params")).zip(recorded(".npz")).map(seed).collect()
}

/// Changes a node's attributes, operator or inputs, or else the text.
fn mutate_symbol(input: &[u8], donor: &[u8], rng: &mut Rng) -> Vec<u8> {
    let ((text, params), donor) = (halves(input, 0), halves(donor, 0).0);
    let mut change_node = || {
        let [mut symbol, donor] =
            [text, donor].map(|text| serde_json::from_slice(text).unwrap_or(Value::Null));
        let layers = |symbol: &Value| {
            let nodes = symbol["nodes"].as_array().into_iter().flatten().enumerate();
            nodes.filter(|(_, node)| node["inputs"][0].is_array()).map(|(at, _)| at).collect::<Vec<_>>()
        };
        let [own, other] = [&symbol, &donor].map(|symbol| mutate::pick(&layers(symbol), rng).copied());
        let (node, other) = (&mut symbol["nodes"][own?], &donor["nodes"][other?]);
        match rng.below(12) {
            0..3 => return None,
            3 => node["op"] = other["op"].clone(),
            4 => (node["op"], node["attrs"]) = (other["op"].clone(), other["attrs"].clone()),
            5 => mutate::list(node["inputs"].as_array_mut()?, rng, |_, rng| {
                json!([rng.below(own.unwrap_or(0)), 0])
            }),
            6 => node["attrs"].as_object_mut()?.extend(other["attrs"].as_object()?.clone()),
            7 => node["attrs"].as_object_mut()?.retain(|_, _| rng.below(3) > 0),
            _ => {
                let attributes = node["attrs"].as_object_mut()?;
                let at = rng.below(attributes.len());
                let value = attributes.values_mut().nth(at)?;
                let changed =
                    mutate::text(value.as_str()?.as_bytes(), other["attrs"].to_string().as_bytes(), rng);
                *value = String::from_utf8_lossy(&changed).into();
            }
        }
        Some(symbol.to_string().into_bytes())
    };
    let text = change_node().unwrap_or_else(|| mutate::text(text, donor, rng));
    [&text[..], &[0], params].concat()
}

fn convert(input: &[u8], folder: &Path) -> Result<()> {
    let (text, params) = halves(input, 0);
    write(folder, "net-0000.params", params);
    let checkpoint = MxnetCheckpoint::open(write(folder, "net-symbol.json", text), None)?;
    let (symbol, mut options) =
        (serde_json::from_slice(text).unwrap_or(Value::Null), MxnetOptions::default());
    for (name, shape) in symbol["shapes"].as_object().into_iter().flatten() {
        let sizes = shape.as_array().into_iter().flatten().filter_map(Value::as_u64);
        options.input_shapes.push((name.clone(), sizes.map(|size| Dim::Fixed(size as usize)).collect()));
    }
    super::onnx::run_on_noise(&checkpoint.to_model(&options)?)
}
