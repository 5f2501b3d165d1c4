use bytes::Bytes;
use tenon_model::proto::SparseTensorProto;
use tenon_model::{Node, TensorProto};
use tenon_tensor::{DType, Tensor};

fn header(dtype: DType, len: i64) -> TensorProto {
    TensorProto { name: "t".into(), data_type: dtype.onnx_code(), dims: vec![len], ..TensorProto::default() }
}

#[test]
fn every_field_is_read_as_the_schema_says() {
    let ints = |dtype, len, data: &[i32]| TensorProto { int32_data: data.into(), ..header(dtype, len) };
    let raw =
        |dtype, len, data: &'static [u8]| TensorProto { raw_data: Some(data.into()), ..header(dtype, len) };
    let cases: &[(TensorProto, &[f64])] = &[
        (ints(DType::F16, 2, &[0x3c00, 0xc000]), &[1.0, -2.0]),
        (ints(DType::BF16, 1, &[0x3fc0]), &[1.5]),
        (ints(DType::I8, 2, &[-3, 4]), &[-3.0, 4.0]),
        (ints(DType::Bool, 2, &[256, 0]), &[1.0, 0.0]),
        (ints(DType::I4, 3, &[0x7f, 0x08]), &[-1.0, 7.0, -8.0]),
        (ints(DType::F6E2M3, 2, &[0x08, 0x28]), &[1.0, -1.0]),
        (raw(DType::U2, 5, &[0b11_10_01_00, 0b10]), &[0.0, 1.0, 2.0, 3.0, 2.0]),
        (raw(DType::F6E2M3, 4, &[0x08, 0x0a, 0x21]), &[1.0, -1.0, 2.0, 1.0]),
        (TensorProto { uint64_data: vec![4_000_000_000], ..header(DType::U32, 1) }, &[4e9]),
        (TensorProto { int64_data: vec![-5], ..header(DType::I64, 1) }, &[-5.0]),
        (TensorProto { double_data: vec![0.1], ..header(DType::F64, 1) }, &[0.1]),
        (
            TensorProto { float_data: Bytes::from_static(&[0, 0, 0x80, 0x3f]), ..header(DType::F32, 1) },
            &[1.0],
        ),
        (header(DType::F32, 0), &[]),
    ];
    for (stored, expected) in cases {
        assert_eq!(stored.to_tensor().unwrap().to_vec::<f64>().unwrap(), *expected, "{stored:?}");
    }
}

#[test]
fn every_type_survives_being_stored() {
    for &dtype in DType::ALL {
        let tensor = match dtype {
            DType::String => Tensor::from_strings(&[2], vec!["é".into(), String::new()]),
            DType::Complex64 | DType::Complex128 => {
                Tensor::from_bytes(dtype, &[1], (0..dtype.size() as u8).collect())
            }
            _ => Tensor::from_numbers(dtype, &[5], [1.0, -1.0, 0.0, 3.0, -2.0]),
        };
        let tensor = tensor.unwrap();
        let back = TensorProto::from_tensor("t", &tensor).to_tensor().unwrap();
        assert_eq!(back, tensor);
        assert!(dtype.bits() < 8 || back.bytes().as_ptr() == tensor.bytes().as_ptr(), "{dtype} was copied");
    }
}

#[test]
fn a_bad_tensor_is_named() {
    let unknown = TensorProto { data_type: 99, ..header(DType::F32, 1) };
    let cases = [
        (header(DType::F32, 2), "needs 8 bytes"),
        (header(DType::F32, -2), "negative"),
        (unknown, "type 99"),
    ];
    for (stored, cause) in cases.into_iter().chain([(header(DType::F32, i64::MAX), "too large")]) {
        let message = stored.to_tensor().unwrap_err().message();
        assert!(message.starts_with("tensor `t`") && message.contains(cause), "{message}");
    }
}

#[test]
fn sparse_tensors_take_positions_or_coordinates() {
    let dense = |shape: &[usize], indices: &[i64]| {
        let values = Some(TensorProto::from_tensor("s", &Tensor::new(&[2], &[5f32, 7.0]).unwrap()));
        let indices = Some(TensorProto::from_tensor("", &Tensor::new(shape, indices).unwrap()));
        SparseTensorProto { values, indices, dims: vec![2, 2] }.to_tensor()?.to_vec::<f32>()
    };
    assert_eq!(dense(&[2], &[1, 2]).unwrap(), [0.0, 5.0, 7.0, 0.0]);
    assert_eq!(dense(&[2, 2], &[0, 1, 1, 1]).unwrap(), [0.0, 5.0, 0.0, 7.0]);
    assert!(dense(&[2, 2], &[0, 2, 1, 1]).is_err() && dense(&[2], &[-1, 0]).is_err());
}

#[test]
fn constant_nodes_come_in_every_form() {
    let constant = Node::new("Constant", &[], &["c"]);
    let cases = [
        (constant.clone().with("value_float", 0.0), "float32 [] [0.0]"),
        (constant.clone().with("value_floats", vec![1.5]), "float32 [1] [1.5]"),
        (constant.clone().with("value_int", 3), "int64 [] [3.0]"),
        (constant.clone().with("value_ints", [1, 2]), "int64 [2] [1.0, 2.0]"),
        (constant.clone().with("value_string", "a"), "string [] [\"a\"]"),
        (constant.clone().with("value_strings", &["a", "b"][..]), "string [2] [\"a\", \"b\"]"),
    ];
    for (node, expected) in cases {
        assert_eq!(format!("{:?}", node.constant_value().unwrap()), expected);
    }
    assert_eq!(constant.constant_value().unwrap_err().message(), "node `c` (Constant): it holds no value");
}
