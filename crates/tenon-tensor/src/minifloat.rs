//! The floating-point formats of eight bits and fewer, as ONNX defines them.

use crate::DType;

/// How a format spends its highest codes.
#[derive(Clone, Copy, PartialEq)]
enum Specials {
    /// The top exponent holds infinity and NaNs.
    Ieee,
    /// Only the all-ones code is NaN.
    TopIsNan,
    /// Negative zero's code is the one NaN.
    NegativeZeroIsNan,
    /// Every code is a number.
    None,
}

/// A format with a sign, an exponent and a mantissa.
#[derive(Clone, Copy)]
struct Format {
    bits: u32,
    mantissa: u32,
    bias: i32,
    specials: Specials,
}

impl Format {
    fn of(dtype: DType) -> Option<Self> {
        let (mantissa, bias, specials) = match dtype {
            DType::F8E4M3FN => (3, 7, Specials::TopIsNan),
            DType::F8E4M3FNUZ => (3, 8, Specials::NegativeZeroIsNan),
            DType::F8E5M2 => (2, 15, Specials::Ieee),
            DType::F8E5M2FNUZ => (2, 16, Specials::NegativeZeroIsNan),
            DType::F6E2M3 => (3, 1, Specials::None),
            DType::F6E3M2 => (2, 3, Specials::None),
            DType::F4E2M1 => (1, 1, Specials::None),
            _ => return None,
        };
        Some(Self { bits: dtype.bits() as u32, mantissa, bias, specials })
    }

    fn sign_bit(self) -> u8 {
        1 << (self.bits - 1)
    }

    /// The code of the greatest finite value.
    fn greatest(self) -> u8 {
        let top = self.sign_bit() - 1;
        match self.specials {
            Specials::Ieee => top - (1 << self.mantissa),
            Specials::TopIsNan => top - 1,
            Specials::NegativeZeroIsNan | Specials::None => top,
        }
    }

    fn decode(self, code: u8) -> f64 {
        let (negative, magnitude) = (code & self.sign_bit() != 0, code & (self.sign_bit() - 1));
        let value = if self.specials == Specials::Ieee && magnitude == self.greatest() + 1 {
            f64::INFINITY
        } else if magnitude > self.greatest()
            || (self.specials == Specials::NegativeZeroIsNan && negative && magnitude == 0)
        {
            f64::NAN
        } else {
            let exponent = i32::from(magnitude >> self.mantissa);
            let fraction = f64::from(magnitude & ((1 << self.mantissa) - 1)) / f64::from(1 << self.mantissa);
            (fraction + f64::from(exponent.min(1))) * 2f64.powi(exponent.max(1) - self.bias)
        };
        if negative { -value } else { value }
    }

    fn encode(self, value: f64, saturate: bool) -> u8 {
        let sign = if value.is_sign_negative() { self.sign_bit() } else { 0 };
        let nan = match self.specials {
            Specials::Ieee => sign | (self.greatest() + 3),
            Specials::TopIsNan => sign | (self.greatest() + 1),
            Specials::NegativeZeroIsNan => self.sign_bit(),
            Specials::None => sign ^ self.sign_bit(),
        };
        if value.is_nan() {
            return nan;
        }
        // Codes rise by one for each step of the mantissa, also across a power of two.
        let exponent = (((value.abs().to_bits() >> 52) as i32) - 1023).clamp(1 - self.bias, 100);
        let steps = (value.abs() * 2f64.powi(self.mantissa as i32 - exponent)).round_ties_even();
        let code = steps + f64::from((exponent + self.bias - 1) << self.mantissa);
        match self.specials {
            Specials::NegativeZeroIsNan if code == 0.0 => 0,
            _ if code <= f64::from(self.greatest()) => sign | code as u8,
            _ if saturate || self.specials == Specials::None => sign | self.greatest(),
            Specials::Ieee => sign | (self.greatest() + 1),
            _ => nan,
        }
    }
}

/// The value of `code` in a float type of at most eight bits.
pub fn decode(dtype: DType, code: u8) -> f64 {
    match Format::of(dtype) {
        Some(format) => format.decode(code),
        None if code == u8::MAX => f64::NAN,
        None => 2f64.powi(i32::from(code) - 127),
    }
}

/// The code nearest to `value`, ties to even; `float8_e8m0fnu` rounds up, as ONNX's Cast does.
///
/// With `saturate`, what is out of range becomes the greatest finite value, not infinity or NaN.
pub fn encode(dtype: DType, value: f64, saturate: bool) -> u8 {
    if let Some(format) = Format::of(dtype) {
        return format.encode(value, saturate);
    }
    let code = value.abs().log2().ceil() + 127.0;
    if value.is_nan() || (!saturate && !(0.0..=254.0).contains(&code)) {
        u8::MAX
    } else {
        code.clamp(0.0, 254.0) as u8
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn greatest_values_match_the_standard_and_every_code_round_trips() {
        let greatest = [
            (DType::F8E4M3FN, 448.0),
            (DType::F8E4M3FNUZ, 240.0),
            (DType::F8E5M2, 57344.0),
            (DType::F8E5M2FNUZ, 57344.0),
            (DType::F6E2M3, 7.5),
            (DType::F6E3M2, 28.0),
            (DType::F4E2M1, 6.0),
            (DType::F8E8M0, 2f64.powi(127)),
        ];
        for (dtype, expected) in greatest {
            assert_eq!(decode(dtype, encode(dtype, 1e60, true)), expected, "{dtype}");
            for code in 0..=u8::MAX >> (8 - dtype.bits()) {
                let value = decode(dtype, code);
                assert!(value.is_nan() || encode(dtype, value, false) == code, "{dtype} {code}");
            }
        }
    }
}
