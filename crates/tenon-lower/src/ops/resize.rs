//! Resizing. It is separable: each axis in turn becomes a weighted sum of a few gathers.

use tenon_program::Value;
use tenon_program::ops::Unary;
use tenon_tensor::shape::checked_len;
use tenon_tensor::{DType, Result, Tensor, bail, ensure};

use crate::node::{Node, resolve_axes, sizes};
use crate::table::operators_of_family;

operators_of_family! {
    "Resize" => resize,
    "Upsample" => resize,
}

/// Beyond this many taps, one gather takes them all.
const MAX_SEPARATE_TAPS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
enum Filter {
    Nearest,
    Linear,
    Cubic,
}

/// How an output's index becomes a position in the input.
#[derive(Clone, Copy, PartialEq)]
enum Mapping {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    HalfPixelForNearest,
    Crop,
}

/// What happens to one axis. Its arithmetic is in `f32`, as exporters and other runtimes round that way.
#[derive(Clone, Copy)]
struct Stretch {
    axis: usize,
    input: usize,
    output: usize,
    scale: f32,
    /// The part of the input that is kept, from 0 to 1.
    crop: [f32; 2],
    mapping: Mapping,
}

/// Upsample, and Resize in opset 10, have no choice of mapping and rounding.
fn is_legacy(node: &Node<'_>) -> bool {
    node.proto.op_type == "Upsample" || node.version() < 11
}

fn resize<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    use Filter::*;
    let filters = [("nearest", Nearest), ("linear", Linear), ("bilinear", Linear), ("cubic", Cubic)];
    let (x, filter, mut stretches) = (node.input(0)?, node.choice("mode", &filters)?, stretches(node)?);
    let mut shape = x.shape();
    stretches.iter().for_each(|stretch| shape[stretch.axis] = stretch.output);
    if checked_len(&shape)? == 0 {
        return Ok(node.builder().constant(Tensor::zeros(x.dtype(), &shape)?));
    }
    ensure!(!x.is_empty(), Shape, "an empty input can't be resized to {shape:?}");
    stretches.retain(|stretch| {
        stretch.scale != 1.0 || stretch.input != stretch.output || stretch.crop != [0.0, 1.0]
    });
    // What shrinks goes first. Of what grows alike, the inner axis goes first, as it moves the least at a time.
    stretches.sort_by(|a, b| a.scale.total_cmp(&b.scale).then(b.axis.cmp(&a.axis)));
    let range = x.dtype().integer_range().filter(|_| filter != Nearest);
    let mut y =
        range.map_or(Ok(x), |_| x.cast(if x.dtype().bits() > 16 { DType::F64 } else { DType::F32 }))?;
    for stretch in &stretches {
        y = if filter == Nearest { stretch.pick(node, y)? } else { stretch.blend(node, y, filter)? };
    }
    for stretch in stretches.iter().filter(|stretch| stretch.mapping == Mapping::Crop) {
        y = stretch.extrapolate(y, node.float_or("extrapolation_value", 0.0))?;
    }
    range.map_or(Ok(y), |(low, high)| y.unary(Unary::Round)?.clamp(low as f64, high as f64)?.cast(x.dtype()))
}

fn mapping(node: &Node<'_>) -> Result<Mapping> {
    use Mapping::*;
    let mappings = [
        ("half_pixel", HalfPixel),
        ("half_pixel_symmetric", HalfPixelSymmetric),
        ("pytorch_half_pixel", PytorchHalfPixel),
        ("align_corners", AlignCorners),
        ("asymmetric", Asymmetric),
        ("tf_half_pixel_for_nn", HalfPixelForNearest),
        ("tf_crop_and_resize", Crop),
    ];
    if is_legacy(node) { Ok(Asymmetric) } else { node.choice("coordinate_transformation_mode", &mappings) }
}

/// The numbers in an input, unless it is absent or empty.
fn given<N: tenon_tensor::Number>(node: &Node<'_>, index: usize) -> Result<Option<Vec<N>>> {
    Ok(node.known_numbers(index)?.filter(|numbers| !numbers.is_empty()))
}

/// The scales, from wherever this opset keeps them.
fn scales(node: &Node<'_>) -> Result<Option<Vec<f32>>> {
    if let (Some(height), Some(width)) = (node.float("height_scale"), node.float("width_scale")) {
        return Ok(Some(vec![1.0, 1.0, height as f32, width as f32]));
    }
    let input = given(node, if is_legacy(node) { 1 } else { 2 })?;
    Ok(input.or_else(|| node.floats("scales").map(Vec::from)))
}

fn stretches(node: &Node<'_>) -> Result<Vec<Stretch>> {
    let (shape, mapping) = (node.input(0)?.shape(), mapping(node)?);
    let listed = node.ints("axes").filter(|axes| !axes.is_empty());
    let axes = listed.map_or(Ok((0..shape.len()).collect()), |axes| resolve_axes(axes, shape.len()))?;
    let (inputs, count) = (tenon_tensor::shape::permute(&shape, &axes), axes.len());
    let targets = match (given(node, 3)?, scales(node)?) {
        (Some(asked), None) if asked.len() == count => fit_sizes(node, &inputs, &sizes("sizes", &asked)?)?,
        (None, Some(scales)) if scales.len() == count => {
            let are_sane = scales.iter().all(|scale| scale.is_finite() && *scale > 0.0);
            ensure!(are_sane, Model, "its scales {scales:?} must be positive");
            let output = |input, scale| if scale == 1.0 { input } else { (input as f32 * scale) as usize };
            inputs.iter().zip(scales).map(|(&input, scale)| (output(input, scale), scale)).collect()
        }
        _ => bail!(Model, "it needs either {count} scales or {count} sizes"),
    };
    let roi = if mapping == Mapping::Crop { given::<f32>(node, 1)? } else { None };
    ensure!(
        roi.as_ref().is_none_or(|roi| roi.len() == 2 * count),
        Shape,
        "its roi needs {} numbers",
        2 * count
    );
    let stretch = |(at, (output, scale)): (usize, (usize, f32))| {
        let crop = roi.as_ref().map_or([0.0, 1.0], |roi| [roi[at], roi[count + at]]);
        Stretch { axis: axes[at], input: inputs[at], output, scale, crop, mapping }
    };
    Ok(targets.into_iter().enumerate().map(stretch).collect())
}

/// The size and the scale of each axis, for the sizes that were asked for.
fn fit_sizes(node: &Node<'_>, inputs: &[usize], asked: &[usize]) -> Result<Vec<(usize, f32)>> {
    type Choose = fn(f32, f32) -> f32;
    let policies: [(_, Option<Choose>); 3] =
        [("stretch", None), ("not_larger", Some(f32::min)), ("not_smaller", Some(f32::max))];
    let scales = asked.iter().zip(inputs).map(|(&output, &input)| output as f32 / input as f32);
    let common =
        node.choice("keep_aspect_ratio_policy", &policies)?.and_then(|choose| scales.clone().reduce(choose));
    Ok(match common {
        Some(scale) => inputs.iter().map(|&input| ((input as f32 * scale).round() as usize, scale)).collect(),
        None => asked.iter().copied().zip(scales).collect(),
    })
}

/// Keys' cubic, at a distance of at most 1 and at one between 1 and 2, as polynomials from the highest power.
pub(super) fn cubic_pieces(a: f64) -> [[f64; 4]; 2] {
    [[a + 2.0, -(a + 3.0), 0.0, 1.0], [a, -5.0 * a, 8.0 * a, -4.0 * a]]
}

impl Stretch {
    fn position(&self, index: usize) -> f32 {
        let Self { scale, crop: [start, end], .. } = *self;
        let (at, input, output) = (index as f32, self.input as f32, self.output as f32);
        let half_pixel = (at + 0.5) / scale - 0.5;
        match self.mapping {
            Mapping::PytorchHalfPixel | Mapping::AlignCorners if self.output == 1 => 0.0,
            Mapping::Crop if self.output == 1 => 0.5 * (start + end) * (input - 1.0),
            Mapping::HalfPixel | Mapping::PytorchHalfPixel => half_pixel,
            Mapping::HalfPixelSymmetric => {
                input / 2.0 * (1.0 - output / (scale * input)) + (at + 0.5) / scale - 0.5
            }
            Mapping::AlignCorners => at * (input - 1.0) / (output - 1.0),
            Mapping::Asymmetric => at / scale,
            Mapping::HalfPixelForNearest => (at + 0.5) / scale,
            Mapping::Crop => start * (input - 1.0) + at * (end - start) * (input - 1.0) / (output - 1.0),
        }
    }

    /// The shape that broadcasts `leading` from this axis of `x` on.
    fn along(&self, x: Value<'_>, leading: &[usize]) -> Vec<usize> {
        [leading, &vec![1; x.rank() - self.axis - 1]].concat()
    }

    /// Gathers at whole positions; those outside stand for the edge.
    fn take<'g>(&self, x: Value<'g>, shape: &[usize], at: impl Iterator<Item = f64>) -> Result<Value<'g>> {
        let indices = at.map(|position| (position as usize).min(self.input - 1));
        x.take(self.axis, x.builder().numbers(DType::I64, shape, indices)?)
    }

    fn pick<'g>(&self, node: &Node<'g>, x: Value<'g>) -> Result<Value<'g>> {
        /// A position this near to halfway is there but for rounding.
        const TIE: f32 = 1e-6;
        type Round = fn(f32) -> f32;
        let roundings: [(_, Round); 4] = [
            ("round_prefer_floor", |position| (position - 0.5 - TIE).ceil()),
            ("round_prefer_ceil", |position| (position + 0.5 + TIE).floor()),
            ("floor", f32::floor),
            ("ceil", f32::ceil),
        ];
        let round = match is_legacy(node) {
            true if self.scale < 1.0 => f32::ceil,
            true => f32::floor,
            false => node.choice("nearest_mode", &roundings)?,
        };
        self.take(x, &[self.output], (0..self.output).map(|index| round(self.position(index)).into()))
    }

    fn blend<'g>(&self, node: &Node<'g>, x: Value<'g>, filter: Filter) -> Result<Value<'g>> {
        let pieces = match filter {
            Filter::Cubic => cubic_pieces(node.float_or("cubic_coeff_a", -0.75)).to_vec(),
            _ => vec![[0.0, 0.0, -1.0, 1.0]],
        };
        // Antialiasing widens the filter by as much as the axis shrinks.
        let narrowing = if node.flag_or("antialias", false) { f64::from(self.scale).min(1.0) } else { 1.0 };
        let (reach, outputs) = ((pieces.len() as f64 / narrowing).ceil(), self.output);
        let (taps, excludes) = (2 * reach as usize, node.flag_or("exclude_outside", false));
        let source = |index, tap: usize| f64::from(self.position(index)).floor() - reach + 1.0 + tap as f64;
        let weight = |index, tap| {
            let distance = (source(index, tap) - f64::from(self.position(index))).abs() * narrowing;
            let counts = !excludes || (0.0..self.input as f64).contains(&source(index, tap));
            let piece = pieces.get(distance as usize).filter(|_| counts);
            piece.map_or(0.0, |piece| piece.iter().fold(0.0, |sum, factor| sum * distance + factor))
        };
        let rows = (0..outputs).flat_map(|index| {
            let total: f64 = (0..taps).map(|tap| weight(index, tap)).sum();
            (0..taps).map(move |tap| if total == 0.0 { 0.0 } else { weight(index, tap) / total })
        });
        let weights = Tensor::from_numbers(DType::F64, &[outputs, taps], rows)?;
        let weights = weights.as_slice::<f64>()?;
        if taps > MAX_SEPARATE_TAPS {
            let sources = (0..weights.len()).map(|at| source(at / taps, at % taps));
            let weights = node.builder().numbers(
                x.dtype(),
                &self.along(x, &[outputs, taps]),
                weights.iter().copied(),
            )?;
            let terms = self.take(x, &[outputs, taps], sources)?.mul(weights)?;
            return terms.sum(&[self.axis + 1])?.squeeze(&[self.axis + 1]);
        }
        let term = |tap: usize| {
            let weights = weights[tap..].iter().step_by(taps).copied();
            let weights = node.builder().numbers(x.dtype(), &self.along(x, &[outputs]), weights)?;
            self.take(x, &[outputs], (0..outputs).map(|index| source(index, tap)))?.mul(weights)
        };
        (1..taps).try_fold(term(0)?, |sum, tap| sum.add(term(tap)?))
    }

    /// Fills what a crop took from beyond the input.
    fn extrapolate<'g>(&self, y: Value<'g>, fill: f64) -> Result<Value<'g>> {
        let inside =
            (0..self.output).map(|index| (0.0..=self.input as f32 - 1.0).contains(&self.position(index)));
        y.where_(
            y.builder().numbers(DType::Bool, &self.along(y, &[self.output]), inside.map(i64::from))?,
            fill,
        )
    }
}
