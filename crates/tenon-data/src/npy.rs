//! NumPy's `.npy` format: a short header, then the elements.

use std::fs::File;
use std::io::{self, Read, Take, Write};
use std::path::Path;

use tenon_tensor::file::write_atomically;
use tenon_tensor::shape::{checked_len, for_each_index, strides};
use tenon_tensor::{Buffer, Context, DType, Error, Result, Tensor, admit, bail, ensure, error, room_for};

use crate::rows::gather;

const MAGIC: &[u8] = b"\x93NUMPY";
const MAX_HEADER_BYTES: usize = 1 << 20;

/// About what a string or a picture takes beside its contents, which may be one byte.
pub(crate) const BYTES_PER_ITEM: usize = 96;

/// Deflate, which zip and gzip use, can't make more of one byte.
pub(crate) const MAX_EXPANSION: u64 = 1032;

const CODES: &[(&str, DType)] = &[
    ("b1", DType::Bool),
    ("i1", DType::I8),
    ("i2", DType::I16),
    ("i4", DType::I32),
    ("i8", DType::I64),
    ("u1", DType::U8),
    ("u2", DType::U16),
    ("u4", DType::U32),
    ("u8", DType::U64),
    ("f2", DType::F16),
    ("f4", DType::F32),
    ("f8", DType::F64),
    ("c8", DType::Complex64),
    ("c16", DType::Complex128),
];

/// Reads an `.npy` file of numbers, booleans or text, in either byte order and either axis order.
pub fn read_npy(path: &Path) -> Result<Tensor> {
    let mut file = File::open(path).map_err(|error| Error::io(path, &error))?;
    // A pipe has no length.
    let len = file.metadata().ok().filter(|found| found.is_file()).map_or(u64::MAX, |found| found.len());
    read(&mut file, len).at(|| path.display())
}

/// Writes an `.npy` file. A type that NumPy lacks, such as bfloat16, is widened to one that holds its values.
pub fn write_npy(path: &Path, array: &Tensor) -> Result<()> {
    write_atomically(path, |out| write(out, array))
}

struct Header {
    descr: String,
    fortran_order: bool,
    shape: Vec<usize>,
}

impl Header {
    fn read(from: &mut dyn Read) -> Result<Self> {
        let mut start = [0; 8];
        let is_npy = from.read_exact(&mut start).is_ok() && start.starts_with(MAGIC);
        ensure!(is_npy, Input, "this is not a NumPy array"; "save one with `numpy.save`");
        let mut len = [0; 4];
        from.read_exact(&mut len[..if start[6] == 1 { 2 } else { 4 }]).map_err(unreadable)?;
        let mut text = vec![0; (u32::from_le_bytes(len) as usize).min(MAX_HEADER_BYTES)];
        from.read_exact(&mut text).map_err(unreadable)?;
        let text = String::from_utf8_lossy(&text).replace('"', "'").replace(' ', "");
        ensure!(!text.contains("'descr':["), Unsupported, "this array has named fields"; "save each as an array");
        Self::parse(&text).ok_or_else(|| error!(Input, "the array's header is damaged"; "save it again"))
    }

    /// Reads a dictionary such as `{'descr':'<f4','fortran_order':False,'shape':(2,3),}`.
    fn parse(text: &str) -> Option<Self> {
        let between = |start: &str, end: char| Some(text.split_once(start)?.1.split_once(end)?.0);
        let sizes = between("'shape':(", ')')?.split_terminator(',');
        Some(Self {
            descr: between("'descr':'", '\'')?.into(),
            fortran_order: text.split_once("'fortran_order':")?.1.starts_with("True"),
            // Python 2 wrote `3L`.
            shape: sizes.map(|size| size.trim_end_matches('L').parse().ok()).collect::<Option<_>>()?,
        })
    }
}

/// Reads an array that takes at most `len` bytes.
pub(crate) fn read(from: &mut dyn Read, len: u64) -> Result<Tensor> {
    let from = &mut from.take(len);
    let Header { descr, fortran_order, shape } = Header::read(from)?;
    let swap = descr.starts_with(if cfg!(target_endian = "little") { '>' } else { '<' });
    let code = descr.trim_start_matches(['<', '>', '|', '=']);
    let text_width = |kind| code.strip_prefix(kind)?.parse::<usize>().ok().filter(|&width| width > 0);
    let stored = if let Some(&(_, dtype)) = CODES.iter().find(|(known, _)| *known == code) {
        let word = if code.starts_with('c') { dtype.size() / 2 } else { dtype.size() };
        let words = read_words(from, checked_len(&shape)? * (dtype.size() / word), word, swap)?;
        Tensor::from_bytes(dtype, &shape, words.into_bytes())?
    } else if let Some(width) = text_width('U') {
        let words = read_words(from, checked_len(&[checked_len(&shape)?, width])?, 4, swap)?;
        let letter = |&code: &u32| char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER);
        texts(&shape, words.as_slice().chunks(width).map(|text| text.iter().map(letter).collect()))?
    } else if let Some(width) = text_width('S') {
        let words = read_words(from, checked_len(&[checked_len(&shape)?, width])?, 1, false)?;
        texts(&shape, words.as_slice().chunks(width).map(|text| String::from_utf8_lossy(text).into()))?
    } else if code.starts_with('O') {
        bail!(Unsupported, "this array holds pickled Python objects"; "convert it with `.astype(\"float32\")` or `.astype(str)`");
    } else {
        bail!(Unsupported, "Tenon can't read arrays of type `{descr}`"; "convert it with `.astype(\"float32\")`");
    };
    if fortran_order { to_row_major(&stored) } else { Ok(stored) }
}

fn read_words(from: &mut Take<impl Read>, count: usize, word: usize, swap: bool) -> Result<Buffer> {
    if (count * word) as u64 > from.limit() {
        return Err(unreadable(io::ErrorKind::UnexpectedEof.into()));
    }
    let mut buffer =
        Buffer::zeroed(count * word).map_err(|error| error.help("the array must fit in memory"))?;
    from.read_exact(buffer.as_mut_slice()).map_err(unreadable)?;
    if swap {
        buffer.as_mut_slice::<u8>().chunks_exact_mut(word).for_each(<[u8]>::reverse);
    }
    Ok(buffer)
}

fn texts(shape: &[usize], padded: impl Iterator<Item = String>) -> Result<Tensor> {
    admit(checked_len(shape)? * BYTES_PER_ITEM)?;
    Tensor::from_strings(shape, padded.map(|text| text.trim_end_matches('\0').into()).collect())
}

fn to_row_major(stored: &Tensor) -> Result<Tensor> {
    let steps = strides(&stored.shape().iter().rev().copied().collect::<Vec<_>>());
    let mut order = room_for(stored.len())?;
    for_each_index(stored.shape(), |index| {
        order.push(index.iter().zip(steps.iter().rev()).map(|(at, step)| at * step).sum());
    });
    gather(&stored.reshape(&[stored.len()])?, &order)?.reshape(stored.shape())
}

pub(crate) fn unreadable(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::UnexpectedEof => error!(Input, "the file is cut off"; "copy or download it again"),
        _ => error!(Io, "the file can't be read: {cause}"; "copy or download it again"),
    }
}

pub(crate) fn write(out: &mut dyn Write, array: &Tensor) -> io::Result<()> {
    if let Ok(strings) = array.as_strings() {
        let width = strings.iter().map(|text| text.chars().count()).max().unwrap_or(0).max(1);
        write_header(out, &format!("U{width}"), array.shape())?;
        return strings.iter().try_for_each(|text| {
            let padded = text.chars().map(u32::from).chain(std::iter::repeat(0)).take(width);
            out.write_all(&padded.flat_map(u32::to_ne_bytes).collect::<Vec<_>>())
        });
    }
    let Some((code, _)) = CODES.iter().find(|(_, dtype)| *dtype == array.dtype()) else {
        let wider = if array.dtype().is_float() { DType::F32 } else { DType::I8 };
        return write(out, &array.cast(wider).map_err(io::Error::other)?);
    };
    write_header(out, code, array.shape())?;
    out.write_all(array.bytes())
}

fn write_header(out: &mut dyn Write, code: &str, shape: &[usize]) -> io::Result<()> {
    let order = if cfg!(target_endian = "little") { '<' } else { '>' };
    let sizes: String = shape.iter().map(|size| format!("{size},")).collect();
    let text = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({sizes})}}");
    // The elements start on a multiple of 64 bytes.
    let before = MAGIC.len() + 4;
    let len = (before + text.len() + 1).next_multiple_of(64) - before;
    out.write_all(&[MAGIC, &[1, 0], &(len as u16).to_le_bytes()].concat())?;
    writeln!(out, "{text:0$}", len - 1)
}
