//! A run's state in a file, from which it goes on to the same bytes as if it had never stopped.
//!
//! The file is an `.npz`, so each array has a checksum. What came before the first epoch is not in it, but is done again.

mod identity;
mod record;

use std::fs::File;
use std::io::{self, BufWriter, Cursor};
use std::path::{Path, PathBuf};

use serde_json::Value;
use tenon_data::{read_npz, read_npz_from, write_npz_to};
use tenon_tensor::{Context, DType, Error, ErrorKind, Result, Tensor, error};

pub(super) use self::identity::Identity;
pub(super) use self::record::{Record, Settled};
use crate::ranks::agreed;
use crate::trainer::Saved;
use crate::{Ranks, Trainer};

/// The array that holds the [`Record`], as the bytes of its JSON.
const RECORD: &str = "record";

pub(super) struct Checkpoint {
    pub(super) record: Record,
    path: PathBuf,
    trainer: Value,
    arrays: Vec<(String, Tensor)>,
}

impl Checkpoint {
    /// The one at `path`, if there is one. Of several ranks, only the first needs the file.
    pub(super) fn open(path: &Path, identity: &Identity, ranks: Option<&Ranks>) -> Result<Option<Self>> {
        let arrays = match ranks {
            None if !path.exists() => return Ok(None),
            None => read_npz(path),
            Some(ranks) => {
                let is_here = ranks.rank() == 0 && path.exists();
                let own = if is_here {
                    std::fs::read(path).map_err(|error| Error::io(path, &error))
                } else {
                    Ok(Vec::new())
                };
                let bytes = ranks.of_first(agreed(Some(ranks), own)?)?;
                if ranks.total(Ok(vec![is_here.into()]), 1)? == [0.0] {
                    return Ok(None);
                }
                read_npz_from(Cursor::new(&bytes), bytes.len() as u64).at(|| path.display())
            }
        };
        let checkpoint =
            arrays.and_then(|arrays| Self::of(path, arrays).at(|| path.display())).map_err(unusable)?;
        identity.check(&checkpoint.record.identity).at(|| path.display())?;
        Ok(Some(checkpoint))
    }

    fn of(path: &Path, mut arrays: Vec<(String, Tensor)>) -> Result<Self> {
        let found = arrays.iter().position(|(name, _)| name == RECORD).map(|at| arrays.swap_remove(at).1);
        let json: Option<Value> = found.and_then(|bytes| serde_json::from_slice(bytes.bytes()).ok());
        let json = json.ok_or_else(|| error!(Input, "it holds no record of a run"))?;
        Ok(Self {
            record: Record::from_json(&json)?,
            path: path.into(),
            trainer: json["trainer"].clone(),
            arrays,
        })
    }

    /// Puts `trainer` where the run stopped, and gives the weights of the epoch that is kept so far.
    pub(super) fn restore(self, trainer: &mut Trainer) -> Result<(Record, Option<Saved>)> {
        let kept = trainer.resume(&self.trainer, self.arrays).and_then(|kept| match kept {
            _ if self.record.keeps_latest() => trainer.set_aside().map(Some),
            kept if kept.is_some() == (self.record.kept_epoch > 0) => Ok(kept),
            _ => Err(error!(Input, "it lacks the weights of its best epoch")),
        });
        Ok((self.record, kept.at(|| self.path.display()).map_err(unusable)?))
    }
}

fn unusable(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Unsupported | ErrorKind::Memory => error,
        _ => error.help("leave out `--resume` to start afresh"),
    }
}

/// Where a checkpoint is until it is whole. The name is fixed, so that a killed run leaves nothing for long.
fn partial(path: &Path) -> PathBuf {
    path.with_added_extension("partial")
}

/// Replaces the file at `path`, or else leaves it as it is.
pub(super) fn write(path: &Path, record: &Record, trainer: &Trainer, kept: Option<&Saved>) -> Result<()> {
    let json = record.to_json(trainer.state()).to_string().into_bytes();
    let first = Tensor::from_bytes(DType::U8, &[json.len()], json.into()).map(|bytes| (RECORD.into(), bytes));
    let (arrays, partial) = (trainer.arrays(kept.filter(|_| !record.keeps_latest())), partial(path));
    let write = || -> io::Result<()> {
        let mut out = BufWriter::new(File::create(&partial)?);
        write_npz_to(&mut out, std::iter::once(first).chain(arrays))?;
        out.into_inner()?.sync_all()?;
        std::fs::rename(&partial, path)
    };
    write().map_err(|error| {
        // On a full disk, this makes room for the model.
        let _ = std::fs::remove_file(&partial);
        Error::io(path, &error)
    })
}
