//! Weights that are kept in files beside the model.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Component, Path, PathBuf};

use bytes::Bytes;
use tenon_tensor::file::write_atomically;
use tenon_tensor::{Buffer, Context, Error, Result, Tensor, bail, ensure, error};

use crate::proto::{Attribute, Entry, Graph, ModelProto, SparseTensorProto, TensorProto};

/// Smaller tensors stay in the model's own file, where shape inference can read them.
const SMALLEST_EXTERNAL: usize = 1024;

/// Tensors start on a page, so that a runtime can map them.
const PAGE: usize = 4096;

/// Calls `visit` on every tensor that `model` stores.
pub(super) fn visit_tensors(
    model: &mut ModelProto,
    visit: &mut dyn FnMut(&mut TensorProto) -> Result<()>,
) -> Result<()> {
    model.graph.iter_mut().try_for_each(|graph| visit_graph(graph, visit))?;
    model.functions.iter_mut().try_for_each(|function| {
        let of_nodes = function.nodes.iter_mut().flat_map(|node| &mut node.attributes);
        of_nodes.chain(&mut function.attributes).try_for_each(|attribute| visit_attribute(attribute, visit))
    })
}

fn visit_graph(graph: &mut Graph, visit: &mut dyn FnMut(&mut TensorProto) -> Result<()>) -> Result<()> {
    graph
        .initializers
        .iter_mut()
        .chain(graph.sparse_initializers.iter_mut().flat_map(parts))
        .try_for_each(&mut *visit)?;
    let mut attributes = graph.nodes.iter_mut().flat_map(|node| &mut node.attributes);
    attributes.try_for_each(|attribute| visit_attribute(attribute, visit))
}

fn visit_attribute(
    attribute: &mut Attribute,
    visit: &mut dyn FnMut(&mut TensorProto) -> Result<()>,
) -> Result<()> {
    let Attribute { t, tensors, sparse_tensor, sparse_tensors, g, graphs, .. } = attribute;
    let sparse = sparse_tensor.iter_mut().chain(sparse_tensors).flat_map(parts);
    t.iter_mut().chain(tensors).chain(sparse).try_for_each(&mut *visit)?;
    g.iter_mut().chain(graphs).try_for_each(|graph| visit_graph(graph, visit))
}

fn parts(sparse: &mut SparseTensorProto) -> impl Iterator<Item = &mut TensorProto> {
    sparse.values.iter_mut().chain(&mut sparse.indices)
}

/// A stretch of a file that a tensor names.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Extent {
    location: String,
    offset: u64,
    length: u64,
}

/// Moves every external tensor into `raw_data`.
pub(super) fn read(model: &mut ModelProto, locate: &dyn Fn(&str) -> Result<PathBuf>) -> Result<()> {
    let mut read: HashMap<Extent, Bytes> = HashMap::new();
    let mut bring_in = |tensor: &mut TensorProto| {
        let extent = Extent::of(tensor)?;
        let bytes = read.get(&extent).cloned().map_or_else(|| extent.read(&locate(&extent.location)?), Ok)?;
        read.insert(extent, bytes.clone());
        (tensor.raw_data, tensor.data_location, tensor.external_data) = (Some(bytes), None, Vec::new());
        Ok(())
    };
    visit_tensors(model, &mut |tensor| {
        if tensor.is_external() { bring_in(tensor).at(|| tensor.label()) } else { Ok(()) }
    })
}

impl Extent {
    fn of(tensor: &TensorProto) -> Result<Self> {
        let field =
            |key: &str| tensor.external_data.iter().find(|entry| entry.key == key).map(|entry| &entry.value);
        let number = |key: &str| {
            let parse =
                |text: &String| text.parse().map_err(|_| error!(Model, "its {key} `{text}` is not a size"));
            field(key).map(parse).transpose()
        };
        let Some(location) = field("location") else {
            bail!(Model, "its data is in a file that it doesn't name")
        };
        let length = match (number("length")?.filter(|&length| length > 0), tensor.dtype()) {
            (Some(length), _) => length,
            (None, Some(dtype)) => {
                (tensor.shape()?.iter().product::<usize>() * dtype.bits()).div_ceil(8) as u64
            }
            (None, None) => bail!(Unsupported, "unknown element type {}", tensor.data_type),
        };
        Ok(Self { location: location.clone(), offset: number("offset")?.unwrap_or(0), length })
    }

    fn read(&self, path: &Path) -> Result<Bytes> {
        let Self { location, offset, length } = self;
        let failed = |error: io::Error| Error::io(path, &error);
        let mut file = File::open(path).map_err(failed)?;
        let (size, end) = (file.metadata().map_err(failed)?.len(), offset.saturating_add(*length));
        ensure!(end <= size, Model, "its data ends at byte {end} of `{location}`, which has only {size}";
            "that file is cut off, or is only a Git LFS pointer; download it again");
        let mut buffer = Buffer::zeroed(usize::try_from(*length).unwrap_or(usize::MAX))?;
        file.seek(SeekFrom::Start(*offset))
            .and_then(|_| file.read_exact(buffer.as_mut_slice()))
            .map_err(failed)?;
        Ok(buffer.into_bytes())
    }
}

/// The file that `location` names. A model must not be able to read whatever file it likes.
pub(super) fn resolve(location: &str, model: &Path) -> Result<PathBuf> {
    let outside = || {
        error!(Model, "its data is in `{location}`, outside the model's folder";
            "keep a model's weights in a plain file in its own folder")
    };
    if !Path::new(location).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
    {
        return Err(outside());
    }
    let real = |path: &Path| path.canonicalize().map_err(|error| Error::io(path, &error));
    // The Hugging Face cache links a model and its data into one other folder, so the model's real one counts.
    let folders = [real(&model.with_file_name("."))?, real(model)?.with_file_name("")];
    let found = folders.iter().map(|folder| folder.join(location)).find(|path| path.is_file());
    let Some(path) = found else {
        bail!(Io, "its data is in `{location}`, which is missing"; "copy or download that file into the model's folder");
    };
    Some(real(&path)?)
        .filter(|path| folders.iter().any(|folder| path.starts_with(folder)))
        .ok_or_else(outside)
}

/// The weights that are to be written beside a model.
pub(super) struct DataFile {
    path: PathBuf,
    pieces: Vec<Bytes>,
}

impl DataFile {
    /// Takes the large tensors out of a model that is to be saved at `path`, leaving their addresses.
    pub(super) fn take_from(model: &mut ModelProto, path: &Path) -> Result<Self> {
        let Some(name) = path.file_name().and_then(|name| name.to_str()) else {
            bail!(Io, "{}: a model can't refer to a file of this name", path.display(); "choose a name in UTF-8");
        };
        let location = format!("{name}.data");
        let (mut pieces, mut offset) = (Vec::new(), 0);
        visit_tensors(model, &mut |tensor| {
            let Some(bytes) = take_large(tensor) else { return Ok(()) };
            let fields = [
                ("location", location.clone()),
                ("offset", offset.to_string()),
                ("length", bytes.len().to_string()),
            ];
            tensor.external_data = fields.map(|(key, value)| Entry { key: key.into(), value }).into();
            tensor.data_location = Some(1);
            offset += bytes.len().next_multiple_of(PAGE);
            pieces.push(bytes);
            Ok(())
        })?;
        Ok(Self { path: path.with_file_name(location), pieces })
    }

    pub(super) fn write(&self) -> Result<()> {
        write_atomically(&self.path, |out| {
            self.pieces.iter().try_for_each(|piece| {
                out.write_all(piece)?;
                out.write_all(&[0; PAGE][..piece.len().next_multiple_of(PAGE) - piece.len()])
            })
        })
    }
}

fn take_large(tensor: &mut TensorProto) -> Option<Bytes> {
    if tensor.raw_data.is_none() {
        let is_large = |elements: &Tensor| elements.bytes().len() >= SMALLEST_EXTERNAL;
        let elements = tensor.to_tensor().ok().filter(is_large)?;
        tensor.store(&elements);
    }
    tensor.raw_data.take_if(|raw| raw.len() >= SMALLEST_EXTERNAL)
}
