//! Picking samples out of arrays.

use tenon_tensor::{Result, Tensor};

/// The given rows along the first axis. A scalar is the same for every sample, and stays whole.
pub fn gather(array: &Tensor, rows: &[usize]) -> Result<Tensor> {
    let Some((_, rest)) = array.shape().split_first() else { return Ok(array.clone()) };
    let (shape, len) = ([&[rows.len()], rest].concat(), rest.iter().product::<usize>());
    if let Ok(strings) = array.as_strings() {
        let picked = rows.iter().flat_map(|row| &strings[row * len..][..len]);
        return Tensor::from_strings(&shape, picked.cloned().collect());
    }
    let len = len * array.dtype().size();
    Tensor::build(array.dtype(), &shape, |out: &mut [u8]| {
        for (to, from) in rows.iter().enumerate() {
            out[to * len..][..len].copy_from_slice(&array.bytes()[from * len..][..len]);
        }
        Ok(())
    })
}
