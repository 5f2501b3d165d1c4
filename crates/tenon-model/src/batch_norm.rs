//! Putting batch normalisation back after convolutions, and folding it into them.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use tenon_tensor::{Context, DType, Result, Tensor, ensure, f16};

use crate::Model;
use crate::proto::Node;
use crate::surgery::{Editor, Layer, LayerKind, Links, Operand};

/// The documentation of a restored node, by which it is known again, also after saving.
const RESTORED: Bytes =
    Bytes::from_static(b"Restored by Tenon; it can be folded into the convolution before it.");

/// ONNX's default. It keeps a channel that never varies from being divided by zero.
const EPSILON: f32 = 1e-5;

/// What a value's channels are like, over many samples.
#[derive(Clone, Debug, PartialEq)]
pub struct ChannelStats {
    /// The mean of each channel.
    pub mean: Vec<f32>,
    /// The variance of each channel.
    pub variance: Vec<f32>,
}

impl ChannelStats {
    /// The means and variances as they will be once they are stored in `dtype`.
    fn rounded(&self, channels: usize, dtype: DType) -> Result<[Vec<f64>; 2]> {
        let Self { mean, variance } = self;
        ensure!(
            mean.len() == channels && variance.len() == channels,
            Shape,
            "it has {channels} channels, but {} means and {} variances were given",
            mean.len(),
            variance.len()
        );
        ensure!(mean.iter().chain(variance).all(|number| number.is_finite()), Input,
            "its statistics are not finite"; "check the samples and their preprocessing");
        let largest = if dtype == DType::F16 { f16::MAX.to_f32() } else { f32::MAX };
        let round = |numbers: &[f32], least: f32| {
            Tensor::from_numbers(
                dtype,
                &[channels],
                numbers.iter().map(|number| number.clamp(least, largest)),
            )?
            .to_vec()
        };
        Ok([round(mean, -largest)?, round(variance, 0.0)?])
    }
}

/// A BatchNormalization in inference mode, with a stored number of each kind for each channel.
struct Norm<'a> {
    index: usize,
    node: &'a Node,
    /// Scale, bias, mean and variance.
    operands: [Operand<'a>; 4],
    channels: usize,
}

impl<'a> Norm<'a> {
    fn all(links: &'a Links) -> impl Iterator<Item = Self> {
        (0..links.graph.nodes.len()).filter_map(|index| Self::at(links, index))
    }

    fn at(links: &Links<'a>, index: usize) -> Option<Self> {
        let node = links.node(index);
        if !node.is("BatchNormalization") || node.flag("training_mode") || node.made().count() != 1 {
            return None;
        }
        let operand = |slot| links.operand(index, slot);
        let operands = [operand(1)?, operand(2)?, operand(3)?, operand(4)?];
        let channels = operands[0].constant.ty.len();
        let is_per_channel = operands.iter().all(|operand| operand.constant.ty.shape == [channels]);
        is_per_channel.then_some(Self { index, node, operands, channels })
    }

    fn deviation(&self, variance: f64) -> f64 {
        (variance + f64::from(self.node.float("epsilon").unwrap_or(EPSILON))).sqrt()
    }

    /// For each channel, the factor and the shift that it comes to.
    fn affine(&self) -> Result<(Vec<f64>, Vec<f64>)> {
        let [scale, bias, mean, variance] = self.operands.each_ref().map(Operand::read);
        let (scale, bias, mean, variance) = (scale?, bias?, mean?, variance?);
        let affine = |channel: usize| {
            let factor = scale[channel] / self.deviation(variance[channel]);
            (factor, bias[channel] - mean[channel] * factor)
        };
        Ok((0..self.channels).map(affine).unzip())
    }

    /// Takes on new statistics, and the scale and bias with which it computes what it did.
    fn rebase(&self, editor: &mut Editor, stats: &ChannelStats) -> Result<()> {
        let [scale, bias, old_mean, old_variance] = &self.operands;
        let [mean, mut variance] = stats.rounded(self.channels, old_mean.constant.ty.dtype)?;
        // Some files have no epsilon of their own.
        variance.iter_mut().filter(|variance| self.deviation(**variance) == 0.0).for_each(|dead| *dead = 1.0);
        let (factors, shifts) = self.affine()?;
        scale.write(
            editor,
            factors.iter().zip(&variance).map(|(factor, &variance)| factor * self.deviation(variance)),
        )?;
        bias.write(
            editor,
            (0..self.channels).map(|channel| shifts[channel] + factors[channel] * mean[channel]),
        )?;
        old_mean.write(editor, mean)?;
        old_variance.write(editor, variance)
    }

    /// The layer before it, if that can take over its work exactly.
    fn foldable_into(&self, links: &Links<'a>) -> Option<Layer<'a>> {
        links.sole_reader(self.node.input(0))?;
        let layer = links.layer_making(self.node.input(0))?;
        let node = links.node(layer.node());
        let has_plain_bias = layer.own_bias.is_some() || node.input(2).is_empty();
        let fits = layer.kind != LayerKind::MatMul && layer.channels == self.channels;
        (node.is_standard() && has_plain_bias && fits).then_some(layer)
    }

    fn fold(&self, editor: &mut Editor, layer: &Layer) -> Result<()> {
        let (factors, shifts) = self.affine()?;
        let node = editor.links.node(layer.node());
        let channel_of = channel_of_weight(node, layer);
        let weights = layer.weight.read()?.into_iter().enumerate();
        layer.weight.write(editor, weights.map(|(at, weight)| weight * factors[channel_of(at)]))?;

        let scaled = |bias: &Operand, by: f64| -> Result<Vec<f64>> {
            Ok(bias.read()?.iter().zip(&factors).map(|(bias, factor)| bias * factor * by).collect())
        };
        let shifted = |bias: Vec<f64>| bias.into_iter().zip(&shifts).map(|(bias, shift)| bias + shift);
        if let Some(added) = &layer.added_bias {
            layer.own_bias.iter().try_for_each(|own| own.write(editor, scaled(own, 1.0)?))?;
            added.write(editor, shifted(scaled(added, 1.0)?))?;
        } else {
            let (shape, bias) = match &layer.own_bias {
                Some(own) => {
                    (own.constant.ty.shape.clone(), scaled(own, node.float("beta").unwrap_or(1.0).into())?)
                }
                None => (vec![self.channels], vec![0.0; self.channels]),
            };
            layer.set_own_bias(
                editor,
                &Tensor::from_numbers(layer.weight.constant.ty.dtype, &shape, shifted(bias))?,
            )?;
        }
        editor.remove_node(self.index);
        editor.rename_output(layer.last_node(), self.node.output(0).into());
        Ok(())
    }
}

/// Which output channel the element of a layer's weight at some position belongs to.
pub(crate) fn channel_of_weight(node: &Node, layer: &Layer) -> impl Fn(usize) -> usize {
    let ty = &layer.weight.constant.ty;
    let (row_len, rows, columns) = (ty.len() / ty.shape[0], ty.shape[0], ty.shape[1]);
    let by_rows = layer.kind == LayerKind::Conv || node.flag("transB");
    let rows_per_group = if by_rows { 1 } else { rows / (layer.channels / columns) };
    move |at| {
        let (row, column) = (at / row_len, at % row_len / (row_len / columns));
        if by_rows { row } else { row / rows_per_group * columns + column }
    }
}

impl Model {
    /// The results of the convolutions that have a bias and no BatchNormalization after them, except the head.
    pub fn folded_convolutions(&self) -> Vec<String> {
        self.folded_layers(&Links::new(self.graph())).into_iter().map(|(result, _)| result.into()).collect()
    }

    /// The values that enter the BatchNormalization nodes that can be given new statistics.
    pub fn batch_norm_inputs(&self) -> Vec<String> {
        let (links, mut seen) = (Links::new(self.graph()), HashSet::new());
        Norm::all(&links)
            .map(|norm| norm.node.input(0))
            .filter(|name| seen.insert(*name))
            .map(String::from)
            .collect()
    }

    /// A model that computes the same, through batch normalisation whose running statistics are `stats`.
    ///
    /// Each of the [`folded_convolutions`](Self::folded_convolutions) that has an entry gets a new node after
    /// it. Each node whose input is among the [`batch_norm_inputs`](Self::batch_norm_inputs) takes its entry.
    pub fn restore_batch_norm(&self, stats: &HashMap<String, ChannelStats>) -> Result<Self> {
        let links = Links::new(self.graph());
        let mut editor = Editor::new(self, &links);
        for (result, layer) in self.folded_layers(&links) {
            if let Some(stats) = stats.get(result) {
                insert_identity_norm(&mut editor, &layer, result, stats)
                    .at(|| links.node(layer.node()).label())?;
            }
        }
        for norm in Norm::all(&links) {
            if let Some(stats) = stats.get(norm.node.input(0)) {
                norm.rebase(&mut editor, stats).at(|| norm.node.label())?;
            }
        }
        editor.finish()
    }

    /// The model with each BatchNormalization merged into the Conv, ConvTranspose or Gemm before it, where
    /// that is exact. With `only_restored`, just those that [`restore_batch_norm`](Self::restore_batch_norm) added.
    pub fn fold_batch_norm(&self, only_restored: bool) -> Result<Self> {
        let links = Links::new(self.graph());
        let mut editor = Editor::new(self, &links);
        for norm in Norm::all(&links).filter(|norm| !only_restored || norm.node.doc_string == Some(RESTORED))
        {
            if let Some(layer) = norm.foldable_into(&links) {
                norm.fold(&mut editor, &layer).at(|| norm.node.label())?;
            }
        }
        editor.finish()
    }

    fn folded_layers<'a>(&self, links: &Links<'a>) -> Vec<(&'a str, Layer<'a>)> {
        let head = self.head().ok();
        let folded = |index| {
            let node = Some(links.node(index)).filter(|node| node.is("Conv"))?;
            let layer = links.layer(index)?;
            let result = links.node(layer.last_node()).output(0);
            let has_bias = layer.own_bias.is_some() || layer.added_bias.is_some() && node.input(2).is_empty();
            let is_normalised =
                links.readers(result).iter().any(|&reader| links.node(reader).is("BatchNormalization"));
            let is_head =
                head.as_ref().is_some_and(|head| head.logits == result || head.logits == node.output(0));
            (has_bias && !is_normalised && !is_head && !result.is_empty()).then_some((result, layer))
        };
        (0..links.graph.nodes.len()).filter_map(folded).collect()
    }
}

fn insert_identity_norm(
    editor: &mut Editor,
    layer: &Layer,
    result: &str,
    stats: &ChannelStats,
) -> Result<()> {
    let dtype = layer.weight.constant.ty.dtype;
    let [mean, variance] = stats.rounded(layer.channels, dtype)?;
    let scale: Vec<f64> = variance.iter().map(|variance| (variance + f64::from(EPSILON)).sqrt()).collect();
    let mut node = Node::new("BatchNormalization", &[], &[]).with("epsilon", EPSILON);
    // Named after the convolution's own weight, so that a pattern which freezes one freezes both.
    let weight = layer.weight.constant.source;
    for (part, values) in [("scale", &scale), ("bias", &mean), ("mean", &mean), ("variance", &variance)] {
        let tensor = Tensor::from_numbers(dtype, &[layer.channels], values.iter().copied())?;
        node.inputs.push(editor.add_constant(&format!("{weight}.norm.{part}"), &tensor));
    }
    if editor.opset < 7 {
        node.set("is_test", 1);
    }
    if editor.opset < 6 {
        node.set("consumed_inputs", [0, 0, 0, 1, 1]);
    }
    (node.name, node.doc_string) = (format!("{result}/BatchNormalization"), Some(RESTORED));
    editor.insert_after(layer.last_node(), "/unnormalised", node);
    Ok(())
}
