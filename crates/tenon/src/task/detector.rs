//! Recognising a detector, which no task here can train or measure.

use tenon_model::{Dim, Model, ValueType};
use tenon_tensor::{Error, ErrorKind, Result, bail};

use crate::edit::dims;
use crate::survey::Shapes;

/// A detector has at least so many candidates for a box.
const MIN_CANDIDATES: usize = 50;

/// A map with no more cells than this along a side is too coarse to be a mask.
const MAX_GRID: usize = 20;

/// Fails for a model that gives boxes.
pub(crate) fn refuse(model: &Model) -> Result<()> {
    let Some(sign) = sign(model) else { return Ok(()) };
    bail!(Input, "the model looks like a detector, since {sign}, and no `--task` knows about boxes";
        "train it with a loss of your own: in Python, `tenon.Trainer` has `forward`, `backward(output_grads=…)` and \
        `update`; `tenon run --out FILE.npz` gives its raw outputs");
}

/// `error`, unless being a detector is what makes `model` fail.
pub(crate) fn explain(model: &Model, error: Error) -> Error {
    let is_misfit = matches!(error.kind(), ErrorKind::Input | ErrorKind::Shape | ErrorKind::Unsupported);
    if is_misfit { refuse(model).err().unwrap_or(error) } else { error }
}

fn sign(model: &Model) -> Option<String> {
    // A tagger's scores for its tokens would pass for a list of boxes.
    let takes_pictures = model
        .inputs()
        .iter()
        .any(|input| matches!(dims(input)[..], [] | [_, _, _, _] | [Dim::Fixed(3), _, _]));
    takes_pictures.then_some(())?;
    let nodes = &model.graph().nodes;
    if nodes.iter().any(|node| node.op_type == "NonMaxSuppression" || node.op_type.contains("NMS")) {
        return Some("it suppresses overlapping boxes".into());
    }
    let learnt = Shapes::of(model).ok()?;
    let sizes = |name: &str| {
        let ValueType::Tensor { shape: Some(dims), .. } = learnt.ty(name) else { return Vec::new() };
        // A size that is free follows the picture's, and so is large.
        dims.iter().skip(1).map(|dim| if let Dim::Fixed(size) = dim { *size } else { usize::MAX }).collect()
    };
    let outputs: Vec<(&String, Vec<usize>)> =
        model.outputs().iter().map(|output| (&output.name, sizes(&output.name))).collect();
    if let Some((name, _)) =
        outputs.iter().find(|(name, sizes)| name.to_lowercase().contains("box") && sizes.len() > 1)
    {
        return Some(format!("it has an output `{name}`"));
    }
    let is_list = |sizes: &[usize]| match *sizes {
        [candidates, 4] => candidates >= MIN_CANDIDATES,
        // One list holds each candidate's box and its scores, gathered from several maps.
        [first, second] => {
            first.min(second) > 4 && first.max(second) / first.min(second) >= 10 && model.head().is_err()
        }
        _ => false,
    };
    if let Some((name, _)) = outputs.iter().find(|(_, sizes)| is_list(sizes)) {
        return Some(format!("its output `{name}` is a long list of candidates"));
    }
    // Each of three anchors has a box, a confidence and at least one class.
    let is_grid = |sizes: &[usize]| match *sizes {
        [3, _, _, each] | [_, _, 3, each] => each >= 6,
        [channels, _, _] => channels >= 18 && channels % 3 == 0,
        _ => false,
    };
    let differ = outputs.windows(2).any(|pair| pair[0].1 != pair[1].1);
    let has_five_anchors = |sizes: &[usize]| matches!(*sizes, [channels, 2..=MAX_GRID, 2..=MAX_GRID] if channels >= 30 && channels % 5 == 0);
    let is_coarse = matches!(&outputs[..], [(_, sizes)] if has_five_anchors(sizes));
    let is_one_grid = is_coarse && model.head().is_ok_and(|head| head.is_plain);
    (is_one_grid || differ && outputs.iter().all(|(_, sizes)| is_grid(sizes)))
        .then(|| "it scores anchors on a grid".into())
}
