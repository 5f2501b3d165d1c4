//! Between a model's values and the named arrays of a file.

use tenon_tensor::{Data, Result, Tensor};

use crate::{Feeds, Model};

/// What marks the inputs and the outputs in a file that records a run.
pub(crate) const RECORDED_INPUT: &str = "in:";
pub(crate) const RECORDED_OUTPUT: &str = "out:";

impl Feeds {
    /// The feeds in an `.npz` file's arrays, which are named as the inputs, or `in:` and the input.
    ///
    /// Targets (`y`) and recorded outputs (`out:`) are left out. A lone array needs no particular name.
    pub fn from_arrays(model: &Model, arrays: &[(String, Tensor)]) -> Self {
        let is_input = |name: &str| model.0.graph().inputs.iter().any(|input| input.name == name);
        let feeds = arrays.iter().filter_map(|(name, array)| match name.as_str() {
            name if is_input(name) => Some((name, array.clone())),
            name if name == "y" || name.starts_with(RECORDED_OUTPUT) => None,
            name => Some((name.strip_prefix(RECORDED_INPUT).unwrap_or(name), array.clone())),
        });
        match feeds.collect::<Vec<_>>() {
            lone if lone.len() == 1 && model.0.inputs().len() == 1 && !is_input(lone[0].0) => {
                lone[0].1.clone().into()
            }
            feeds => feeds.into_iter().collect(),
        }
    }
}

/// The tensors in a value. A sequence's are `name.0`, `name.1` and so on.
///
/// A map, or a sequence of maps with the same keys, is a table called `name`, with `name.keys` beside it.
pub fn to_arrays(name: &str, data: &Data) -> Result<Vec<(String, Tensor)>> {
    let table =
        |keys: &Tensor, values| Ok(vec![(name.into(), values), (format!("{name}.keys"), keys.clone())]);
    match data {
        Data::Empty => Ok(Vec::new()),
        Data::Tensor(tensor) => Ok(vec![(name.into(), tensor.clone())]),
        Data::Map(keys, values) => table(keys, values.clone()),
        Data::Sequence(items) => {
            if let Some((keys, values)) = stack_maps(items) {
                return table(keys, values);
            }
            let parts =
                items.iter().enumerate().map(|(index, item)| to_arrays(&format!("{name}.{index}"), item));
            Ok(parts.collect::<Result<Vec<_>>>()?.concat())
        }
    }
}

fn stack_maps(items: &[Data]) -> Option<(&Tensor, Tensor)> {
    let Data::Map(keys, first) = items.first()? else { return None };
    let mut bytes = Vec::new();
    for item in items {
        let Data::Map(own, values) = item else { return None };
        (own == keys && values.ty() == first.ty() && first.as_strings().is_err()).then_some(())?;
        bytes.extend_from_slice(values.bytes());
    }
    Some((keys, Tensor::from_bytes(first.dtype(), &[items.len(), first.len()], bytes.into()).ok()?))
}
