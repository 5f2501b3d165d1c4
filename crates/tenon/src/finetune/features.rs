//! What the frozen front of a model makes of each sample never changes, so it is computed once.

use std::collections::HashSet;

use tenon_model::{Dim, Model, Node, ValueType};
use tenon_tensor::{Buffer, Result, Tensor, TensorType};

use crate::device::Compute;
use crate::event::{Stage, Watch};
use crate::intake::{Intake, Reader, with_rows};
use crate::survey::Survey;
use crate::trainer::select::Selection;
use crate::{Feeds, Session};

/// The values through which a model's frozen front reaches the part that learns, with their types for one sample.
#[derive(Default)]
pub(super) struct Features(Vec<(String, TensorType)>);

impl Features {
    /// There are none unless some frozen weights come before all that changes.
    pub(super) fn find(intake: &Intake, selection: &Selection) -> Result<Self> {
        if selection.frozen.is_empty() || intake.fixed_batch.is_some() {
            return Ok(Self::default());
        }
        let (model, nodes) = (&intake.model, &intake.model.graph().nodes);
        let changed = selection.trained.iter().map(|parameter| &parameter.name).chain(&selection.statistics);
        let varying = downstream(model, changed.map(String::as_str), |node| is_random(model, node));
        let fed = downstream(model, model.inputs().into_iter().map(|input| &*input.name), |_| false);
        let [two, three] = [2, 3].map(|rows| Survey::of(model, &with_rows(&intake.example, rows)?));
        let (two, three) = (two?.types, three?.types);
        let row_of = |name: &str| {
            let (ty, other) = (two.get(name)?, three.get(name)?);
            let ((&rows, sample), (&more, same)) = (ty.shape.split_first()?, other.shape.split_first()?);
            // Batches of texts differ in length, so only what is pooled over it has one shape.
            let is_pooled = |limit| matches!(sample, [width] if *width != limit);
            if intake.text.as_ref().is_some_and(|format| !is_pooled(format.limit())) {
                return None;
            }
            let has_rows = (rows, more) == (2, 3) && sample == same && ty.byte_len() > 0;
            has_rows.then(|| TensorType::new(ty.dtype, sample))
        };

        // From the outputs backwards, each path ends at its first value that can be stored.
        let mut wanted: HashSet<&str> = model.outputs().iter().map(|output| &*output.name).collect();
        let is_stored = |name: &str| fed.contains(name) && !varying.contains(name) && row_of(name).is_some();
        for node in nodes.iter().rev() {
            if node.outputs.iter().any(|name| wanted.contains(&**name) && !is_stored(name)) {
                wanted.extend(node.reads());
            }
        }
        let saves_work = selection.frozen.iter().any(|parameter| !wanted.contains(&*parameter.name));
        let names = model.value_names().into_iter().filter(|name| wanted.contains(name) && is_stored(name));
        let features = Self(names.filter_map(|name| Some((name.into(), row_of(name)?))).collect());
        let is_whole = |behind: Model| behind.inputs().len() == features.0.len();
        Ok(if saves_work && features.behind(model).is_ok_and(is_whole) { features } else { Self::default() })
    }

    /// The bytes that they take for one sample.
    pub(super) fn bytes(&self) -> usize {
        self.0.iter().map(|(_, ty)| ty.byte_len()).sum()
    }

    fn declared(&self) -> Vec<(String, ValueType)> {
        let declare = |(name, ty): &(String, TensorType)| {
            let dims =
                [Dim::Named("batch".into())].into_iter().chain(ty.shape.iter().copied().map(Dim::Fixed));
            (name.clone(), ValueType::Tensor { dtype: ty.dtype, shape: Some(dims.collect()) })
        };
        self.0.iter().map(declare).collect()
    }

    /// The part of `model` that follows them. With none, that is all of it.
    pub(super) fn behind(&self, model: &Model) -> Result<Model> {
        if self.0.is_empty() { Ok(model.clone()) } else { model.cut(&self.declared(), &[]) }
    }

    /// For each reader of a dataset, one that gives the features in place of the inputs.
    pub(super) fn compute(
        &self,
        intake: &Intake,
        readers: &mut [&mut Reader],
        compute: Compute,
        watch: Watch,
    ) -> Result<()> {
        let front = crate::Model(intake.model.cut(&[], &self.declared())?);
        let session = Session::with_options(&front, &compute.for_session())?;
        let behind =
            Intake { model: self.behind(&intake.model)?, preprocess: None, text: None, ..intake.clone() };
        for reader in readers {
            let Some(dataset) = reader.dataset() else { continue };
            let rows = dataset.len();
            let arrays = self.0.iter().map(|(_, ty)| Buffer::zeroed(rows * ty.byte_len()));
            let mut arrays = arrays.collect::<Result<Vec<_>>>()?;
            let skipped = reader.for_each(Stage::Features, watch, |step| {
                let (count, outputs) = (step.len(), session.run(step.feeds.into_iter().collect::<Feeds>())?);
                for ((array, (name, ty)), output) in arrays.iter_mut().zip(&self.0).zip(outputs) {
                    let (bytes, row) = (output.tensor()?.bytes(), ty.byte_len());
                    tenon_tensor::ensure!(bytes.len() == count * row, Shape, "the shape of `{name}` depends on the data";
                        "freeze less, or use augmentation, so that the features are not stored");
                    for (&index, own) in step.indices.iter().zip(bytes.chunks(row)) {
                        array.as_mut_slice()[index * row..][..row].copy_from_slice(own);
                    }
                }
                Ok(())
            })?;
            // These were readable a moment ago, and their rows would be left as zeros.
            skipped.into_iter().try_for_each(|picture| Err(picture.error))?;
            let arrays = arrays.into_iter().zip(&self.0).map(|(array, (name, ty))| {
                let shape = [&[rows], &ty.shape[..]].concat();
                Ok((name.clone(), Tensor::from_bytes(ty.dtype, &shape, array.into_bytes())?))
            });
            **reader = reader.over(&behind, dataset.with_inputs(arrays.collect::<Result<_>>()?)?);
        }
        Ok(())
    }
}

/// `sources`, the results of the nodes that `is_source` picks, and all that is made from them.
fn downstream<'a>(
    model: &'a Model,
    sources: impl Iterator<Item = &'a str>,
    is_source: impl Fn(&Node) -> bool,
) -> HashSet<&'a str> {
    let mut reached: HashSet<_> = sources.collect();
    for node in &model.graph().nodes {
        if is_source(node) || node.reads().into_iter().any(|name| reached.contains(name)) {
            reached.extend(node.outputs.iter().map(String::as_str).filter(|name| !name.is_empty()));
        }
    }
    reached
}

/// Whether training may draw random numbers in it. What holds other nodes is not looked into.
fn is_random(model: &Model, node: &Node) -> bool {
    let draws = |node: &Node| {
        node.op_type.starts_with("Random")
            || ["Dropout", "Bernoulli", "Multinomial"].contains(&&*node.op_type)
    };
    let in_functions = || model.functions().iter().flat_map(|function| &function.nodes).any(draws);
    draws(node) || node.subgraphs().next().is_some() || !node.is_standard() && in_functions()
}
