//! Models to and from files.

mod diagnose;
mod external;
mod footprint;
mod reader;
mod writer;

use std::fs::File;
use std::io::{Cursor, Read, Seek};
use std::path::{Path, PathBuf};

use prost::Message;
use tenon_tensor::file::{check_writable, write_atomically};
use tenon_tensor::{Context, Error, Result, admit, bail, ensure, error};

use crate::Model;
use crate::proto::ModelProto;
use reader::Reader;

/// The largest message that protobuf's parsers accept.
const MAX_MESSAGE: usize = i32::MAX as usize;

impl Model {
    /// Reads an `.onnx` file, with any weights that it keeps in other files.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::load_with(path, &|location| external::resolve(location, path))
    }

    /// As [`load`](Self::load), where `locate` finds each other file by the name that the model gives it.
    pub fn load_with(path: &Path, locate: &dyn Fn(&str) -> Result<PathBuf>) -> Result<Self> {
        let about = path.metadata().map_err(|error| Error::io(path, &error))?;
        if !about.is_file() {
            return Err(diagnose::not_a_file(path).at(path.display()));
        }
        let file = File::open(path).map_err(|error| Error::io(path, &error))?;
        let load = || {
            let mut proto = decode(file, about.len())?;
            external::read(&mut proto, locate)?;
            Self::from_proto(proto)
        };
        load().at(|| path.display())
    }

    /// Reads the contents of an `.onnx` file.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let mut proto = decode(Cursor::new(bytes), bytes.len() as u64)?;
        external::visit_tensors(&mut proto, &mut |tensor| {
            ensure!(!tensor.is_external(), Model, "{} is stored in another file", tensor.label();
                "load the model by its path, so that the file beside it can be found");
            Ok(())
        })?;
        Self::from_proto(proto)
    }

    /// Writes an `.onnx` file. Above 2 GiB, the weights go in `<file>.data` beside it.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        if self.proto().encoded_len() > MAX_MESSAGE {
            return self.save_with_external_data(path);
        }
        write_atomically(path, |out| writer::write_model(self.proto(), out))
    }

    /// Writes an `.onnx` file, and its weights in `<file>.data` beside it.
    pub fn save_with_external_data(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        check_writable(path)?;
        let mut proto = self.proto().clone();
        let data = external::DataFile::take_from(&mut proto, path)?;
        ensure!(
            proto.encoded_len() <= MAX_MESSAGE,
            Unsupported,
            "{}: the graph is over 2 GiB even without its weights",
            path.display()
        );
        data.write()?;
        write_atomically(path, |out| writer::write_model(&proto, out))
    }

    /// The contents of an `.onnx` file. The same model always gives the same bytes.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let len = self.proto().encoded_len();
        ensure!(len <= MAX_MESSAGE, Unsupported, "the model is over 2 GiB, more than one ONNX file can hold";
            "save it to a path, which puts the weights in a second file");
        let mut bytes = Vec::new();
        ensure!(bytes.try_reserve_exact(len).is_ok(), Memory, "can't allocate {len} bytes");
        self.proto().encode_raw(&mut bytes);
        Ok(bytes)
    }
}

fn decode(mut source: impl Read + Seek, len: u64) -> Result<ModelProto> {
    let Ok(len) = usize::try_from(len) else { bail!(Memory, "the file is too large for this machine") };
    if admit(len.saturating_mul(footprint::MOST_PER_BYTE)).is_err() {
        let fits = admit(footprint::of(&mut source, len as u64));
        fits.map_err(|error| error.help("free some memory; if the model is small, the file is damaged"))?;
        source.rewind().map_err(|cause| error!(Io, "can't read it: {cause}"))?;
    }
    let mut reader = Reader::new(source, len);
    let start = bytes::Buf::chunk(&reader).to_vec();
    let decoded = ModelProto::decode(&mut reader);
    reader.finish()?;
    match decoded {
        Ok(proto) if proto.graph.is_some() => Ok(proto),
        other => Err(diagnose::not_a_model(&start, len, other.err())),
    }
}
