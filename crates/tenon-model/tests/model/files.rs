use std::fs;
use std::path::Path;

use tenon_model::proto::Entry;
use tenon_model::{Dim, Model, Node, ValueInfo, ValueType};
use tenon_tensor::DType;

use crate::build::{graph, model, shared};

const DENSE: &str = "in x [1,300]; weight w [300,100]; weight b [100]; y = Gemm x w b; out y [1,100]";

#[test]
fn real_files_survive_a_round_trip() {
    let folder = tempfile::tempdir().unwrap();
    let saved = folder.path().join("saved.onnx");
    let files = ["cases", "data/tiny", "data/wild"]
        .into_iter()
        .filter_map(shared)
        .flat_map(|at| at.read_dir().unwrap());
    for path in files.map(|entry| entry.unwrap().path()).filter(|path| path.extension().unwrap() == "onnx") {
        let model = Model::load(&path).unwrap();
        model.save(&saved).unwrap();
        assert_eq!(fs::read(&saved).unwrap(), model.to_bytes().unwrap(), "{path:?}");
        assert_eq!(Model::load(&saved).unwrap(), model, "{path:?}");
        model.save_with_external_data(&saved).unwrap();
        assert_eq!(Model::load(&saved).unwrap().weights().unwrap(), model.weights().unwrap(), "{path:?}");
    }
}

#[test]
fn what_protobuf_wrote_comes_back_byte_for_byte() {
    for name in ["eddl_lstm", "mxnet_mlp", "singa_cnn", "tract_bidi_lstm", "version-RFB-320"] {
        let Some(path) = shared(&format!("data/wild/{name}.onnx")) else { return };
        assert!(Model::load(&path).unwrap().to_bytes().unwrap() == fs::read(&path).unwrap(), "{name}");
    }
}

#[test]
fn zeros_and_absences_stay_apart() {
    let mut graph = graph("");
    let shapes = [None, Some(vec![]), Some(vec![Dim::Fixed(0), Dim::Unknown, Dim::Named("n".into())])];
    let types = shapes.map(|shape| ValueType::Tensor { dtype: DType::F32, shape });
    let nested = ValueType::Sequence(
        ValueType::Map(DType::I64, ValueType::Optional(types[1].clone().into()).into()).into(),
    );
    let types = [&types[..], &[nested]].concat();
    graph.inputs = types.iter().map(|ty| ValueInfo::new(ty.to_string(), ty)).collect();
    graph.nodes.push(Node::new("Unheard", &[], &["y"]).with("i", 0).with("f", 0.0).with("s", ""));
    let model = Model::from_graph(graph, 17).unwrap();
    let back = Model::from_bytes(&model.to_bytes().unwrap()).unwrap();
    assert_eq!(back, model);
    assert_eq!(Vec::from_iter(back.inputs().into_iter().map(ValueInfo::ty)), types);
    assert_eq!(back.inputs()[2].name, "float32 [0, ?, n]");
}

#[test]
fn floats_may_be_packed_or_not() {
    let tensor = b"\x08\x03\x10\x01\x25\0\0\x80\x3f\x22\x04\0\0\0\x40\x25\0\0\x40\x40\x42\x01w";
    let file = [&[0x08, 2, 0x3a, tensor.len() as u8 + 2, 0x2a, tensor.len() as u8], &tensor[..]].concat();
    assert_eq!(
        Model::from_bytes(&file).unwrap().weight("w").unwrap().as_slice::<f32>().unwrap(),
        [1.0, 2.0, 3.0]
    );
}

#[test]
fn loaded_weights_are_aligned_and_shared() {
    let model = Model::from_bytes(&model(DENSE).to_bytes().unwrap()).unwrap();
    let address = model.graph().initializers[0].raw_data.as_ref().unwrap().as_ptr();
    assert!(address.addr().is_multiple_of(64));
    assert_eq!(model.untie().unwrap().weight("w").unwrap().bytes().as_ptr(), address);
}

#[test]
fn other_files_are_told_for_what_they_are() {
    let whole = model(DENSE).to_bytes().unwrap();
    let cases: &[(&[u8], &str)] = &[
        (b"", "is empty"),
        (&whole[..5000], "cut off: it has 5000 of at least"),
        (&whole[..whole.len() - 4], "names no operator set"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>", "HTML page"),
        (b"{\"error\": 404}", "JSON"),
        (b"Entry not found", "plain text"),
        (b"PK\x03\x04\0\0archive/data.pkl", "PyTorch checkpoint"),
        (b"\x80\x02\x8a\x0al\xfc", "pickle"),
        (b"\x40\0\0\0\0\0\0\0{\"w\":", "safetensors"),
        (b"\x89HDF\r\n\x1a\n", "HDF5"),
        (b"\x1c\0\0\0TFL3", "TFLite"),
        (b"GGUF\x03\0\0\0", "GGUF"),
        (b"\x1f\x8b\x08\0", "gzip"),
        (b"\xff\xd8\xff\xe0", "picture"),
        (b"\x0a\x10\x0a\x01x\x12\x0bPlaceholder", "TensorFlow GraphDef"),
        (b"\x08\x01\x10\x01\x4a\x04\0\0\0\0", "TensorProto"),
    ];
    for (bytes, expected) in cases {
        let message = Model::from_bytes(bytes).unwrap_err().to_string();
        assert!(message.contains(expected) && message.contains("help:"), "{message}");
    }
    let folder = tempfile::tempdir().unwrap();
    assert!(Model::load(folder.path()).unwrap_err().message().contains("is a folder"));
    assert!(
        Model::load(folder.path().join("a.onnx")).unwrap_err().message().contains("a.onnx: no such file")
    );
}

#[test]
fn a_damaged_file_never_panics() {
    let text =
        "in x [1,2,1,1]; weight k [2,2,1,1]; weight b [2]; c = Conv x k b; n = BatchNormalization c b b b b;
        ints s [1,2]; f = Reshape n s; weight w [3,2]; t = Transpose w perm=[1,0]; y = Gemm f t; out y [1,3]";
    let original = model(text);
    let whole = original.to_bytes().unwrap();
    let values = crate::evaluate::evaluate(&original, &crate::build::random("x", &[1, 2, 1, 1]));
    let shapes = values.into_iter().map(|(name, value)| (name, value.shape)).collect();
    for at in 0..whole.len() {
        assert!(Model::from_bytes(&whole[..at]).is_err() || at + 4 > whole.len());
        for byte in [0, 1, 3, b'b', b'x', 0x7f, 0xff] {
            let damaged = [&whole[..at], &[byte], &whole[at + 1..]].concat();
            let Ok(model) = Model::from_bytes(&damaged) else { continue };
            let edits = [
                model.untie(),
                model.replace_head(5, 0),
                model.fold_batch_norm(false),
                model.free_batch(&shapes),
            ];
            for edited in edits.into_iter().flatten() {
                assert!(edited.parameters().len() <= edited.graph().initializers.len());
            }
        }
    }
}

/// Saves a model whose one large weight claims to be at `location`.
fn point_at(location: &str, path: &Path) {
    let mut proto = model(DENSE).proto().clone();
    let weight = &mut proto.graph.as_mut().unwrap().initializers[0];
    (weight.raw_data, weight.data_location) = (None, Some(1));
    weight.external_data = vec![Entry { key: "location".into(), value: location.into() }];
    Model::from_proto(proto).unwrap().save(path).unwrap();
}

#[test]
fn external_data_is_read_from_the_models_folder_only() {
    let root = tempfile::tempdir().unwrap();
    let (original, path) = (model(DENSE), root.path().join("inner/model.onnx"));
    fs::create_dir(root.path().join("inner")).unwrap();
    original.save_with_external_data(&path).unwrap();
    Model::load(&path).unwrap().save_with_external_data(&path).unwrap();
    assert_eq!(Model::load(&path).unwrap(), original);
    assert!(Model::from_bytes(&fs::read(&path).unwrap()).unwrap_err().to_string().contains("by its path"));

    let outside = root.path().join("outside");
    fs::write(&outside, original.weight("w").unwrap().bytes()).unwrap();
    fs::write(path.with_file_name("short"), "too few").unwrap();
    let cases = [
        ("../outside", "outside the"),
        (outside.to_str().unwrap(), "outside the"),
        ("inner/../../outside", "outside the"),
        ("gone", "missing"),
        ("short", "only 7"),
    ];
    for (location, expected) in cases {
        point_at(location, &path);
        let message = Model::load(&path).unwrap_err().message();
        assert!(message.contains("tensor `w`") && message.contains(expected), "{message}");
    }
}

#[test]
fn a_model_outlives_its_files_and_can_be_saved_over_them() {
    let folder = tempfile::tempdir().unwrap();
    let (original, path) = (model(DENSE), folder.path().join("model.onnx"));
    original.save_with_external_data(&path).unwrap();
    let loaded = Model::load(&path).unwrap();
    let edited = loaded.replace_head(7, 0).unwrap();
    edited.save_with_external_data(&path).unwrap();
    assert_eq!(Model::load(&path).unwrap().weights().unwrap(), edited.weights().unwrap());

    let loaded_again = Model::load(&path).unwrap();
    for entry in folder.path().read_dir().unwrap() {
        fs::write(entry.unwrap().path(), "").unwrap();
    }
    assert_eq!(loaded_again.weights().unwrap(), edited.weights().unwrap());
    loaded.save(&path).unwrap();
    assert_eq!(Model::load(&path).unwrap(), original);
}

#[test]
#[cfg(unix)]
fn links_are_followed_only_as_a_hub_cache_makes_them() {
    use std::os::unix::fs::symlink;
    let root = tempfile::tempdir().unwrap();
    let at = |path: &str| root.path().join(path);
    ["blobs", "snapshot"].into_iter().for_each(|folder| fs::create_dir(at(folder)).unwrap());
    point_at("weights", &at("blobs/1"));
    fs::write(at("blobs/2"), model(DENSE).weight("w").unwrap().bytes()).unwrap();
    symlink("../blobs/1", at("snapshot/model.onnx")).unwrap();
    symlink("../blobs/2", at("snapshot/weights")).unwrap();
    assert_eq!(Model::load(at("snapshot/model.onnx")).unwrap(), model(DENSE));
    point_at("weights", &at("snapshot/plain.onnx"));
    assert!(Model::load(at("snapshot/plain.onnx")).unwrap_err().message().contains("outside the"));
    symlink("../blobs", at("snapshot/folder")).unwrap();
    point_at("folder/2", &at("snapshot/plain.onnx"));
    assert!(Model::load(at("snapshot/plain.onnx")).unwrap_err().message().contains("outside the"));
}
