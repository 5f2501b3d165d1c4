//! Changes to stored tensors, which mostly leave them well formed.

use tenon_model::TensorProto;
use tenon_tensor::{DType, Rng, Tensor};

use super::{float, integer, list};

/// Sizes on both sides of what a kernel's vectors and tiles hold.
pub(super) fn size(rng: &mut Rng) -> usize {
    [0, 0, 1, 1, 1, 2, 3, 4, 7, 16, 17, 33][rng.below(12)]
}

pub(super) fn dtype(rng: &mut Rng) -> DType {
    use DType::*;
    let usual = [F32, F64, F16, I64, I32, U8, I8, Bool];
    if rng.below(3) == 0 { DType::ALL[rng.below(DType::ALL.len())] } else { usual[rng.below(usual.len())] }
}

pub(super) fn edit(stored: &mut TensorProto, change: impl FnOnce(Tensor) -> Option<Tensor>) {
    if let Some(changed) = stored.to_tensor().ok().and_then(change) {
        *stored = TensorProto::from_tensor(&stored.name, &changed);
    }
}

/// The same elements, repeated or cut off.
pub(super) fn resized(tensor: &Tensor, shape: &[usize]) -> Option<Tensor> {
    let len = tenon_tensor::shape::checked_len(shape).ok().filter(|&len| len <= 1 << 16)?;
    if let Ok(strings) = tensor.as_strings() {
        return Tensor::from_strings(shape, strings.iter().cycle().take(len).cloned().collect()).ok();
    }
    let fill = |bytes: &mut [u8]| {
        bytes.iter_mut().zip(tensor.bytes().iter().cycle()).for_each(|(to, from)| *to = *from);
        Ok(())
    };
    Tensor::build(tensor.dtype(), shape, fill).ok()
}

pub(super) fn retyped(tensor: &Tensor, dtype: DType) -> Option<Tensor> {
    tensor.cast(dtype).or_else(|_| Tensor::zeros(dtype, tensor.shape())).ok()
}

pub(super) fn mutate(stored: &mut TensorProto, rng: &mut Rng) {
    match rng.below(16) {
        0 => list(&mut stored.dims, rng, |old, rng| integer(old.copied().unwrap_or(0), rng)),
        1 | 2 => edit(stored, |tensor| retyped(&tensor, dtype(rng))),
        3..8 => edit(stored, |tensor| {
            let mut shape = tensor.shape().to_vec();
            list(&mut shape, rng, |_, rng| size(rng));
            resized(&tensor, &shape)
        }),
        // No elements, and so no bytes to limit the other sizes.
        8 => edit(stored, |tensor| {
            let mut shape = tensor.shape().to_vec();
            [1 << 32, 0]
                .into_iter()
                .try_for_each(|size| super::pick_mut(&mut shape, rng).map(|at| *at = size))?;
            resized(&tensor, &shape)
        }),
        _ => edit(stored, |tensor| with_other_values(&tensor, rng)),
    }
}

fn with_other_values(tensor: &Tensor, rng: &mut Rng) -> Option<Tensor> {
    let shape = |len: usize| if len == tensor.len() { tensor.shape().to_vec() } else { vec![len] };
    if tensor.dtype().is_float() {
        let mut values = tensor.to_vec::<f32>().ok()?;
        list(&mut values, rng, |_, rng| float(rng));
        Tensor::from_numbers(tensor.dtype(), &shape(values.len()), values).ok()
    } else {
        let mut values = tensor.to_vec::<i64>().ok()?;
        list(&mut values, rng, |old, rng| integer(old.copied().unwrap_or(0), rng));
        Tensor::from_numbers(tensor.dtype(), &shape(values.len()), values).ok()
    }
}
