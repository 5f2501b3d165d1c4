//! Saying what a file is, when it is not an ONNX model.

use std::path::Path;

use prost::DecodeError;
use prost::encoding::{WireType, decode_key, decode_varint};
use tenon_tensor::{Error, error};

/// What a file looks like, and what to do about it.
type Verdict = (&'static str, &'static str);

const AGAIN: &str = "download or export it again";
const NAME_MODEL: &str = "name an `.onnx` file";
const FROM_TORCH: &str = "build the network in PyTorch, load these weights, and call `torch.onnx.export`";
const FROM_TENSORFLOW: &str = "convert it with `python -m tf2onnx.convert`";
const ARCHIVE: Verdict = ("a compressed archive", "unpack it, and name the `.onnx` file inside");
const PICTURE: Verdict = ("a picture", "name the `.onnx` file first, and pictures after it");

/// Bytes at an offset that mark a format.
const SIGNATURES: &[(usize, &[u8], Verdict)] = &[
    (0, b"version https://git-lfs", ("a Git LFS pointer", "run `git lfs pull`, or download the file itself")),
    (0, b"\x89HDF", ("an HDF5 file, as Keras saves", FROM_TENSORFLOW)),
    (4, b"TFL3", ("a TFLite model", "convert it with `python -m tf2onnx.convert --tflite`")),
    (
        4,
        b"ORTM",
        ("a model in ONNX Runtime's own `.ort` format", "use the `.onnx` file that it was made from"),
    ),
    (0, b"GGUF", ("a GGUF file of weights", "look for an ONNX export of the same model")),
    (0, b"\x93NUMPY", ("a NumPy array", NAME_MODEL)),
    (
        0,
        b"\x12\x01\0\0\0\0\0\0",
        ("an MXNet file of parameters", "convert it, with its `-symbol.json`, to ONNX"),
    ),
    (0, b"\x1f\x8b", ("a gzip archive", ARCHIVE.1)),
    (0, b"\xfd7zXZ", ARCHIVE),
    (0, b"\x28\xb5\x2f\xfd", ARCHIVE),
    (0, b"7z\xbc\xaf", ARCHIVE),
    (4, b"1AY&SY", ARCHIVE),
    (257, b"ustar", ("a tar archive", ARCHIVE.1)),
    (0, b"\x89PNG", PICTURE),
    (0, b"\xff\xd8\xff", PICTURE),
    (0, b"GIF8", PICTURE),
    (0, b"II*\0", PICTURE),
    (0, b"MM\0*", PICTURE),
    (8, b"WEBP", PICTURE),
    (4, b"ftypheic", PICTURE),
];

/// The error for a path that is a folder, a pipe or a device.
pub(super) fn not_a_file(path: &Path) -> Error {
    let Ok(entries) = path.read_dir() else { return error!(Io, "this is not a plain file"; "{NAME_MODEL}") };
    let is_model = |path: &Path| path.extension().is_some_and(|extension| extension == "onnx");
    match entries.flatten().map(|entry| entry.path()).filter(|path| is_model(path)).min() {
        Some(model) => error!(Io, "this is a folder, not an ONNX model"; "try `{}`", model.display()),
        None if path.join("saved_model.pb").is_file() => {
            error!(Io, "this is a folder with a TensorFlow SavedModel, not an ONNX model"; "{FROM_TENSORFLOW}")
        }
        None => error!(Io, "this is a folder, not an ONNX model"; "{NAME_MODEL}"),
    }
}

/// The error for `len` bytes that begin with `start`, and either have no graph or failed to decode.
pub(super) fn not_a_model(start: &[u8], len: usize, failure: Option<DecodeError>) -> Error {
    if len == 0 {
        return error!(Model, "the file is empty"; "{AGAIN}");
    }
    let marked =
        SIGNATURES.iter().find(|(at, mark, _)| start.get(*at..).is_some_and(|rest| rest.starts_with(mark)));
    let verdict = marked.map(|&(.., verdict)| verdict).or_else(|| binary(start)).or_else(|| text(start));
    if let Some((kind, advice)) = verdict.or_else(|| other_protobuf(start)) {
        return error!(Model, "this looks like {kind}, not an ONNX model"; "{advice}");
    }
    if !matches!(
        start,
        [0x08] | [0x08, 1..=63] | [0x08, 1..=63, 0x12 | 0x1a | 0x22 | 0x28 | 0x32 | 0x3a | 0x42, ..]
    ) {
        return error!(Model, "this is not an ONNX model, nor any format that Tenon recognises"; "{NAME_MODEL}");
    }
    match (failure, announced_len(start)) {
        (_, Some(whole)) if whole > len as u64 => {
            error!(Model, "this ONNX file is cut off: it has {len} of at least {whole} bytes"; "{AGAIN}")
        }
        (Some(cause), _) => error!(Model, "this ONNX file is damaged or cut off ({cause})"; "{AGAIN}"),
        (None, _) => error!(Model, "this ONNX file is cut off: it has no graph"; "{AGAIN}"),
    }
}

fn contains(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

fn binary(start: &[u8]) -> Option<Verdict> {
    Some(match start {
        [b'P', b'K', 3, 4, ..] if contains(start, "data.pkl") || contains(start, "/data/") => {
            ("a PyTorch checkpoint", FROM_TORCH)
        }
        [b'P', b'K', 3, 4, ..] if contains(start, "keras_version") => ("a Keras model", FROM_TENSORFLOW),
        [b'P', b'K', 3, 4, ..] if contains(start, "NUMPY") || contains(start, ".npy") => {
            ("NumPy arrays", NAME_MODEL)
        }
        [b'P', b'K', 3, 4, ..] => ("a zip archive", ARCHIVE.1),
        [0x80, 2..=5, ..] => ("a Python pickle, such as a PyTorch checkpoint", FROM_TORCH),
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => ("a safetensors file, with weights but no graph", FROM_TORCH),
        [b'B', b'M', _, _, _, _, 0, 0, 0, 0, ..] => PICTURE,
        _ if start.iter().all(|&byte| byte == 0) => ("an unfinished download, full of zeros", AGAIN),
        _ => return None,
    })
}

fn text(start: &[u8]) -> Option<Verdict> {
    if start.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()) {
        return None;
    }
    let text = String::from_utf8_lossy(start).to_lowercase();
    let text = text.trim_start_matches('\u{feff}').trim_start();
    Some(match text.chars().next() {
        _ if text.contains("ir_version") || text.contains("irversion") => {
            ("a model written out as text", "load it with the `onnx` package, and save it as `.onnx`")
        }
        Some('<') if text.contains("<html") || text.contains("<!doctype html") => {
            ("an HTML page", "the download gave a web page; use the link to the raw file")
        }
        Some('<') => ("XML text", "if a download gave it, it may hold the server's error; read it"),
        Some('{') if text.contains("\"nodes\"") && text.contains("\"op\"") => {
            ("the JSON of an MXNet symbol", "convert it, with its `.params`, to ONNX")
        }
        Some('{' | '[') => ("JSON text", NAME_MODEL),
        _ => ("plain text", NAME_MODEL),
    })
}

fn other_protobuf(start: &[u8]) -> Option<Verdict> {
    let after_dims = fields(start).find(|&(tag, wire, _)| (tag, wire) != (1, WireType::Varint));
    let is_tensorflow =
        contains(start, "Placeholder") || contains(start, "dtype") || contains(start, "tensorflow");
    Some(match (start, after_dims) {
        (_, Some((2, WireType::Varint, _))) => ("one ONNX tensor (a TensorProto)", NAME_MODEL),
        ([0x0a, ..], _) if is_tensorflow => ("a TensorFlow GraphDef", FROM_TENSORFLOW),
        ([0x08, 1, 0x12, ..], _) if is_tensorflow => ("a TensorFlow SavedModel", FROM_TENSORFLOW),
        _ => return None,
    })
}

/// Where the last field that begins in `start` says that it ends.
fn announced_len(start: &[u8]) -> Option<u64> {
    fields(start).last().map(|(.., end)| end)
}

/// The tag, wire type and end of each field that begins in `start`, up to one that no model would have.
fn fields(start: &[u8]) -> impl Iterator<Item = (u32, WireType, u64)> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let mut rest = start.get(usize::try_from(end).ok()?..)?;
        let (tag, wire) = decode_key(&mut rest).ok().filter(|&(tag, _)| tag <= 26)?;
        let number = decode_varint(&mut rest).ok()?;
        let contents = match wire {
            WireType::Varint => 0,
            WireType::LengthDelimited => number,
            _ => return None,
        };
        end = contents.checked_add((start.len() - rest.len()) as u64)?;
        Some((tag, wire, end))
    })
}
