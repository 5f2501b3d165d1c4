//! What a model's first layers tell about the pixels that it was trained on.

use tenon_data::{Layout, Normalization, Preset};
use tenon_model::{Model, Node};
use tenon_tensor::DType;

use super::pictures::Geometry;

/// Operators that pass pixels on unchanged.
const MOVES: &[&str] = &["Identity", "Cast", "Transpose", "Reshape", "Pad", "Resize"];

/// A first convolution that shrinks its input this much expects numbers in the hundreds.
const RAW_GAIN: f64 = 0.04;

/// The likeliest normalisation, and the reason for it.
pub(super) fn normalization(model: &Model, geometry: &Geometry) -> (Normalization, &'static str) {
    let (preset, reason) = match (geometry.dtype, from_first_layer(model, &geometry.name)) {
        (DType::I8, _) => {
            return (Normalization { mean: [128.0; 3], ..Preset::Raw.into() }, "since its input is int8");
        }
        (DType::U8, _) => (Preset::Raw, "since its input is uint8"),
        (_, Some(found)) => found,
        _ if geometry.channels == 1 => (Preset::Unit, "as is usual for grey pictures"),
        _ if geometry.layout == Layout::Nhwc => (Preset::Signed, "as is usual for TensorFlow's models"),
        _ => (Preset::Imagenet, "as is usual for PyTorch's models"),
    };
    (preset.into(), reason)
}

fn from_first_layer(model: &Model, input: &str) -> Option<(Preset, &'static str)> {
    let mut node = reader(model, input)?;
    while MOVES.contains(&&*node.op_type) {
        node = reader(model, node.outputs.first()?)?;
    }
    let operand = || node.inputs.iter().find_map(|name| numbers(model, name));
    let largest = || Some(operand()?.into_iter().map(f64::abs).fold(0.0, f64::max));
    let is_raw = match &*node.op_type {
        "Add" | "Sub" => largest()? > 2.5,
        "Mul" => largest()? < 0.05,
        "Div" => largest()? > 20.0,
        "QuantizeLinear" => largest()? > 0.5,
        "Conv" if gain(model, node)? < RAW_GAIN => {
            return Some((Preset::Raw, "since its first layer is scaled for 0 to 255"));
        }
        _ => return None,
    };
    match (is_raw, &*node.op_type) {
        (false, "QuantizeLinear") if largest()? > 0.005 => None,
        (_, "QuantizeLinear") => {
            Some((if is_raw { Preset::Raw } else { Preset::Unit }, "by the scale of its quantised input"))
        }
        _ => Some((if is_raw { Preset::Raw } else { Preset::Unit }, "since it rescales its input itself")),
    }
}

/// The typical length of a convolution's filters, with the batch norm after it.
fn gain(model: &Model, conv: &Node) -> Option<f64> {
    let weight = model.weight(conv.inputs.get(1)?).ok()?;
    let filters = *weight.shape().first()?;
    let weights = weight.to_vec::<f64>().ok().filter(|weights| !weights.is_empty())?;
    let mut squares: Vec<f64> = weights
        .chunks(weights.len() / filters)
        .map(|filter| filter.iter().map(|weight| weight * weight).sum())
        .collect();
    if let Some(norm) =
        reader(model, conv.outputs.first()?).filter(|node| node.op_type == "BatchNormalization")
    {
        let (scales, variances) =
            (numbers(model, norm.inputs.get(1)?)?, numbers(model, norm.inputs.get(4)?)?);
        for (square, (scale, variance)) in squares.iter_mut().zip(scales.iter().zip(variances)) {
            *square *= scale * scale / (variance + 1e-5);
        }
    }
    Some((squares.iter().sum::<f64>() / filters as f64).sqrt())
}

fn reader<'a>(model: &'a Model, value: &str) -> Option<&'a Node> {
    let reads = |node: &&Node| node.op_type != "Shape" && node.inputs.iter().any(|input| input == value);
    model.graph().nodes.iter().find(reads).filter(|_| !value.is_empty())
}

fn numbers(model: &Model, name: &str) -> Option<Vec<f64>> {
    model.weight(name).ok()?.to_vec().ok()
}
