//! A head for an encoder that has none: the mean over a text's tokens, and a dense layer.

use tenon_data::TokenInput;
use tenon_model::{Dim, Model, Node, ValueInfo, ValueType};
use tenon_tensor::{DType, Result, Tensor, bail, error};

use super::inputs::TokenInputs;
use crate::edit::dims;
use crate::feeds::NamedFeeds;
use crate::splice::Splice;
use crate::survey::Survey;
use crate::task::Meaning;

/// The first whose ReduceSum takes its axes as an input.
const AXES_AS_INPUT: i64 = 13;

/// `model` with a blank head of one output, unless it scores whole texts already.
pub(crate) fn with_pooled_head(model: &Model, example: &NamedFeeds) -> Result<Option<Model>> {
    let inputs = TokenInputs::of(model)?;
    let Survey { types, errors, .. } = Survey::of(model, example)?;
    errors.into_iter().next().map_or(Ok(()), Err)?;
    let first = model.outputs().first().ok_or_else(|| error!(Model, "the model has no output"))?;
    // An embedding may come out of a dense layer too, but that doesn't score anything.
    let says = |words: &[&str]| words.iter().any(|word| first.name.to_lowercase().contains(word));
    let is_embedding = says(&["embed", "pool", "hidden"]);
    let head = model.head().ok().filter(|head| !is_embedding && head.classes != head.inputs);
    let rank = |name: &str| types.get(name).map_or(0, |ty| ty.shape.len());
    let features = match &head {
        _ if rank(&first.name) < 3 && (head.is_some() || says(&["logit", "score", "prob"])) => {
            return Ok(None);
        }
        // It scores each token, as a language model does.
        Some(head) if rank(&head.features) == 3 => &head.features,
        _ => &first.name,
    };
    let tokens = example.first().and_then(|(_, feed)| feed.tensor().ok()).map_or(&[][..], Tensor::shape);
    let ty = types.get(features).filter(|ty| ty.dtype.is_float());
    let Some(ty) = ty.filter(|ty| ty.shape.len() == 2 || ty.shape.len() == 3 && ty.shape.starts_with(tokens))
    else {
        bail!(Unsupported, "the model's `{features}` is {}, which is no vector for each text or token", first.ty();
            "cut the model at its last hidden state, with `tenon edit --cut-after`")
    };
    let width = ty.shape[ty.shape.len() - 1];

    let mut splice = Splice::new(model, "head");
    let mut x = if ty.dtype == DType::F32 { features.clone() } else { splice.cast(features, DType::F32) };
    if ty.shape.len() == 3 {
        let mask = inputs.name(TokenInput::Mask);
        x = mean(&mut splice, &x, mask, tokens[1], model.opset("") >= Some(AXES_AS_INPUT))?;
    }
    let weight = splice.constant("weight", &Tensor::zeros(DType::F32, &[1, width])?);
    let bias = splice.constant("bias", &Tensor::zeros(DType::F32, &[1])?);
    let logits = splice.add(Node::new("Gemm", &[&x, &weight, &bias], &[]).with("transB", 1));

    let batch = model.inputs().first().and_then(|input| dims(input).first().cloned());
    let shape = Some(vec![batch.unwrap_or(Dim::Unknown), Dim::Fixed(1)]);
    let ty = ValueType::Tensor { dtype: DType::F32, shape };
    splice.graph.outputs = vec![ValueInfo::new(&logits, &ty)];
    // Once the old outputs are gone, their name may be free.
    let pruned = Meaning::erased(&splice.finish()?.cut(&[], &[])?);
    let mut splice = Splice::new(&pruned, "head");
    let name = splice.fresh("logits");
    splice.graph.rename(&[(logits, name)].into());
    splice.finish().map(Some)
}

/// Over the tokens that `mask` marks. A model without one always gets `length` of them.
fn mean(splice: &mut Splice, x: &str, mask: Option<&str>, length: usize, takes_axes: bool) -> Result<String> {
    let sum = |splice: &mut Splice, x: &str| -> Result<String> {
        let node = match takes_axes {
            true => Node::new("ReduceSum", &[x, &splice.ints(&[1])?], &[]),
            false => Node::new("ReduceSum", &[x], &[]).with("axes", [1]),
        };
        Ok(splice.add(node.with("keepdims", 0)))
    };
    let (total, count) = match mask {
        Some(mask) => {
            let mask = splice.cast(mask, DType::F32);
            let mask = splice.with_ints("Reshape", &mask, &[0, -1, 1])?;
            let kept = splice.op("Mul", &[x, &mask]);
            (sum(splice, &kept)?, sum(splice, &mask)?)
        }
        None => (sum(splice, x)?, splice.constant("length", &Tensor::new(&[], &[length as f32])?)),
    };
    Ok(splice.op("Div", &[&total, &count]))
}
