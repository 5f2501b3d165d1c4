//! From Upsample to today's Resize.

use tenon_tensor::{DType, Result, Tensor, bail};

use super::step::{Step, op};

const MAPPING: &str = "coordinate_transformation_mode";

/// Opset 1 had a scale for the height and one for the width.
pub(super) fn two_scales(step: &mut Step) -> Result<()> {
    if let (Some(height), Some(width)) = (step.take_float("height_scale")?, step.take_float("width_scale")?) {
        step.node.set("scales", vec![1.0, 1.0, height, width]);
    }
    Ok(())
}

pub(super) fn upsample(step: &mut Step) -> Result<()> {
    step.node.op_type = "Resize".into();
    if step.node.attribute("mode").is_some_and(|mode| mode.s.as_deref() == Some(b"bilinear")) {
        step.node.set("mode", "linear");
    }
    if step.target() >= 11 {
        // It never shrinks, which `choices` could not tell from computed scales.
        step.node.set("nearest_mode", "floor");
    }
    Ok(())
}

/// Opset 10 maps positions asymmetrically. Runtimes round them down where it grows, and up where it shrinks.
pub(super) fn choices(step: &mut Step) -> Result<()> {
    let is_nearest = step.node.attribute("mode").is_none_or(|mode| mode.s.as_deref() != Some(b"linear"));
    let mut scales = step.input(1);
    let roi = if step.target() < 13 {
        step.constant("roi", &Tensor::zeros(DType::F32, &[0])?)
    } else {
        String::new()
    };
    step.node.set(MAPPING, "asymmetric");
    if is_nearest && step.node.attribute("nearest_mode").is_none() {
        let known = step.scope.constant(&scales).map(|tensor| tensor.to_vec::<f32>()).transpose()?;
        let all = |holds: fn(&f32) -> bool| known.as_ref().is_some_and(|scales| scales.iter().all(holds));
        let (only_grows, only_shrinks) = (all(|scale| *scale >= 1.0), all(|scale| *scale <= 1.0));
        step.node.set("nearest_mode", if only_shrinks && !only_grows { "ceil" } else { "floor" });
        if !only_grows && !only_shrinks {
            let one = step.constant("one", &Tensor::new(&[], &[1f32])?);
            let down = step.before(op("Min", &[&scales, &one]));
            scales = step.before(op("Max", &[&scales, &one]));
            let mut shrink = op("Resize", &["", &roi, &down]);
            shrink.attributes = step.node.attributes.clone();
            step.wrap_input(0, shrink.with("nearest_mode", "ceil"));
        }
    }
    step.node.inputs = vec![step.input(0), roi, scales];
    Ok(())
}

/// Scales that give way to sizes are now absent, not empty; and one mapping is gone.
pub(super) fn optional_inputs(step: &mut Step) -> Result<()> {
    if !step.node.input(3).is_empty() {
        step.node.set_input(2, String::new());
    }
    if step
        .node
        .attribute(MAPPING)
        .is_none_or(|mapping| mapping.s.as_deref() != Some(b"tf_half_pixel_for_nn"))
    {
        return Ok(());
    }
    // Its positions lie half a pixel after those of `half_pixel`.
    let rounding = match (step.take_text("mode")?.as_deref(), step.take_text("nearest_mode")?.as_deref()) {
        (None | Some("nearest"), Some("floor")) => "round_prefer_ceil",
        (None | Some("nearest"), None | Some("round_prefer_floor")) => "ceil",
        _ => bail!(Unsupported, "`tf_half_pixel_for_nn` is gone, and nothing else rounds as it does here"),
    };
    step.node.set(MAPPING, "half_pixel");
    step.node.set("nearest_mode", rounding);
    Ok(())
}
