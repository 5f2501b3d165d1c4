//! Writing files so that a failure leaves the old one whole.

use std::fs::File;
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Error, Result, error};

/// Checks that [`write_atomically`] could write `path`, before hours are spent on its contents.
pub fn check_writable(path: &Path) -> Result<()> {
    temporary_beside(path).map(drop)
}

/// Writes a temporary file beside `path`, flushes it to the disk, and renames it over `path`.
pub fn write_atomically(
    path: &Path,
    write: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
) -> Result<()> {
    let (temporary, target) = temporary_beside(path)?;
    let finish = || {
        let mut writer = BufWriter::new(temporary.as_file());
        write(&mut writer)?;
        writer.into_inner()?.sync_all()?;
        temporary.persist(target)?;
        Ok(())
    };
    finish().map_err(|error| Error::io(path, &error))
}

/// A new file in the folder of `path`, and the file that it is to replace.
fn temporary_beside(path: &Path) -> Result<(NamedTempFile, PathBuf)> {
    // A link is written through, not replaced.
    let target = path.canonicalize().unwrap_or_else(|_| path.into());
    let existing = target.metadata().ok();
    let names_folder = path.as_os_str().to_string_lossy().ends_with(std::path::is_separator);
    if names_folder || target.file_name().is_none() || existing.as_ref().is_some_and(|found| !found.is_file())
    {
        return Err(error!(Io, "this is not a file's name"; "name a file to write").at(path.display()));
    }
    let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    if !folder.is_dir() {
        let missing = error!(Io, "the folder `{}` doesn't exist", folder.display(); "create it first");
        return Err(missing.at(path.display()));
    }
    // `File::create_new` gives the permissions of an ordinary file, where `tempfile`'s own are private.
    let create = || {
        let temporary =
            tempfile::Builder::new().prefix(".tenon-").make_in(folder, |at| File::create_new(at))?;
        existing.map_or(Ok(()), |old| temporary.as_file().set_permissions(old.permissions()))?;
        Ok(temporary)
    };
    Ok((create().map_err(|error| Error::io(path, &error))?, target))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn a_failed_write_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("model.onnx");
        write_atomically(&path, |out| out.write_all(b"old")).unwrap();
        let failed = write_atomically(&path, |out| out.write_all(b"new").and(Err(io::Error::other("full"))));
        assert!(failed.is_err());
        assert_eq!(std::fs::read(&path).unwrap(), b"old");
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
        assert!(check_writable(&folder.path().join("missing/model.onnx")).is_err());
        assert!(check_writable(folder.path()).is_err());
    }
}
