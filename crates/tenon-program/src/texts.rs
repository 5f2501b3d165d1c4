//! Making tensors of strings, whose size no shape tells.

use tenon_tensor::shape::checked_len;
use tenon_tensor::{Result, Tensor, admit, room_for};

/// A string's place in two lists, and the least that an allocator hands out.
const BYTES_EACH: usize = 2 * size_of::<String>() + 32;

/// A tensor of `texts`, or an error as soon as they outgrow the memory.
pub fn collect_texts(shape: &[usize], texts: impl Iterator<Item = impl Into<String>>) -> Result<Tensor> {
    let len = checked_len(shape)?;
    admit(len * BYTES_EACH)?;
    let (mut strings, mut bytes, mut admitted) = (room_for(len)?, 0, 0);
    for text in texts.take(len).map(Into::<String>::into) {
        bytes += text.len();
        if bytes > admitted {
            admit(bytes)?;
            admitted = 2 * bytes;
        }
        strings.push(text);
    }
    Tensor::from_strings(shape, strings)
}
