//! Every change to a standard operator that an older node can notice.
//!
//! The others only add types, or attributes and inputs whose default is the old behaviour.

use tenon_tensor::shape::resolve_axis;
use tenon_tensor::{DType, Result, Tensor, ensure};

use super::step::{Step, cast, op};
use super::{legacy, resize};
use crate::Dim;
use crate::proto::{Graph, Node, ValueInfo};

type Rule = fn(&mut Step) -> Result<()>;

const REDUCTIONS: &str = "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSumSquare";

/// The opset that made a change, the operators that it touched, and the rule. They are in order of opset.
const CHANGES: &[(i64, &str, Rule)] = &[
    (2, "GlobalLpPool LpPool", legacy::whole_power),
    (2, "Pad", legacy::paddings),
    (2, "Split", legacy::split_input),
    (4, "Concat", |step| step.default("axis", 1)),
    (5, "Reshape", |step| forget(step, "consumed_inputs").and_then(|()| step.move_to_input("shape", 1))),
    (6, "Cast", legacy::named_type),
    (6, "Selu", |step| step.default("alpha", 1.6732).and_then(|()| step.default("gamma", 1.0507))),
    (6, "Tile", legacy::tile),
    (7, "Add And Div Equal Greater Less Mul Or Pow Sub Xor", legacy::broadcast),
    (7, "BatchNormalization", legacy::batch_norm_test),
    (7, "Dropout", |step| forget(step, "is_test")),
    (7, "Gemm", |step| forget(step, "broadcast")),
    (7, "GRU LSTM RNN", |step| forget(step, "output_sequence")),
    (7, "PRelu", legacy::prelu),
    (7, "Upsample", resize::two_scales),
    (9, "BatchNormalization", legacy::batch_norm_spatial),
    (9, "MeanVarianceNormalization", legacy::mean_variance),
    (9, "Scan", scan_batch),
    (9, "Upsample", |step| step.move_to_input("scales", 1)),
    (10, "Affine ImageScaler ParametricSoftplus Scale ScaledTanh", legacy::scaled),
    (10, "ConstantFill", legacy::constant_fill),
    (10, "Crop", legacy::crop),
    (10, "Dropout", dropout_mask),
    (10, "DynamicSlice", |step| renamed(step, "Slice")),
    (10, "GivenTensorFill GRUUnit", legacy::retired),
    (10, "Slice", |step| to_inputs(step, &["starts", "ends", "axes"])),
    (10, "TopK", top_k),
    (10, "Upsample", resize::upsample),
    (11, "Clip", |step| {
        step.move_to_input_like_data("min", 1).and_then(|()| step.move_to_input_like_data("max", 2))
    }),
    (11, "OneHot", one_hot),
    (11, "Pad", pad),
    (11, "Resize", resize::choices),
    (11, "Scatter", |step| renamed(step, "ScatterElements")),
    (12, "Dropout", |step| step.move_to_input("ratio", 1)),
    (13, "Erf", |step| floats_only(step, DType::F32)),
    (13, "Hardmax LogSoftmax Softmax", one_axis),
    (13, "ReduceSum Squeeze Unsqueeze", axes),
    (13, "Resize", resize::optional_inputs),
    (13, "Split", |step| list_to_input(step, "split")),
    (14, "BatchNormalization", batch_norm_training),
    (16, "RoiAlign", |step| step.default("coordinate_transformation_mode", "output_half_pixel")),
    (18, REDUCTIONS, axes),
    (18, "Split", count_outputs),
    (20, "DFT", |step| step.default("axis", 1).and_then(|()| step.move_to_input("axis", 2))),
    (20, "GridSample", grid_sample),
    (21, "GroupNormalization", group_norm),
    (24, "Cast CastLike", unsaturated_infinity),
    (28, "ReduceLogSum ReduceLogSumExp", |step| floats_only(step, DType::F64)),
    (29, "HammingWindow", |step| {
        step.default("alpha", 25.0 / 46.0).and_then(|()| step.default("beta", 21.0 / 46.0))
    }),
];

/// The first change to `op` after opset `from` and up to `to`.
pub(super) fn next(op: &str, from: i64, to: i64) -> Option<(i64, Rule)> {
    let mut due = CHANGES.iter().filter(|(since, ..)| from < *since && *since <= to);
    due.find(|(_, ops, _)| ops.split(' ').any(|own| own == op)).map(|&(since, _, rule)| (since, rule))
}

fn forget(step: &mut Step, attribute: &str) -> Result<()> {
    step.remove(attribute);
    Ok(())
}

fn renamed(step: &mut Step, op: &str) -> Result<()> {
    step.node.op_type = op.into();
    Ok(())
}

fn to_inputs(step: &mut Step, attributes: &[&str]) -> Result<()> {
    attributes.iter().zip(1..).try_for_each(|(name, slot)| step.move_to_input(name, slot))
}

fn axes(step: &mut Step) -> Result<()> {
    list_to_input(step, "axes")
}

/// An empty attribute meant what none does.
fn list_to_input(step: &mut Step, name: &str) -> Result<()> {
    let is_empty =
        step.node.attribute(name).is_some_and(|list| list.ints.is_empty() && list.ref_attr_name.is_empty());
    if is_empty && !step.node.is("Unsqueeze") { forget(step, name) } else { step.move_to_input(name, 1) }
}

fn top_k(step: &mut Step) -> Result<()> {
    if step.node.attribute("k").is_some_and(|k| !k.ref_attr_name.is_empty()) {
        step.move_to_input("k", 1)?;
        step.wrap_input(1, op("Unsqueeze", &[]).with("axes", [0]));
    } else if let Some(k) = step.take_int("k")? {
        let k = step.integers("k", &[k])?;
        step.node.set_input(1, k);
    }
    Ok(())
}

fn pad(step: &mut Step) -> Result<()> {
    step.move_to_input("pads", 1)?;
    let is_zero = step
        .node
        .attribute("value")
        .is_some_and(|value| value.f == Some(0.0) && value.ref_attr_name.is_empty());
    if is_zero { forget(step, "value") } else { step.move_to_input_like_data("value", 2) }
}

/// The mask had the data's type, and is now boolean.
fn dropout_mask(step: &mut Step) -> Result<()> {
    if step.is_used(1) {
        let cast = step.cast_like_data("")?;
        step.wrap_output(1, cast);
    } else {
        step.node.outputs.truncate(1);
    }
    Ok(())
}

/// A negative index was on nowhere, and now counts from the end.
fn one_hot(step: &mut Step) -> Result<()> {
    let indices = step.before(cast(&step.input(0), DType::I64));
    let zero = step.constant("zero", &Tensor::new(&[], &[0i64])?);
    let nowhere = step.constant("nowhere", &Tensor::new(&[], &[i64::from(i32::MAX)])?);
    let is_negative = step.before(op("Less", &[&indices, &zero]));
    let indices = step.before(op("Where", &[&is_negative, &nowhere, &indices]));
    step.node.set_input(0, indices);
    Ok(())
}

/// Everything from `axis` on counted as one axis.
fn one_axis(step: &mut Step) -> Result<()> {
    step.default("axis", 1)?;
    let is_alone = |axis: i64| {
        axis == -1
            || step.scope.dims(step.node.input(0)).is_some_and(|dims| {
                resolve_axis(axis, dims.len())
                    .is_ok_and(|at| dims[at + 1..].iter().all(|dim| *dim == Dim::Fixed(1)))
            })
    };
    if !step.node.int("axis").is_some_and(is_alone) {
        let flatten = Node { attributes: Vec::from_iter(step.remove("axis")), ..op("Flatten", &[]) };
        step.on_matrix(flatten);
        step.node.set("axis", -1);
    }
    Ok(())
}

/// The operator no longer takes integers.
fn floats_only(step: &mut Step, working: DType) -> Result<()> {
    if let Some(dtype) = step.dtype(0).ok().filter(|dtype| dtype.is_integer()) {
        step.wrap_input(0, cast("", working));
        step.wrap_output(0, cast("", dtype));
    }
    Ok(())
}

/// More than one output used to ask for the batch's statistics.
fn batch_norm_training(step: &mut Step) -> Result<()> {
    ensure!(
        !step.is_used(3) && !step.is_used(4),
        Unsupported,
        "its saved mean and variance are no longer outputs"
    );
    if step.node.made().count() <= 1 {
        step.node.outputs.truncate(1);
        return Ok(());
    }
    step.node.outputs.resize(3, String::new());
    for slot in [1, 2] {
        if step.node.output(slot).is_empty() {
            step.node.outputs[slot] = step.fresh("running");
        }
    }
    step.default("training_mode", 1)
}

fn count_outputs(step: &mut Step) -> Result<()> {
    if step.node.input(1).is_empty() {
        step.node.inputs.truncate(1);
        step.node.set("num_outputs", step.node.outputs.len() as i64);
    }
    Ok(())
}

fn grid_sample(step: &mut Step) -> Result<()> {
    match step.take_text("mode")?.as_deref() {
        None => {}
        Some("bilinear") => step.node.set("mode", "linear"),
        Some("bicubic") => step.node.set("mode", "cubic"),
        Some(other) => step.node.set("mode", other),
    }
    Ok(())
}

/// The scale and the bias had one number for each group, and now have one for each channel.
fn group_norm(step: &mut Step) -> Result<()> {
    if step.dtype(0).is_ok_and(|dtype| dtype == DType::F64) {
        step.node.set("stash_type", i64::from(DType::F64.onnx_code()));
    }
    let (column, flat) = (step.integers("column", &[-1, 1])?, step.integers("flat", &[-1])?);
    let channels = step.before(op("Shape", &[&step.input(0)]).with("start", 1).with("end", 2));
    // Some exporters already wrote one for each channel, so the count is the scale's own.
    let count = step.before(op("Shape", &[&step.input(1)]));
    let repeats = step.before(op("Div", &[&channels, &count]));
    for slot in [1, 2] {
        step.wrap_input(slot, op("Reshape", &["", &column]));
        step.wrap_input(slot, op("Expand", &["", &repeats]));
        step.wrap_input(slot, op("Reshape", &["", &flat]));
    }
    Ok(())
}

/// In the float8 types that have no infinity, one became NaN even when saturating. So does `x - x + x`.
fn unsaturated_infinity(step: &mut Step) -> Result<()> {
    let to = if step.node.is("Cast") {
        step.node.int("to").and_then(DType::from_onnx_code)
    } else {
        step.dtype(1).ok()
    };
    if !matches!(to, Some(DType::F8E4M3FNUZ | DType::F8E5M2FNUZ)) || step.node.int("saturate") == Some(0) {
        return Ok(());
    }
    if !step.dtype(0).is_ok_and(|dtype| dtype == DType::F64) {
        step.wrap_input(0, cast("", DType::F32));
    }
    let x = step.input(0);
    let nan_if_infinite = step.before(op("Sub", &[&x, &x]));
    step.wrap_input(0, op("Add", &["", &nan_if_infinite]));
    Ok(())
}

/// Everything had a batch axis first. An outer Scan now runs along that.
fn scan_batch(step: &mut Step) -> Result<()> {
    ensure!(
        step.node.input(0).is_empty(),
        Unsupported,
        "it has sequence lengths, which Scan no longer takes"
    );
    step.rename("directions", "scan_input_directions");
    let batched: Vec<String> = step.node.inputs.iter().skip(1).cloned().collect();
    let mut inner = Node { attributes: std::mem::take(&mut step.node.attributes), ..op("Scan", &[]) };
    inner.inputs = batched.iter().map(|_| step.fresh("sample")).collect();
    inner.outputs = (0..step.node.outputs.len()).map(|_| step.fresh("result")).collect();
    let declare = |names: &[String]| {
        names.iter().map(|name| ValueInfo::new(name, &crate::ValueType::Unknown)).collect()
    };
    let (inputs, outputs) = (declare(&inner.inputs), declare(&inner.outputs));
    let body = Graph { name: step.fresh("batch"), inputs, outputs, nodes: vec![inner], ..Graph::default() };
    step.node.set("num_scan_inputs", batched.len() as i64);
    step.node.set("body", body);
    step.node.inputs = batched;
    Ok(())
}
