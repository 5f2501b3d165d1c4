//! Element types.

use std::fmt;

use half::{bf16, f16};

macro_rules! dtypes {
    ($($variant:ident = $code:literal, $name:literal, $bits:literal;)+) => {
        /// The type of a tensor's elements. Types narrower than a byte take a whole byte in memory.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = $name] $variant,)+
        }

        impl DType {
            /// Every type.
            pub const ALL: &[DType] = &[$(Self::$variant),+];

            /// Its number in ONNX's `TensorProto.DataType`.
            pub fn onnx_code(self) -> i32 {
                match self { $(Self::$variant => $code,)+ }
            }

            /// Its name in NumPy or `ml_dtypes`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)+ }
            }

            /// The bits that one element takes in a file; zero for strings.
            pub fn bits(self) -> usize {
                match self { $(Self::$variant => $bits,)+ }
            }
        }
    };
}

dtypes! {
    F32 = 1, "float32", 32;
    U8 = 2, "uint8", 8;
    I8 = 3, "int8", 8;
    U16 = 4, "uint16", 16;
    I16 = 5, "int16", 16;
    I32 = 6, "int32", 32;
    I64 = 7, "int64", 64;
    String = 8, "string", 0;
    Bool = 9, "bool", 8;
    F16 = 10, "float16", 16;
    F64 = 11, "float64", 64;
    U32 = 12, "uint32", 32;
    U64 = 13, "uint64", 64;
    Complex64 = 14, "complex64", 64;
    Complex128 = 15, "complex128", 128;
    BF16 = 16, "bfloat16", 16;
    F8E4M3FN = 17, "float8_e4m3fn", 8;
    F8E4M3FNUZ = 18, "float8_e4m3fnuz", 8;
    F8E5M2 = 19, "float8_e5m2", 8;
    F8E5M2FNUZ = 20, "float8_e5m2fnuz", 8;
    U4 = 21, "uint4", 4;
    I4 = 22, "int4", 4;
    F4E2M1 = 23, "float4_e2m1fn", 4;
    F8E8M0 = 24, "float8_e8m0fnu", 8;
    U2 = 25, "uint2", 2;
    I2 = 26, "int2", 2;
    F6E2M3 = 27, "float6_e2m3fn", 6;
    F6E3M2 = 28, "float6_e3m2fn", 6;
}

impl DType {
    /// The type with this number in ONNX's `TensorProto.DataType`.
    pub fn from_onnx_code(code: i64) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| i64::from(dtype.onnx_code()) == code)
    }

    /// The type with this [`name`](Self::name).
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|dtype| dtype.name() == name)
    }

    /// The bytes that one element takes in memory; zero for strings.
    pub fn size(self) -> usize {
        self.bits().div_ceil(8)
    }

    /// Whether it is a real floating-point type of any width.
    pub fn is_float(self) -> bool {
        !self.is_integer() && !matches!(self, Self::Bool | Self::String | Self::Complex64 | Self::Complex128)
    }

    /// Whether it is `float16` or `bfloat16`.
    pub fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }

    /// Whether it is a signed or unsigned integer type.
    pub fn is_integer(self) -> bool {
        self.integer_range().is_some()
    }

    /// The least and greatest value of an integer type.
    pub fn integer_range(self) -> Option<(i128, i128)> {
        use DType::*;
        match self {
            I2 | I4 | I8 | I16 | I32 | I64 => Some((-1 << (self.bits() - 1), (1 << (self.bits() - 1)) - 1)),
            U2 | U4 | U8 | U16 | U32 | U64 => Some((0, (1 << self.bits()) - 1)),
            _ => None,
        }
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A Rust type that a tensor's memory can be viewed as.
pub trait Element: bytemuck::Pod + Send + Sync {
    /// The matching element type.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($rust:ty => $variant:ident),+) => {
        $(impl Element for $rust { const DTYPE: DType = DType::$variant; })+
    };
}

elements!(f32 => F32, f64 => F64, f16 => F16, bf16 => BF16, i8 => I8, i16 => I16, i32 => I32, i64 => I64);
elements!(u8 => U8, u16 => U16, u32 => U32, u64 => U64);
