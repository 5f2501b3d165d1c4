//! A head that is the sum of two convolutions, as LR-ASPP's is, made into one.

use tenon_model::{Model, Node};
use tenon_tensor::{Result, Tensor};

use crate::splice::Splice;

/// The same function with one convolution over both sets of features, if that gives `model` a head that it lacks.
///
/// The two maps are taken to be of one size.
pub(crate) fn with_one_head(model: &Model) -> Result<Option<Model>> {
    let nodes = &model.graph().nodes;
    let convolution =
        |value: &String| nodes.iter().find(|node| node.op_type == "Conv" && node.outputs.contains(value));
    let sums =
        nodes.iter().enumerate().rev().filter(|(_, node)| node.op_type == "Add" && node.inputs.len() == 2);
    let mut pairs =
        sums.filter_map(|(at, sum)| Some((at, [convolution(&sum.inputs[0])?, convolution(&sum.inputs[1])?])));
    let Some((at, pair)) = model.head().err().and_then(|_| pairs.next()) else { return Ok(None) };
    let Some((weight, bias)) = joined_weights(model, pair) else { return Ok(None) };

    let mut splice = Splice::new(model, "head");
    let sum = splice.graph.nodes.remove(at);
    let features =
        splice.add(Node::new("Concat", &pair.map(|own| own.inputs[0].as_str()), &[]).with("axis", 1));
    let (weight, bias) = (splice.constant("weight", &weight), splice.constant("bias", &bias));
    let mut merged = Node::new("Conv", &[&features, &weight, &bias], &[]);
    merged.attributes.clone_from(&pair[0].attributes);
    splice.add(merged);
    splice.name_last(&sum.outputs[0]);
    let merged = splice.finish()?.cut(&[], &[])?;
    Ok(merged.head().is_ok_and(|head| head.weight == weight).then_some(merged))
}

/// For two convolutions that differ only in their inputs.
fn joined_weights(model: &Model, pair: [&Node; 2]) -> Option<(Tensor, Tensor)> {
    let [first, second] = pair.map(|node| model.weight(node.inputs.get(1)?).ok());
    let (first, second) = (first?, second?);
    let (&[classes, inputs, ref window @ ..], &[same, more, ref other @ ..]) =
        (first.shape(), second.shape())
    else {
        return None;
    };
    if pair[0].attributes != pair[1].attributes
        || (classes, window) != (same, other)
        || first.is_empty()
        || second.is_empty()
    {
        return None;
    }
    let rows = [first.to_vec::<f64>().ok()?, second.to_vec::<f64>().ok()?];
    let weights = (0..classes).flat_map(|class| {
        rows.iter().flat_map(move |own| &own[class * own.len() / classes..][..own.len() / classes])
    });
    let mut bias = vec![0.0; classes];
    for name in pair.iter().filter_map(|node| node.inputs.get(2)).filter(|name| !name.is_empty()) {
        bias.iter_mut()
            .zip(model.weight(name).ok()?.to_vec::<f64>().ok()?)
            .for_each(|(sum, own)| *sum += own);
    }
    let (dtype, shape) = (first.dtype(), [&[classes, inputs + more], window].concat());
    Tensor::from_numbers(dtype, &shape, weights.copied())
        .ok()
        .zip(Tensor::from_numbers(dtype, &[classes], bias).ok())
}
