//! NumPy's `.npz` format: a zip archive of `.npy` files.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::Path;

use tenon_tensor::file::write_atomically;
use tenon_tensor::{Context, Error, Result, Tensor, ensure, error};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::npy;

/// Reads the arrays of an `.npz` file, compressed or not, in their stored order.
pub fn read_npz(path: &Path) -> Result<Vec<(String, Tensor)>> {
    let file = File::open(path).map_err(|error| Error::io(path, &error))?;
    let len = file.metadata().map_err(|error| Error::io(path, &error))?.len();
    read_npz_from(BufReader::new(file), len).at(|| path.display())
}

/// The same from something open, of `len` bytes.
pub fn read_npz_from(file: impl Read + Seek, len: u64) -> Result<Vec<(String, Tensor)>> {
    let damaged =
        |cause| error!(Input, "this is not a whole .npz file ({cause})"; "save one with `numpy.savez`");
    let mut archive = ZipArchive::new(file).map_err(damaged)?;
    // Entries that lie about their size, or share their bytes, could claim any amount.
    let unpacked = (0..archive.len()).filter_map(|index| Some(archive.by_index_raw(index).ok()?.size()));
    let unpacked = unpacked.fold(0, u64::saturating_add);
    ensure!(unpacked <= len.saturating_mul(npy::MAX_EXPANSION), Input,
        "this archive of {len} bytes claims to hold {unpacked}"; "copy or download it again");
    let mut arrays = Vec::new();
    for index in 0..archive.len() {
        let mut entry = archive.by_index(index).map_err(damaged)?;
        let stored_name = String::from_utf8_lossy(entry.name_raw()).into_owned();
        if let Some(name) = stored_name.strip_suffix(".npy").filter(|name| !name.starts_with("__MACOSX/")) {
            let size = entry.size();
            // The checksum is compared on reaching the end.
            let array = npy::read(&mut entry, size)
                .and_then(|array| entry.read(&mut [0]).map(|_| array).map_err(npy::unreadable));
            arrays.push((name.to_owned(), array.at(|| format!("array `{name}`"))?));
        }
    }
    ensure!(
        archive.is_empty() || !arrays.is_empty(),
        Input, "this archive holds no NumPy arrays"; "unpack it, or save arrays with `numpy.savez`"
    );
    Ok(arrays)
}

/// Writes an uncompressed `.npz` file. Types are stored as by [`write_npy`](crate::write_npy).
pub fn write_npz(path: &Path, arrays: &[(String, Tensor)]) -> Result<()> {
    write_atomically(path, |out| write_npz_to(out, arrays.iter().cloned().map(Ok)))
}

/// The same into `out`, with one array in memory at a time.
pub fn write_npz_to(
    out: impl Write + Seek,
    arrays: impl Iterator<Item = Result<(String, Tensor)>>,
) -> io::Result<()> {
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored).large_file(true);
    let mut archive = ZipWriter::new(out);
    for named in arrays {
        let (name, array) = named.map_err(io::Error::other)?;
        archive.start_file(format!("{name}.npy"), options)?;
        npy::write(&mut archive, &array)?;
    }
    Ok(archive.finish().map(drop)?)
}
