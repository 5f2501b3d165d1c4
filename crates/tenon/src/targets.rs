//! What a model's outputs should have been.

use tenon_model::Model;
use tenon_tensor::{Result, Tensor, ensure, error};

use crate::feeds::{quoted, unknown_name};

/// Targets for a trainer's losses: `(output, tensor)` pairs, or one bare tensor where there is one loss.
#[derive(Clone, Debug)]
pub struct Targets(Vec<(Option<String>, Tensor)>);

impl From<Tensor> for Targets {
    fn from(tensor: Tensor) -> Self {
        Self(vec![(None, tensor)])
    }
}

impl From<&Tensor> for Targets {
    fn from(tensor: &Tensor) -> Self {
        tensor.clone().into()
    }
}

impl<S: Into<String>> FromIterator<(S, Tensor)> for Targets {
    fn from_iter<I: IntoIterator<Item = (S, Tensor)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(name, tensor)| (Some(name.into()), tensor)).collect())
    }
}

impl<S: Into<String>, const N: usize> From<[(S, Tensor); N]> for Targets {
    fn from(pairs: [(S, Tensor); N]) -> Self {
        pairs.into_iter().collect()
    }
}

impl Targets {
    /// Those of each of `outputs`, which are the ones with a loss. Only an output that `is_excused` may have none.
    pub(crate) fn matched(
        &self,
        model: &Model,
        outputs: &[String],
        is_excused: impl Fn(&str) -> bool,
    ) -> Result<Vec<Option<Tensor>>> {
        ensure!(!outputs.is_empty(), Input, "there is no loss to compare the targets by";
            "name one, or give `backward` the gradients of outputs");
        if let [(None, tensor)] = self.0.as_slice() {
            let names = quoted(outputs.iter().map(String::as_str));
            ensure!(outputs.len() == 1, Input, "there is one array of targets, but {names} each have a loss";
                "give targets by the output's name, or the path of an .npz with an array named as each");
            return Ok(vec![Some(tensor.clone())]);
        }
        for name in self.0.iter().filter_map(|(name, _)| name.as_ref()) {
            check_has_loss(model, outputs, name).map_err(|error| error.at("the targets"))?;
        }
        let find = |output: &String| match self.0.iter().find(|(name, _)| name.as_ref() == Some(output)) {
            Some((_, tensor)) => Ok(Some(tensor.clone())),
            None if is_excused(output) => Ok(None),
            None => Err(
                error!(Input, "there are no targets for the output `{output}`"; "give them under that name"),
            ),
        };
        outputs.iter().map(find).collect()
    }

    /// Those of each of `outputs`.
    pub(crate) fn complete(&self, model: &Model, outputs: &[String]) -> Result<Vec<Tensor>> {
        Ok(self.matched(model, outputs, |_| false)?.into_iter().flatten().collect())
    }
}

pub(crate) fn check_is_output(model: &Model, name: &str) -> Result<()> {
    let known = || model.outputs().iter().map(|output| output.name.as_str());
    if known().any(|output| output == name) { Ok(()) } else { Err(unknown_name("output", name, known())) }
}

/// Refuses a name that is not among `outputs`, which are the ones with a loss.
pub(crate) fn check_has_loss(model: &Model, outputs: &[String], name: &str) -> Result<()> {
    check_is_output(model, name)?;
    ensure!(outputs.iter().any(|output| output == name), Input, "the output `{name}` has no loss";
        "leave it out, or give a trainer a loss for each output by name");
    Ok(())
}
