//! The rows of features and targets that a head is fitted on.

use tenon_data::{IGNORED, resize_masks};
use tenon_model::{Head, Model};
use tenon_program::Value;
use tenon_tensor::{DType, Result, Rng, Tensor, bail};

use crate::evaluate::Judge;
use crate::event::{Stage, Watch};
use crate::intake::Reader;
use crate::tap::Tap;

/// Neighbours say much the same, so a few pixels of many pictures are worth more than all of a few.
const PIXELS_OF_EACH: usize = 128;

/// A picture's whole map of features is held for a moment.
const PICTURES_AT_ONCE: usize = 2;

/// A row of features for each sample, averaged over its positions, and the targets.
pub(super) fn of_samples(
    model: &Model,
    head: &Head,
    judge: &Judge,
    reader: &Reader,
    watch: Watch,
) -> Result<(Vec<f32>, Tensor)> {
    let mut tap = Tap::new(model, vec![head.features.clone()], judge.compute, |values, targets| {
        let samples = targets.shape().first().copied().unwrap_or(1);
        Ok(vec![pooled(values[0], head, reader.fixed_batch().unwrap_or(samples))?.narrow(0, 0, samples)?])
    })?;
    let (mut features, mut targets, mut dtype) = (Vec::new(), Vec::new(), DType::F32);
    reader.for_each(Stage::Head, watch, |step| {
        let encoded = judge.encode(&step.targets)?;
        features.extend_from_slice(tap.run(&step.feeds, &encoded)?[0].as_slice::<f32>()?);
        targets.extend(encoded.to_vec::<f32>()?);
        dtype = encoded.dtype();
        Ok(())
    })?;
    let samples = features.len() / head.inputs;
    Ok((features, Tensor::from_numbers(dtype, &[samples, targets.len() / samples], targets)?))
}

fn pooled<'g>(features: Value<'g>, head: &Head, samples: usize) -> Result<Value<'g>> {
    let last = if head.is_convolution { features.move_axis(1, features.rank() - 1)? } else { features };
    last.reshape(&[samples, last.len() / (samples * head.inputs), head.inputs])?.mean(&[1])
}

/// The features of some pixels of each picture, and those pixels' classes.
pub(super) fn of_pixels(
    model: &Model,
    head: &Head,
    judge: &Judge,
    reader: &Reader,
    watch: Watch,
) -> Result<(Vec<f32>, Tensor)> {
    let mut tap = Tap::new(model, vec![head.features.clone()], judge.compute, |values, _| {
        Ok(vec![values[0].move_axis(1, values[0].rank() - 1)?])
    })?;
    let (mut reader, mut rng) = (reader.clone(), Rng::new(&[reader.options.seed]));
    reader.options.batch_size = reader.fixed_batch().unwrap_or(PICTURES_AT_ONCE);
    let (mut features, mut classes) = (Vec::new(), Vec::new());
    reader.for_each(Stage::Head, watch, |step| {
        let maps = tap.run(&step.feeds, &step.targets)?.swap_remove(0);
        let &[_, height, width, _] = maps.shape() else {
            bail!(Shape, "the head takes {}, which is no map of features", maps.ty())
        };
        let (maps, masks) = (maps.as_slice::<f32>()?, resize_masks(&step.targets, (height, width))?);
        let masks = masks.as_slice::<i64>()?;
        let mut pixels = Vec::from_iter((0..masks.len()).filter(|&pixel| masks[pixel] != IGNORED));
        rng.shuffle(&mut pixels);
        for &pixel in pixels.iter().take(PIXELS_OF_EACH * step.len()) {
            features.extend_from_slice(&maps[pixel * head.inputs..][..head.inputs]);
            classes.push(masks[pixel]);
        }
        Ok(())
    })?;
    let dtype = if head.classes == 1 { DType::F32 } else { DType::I64 };
    Ok((features, Tensor::from_numbers(dtype, &[classes.len(), 1], classes)?))
}
