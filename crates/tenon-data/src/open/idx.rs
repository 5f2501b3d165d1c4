//! MNIST's IDX files, gzipped or not.

use std::io::Read;
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;
use tenon_tensor::shape::checked_len;
use tenon_tensor::{Context, Error, Result, ensure, error};

use super::{Part, Splits};
use crate::dataset::Inputs;
use crate::files::{Listing, name_of};
use crate::npy::unreadable;
use crate::picture::Picture;

const UNSIGNED_BYTES: u8 = 8;

/// The files of pictures, one for each part.
pub(super) fn find(listing: &Listing) -> Vec<(Part, &Path)> {
    let first = |words: &[&str]| {
        let fits = |name: String| name.contains("idx3-ubyte") && words.iter().any(|word| name.contains(word));
        listing.files.iter().find(|path| fits(name_of(path))).map(PathBuf::as_path)
    };
    let found = [(Part::Train, first(&["train"])), (Part::Test, first(&["t10k", "test"]))];
    found.into_iter().filter_map(|(part, path)| Some((part, path?))).collect()
}

/// Each path may be either file of its pair.
pub(super) fn open(files: &[(Part, &Path)]) -> Result<Splits> {
    let mut parts = Vec::new();
    for &(part, path) in files {
        let ([count, height, width], pixels) = read(&sibling(path, ("labels", "images"), ("idx1", "idx3")))?;
        let ([labelled], labels) = read(&sibling(path, ("images", "labels"), ("idx3", "idx1")))?;
        if count != labelled {
            let mismatch =
                error!(Input, "there are {count} pictures but {labelled} labels"; "use files of one dataset");
            return Err(mismatch.at(path.display()));
        }
        let picture = |pixels: &[u8]| Picture { height, width, channels: 1, pixels: pixels.to_vec() };
        let pictures = pixels.chunks_exact(height * width).map(picture).collect();
        parts.push((part, Inputs::Pictures(pictures), labels.into_iter().map(usize::from).collect()));
    }
    Ok(Splits::by_number(parts, Vec::new()))
}

/// The file named as `path` is after two replacements, gzipped or not.
fn sibling(path: &Path, kind: (&str, &str), rank: (&str, &str)) -> PathBuf {
    let name = name_of(path).replace(kind.0, kind.1).replace(rank.0, rank.1);
    let others = [name.trim_end_matches(".gz").to_owned(), format!("{name}.gz")];
    let mut candidates = [&name].into_iter().chain(&others).map(|name| path.with_file_name(name));
    candidates.find(|path| path.is_file()).unwrap_or_else(|| path.with_file_name(&name))
}

fn read<const RANK: usize>(path: &Path) -> Result<([usize; RANK], Vec<u8>)> {
    let bytes = std::fs::read(path).map_err(|error| {
        Error::io(path, &error).help("keep the files of pictures and of labels side by side")
    })?;
    let gzipped = bytes.starts_with(&[0x1F, 0x8B]);
    if gzipped { parse(&mut MultiGzDecoder::new(&bytes[..])) } else { parse(&mut &bytes[..]) }
        .at(|| path.display())
}

fn parse<const RANK: usize>(from: &mut dyn Read) -> Result<([usize; RANK], Vec<u8>)> {
    let (mut magic, mut sizes) = ([0; 4], [[0; 4]; RANK]);
    from.read_exact(&mut magic).map_err(unreadable)?;
    ensure!(
        magic == [0, 0, UNSIGNED_BYTES, RANK as u8],
        Input, "this is not an IDX file of bytes with {RANK} axes"; "download it again"
    );
    from.read_exact(sizes.as_flattened_mut()).map_err(unreadable)?;
    let shape = sizes.map(|size| u32::from_be_bytes(size) as usize);
    let (len, mut values) = (checked_len(&shape)?, Vec::new());
    ensure!(len > 0, Input, "it holds no samples");
    from.take(len as u64).read_to_end(&mut values).map_err(unreadable)?;
    ensure!(values.len() == len, Input, "the file is cut off"; "copy or download it again");
    Ok((shape, values))
}
