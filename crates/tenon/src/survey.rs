//! What lowering tells about a model without training or running it: the type of every value.

use std::collections::HashMap;

use tenon_model::{Dim, ValueType};
use tenon_program::Builder;
use tenon_tensor::{Data, Error, Result, Tensor, TensorType};

use crate::feeds::NamedFeeds;
use crate::runtime::{Runtime, Tracing, program_inputs};

/// A model's main graph, for one set of input shapes.
pub(crate) struct Survey {
    /// The type of each tensor that could be lowered.
    pub(crate) types: HashMap<String, TensorType>,
    /// Why the others could not.
    pub(crate) errors: Vec<Error>,
}

impl Survey {
    pub(crate) fn of(model: &tenon_model::Model, feeds: &NamedFeeds) -> Result<Self> {
        let (runtime, inputs) = (Runtime::new(model.clone(), Some(1))?, program_inputs(feeds, 0, 0)?);
        let tracing = Tracing::new(&runtime, feeds, &inputs);
        let builder = Builder::with_oracle(&tracing);
        let (items, errors) = runtime.lowerer.survey(&builder, tracing.request(&builder, Vec::new())?);
        let types = items.into_iter().filter_map(|(name, item)| Some((name, item.tensor().ok()?.ty())));
        Ok(Self { types: types.collect(), errors })
    }
}

/// `model` with its batch size freed. `like` gives the sizes of the inputs' other free axes.
pub(crate) fn free_batch(model: &tenon_model::Model, like: &NamedFeeds) -> Result<tenon_model::Model> {
    let declared =
        |name: &str| model.graph().inputs.iter().find(|input| input.name == name).map(|input| input.ty());
    let at_exported_batch = like.iter().map(|(name, data)| match (data, declared(name)) {
        (Data::Tensor(tensor), Some(ValueType::Tensor { shape: Some(dims), .. }))
            if !tensor.shape().is_empty() =>
        {
            let batch = if let Some(&Dim::Fixed(size)) = dims.first() { size } else { 1 };
            Ok((
                name.clone(),
                Tensor::zeros(tensor.dtype(), &[&[batch], &tensor.shape()[1..]].concat())?.into(),
            ))
        }
        _ => Ok((name.clone(), data.clone())),
    });
    let Survey { types, errors } = Survey::of(model, &at_exported_batch.collect::<Result<_>>()?)?;
    errors.into_iter().next().map_or(Ok(()), Err)?;
    model.free_batch(&types.into_iter().map(|(name, ty)| (name, ty.shape)).collect())
}
