//! What a model is fed, and the check that it fits.

use std::collections::{HashMap, HashSet};

use tenon_model::{Dim, ValueType, nearest_names};
use tenon_tensor::{Context, Data, Error, Nested, Result, Tensor, TensorType, bail, ensure, error};

/// Values for a model's inputs: `(name, value)` pairs, or one bare tensor for a model with one input.
#[derive(Clone, Debug, Default)]
pub struct Feeds(Vec<(Option<String>, Data)>);

impl From<Tensor> for Feeds {
    fn from(tensor: Tensor) -> Self {
        Data::from(tensor).into()
    }
}

impl From<Data> for Feeds {
    fn from(data: Data) -> Self {
        Self(vec![(None, data)])
    }
}

impl<S: Into<String>, D: Into<Data>> FromIterator<(S, D)> for Feeds {
    fn from_iter<I: IntoIterator<Item = (S, D)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, data)| (Some(name.into()), data.into())).collect())
    }
}

impl<S: Into<String>, D: Into<Data>, const N: usize> From<[(S, D); N]> for Feeds {
    fn from(pairs: [(S, D); N]) -> Self {
        pairs.into_iter().collect()
    }
}

/// Feeds that have been matched to a model's inputs, in the model's order.
pub(crate) type NamedFeeds = Vec<(String, Data)>;

/// All that a program depends on in its feeds, unless it looked at their contents.
pub(crate) type Signature = Vec<(String, Nested<TensorType>)>;

pub(crate) fn signature(feeds: &NamedFeeds) -> Result<Signature> {
    feeds
        .iter()
        .map(|(name, data)| Ok((name.clone(), data.try_map(&mut |tensor| Ok(tensor.ty().clone()))?)))
        .collect()
}

impl Feeds {
    /// The size of the first axis of the first tensor that has one, or else 1.
    pub(crate) fn rows(&self) -> usize {
        let mut tensors = self.0.iter().flat_map(|(_, data)| data.leaves());
        tensors.find_map(|tensor| tensor.shape().first().copied()).unwrap_or(1)
    }

    /// Matches them to the inputs by name. An input that has an initializer may be fed, but need not be.
    pub(crate) fn named(&self, model: &tenon_model::Model) -> Result<NamedFeeds> {
        let (required, declared) = (model.inputs(), &model.graph().inputs);
        let names = || required.iter().map(|input| input.name.as_str());
        if let [(None, data)] = self.0.as_slice() {
            ensure!(required.len() == 1, Input, "the model has {} inputs", required.len(); "feed {} by name", quoted(names()));
            return Ok(vec![(required[0].name.clone(), data.clone())]);
        }
        let given = self.0.iter().filter_map(|(name, data)| Some((name.as_deref()?, data)));
        let known: HashSet<_> = declared.iter().map(|input| input.name.as_str()).collect();
        if let Some((stranger, _)) = given.clone().find(|(name, _)| !known.contains(name)) {
            bail!(Input, "the model has no input `{stranger}`"; "its inputs are {}", quoted(names()));
        }
        let (given, needed): (HashMap<_, _>, HashSet<_>) = (given.rev().collect(), names().collect());
        let feeds = declared.iter().filter_map(|input| {
            let data = match (given.get(input.name.as_str()), input.ty()) {
                (Some(&data), _) => Ok(data.clone()),
                _ if !needed.contains(input.name.as_str()) => return None,
                (None, ValueType::Optional(_)) => Ok(Data::Empty),
                (None, ty) => Err(error!(Input, "the input `{}` was not fed", input.name; "feed it {ty}")),
            };
            Some(data.map(|data| (input.name.clone(), data)))
        });
        feeds.collect()
    }
}

/// Checks each feed against what the model declares.
pub(crate) fn check(model: &tenon_model::Model, feeds: &NamedFeeds) -> Result<()> {
    let inputs: HashMap<_, _> = model.graph().inputs.iter().map(|input| (&input.name, input)).collect();
    let declared = |name| inputs.get(name).map(|input| input.ty());
    feeds.iter().try_for_each(|(name, data)| {
        declared(name).map_or(Ok(()), |ty| check_one(&ty, data, true)).at(|| format!("input `{name}`"))
    })
}

/// The shape that a sequence declares for its items is a hint, as it is to other runtimes.
fn check_one(ty: &ValueType, data: &Data, with_shape: bool) -> Result<()> {
    match (ty, data) {
        (ValueType::Unknown, _)
        | (ValueType::Optional(_), Data::Empty)
        | (ValueType::Map(..), Data::Map(..)) => Ok(()),
        (ValueType::Optional(inner), _) => check_one(inner, data, with_shape),
        (ValueType::Sequence(inner), Data::Sequence(items)) => {
            items.iter().try_for_each(|item| check_one(inner, item, false))
        }
        (ValueType::Tensor { dtype, shape }, Data::Tensor(tensor)) => {
            let given = tensor.ty();
            ensure!(given.dtype == *dtype, Input, "expected {ty}, but got {given}"; "convert it to {dtype}");
            let allows = |(dim, size): (&Dim, &usize)| !matches!(dim, Dim::Fixed(fixed) if fixed != size);
            let fits = |dims: &Vec<Dim>| {
                dims.len() == given.shape.len() && dims.iter().zip(&given.shape).all(allows)
            };
            ensure!(
                !with_shape || shape.as_ref().is_none_or(fits),
                Shape, "expected {ty}, but got {given}"; "feed that shape, or change the model's input shape"
            );
            Ok(())
        }
        (_, Data::Tensor(tensor)) => bail!(Input, "expected {ty}, but got {}", tensor.ty()),
        (_, Data::Sequence(_)) => bail!(Input, "expected {ty}, but got a sequence"),
        (_, Data::Map(..)) => bail!(Input, "expected {ty}, but got a map"),
        (_, Data::Empty) => bail!(Input, "expected {ty}, but got nothing"),
    }
}

pub(crate) fn quoted<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    names.into_iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ")
}

/// The error for a name that is not among `known`, with the nearest ones.
pub(crate) fn unknown_name<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    let error = error!(Input, "the model has no {what} `{name}`");
    match nearest_names(name, known) {
        nearest if nearest.is_empty() => error.help("`tenon inspect` lists the names"),
        nearest => error.help(format!("did you mean {}?", quoted(nearest))),
    }
}
