//! The domain `ai.onnx.ml`: classical machine learning. Where its standard is silent, ONNX Runtime is followed.

mod encode;
mod features;
mod linear;
mod scores;
mod svm;
mod trees;

use tenon_program::Value;
use tenon_tensor::{DType, Result, Tensor, ensure, error};

use crate::node::Node;
use crate::table::operators_of_family;

operators_of_family! {
    "ai.onnx.ml"."ArrayFeatureExtractor" => features::extract,
    "ai.onnx.ml"."Binarizer" => |node| {
        node.input(0)?.cast(DType::F64)?.greater(node.float_or("threshold", 0.0))?.cast(node.input(0)?.dtype())
    },
    "ai.onnx.ml"."CastMap" => encode::cast_map,
    "ai.onnx.ml"."CategoryMapper" => encode::map_categories,
    "ai.onnx.ml"."DictVectorizer" => encode::vectorize_map,
    "ai.onnx.ml"."FeatureVectorizer" => features::join,
    "ai.onnx.ml"."Imputer" => features::impute,
    "ai.onnx.ml"."LabelEncoder" => encode::encode_labels,
    "ai.onnx.ml"."LinearClassifier" => linear::classify,
    "ai.onnx.ml"."LinearRegressor" => linear::regress,
    "ai.onnx.ml"."Normalizer" => features::normalize,
    "ai.onnx.ml"."OneHotEncoder" => encode::one_hot,
    "ai.onnx.ml"."SVMClassifier" => svm::classify,
    "ai.onnx.ml"."SVMRegressor" => svm::regress,
    "ai.onnx.ml"."Scaler" => features::scale,
    "ai.onnx.ml"."TreeEnsemble" => trees::ensemble,
    "ai.onnx.ml"."TreeEnsembleClassifier" => trees::classify,
    "ai.onnx.ml"."TreeEnsembleRegressor" => trees::regress,
    "ai.onnx.ml"."ZipMap" => encode::zip_map,
}

/// `x` as `[samples, features]`. A vector is one sample.
fn samples(x: Value<'_>) -> Result<Value<'_>> {
    match x.shape().as_slice() {
        [] | [_] => x.reshape(&[1, x.len()]),
        [count, features @ ..] => x.reshape(&[*count, features.iter().product()]),
    }
}

/// The list or tensor in the first of these attributes that holds one.
fn optional_list<'g>(node: &Node<'g>, names: &[&str]) -> Result<Option<Tensor>> {
    for name in names {
        let Some(found) = node.attribute(name) else { continue };
        let list = match (&found.ints[..], &found.floats[..], found.strings.len()) {
            (ints @ [_, ..], ..) => Some(Tensor::new(&[ints.len()], ints)?),
            (_, floats @ [_, ..], _) => Some(Tensor::new(&[floats.len()], floats)?),
            (.., len @ 1..) => Some(Tensor::from_strings(&[len], node.required(name, Node::texts)?)?),
            _ => node.tensor(name)?,
        };
        if let Some(list) = list {
            return list.reshape(&[list.len()]).map(Some);
        }
    }
    Ok(None)
}

/// As [`optional_list`], for one that must be there.
fn list(node: &Node<'_>, names: &[&str]) -> Result<Tensor> {
    optional_list(node, names)?
        .ok_or_else(|| error!(Model, "it needs `{}`, which is missing", names.join("` or `")))
}

/// The attribute `name` as a vector that has one number, or one for each element along the last axis of `x`.
fn per_column<'g>(node: &Node<'g>, names: &[&str], x: Value<'g>, default: f64) -> Result<Value<'g>> {
    let Some(numbers) = optional_list(node, names)? else {
        return node.builder().full(x.dtype(), &[], default);
    };
    let (given, columns) = (numbers.len(), x.shape().pop().unwrap_or(1));
    ensure!(given == 1 || given == columns, Shape, "its `{}` has {given} numbers, not {columns}", names[0]);
    node.builder().constant(numbers).cast(x.dtype())
}
