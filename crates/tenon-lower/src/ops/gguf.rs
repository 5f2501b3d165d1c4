//! GGUF's block formats, other than those that index a large codebook (IQ1, IQ2 and IQ3).

use tenon_tensor::{DType, f16, minifloat};

/// A name, the elements and the bytes in a block, and one element of a block.
type Format = (&'static str, usize, usize, fn(&[u8], usize) -> f32);

pub(super) const FORMATS: &[Format] = &[
    ("q1_0", 128, 18, |b, at| half(b, 0) * (2.0 * code(&b[2..], 1, 1, at) - 1.0)),
    ("q2_0", 64, 18, |b, at| half(b, 0) * (code(&b[2..], 2, 1, at) - 1.0)),
    ("q4_0", 32, 18, |b, at| half(b, 0) * (code(&b[2..], 4, 16, at) - 8.0)),
    ("q4_1", 32, 20, |b, at| half(b, 0) * code(&b[4..], 4, 16, at) + half(b, 2)),
    ("q5_0", 32, 22, |b, at| half(b, 0) * (five_bits(&b[2..], at) - 16.0)),
    ("q5_1", 32, 24, |b, at| half(b, 0) * five_bits(&b[4..], at) + half(b, 2)),
    ("q8_0", 32, 34, |b, at| half(b, 0) * signed(b[2 + at])),
    ("q8_1", 32, 36, |b, at| half(b, 0) * signed(b[4 + at])),
    ("q2_k", 256, 84, |b, at| {
        let [scale, least] = [0, 16].map(|plane| code(b, 4, 16, plane + at / 16));
        half(b, 80) * scale * code(&b[16..], 2, 32, at) - half(b, 82) * least
    }),
    ("q3_k", 256, 110, |b, at| {
        let scale = code(&b[96..], 4, 8, at / 16) + 16.0 * code(&b[104..], 2, 4, at / 16) - 32.0;
        half(b, 108) * scale * (code(&b[32..], 2, 32, at) + 4.0 * code(b, 1, 32, at) - 4.0)
    }),
    ("q4_k", 256, 144, |b, at| with_six_bit_scales(b, at, code(&b[16..], 4, 32, at))),
    ("q5_k", 256, 176, |b, at| {
        with_six_bit_scales(b, at, code(&b[48..], 4, 32, at) + 16.0 * code(&b[16..], 1, 32, at))
    }),
    ("q6_k", 256, 210, |b, at| {
        half(b, 208)
            * signed(b[192 + at / 16])
            * (code(b, 4, 64, at) + 16.0 * code(&b[128..], 2, 32, at) - 32.0)
    }),
    ("q8_k", 256, 292, |b, at| f32::from_le_bytes([b[0], b[1], b[2], b[3]]) * signed(b[4 + at])),
    ("iq4_nl", 32, 18, |b, at| half(b, 0) * uneven_level(&b[2..], at)),
    ("iq4_xs", 256, 136, |b, at| {
        let scale = code(&b[4..], 4, 1, at / 32) + 16.0 * code(&b[2..], 2, 1, at / 32) - 32.0;
        half(b, 0) * scale * uneven_level(&b[8..], at)
    }),
    ("tq1_0", 256, 54, |b, at| half(b, 52) * (trit(b, at) - 1.0)),
    ("tq2_0", 256, 66, |b, at| half(b, 64) * (code(b, 2, 32, at) - 1.0)),
    ("mxfp4", 32, 17, |b, at| (2f64.powi(i32::from(b[0]) - 127) * four_bit_float(&b[1..], 16, at)) as f32),
    ("nvfp4", 64, 36, |b, at| {
        // The sign is ignored, and NaN's code stands for zero unless that bit is set.
        let scale = match b[at / 16] {
            0x7f => 0.0,
            0xff => 480.0,
            scale => minifloat::decode(DType::F8E4M3FN, scale & 0x7f),
        };
        (scale * four_bit_float(&b[4..], 8, at)) as f32
    }),
];

fn half(block: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([block[at], block[at + 1]]).into()
}

fn signed(byte: u8) -> f32 {
    byte.cast_signed().into()
}

/// A code of `bits`. Each `run` of bytes holds its first codes in its low bits, the next ones above them, and so on.
fn code(bytes: &[u8], bits: usize, run: usize, at: usize) -> f32 {
    let planes = 8 / bits;
    (bytes[at / (run * planes) * run + at % run] >> (at / run % planes * bits) & ((1 << bits) - 1)).into()
}

/// Four bytes of high bits come before the low ones.
fn five_bits(bytes: &[u8], at: usize) -> f32 {
    code(&bytes[4..], 4, 16, at) + 16.0 * code(bytes, 1, 1, at)
}

fn with_six_bit_scales(block: &[u8], at: usize, code: f32) -> f32 {
    let [scale, least] = [0, 4].map(|shift| match at / 32 {
        run @ ..4 => block[4 + shift + run] & 63,
        run => (block[8 + run] >> shift & 15) | (block[shift + run] >> 6) << 4,
    });
    half(block, 0) * f32::from(scale) * code - half(block, 2) * f32::from(least)
}

fn uneven_level(bytes: &[u8], at: usize) -> f32 {
    const LEVELS: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
    LEVELS[code(bytes, 4, 16, at) as usize].into()
}

fn four_bit_float(bytes: &[u8], run: usize, at: usize) -> f64 {
    // Adding zero makes a negative zero positive.
    minifloat::decode(DType::F4E2M1, code(bytes, 4, run, at) as u8) + 0.0
}

/// A byte is a fraction of 256, whose first five digits in base 3 are codes.
fn trit(block: &[u8], at: usize) -> f32 {
    let (start, run) = match at {
        ..160 => (0, 32),
        160..240 => (32, 16),
        _ => (48, 4),
    };
    let at = at - 5 * start;
    ((u16::from(block[start + at % run].wrapping_mul(3u8.pow((at / run) as u32))) * 3) >> 8).into()
}
