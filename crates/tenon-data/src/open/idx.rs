//! MNIST's IDX files, gzipped or not.

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use flate2::read::MultiGzDecoder;
use tenon_tensor::shape::checked_len;
use tenon_tensor::{Context, Error, Result, admit, ensure, error, room_for};

use super::{Part, Splits};
use crate::dataset::Inputs;
use crate::files::{Listing, name_of};
use crate::npy::{BYTES_PER_ITEM, MAX_EXPANSION, unreadable};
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
        admit(count * BYTES_PER_ITEM + pixels.len()).at(|| path.display())?;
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
    let parsed = match (bytes.len() as u64, &bytes[..]) {
        (len, gzipped @ [0x1F, 0x8B, ..]) => parse(&mut MultiGzDecoder::new(gzipped), len * MAX_EXPANSION),
        (len, mut plain) => parse(&mut plain, len),
    };
    parsed.at(|| path.display())
}

/// Reads a file that can hold at `most` so many bytes.
fn parse<const RANK: usize>(from: &mut dyn Read, most: u64) -> Result<([usize; RANK], Vec<u8>)> {
    let (mut magic, mut sizes) = ([0; 4], [[0; 4]; RANK]);
    from.read_exact(&mut magic).map_err(unreadable)?;
    ensure!(
        magic == [0, 0, UNSIGNED_BYTES, RANK as u8],
        Input, "this is not an IDX file of bytes with {RANK} axes"; "download it again"
    );
    from.read_exact(sizes.as_flattened_mut()).map_err(unreadable)?;
    let shape = sizes.map(|size| u32::from_be_bytes(size) as usize);
    let (len, cut_off) = (checked_len(&shape)?, || unreadable(ErrorKind::UnexpectedEof.into()));
    ensure!(len > 0, Input, "it holds no samples");
    let mut values = if len as u64 <= most { room_for(len)? } else { return Err(cut_off()) };
    from.take(len as u64).read_to_end(&mut values).map_err(unreadable)?;
    if values.len() == len { Ok((shape, values)) } else { Err(cut_off()) }
}
