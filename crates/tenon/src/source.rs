//! Where a model comes from: a file, the zoo or the Hugging Face Hub.

use std::path::Path;

use tenon_tensor::{Context, Result};

use crate::hub::Repository;
use crate::mxnet::is_checkpoint;
use crate::tokens::origin;
use crate::{Model, MxnetCheckpoint, MxnetOptions, zoo};

impl Model {
    /// Reads a model, with any weights that it keeps in files beside it.
    ///
    /// `source` is the path of an `.onnx` file, `zoo:NAME` for one of the [`zoo`]'s, or `hf:OWNER/REPO/FILE` for
    /// a file on Hugging Face. Downloads go to the cache that Python's `huggingface_hub` uses. A `.json` or a
    /// `.params` file is read as an [`MxnetCheckpoint`].
    pub fn load(source: impl AsRef<Path>) -> Result<Self> {
        let path = source.as_ref();
        let model = match path.to_str().and_then(|text| text.split_once(':')) {
            Some(("zoo", name)) => zoo::load(name).at(|| path.display()),
            Some(("hf", address)) => from_hub(address).at(|| path.display()),
            _ if is_checkpoint(path) => MxnetCheckpoint::open(path, None)?.to_model(&MxnetOptions::default()),
            _ => tenon_model::Model::load(path).map(Self),
        }?;
        Ok(Self(origin::remembering(&model.0, path)))
    }
}

fn from_hub(address: &str) -> Result<Model> {
    let (repository, file) = Repository::holding(address)?;
    let (path, commit) = repository.latest(file)?;
    let folder = &file[..file.rfind('/').map_or(0, |slash| slash + 1)];
    let locate =
        |location: &str| repository.at(&commit, &format!("{folder}{}", location.trim_start_matches("./")));
    tenon_model::Model::load_with(&path, &locate).map(Model)
}
