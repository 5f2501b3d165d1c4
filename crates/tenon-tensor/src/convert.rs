//! Reading and writing tensors of any numeric type as plain numbers.

use half::{bf16, f16};

use crate::shape::checked_len;
use crate::{DType, Result, Tensor, bail, ensure, minifloat, room_for};

/// A Rust number that any element converts to and from, as an `as` cast does.
pub trait Number: Copy {
    /// Whether its values are whole numbers.
    const IS_INTEGER: bool;
    /// The nearest value; integers round toward zero and saturate.
    fn from_f64(value: f64) -> Self;
    /// The nearest value; integers wrap.
    fn from_i128(value: i128) -> Self;
    /// The nearest `f64`.
    fn to_f64(self) -> f64;
    /// The value rounded toward zero.
    fn to_i128(self) -> i128;
}

macro_rules! numbers {
    ($is_integer:literal: $($rust:ty),+) => {$(
        impl Number for $rust {
            const IS_INTEGER: bool = $is_integer;
            #[inline] fn from_f64(value: f64) -> Self { value as Self }
            #[inline] fn from_i128(value: i128) -> Self { value as Self }
            #[inline] fn to_f64(self) -> f64 { self as f64 }
            #[inline] fn to_i128(self) -> i128 { self as i128 }
        }
    )+};
}

numbers!(false: f32, f64);
numbers!(true: i64, i128, usize);

impl Tensor {
    /// Every element, converted to `N`. Booleans are 0 and 1.
    pub fn to_vec<N: Number>(&self) -> Result<Vec<N>> {
        let mut out = room_for(self.len())?;
        macro_rules! read {
            ($rust:ty, $make:ident, $convert:expr) => {
                out.extend(self.view::<$rust>().iter().map(|&element| N::$make($convert(element))))
            };
        }
        let spare_bits = 8usize.saturating_sub(self.dtype().bits());
        match self.dtype() {
            DType::F64 => read!(f64, from_f64, f64::from),
            DType::F32 => read!(f32, from_f64, f64::from),
            DType::F16 => read!(f16, from_f64, f64::from),
            DType::BF16 => read!(bf16, from_f64, f64::from),
            DType::I64 => read!(i64, from_i128, i128::from),
            DType::I32 => read!(i32, from_i128, i128::from),
            DType::I16 => read!(i16, from_i128, i128::from),
            DType::I8 | DType::I4 | DType::I2 => {
                read!(i8, from_i128, |code: i8| i128::from(code << spare_bits >> spare_bits))
            }
            DType::U64 => read!(u64, from_i128, i128::from),
            DType::U32 => read!(u32, from_i128, i128::from),
            DType::U16 => read!(u16, from_i128, i128::from),
            DType::U8 | DType::U4 | DType::U2 => {
                read!(u8, from_i128, |code: u8| i128::from(code << spare_bits >> spare_bits))
            }
            DType::Bool => read!(u8, from_i128, |code: u8| i128::from(code != 0)),
            dtype if dtype.is_float() => read!(u8, from_f64, |code| minifloat::decode(dtype, code)),
            _ => bail!(Model, "expected real numbers, but got {}", self.ty()),
        }
        Ok(out)
    }

    /// A tensor of any real type from plain numbers. Floats round to the nearest, integers wrap.
    pub fn from_numbers<N: Number>(
        dtype: DType,
        shape: &[usize],
        values: impl IntoIterator<Item = N>,
    ) -> Result<Self> {
        let (needed, mut values) = (checked_len(shape)?, values.into_iter());
        macro_rules! write {
            ($rust:ty, $convert:expr) => {
                Self::build(dtype, shape, |out: &mut [$rust]| {
                    let written =
                        out.iter_mut().zip(&mut values).map(|(to, from)| *to = $convert(from)).count();
                    let fits = written == needed && values.next().is_none();
                    ensure!(fits, Shape, "the shape {shape:?} needs exactly {needed} values");
                    Ok(())
                })
            };
        }
        match dtype {
            DType::F64 => write!(f64, N::to_f64),
            DType::F32 => write!(f32, |value: N| value.to_f64() as f32),
            DType::F16 => write!(f16, |value: N| f16::from_f64(value.to_f64())),
            DType::BF16 => write!(bf16, |value: N| bf16::from_f64(value.to_f64())),
            DType::Bool => write!(u8, |value: N| u8::from(value.to_f64() != 0.0)),
            _ if dtype.is_float() => write!(u8, |value: N| minifloat::encode(dtype, value.to_f64(), true)),
            _ if dtype.is_integer() => match dtype.bits() {
                64 => write!(u64, |value: N| value.to_i128() as u64),
                32 => write!(u32, |value: N| value.to_i128() as u32),
                16 => write!(u16, |value: N| value.to_i128() as u16),
                bits => write!(u8, |value: N| value.to_i128() as u8 & (u8::MAX >> (8 - bits))),
            },
            _ => bail!(Model, "expected a real number type, but got {dtype}"),
        }
    }

    /// The same values in another real type.
    pub fn cast(&self, dtype: DType) -> Result<Self> {
        if dtype == self.dtype() {
            Ok(self.clone())
        } else if self.dtype().is_integer() && dtype.is_integer() {
            Self::from_numbers(dtype, self.shape(), self.to_vec::<i128>()?)
        } else if self.dtype() == DType::F32 {
            Self::from_numbers(dtype, self.shape(), self.view::<f32>().iter().copied())
        } else {
            Self::from_numbers(dtype, self.shape(), self.to_vec::<f64>()?)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn narrow_integers_wrap_and_keep_their_sign() -> Result<()> {
        let nibbles = Tensor::from_numbers(DType::I4, &[4], [-8i64, -1, 7, 8])?;
        assert_eq!(nibbles.bytes().as_ref(), [8, 15, 7, 8]);
        assert_eq!(nibbles.to_vec::<i64>()?, [-8, -1, 7, -8]);
        Ok(())
    }

    #[test]
    fn empty_and_oversized_tensors_do_not_panic() -> Result<()> {
        assert!(Tensor::from_bytes(DType::F64, &[0, 3], bytes::Bytes::new())?.to_vec::<f64>()?.is_empty());
        assert!(Tensor::zeros(DType::F32, &[0, usize::MAX, 2]).is_err());
        assert!(Tensor::from_numbers(DType::F32, &[2], [1.0f32]).is_err());
        Ok(())
    }
}
