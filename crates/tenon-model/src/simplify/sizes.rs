//! The sizes that are the same in every run, and the nodes that only read them.

use std::collections::{HashMap, HashSet};

use tenon_tensor::shape::resolve_axis;
use tenon_tensor::{DType, Result, Tensor};

use super::constants::replace;
use super::{Evaluator, is_pure};
use crate::proto::Node;
use crate::surgery::{Editor, Links};
use crate::{Dim, Model, ValueType};

/// The types of the main graph's tensors, without the shapes that the data may change.
pub(super) struct Types(HashMap<String, ValueType>);

impl Types {
    pub(super) fn of(model: &Model, evaluator: &dyn Evaluator) -> Result<Self> {
        let mut types = evaluator.types(model)?;
        for name in shaped_by_data(model) {
            if let Some(ValueType::Tensor { shape, .. }) = types.get_mut(name) {
                *shape = None;
            }
        }
        Ok(Self(types))
    }

    pub(super) fn dtype(&self, name: &str) -> Option<DType> {
        if let ValueType::Tensor { dtype, .. } = self.0.get(name)? { Some(*dtype) } else { None }
    }

    pub(super) fn dims(&self, name: &str) -> Option<&[Dim]> {
        if let ValueType::Tensor { shape, .. } = self.0.get(name)? { shape.as_deref() } else { None }
    }
}

/// The values whose shapes may depend on more than the shapes of the inputs.
fn shaped_by_data(model: &Model) -> HashSet<&str> {
    let inputs = model.inputs();
    let mut varying: HashSet<&str> = inputs.iter().map(|input| input.name.as_str()).collect();
    let containers = inputs.iter().filter(|input| !matches!(input.ty(), ValueType::Tensor { .. }));
    let mut unsure: HashSet<&str> = containers.map(|input| input.name.as_str()).collect();
    for node in &model.graph().nodes {
        let (reads, is_opaque) = (node.reads(), !node.is_standard() || node.subgraphs().next().is_some());
        let mut steering = node.inputs.iter().skip(first_steering_input(node));
        let is_unsure = is_opaque
            || reads.iter().any(|name| unsure.contains(name))
            || steering.any(|name| varying.contains(name.as_str()));
        let only_measures = node.is("Shape") || node.is("Size");
        let reads_varying = !only_measures && reads.iter().any(|name| varying.contains(name));
        if is_unsure {
            unsure.extend(node.made());
        }
        if is_unsure || reads_varying || !is_pure(node) {
            varying.extend(node.made());
        }
    }
    unsure
}

/// The first of the inputs whose contents have a say in a node's shapes.
fn first_steering_input(node: &Node) -> usize {
    match node.op_type.as_str() {
        "BlackmanWindow" | "ConstantFill" | "ConstantOfShape" | "HammingWindow" | "HannWindow"
        | "ImageDecoder" | "MelWeightMatrix" | "NonMaxSuppression" | "NonZero" | "Range"
        | "StringNormalizer" | "StringSplit" | "Unique" => 0,
        "AffineGrid" | "CenterCropPad" | "Col2Im" | "Compress" | "DFT" | "DynamicSlice" | "Expand"
        | "OneHot" | "Pad" | "Reshape" | "Resize" | "STFT" | "Slice" | "Split" | "SplitToSequence"
        | "Squeeze" | "Tile" | "TopK" | "Unsqueeze" | "Upsample" => 1,
        "MaxUnpool" => 2,
        op if op.starts_with("Reduce") || op.starts_with("Sequence") || op.contains("Unpack") => 1,
        _ => usize::MAX,
    }
}

/// Replaces each Shape and Size, and each part of a Shape, that is fixed.
pub(super) fn fold(editor: &mut Editor, types: &Types) -> Result<()> {
    let links = editor.links;
    for (index, node) in links.graph.nodes.iter().enumerate() {
        let Some((shape, dims)) = measured(node, links, types) else { continue };
        let size = |dim: &Dim| if let Dim::Fixed(size) = dim { i64::try_from(*size).ok() } else { None };
        let Some(mut sizes) = dims.iter().map(size).collect::<Option<Vec<_>>>() else { continue };
        if node.is("Size") {
            sizes = vec![sizes.into_iter().fold(1, i64::saturating_mul)];
        }
        replace(editor, index, &[&Tensor::new(&shape, &sizes)?]);
    }
    Ok(())
}

/// The shape of a node's output, and the sizes that it is made of.
fn measured(node: &Node, links: &Links, types: &Types) -> Option<(Vec<usize>, Vec<Dim>)> {
    let of_shape = |node: &Node| {
        let dims = types.dims(node.input(0)).filter(|_| node.is("Shape"))?;
        Some(between(dims, node.int("start").unwrap_or(0), node.int("end").unwrap_or(i64::MAX)))
    };
    let list = |dims: Vec<Dim>| Some((vec![dims.len()], dims));
    match node.standard_op() {
        "Shape" => list(of_shape(node)?),
        "Size" => Some((Vec::new(), types.dims(node.input(0))?.into())),
        "Gather" => {
            let dims = of_shape(links.made_by(node.input(0))?)?;
            let pick = |&index: &i64| Some(dims[resolve_axis(index, dims.len()).ok()?].clone());
            let picked = links.integers(node.input(1))?.iter().map(pick).collect::<Option<_>>()?;
            Some((links.constant(node.input(1))?.ty.shape, picked))
        }
        "Slice" if node.input(4).is_empty() || links.integers(node.input(4))? == [1] => {
            let dims = of_shape(links.made_by(node.input(0))?)?;
            let (starts, ends) = (links.list(node, "starts", 1)?, links.list(node, "ends", 2)?);
            list(between(&dims, *starts.first()?, *ends.first()?))
        }
        _ => None,
    }
}

fn between(dims: &[Dim], start: i64, end: i64) -> Vec<Dim> {
    let rank = dims.len() as i64;
    let clamp = |at: i64| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize;
    dims.get(clamp(start)..clamp(end)).unwrap_or_default().into()
}
