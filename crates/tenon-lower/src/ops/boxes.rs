//! The operators of object detectors, which work on boxes.

use std::collections::BTreeMap;
use std::ops::Range;

use tenon_program::Value;
use tenon_program::ops::{Binary, CheckIndex, Reduction};
use tenon_tensor::shape::{checked_len, invert};
use tenon_tensor::{DType, Result, admit, ensure};

use super::sampler::{Beyond, Blend, Sampler, precise};
use super::window::{channels_first, channels_last, per_axis};
use crate::node::{Node, sizes};
use crate::table::operators_of_family;

operators_of_family! {
    "MaxRoiPool" => max_roi_pool,
    "NonMaxSuppression" => non_max_suppression,
    "RoiAlign" => roi_align,
}

/// One axis of the regions that RoiAlign reads.
#[derive(Clone, Copy)]
struct Side<'g> {
    start: Value<'g>,
    /// The size of one output, in input pixels.
    bin: Value<'g>,
    bins: usize,
}

/// The height's and the width's.
fn sides<'g>(node: &Node<'g>) -> Result<[Side<'g>; 2]> {
    let rois = precise(node.input(1)?)?.mul(node.float_or("spatial_scale", 1.0))?;
    // Before opset 16 there was only the second.
    let modes = [("half_pixel", node.version() >= 16), ("output_half_pixel", false)];
    let centred = node.choice("coordinate_transformation_mode", &modes)?;
    let side = |column, name| -> Result<_> {
        let bins = sizes(name, &[node.int_or(name, 1)])?[0];
        let (start, end) = (rois.narrow(1, column, 1)?, rois.narrow(1, column + 2, 1)?);
        let (start, len) =
            if centred { (start.sub(0.5)?, end.sub(start)?) } else { (start, end.sub(start)?.max(1.0)?) };
        Ok(Side { start, bin: len.div(bins as f64)?, bins })
    };
    Ok([side(1, "output_height")?, side(0, "output_width")?])
}

/// Regions that take the same number of samples in each bin are read together.
fn roi_align<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (x, [batch, channels, _, _], [count, corners]) =
        (node.input(0)?, node.shape_of(0)?, node.shape_of(1)?);
    ensure!(
        corners == 4 && node.input(2)?.len() == count,
        Shape,
        "it needs 4 numbers and a batch index for each region"
    );
    let (builder, sides) = (node.builder(), sides(node)?);
    let shape = [count, channels, sides[0].bins, sides[1].bins];
    if checked_len(&shape)? == 0 {
        return builder.full(x.dtype(), &shape, 0.0);
    }
    // For the lists that sort the regions.
    admit(count * size_of::<[usize; 5]>())?;
    let samples = |side: Side<'g>| -> Result<Vec<usize>> {
        Ok(match sizes("sampling_ratio", &[node.int_or("sampling_ratio", 0)])?[0] {
            0 => node.known(side.bin)?.to_vec::<f64>()?.into_iter().map(|bin| bin.ceil() as usize).collect(),
            ratio => vec![ratio; count],
        })
    };
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for (region, (down, across)) in samples(sides[0])?.into_iter().zip(samples(sides[1])?).enumerate() {
        alike.entry([down, across]).or_default().push(region);
    }
    let which = builder.apply(CheckIndex { size: batch }, &[node.input(2)?.flatten()?])?;
    let parts = alike.iter().map(|(&samples, regions)| {
        let regions = builder.numbers(DType::I64, &[regions.len()], regions.iter().copied())?;
        align_regions(node, sides, samples, regions, which.take(0, regions)?)
    });
    let mut y = Value::concat(&parts.collect::<Result<Vec<_>>>()?, 0)?;
    if alike.len() > 1 {
        let order: Vec<_> = alike.into_values().flatten().collect();
        y = y.take(0, builder.numbers(DType::I64, &[count], invert(&order))?)?;
    }
    channels_first(y)
}

/// `[regions, height, width, channels]`, from `samples` down and across each bin.
fn align_regions<'g>(
    node: &Node<'g>,
    sides: [Side<'g>; 2],
    samples: [usize; 2],
    regions: Value<'g>,
    which: Value<'g>,
) -> Result<Value<'g>> {
    let (pictures, count) = (channels_last(node.input(0)?)?, regions.len());
    let shape = [count, sides[0].bins, sides[1].bins, pictures.shape()[3]];
    if checked_len(&[&shape[..], &samples].concat())? == 0 {
        return node.builder().full(pictures.dtype(), &shape, 0.0);
    }
    let per_region = |value: Value<'g>| value.reshape(&[count, 1, 1, 1, 1]);
    let position = |axis: usize| -> Result<_> {
        let (Side { start, bin, bins }, samples, mut shape) = (sides[axis], samples[axis], [1; 4]);
        (shape[axis], shape[axis + 2]) = (bins, samples);
        let steps = (0..bins * samples).map(|at| (at as f64 + 0.5) / samples as f64);
        let steps = node.builder().numbers(bin.dtype(), &shape, steps)?;
        let position =
            per_region(bin.take(0, regions)?)?.mul(steps)?.add(per_region(start.take(0, regions)?)?)?;
        // Up to a pixel outside, the edge goes on; further out there are zeros.
        let size = pictures.shape()[axis + 1] as f64;
        let counts = position.clamp(-1.0, size)?.equal(position)?.cast(pictures.dtype())?;
        Ok((position.clamp(0.0, size - 1.0)?, counts.unsqueeze(5)?))
    };
    let ((down, counts_down), (across, counts_across)) = (position(0)?, position(1)?);
    let op = node.choice("mode", &[("avg", Binary::Add), ("max", Binary::Max)])?;
    let sampler = Sampler { pictures, blend: Blend::Linear, beyond: Beyond::Edge };
    let values =
        sampler.combine(per_region(which)?, &[down, across], op)?.mul(counts_down.mul(counts_across)?)?;
    let pooled =
        if op == Binary::Add { values.mean(&[3, 4]) } else { values.reduce(Reduction::Max, &[3, 4]) };
    pooled?.reshape(&shape)
}

/// The pixels in each of `bins` parts of the stretch from `first` to `last`, on an axis of `size`.
fn bin_ranges(first: f32, last: f32, bins: usize, size: usize) -> impl Iterator<Item = Range<usize>> + Clone {
    let (first, len) = (first.round(), (last.round() - first.round() + 1.0).max(1.0) / bins as f32);
    let inside = move |offset: f32| ((first + offset) as usize).min(size);
    (0..bins).map(move |bin| inside((bin as f32 * len).floor())..inside(((bin + 1) as f32 * len).ceil()))
}

/// The largest in each range along `axis`, or zero for an empty one.
fn largest_in(
    x: Value<'_>,
    axis: usize,
    ranges: impl Iterator<Item = Range<usize>> + Clone,
) -> Result<Value<'_>> {
    let (bins, widest) =
        (ranges.clone().count(), ranges.clone().map(|range| range.len()).fold(1, usize::max));
    let picks = ranges
        .clone()
        .flat_map(|range| (0..widest).map(move |at| (range.start + at).min(range.end.max(1) - 1)));
    let picked = x.take(axis, x.builder().numbers(DType::I64, &[bins, widest], picks)?)?;
    let shape = [vec![bins], vec![1; x.rank() - axis - 1]].concat();
    let filled = x.builder().numbers(DType::Bool, &shape, ranges.map(|range| range.len()))?;
    picked.reduce(Reduction::Max, &[axis + 1])?.squeeze(&[axis + 1])?.where_(filled, 0.0)
}

fn max_roi_pool<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (x, [batch, channels, height, width]) = (node.input(0)?, node.shape_of(0)?);
    ensure!(node.shape_of::<2>(1)?[1] == 5, Shape, "it needs a batch index and 4 numbers for each region");
    node.required("pooled_shape", Node::ints)?;
    let bins = sizes("pooled_shape", &per_axis(node, "pooled_shape", 2, 1, 1)?)?;
    let scale = node.float_or("spatial_scale", 1.0) as f32;
    let mut parts = vec![node.builder().full(x.dtype(), &[0, bins[0], bins[1], channels], 0.0)?];
    for roi in node.known(node.input(1)?)?.to_vec::<f32>()?.chunks(5) {
        ensure!((0.0..batch as f32).contains(&roi[0]), Input, "a region is in picture {} of {batch}", roi[0]);
        let picture = channels_last(x)?.narrow(0, roi[0] as usize, 1)?;
        let rows = largest_in(picture, 1, bin_ranges(roi[2] * scale, roi[4] * scale, bins[0], height))?;
        parts.push(largest_in(rows, 2, bin_ranges(roi[1] * scale, roi[3] * scale, bins[1], width))?);
    }
    channels_first(Value::concat(&parts, 0)?)
}

/// The least and the greatest coordinate along each of two axes.
type Extents = [[f32; 2]; 2];

/// The area that two boxes share, over the area that they cover.
fn overlap(a: &Extents, b: &Extents) -> f32 {
    let area = |of: &Extents| (of[0][1] - of[0][0]) * (of[1][1] - of[1][0]);
    let common = |axis: usize| (a[axis][1].min(b[axis][1]) - a[axis][0].max(b[axis][0])).max(0.0);
    let shared = common(0) * common(1);
    if shared > 0.0 { shared / (area(a) + area(b) - shared) } else { 0.0 }
}

/// For each picture and class, the best boxes that don't overlap a better one.
fn non_max_suppression<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let [batch, classes, count] = node.shape_of(1)?;
    ensure!(node.shape_of(0)? == [batch, count, 4], Shape, "its boxes must be {:?}", [batch, count, 4]);
    let (most, least_score) = (node.known_number::<i64>(2)?.unwrap_or(0), node.known_number::<f32>(4)?);
    let threshold = node.known_number::<f32>(3)?.unwrap_or(0.0);
    ensure!((0.0..=1.0).contains(&threshold), Input, "its overlap threshold {threshold} must be from 0 to 1");
    let is_centred = node.flag_or("center_point_box", false);
    let extent = |a: f32, b: f32| if is_centred { [a - b / 2.0, a + b / 2.0] } else { [a.min(b), a.max(b)] };
    let numbers = node.known(node.input(0)?)?.to_vec::<f32>()?;
    let boxes: Vec<Extents> = numbers.chunks(4).map(|b| [extent(b[0], b[2]), extent(b[1], b[3])]).collect();
    let mut selected = Vec::new();
    for (row, scores) in node.known(node.input(1)?)?.to_vec::<f32>()?.chunks(count.max(1)).enumerate() {
        let boxes = &boxes[row / classes * count..][..count];
        let mut order: Vec<_> =
            (0..count).filter(|&at| least_score.is_none_or(|least| scores[at] > least)).collect();
        order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        let mut kept: Vec<usize> = Vec::new();
        for at in order {
            if (kept.len() as i64) < most
                && kept.iter().all(|&better| overlap(&boxes[better], &boxes[at]) <= threshold)
            {
                kept.push(at);
            }
        }
        selected.extend(kept.into_iter().flat_map(|at| [row / classes, row % classes, at]));
    }
    node.builder().numbers(DType::I64, &[selected.len() / 3, 3], selected)
}
