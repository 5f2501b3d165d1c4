//! Finding the `tokenizer.json` that belongs to a model's file.
//!
//! A model of tokens remembers where it was loaded from, in metadata that follows it through edits but is
//! never shown or saved. The tokenizer is fetched only once there are texts for it.

use std::path::{Path, PathBuf};

use tenon_data::Tokenizer;
use tenon_model::Model;
use tenon_tensor::{Context, Error, ErrorKind, Result, error};

use super::inputs::TokenInputs;
use crate::hub::Repository;

pub(crate) const ORIGIN: &str = "tenon.text.origin";

const FILE: &str = "tokenizer.json";

const HELP: &str =
    "name its tokenizer.json, or hf:OWNER/REPO, with `--tokenizer` (in Python, `with_tokenizer`)";

/// `model`, which came from `source`: a path or an `hf:` address.
pub(crate) fn remembering(model: &Model, source: &Path) -> Model {
    let is_on_hub = source.to_str().is_some_and(|text| text.starts_with("hf:"));
    let source = if is_on_hub { Some(source.into()) } else { std::path::absolute(source).ok() };
    match source.as_deref().and_then(Path::to_str).filter(|_| TokenInputs::of(model).is_ok()) {
        Some(source) => model.with_metadata([(ORIGIN, source)]),
        None => forgetting(model),
    }
}

pub(crate) fn forgetting(model: &Model) -> Model {
    if model.metadata(ORIGIN).is_some() { model.without_metadata(ORIGIN) } else { model.clone() }
}

/// The tokenizer that lies by the model's file, and where that is.
pub(super) fn beside(model: &Model) -> Result<(Tokenizer, PathBuf)> {
    let lack = "the model stores no tokenizer";
    let origin = model.metadata(ORIGIN).ok_or_else(|| error!(Input, "{lack}"; "{HELP}"))?;
    let mut cause = String::new();
    for source in folders(origin).into_iter().map(|folder| folder.join(FILE)) {
        match locate(&source) {
            Ok(path) => return Ok((read(&path).at(|| source.display())?, source)),
            Err(error) if error.kind() == ErrorKind::Interrupted => return Err(error),
            Err(error) if origin.starts_with("hf:") => cause = format!(": {}", error.message()),
            Err(_) => {}
        }
    }
    Err(error!(Input, "{lack}, and no {FILE} was found by `{origin}`{cause}"; "{HELP}"))
}

/// The file's own folder, then its repository's top. On a disk, only a folder `onnx` shows where that is.
fn folders(origin: &str) -> Vec<&Path> {
    let mut folders = Path::new(origin).ancestors().skip(1);
    if origin.starts_with("hf:") {
        return folders.filter(|folder| folder.components().count() >= 2).collect();
    }
    let own = folders.next();
    own.into_iter().chain(folders.next().filter(|_| own.is_some_and(|own| own.ends_with("onnx")))).collect()
}

/// The tokenizer at `source`: a file or its folder, on a disk or as `hf:OWNER/REPO`.
pub(super) fn named(source: &Path) -> Result<Tokenizer> {
    let is_on_hub = source.to_str().is_some_and(|text| text.starts_with("hf:") && !text.ends_with(".json"));
    let source = if is_on_hub || source.is_dir() { source.join(FILE) } else { source.into() };
    locate(&source).and_then(|path| read(&path).at(|| source.display()))
}

fn locate(source: &Path) -> Result<PathBuf> {
    let Some(address) = source.to_str().and_then(|text| text.strip_prefix("hf:")) else {
        return source.metadata().map(|_| source.into()).map_err(|cause| Error::io(source, &cause));
    };
    let address = address.replace('\\', "/");
    let (repository, file) = Repository::holding(&address)?;
    Ok(repository.latest(file)?.0)
}

fn read(path: &Path) -> Result<Tokenizer> {
    let bytes = std::fs::read(path).map_err(|cause| Error::new(ErrorKind::Io, cause.to_string()))?;
    Tokenizer::from_json(&String::from_utf8_lossy(&bytes))
}
