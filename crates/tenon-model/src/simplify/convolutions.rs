//! Convolutions that take over the zeros before them, and the scales and biases after them.

use tenon_tensor::{Result, Tensor};

use crate::batch_norm::channel_of_weight;
use crate::proto::Node;
use crate::surgery::{Editor, Layer, LayerKind, Links};

pub(super) fn absorb(editor: &mut Editor) -> Result<()> {
    let links = editor.links;
    for (index, node) in links.graph.nodes.iter().enumerate().filter(|(_, node)| node.is_standard()) {
        if let Some((pad, pads)) = padding_before(node, links) {
            let conv = &mut editor.graph.nodes[index];
            conv.attributes.retain(|attribute| attribute.name != "auto_pad");
            conv.set("pads", pads);
            conv.set_input(0, pad.input(0).into());
        }
        let is_convolution = |layer: &Layer| matches!(layer.kind, LayerKind::Conv | LayerKind::ConvTranspose);
        if let Some(layer) = links.layer(index).filter(is_convolution)
            && let Some(affine) = Affine::after(&layer, links)
        {
            affine.fold(editor, &layer)?;
        }
    }
    Ok(())
}

/// The Pad that puts zeros around a Conv's picture, and the padding of both together.
fn padding_before<'a>(conv: &Node, links: &Links<'a>) -> Option<(&'a Node, Vec<i64>)> {
    let pad = links.made_by(conv.input(0)).filter(|pad| conv.is("Conv") && pad.is("Pad"))?;
    let says = |node: &Node, name, allowed: &[&[u8]]| {
        node.attribute(name).is_none_or(|text| allowed.contains(&text.s.as_deref().unwrap_or_default()))
    };
    let value = match pad.input(2) {
        "" => vec![pad.float("value").unwrap_or(0.0)],
        name => links.constant(name)?.tensor().ok()?.to_vec().ok()?,
    };
    let is_plain = value == [0.0] && pad.input(3).is_empty() && says(pad, "mode", &[b"constant"]);
    if !is_plain || !says(conv, "auto_pad", &[b"", b"NOTSET", b"VALID"]) {
        return None;
    }
    let amounts = links.list(pad, "pads", 1).filter(|amounts| amounts.iter().all(|&amount| amount >= 0))?;
    let ([0, 0, starts @ ..], [0, 0, ends @ ..]) = amounts.split_at(amounts.len() / 2) else { return None };
    let added = [starts, ends].concat();
    let own = conv.attribute("pads").map_or(vec![0; added.len()], |pads| pads.ints.clone());
    let sums = own.iter().zip(&added).map(|(own, added)| own.checked_add(*added)).collect::<Option<_>>()?;
    (own.len() == added.len()).then_some((pad, sums))
}

/// A node that multiplies each channel by a number, or adds one to it.
struct Affine {
    node: usize,
    factors: Vec<f64>,
    shifts: Vec<f64>,
}

impl Affine {
    fn after(layer: &Layer, links: &Links) -> Option<Self> {
        let conv = links.node(layer.node());
        let index = links.sole_reader(conv.output(0))?;
        let node = Some(links.node(index)).filter(|node| node.attribute("axis").is_none())?;
        let is_first = node.input(0) == conv.output(0);
        let operand = links.operand(index, usize::from(is_first))?;
        let (ty, rank) = (&operand.constant.ty, layer.weight.constant.ty.shape.len());
        let runs_along_channels =
            ty.len() == layer.channels && ty.shape.iter().rev().nth(rank - 2) == Some(&layer.channels);
        // What other nodes share would part from them.
        let has_own_bias =
            layer.own_bias.as_ref().map_or(conv.input(2).is_empty(), |bias| bias.constant.is_private);
        let fits = ty.len() == 1 || runs_along_channels && operand.constant.is_private;
        if ty.shape.len() > rank || !fits || !has_own_bias {
            return None;
        }
        let pair = |number: f64| match (node.standard_op(), is_first) {
            ("Add", _) => Some((1.0, number)),
            ("Sub", true) => Some((1.0, -number)),
            _ if !layer.weight.constant.is_private => None,
            ("Sub", false) => Some((-1.0, number)),
            ("Mul", _) => Some((number, 0.0)),
            ("Div", true) => Some((1.0 / number, 0.0)),
            _ => None,
        };
        // A weight that is scaled to zero or infinity no longer says what it was.
        let is_sound = |&(factor, shift): &(f64, f64)| factor.is_normal() && shift.is_finite();
        let numbers = operand.read().ok()?.into_iter().cycle().take(layer.channels);
        let (factors, shifts) = numbers.map(|number| pair(number).filter(is_sound)).collect::<Option<_>>()?;
        Some(Self { node: index, factors, shifts })
    }

    fn fold(&self, editor: &mut Editor, layer: &Layer) -> Result<()> {
        let Self { node, factors, shifts } = self;
        if factors.iter().any(|&factor| factor != 1.0) {
            let channel_of = channel_of_weight(editor.links.node(layer.node()), layer);
            let weights = layer.weight.read()?.into_iter().enumerate();
            layer.weight.write(editor, weights.map(|(at, weight)| weight * factors[channel_of(at)]))?;
        }
        if layer.own_bias.is_some() || shifts.iter().any(|&shift| shift != 0.0) {
            let old = layer.own_bias.as_ref().map_or(Ok(vec![0.0; layer.channels]), |bias| bias.read())?;
            let bias = (0..layer.channels).map(|channel| old[channel] * factors[channel] + shifts[channel]);
            layer.set_own_bias(
                editor,
                &Tensor::from_numbers(layer.weight.constant.ty.dtype, &[layer.channels], bias)?,
            )?;
        }
        editor.remove_node(*node);
        editor.rename_output(layer.node(), editor.links.node(*node).output(0).into());
        Ok(())
    }
}
