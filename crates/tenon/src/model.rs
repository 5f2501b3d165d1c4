//! The public face of a model.

use std::path::Path;

use tenon_model::{ValueInfo, ValueType};
use tenon_tensor::{Result, Tensor};

use crate::tokens::origin;

/// An ONNX graph with its weights. It never changes: edits return a new one that shares the weights.
#[derive(Clone, Debug)]
pub struct Model(pub(crate) tenon_model::Model);

/// An input or an output of a model.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Port {
    /// Its name.
    pub name: String,
    /// What the model declares it to be.
    pub ty: ValueType,
}

impl From<&ValueInfo> for Port {
    fn from(info: &ValueInfo) -> Self {
        Self { name: info.name.clone(), ty: info.ty() }
    }
}

impl Model {
    /// Reads the contents of an `.onnx` file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        tenon_model::Model::from_bytes(bytes).map(|model| Self(origin::forgetting(&model)))
    }

    /// Writes it atomically. Above 2 GiB, the weights go to `<path>.data`.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        origin::forgetting(&self.0).save(path)
    }

    /// The contents of its `.onnx` file.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        origin::forgetting(&self.0).to_bytes()
    }

    /// What has to be fed.
    pub fn inputs(&self) -> Vec<Port> {
        self.0.inputs().into_iter().map(Port::from).collect()
    }

    /// What it gives.
    pub fn outputs(&self) -> Vec<Port> {
        self.0.outputs().iter().map(Port::from).collect()
    }

    /// Its `metadata_props`.
    pub fn metadata(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.metadata_entries().filter(|(key, _)| *key != origin::ORIGIN)
    }

    /// The model with other values for some of its stored weights or statistics, by name.
    pub fn with_parameters(&self, values: impl IntoIterator<Item = (String, Tensor)>) -> Result<Self> {
        self.0.untie()?.with_weights(&values.into_iter().collect()).map(Self)
    }

    /// The weights that training would change, by name, in the order of their first use.
    pub fn parameters(&self) -> Result<Vec<(String, Tensor)>> {
        let model = self.0.untie()?;
        let weights = model.all_weights()?;
        let found =
            model.parameters().into_iter().filter_map(|parameter| weights.get_key_value(&parameter.name));
        Ok(found.map(|(name, tensor)| (name.clone(), tensor.clone())).collect())
    }
}
