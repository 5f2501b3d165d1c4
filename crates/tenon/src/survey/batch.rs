//! Freeing a batch size, with proof that the samples stay apart.

use std::collections::HashMap;

use tenon_model::{Dim, Model, ValueType};
use tenon_program::Builder;
use tenon_tensor::{Data, Result, Tensor, TensorType, ensure};

use super::{Contents, Survey};
use crate::Session;
use crate::feeds::{Feeds, NamedFeeds};

/// Of the largest output. It allows for half precision; samples that mix differ by far more.
const TOLERANCE: f64 = 1e-2;

/// `model` with its batch size freed. `like` gives the sizes of the inputs' other free axes.
pub(crate) fn free_batch(model: &Model, like: &NamedFeeds) -> Result<Model> {
    let at_exported_batch = like.iter().map(|(name, data)| match (data, declared(model, name)) {
        (Data::Tensor(tensor), Some(dims)) if !tensor.shape().is_empty() => {
            let batch = if let Some(&Dim::Fixed(size)) = dims.first() { size } else { 1 };
            Ok((
                name.clone(),
                Tensor::zeros(tensor.dtype(), &[&[batch], &tensor.shape()[1..]].concat())?.into(),
            ))
        }
        _ => Ok((name.clone(), data.clone())),
    });
    let Survey { types, errors, .. } = Survey::of(model, &at_exported_batch.collect::<Result<_>>()?)?;
    errors.into_iter().next().map_or(Ok(()), Err)?;
    free_batch_at(model, &types)
}

/// As [`free_batch`], given the type of each value at the exported batch size.
///
/// A graph for one sample may reduce, sort or index over all its axes, and no rewriting sees every such case.
/// So the result is tried: a batch must give the same beside other samples as it does alone.
pub(crate) fn free_batch_at(model: &Model, types: &HashMap<String, TensorType>) -> Result<Model> {
    let freed =
        model.free_batch(&types.iter().map(|(name, ty)| (name.clone(), ty.shape.clone())).collect())?;
    if std::ptr::eq(freed.proto(), model.proto()) {
        return Ok(freed);
    }
    // A model that doesn't run on noise can't be tried.
    if let Ok(Some((alone, together, batch))) = trial(model, &freed, types) {
        ensure!(
            stays_apart(&alone, &together, batch)?,
            Shape, "its batch size can't be freed, as its samples would then affect each other";
            "feed it batches of {batch}, or export it again with a free batch size"
        );
    }
    Ok(freed)
}

fn declared(model: &Model, input: &str) -> Option<Vec<Dim>> {
    match model.graph().inputs.iter().find(|port| port.name == input)?.ty() {
        ValueType::Tensor { shape, .. } => shape,
        _ => None,
    }
}

/// The first output for a batch alone and for that batch behind another, and its size. `None` if it is random.
fn trial(
    model: &Model,
    freed: &Model,
    types: &HashMap<String, TensorType>,
) -> Result<Option<(Tensor, Tensor, usize)>> {
    let (mut alone, mut together, mut batch) = (Vec::new(), Vec::new(), None);
    for (name, ty) in model.inputs().into_iter().filter_map(|input| types.get_key_value(&input.name)) {
        let (old, new) =
            (declared(model, name).unwrap_or_default(), declared(freed, name).unwrap_or_default());
        let is_freed = |axis: usize| old.get(axis) != new.get(axis);
        let axis = (0..new.len())
            .find(|&axis| is_freed(axis))
            .or(new.iter().take(1).position(|dim| !matches!(dim, Dim::Fixed(_))));
        let own = Contents::Noise(0).tensor(name, ty.dtype, &ty.shape)?;
        let both = axis
            .map(|axis| behind_another(&own, &Contents::Noise(1).tensor(name, ty.dtype, &ty.shape)?, axis));
        together.push((name, both.unwrap_or_else(|| Ok(own.clone()))?));
        alone.push((name, own));
        batch = batch.or(axis.map(|axis| ty.shape[axis]));
    }
    let (session, first) = (Session::new(&crate::Model(freed.clone()))?, freed.outputs().iter().take(1));
    let first: Vec<_> = first.map(|output| &output.name).collect();
    let run = |feeds: &[(&String, Tensor)]| -> Result<Option<Tensor>> {
        let outputs = session.run_for(&first, feeds.iter().cloned().collect::<Feeds>())?;
        outputs.first().map(|output| output.tensor().cloned()).transpose()
    };
    let (once, again) = (run(&alone)?, run(&alone)?);
    let steady = once.filter(|once| again.as_ref() == Some(once));
    Ok(steady.zip(run(&together)?).zip(batch).map(|((alone, together), batch)| (alone, together, batch)))
}

/// The other batch is moved and stretched, so that it changes any statistic that the two would share.
fn behind_another(own: &Tensor, other: &Tensor, axis: usize) -> Result<Tensor> {
    let builder = Builder::new();
    let other = builder.constant(other.clone());
    let other = if own.dtype().is_float() { other.mul(3.0)?.add(2.0)? } else { other };
    tenon_program::Value::concat(&[other, builder.constant(own.clone())], axis)?.known()
}

fn stays_apart(alone: &Tensor, together: &Tensor, batch: usize) -> Result<bool> {
    let (shape, builder) = (alone.shape(), Builder::new());
    let doubles = |&axis: &usize| {
        let mut doubled = shape.to_vec();
        doubled[axis] *= 2;
        doubled == together.shape() && (shape[axis] == batch || !shape.contains(&batch))
    };
    let Some(axis) = (0..shape.len()).find(doubles) else { return Ok(false) };
    let Ok(expected) = alone.to_vec::<f64>() else { return Ok(true) };
    let found = builder
        .constant(together.clone())
        .narrow(axis, shape[axis], shape[axis])?
        .known()?
        .to_vec::<f64>()?;
    let largest =
        expected.iter().filter(|value| value.is_finite()).fold(0.0, |so_far, value| value.abs().max(so_far));
    Ok(!found.iter().zip(expected).any(|(found, expected)| (found - expected).abs() > TOLERANCE * largest))
}
