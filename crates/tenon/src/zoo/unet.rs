//! A light U-Net decoder, for any encoder that halves its maps and rounds up.

use tenon_tensor::{Result, Tensor};

use crate::nn::{self, Attribute, BatchNorm, Conv, Init, Interpolation, Symbol};

/// What the names of its weights begin with.
pub(super) const SCOPE: &str = "decoder.";

/// From the smallest scale to the picture's.
const FILTERS: [usize; 5] = [128, 64, 32, 16, 16];

/// An object and its background, until the head is replaced.
const CLASSES: usize = 2;

/// Scores for each pixel, from the encoder's last maps and its `earlier` ones, of which the first is the picture.
pub(super) fn decode(mut x: Symbol, earlier: &[Symbol]) -> Result<Symbol> {
    for (stage, (skip, filters)) in earlier.iter().rev().zip(FILTERS).enumerate() {
        let joined = nn::concat(&[&enlarged(&x, skip)?, skip], 1)?;
        x = Conv::new(filters, &[3]).bias(false).named(&format!("{SCOPE}{stage}.conv")).call(&joined)?;
        x = BatchNorm::default().named(&format!("{SCOPE}{stage}.bn")).call(&x)?.relu()?;
    }
    Conv::new(CLASSES, &[1]).init(Init::GlorotUniform).named(&format!("{SCOPE}head")).call(&x)
}

/// `x` doubled, less the row and the column that halving an odd side of `like` added.
fn enlarged(x: &Symbol, like: &Symbol) -> Result<Symbol> {
    let doubled = x.upsample(&[2], Interpolation::Nearest)?;
    let pair = |values: [i64; 2]| Symbol::constant(&Tensor::new(&[2], &values)?);
    let sides = nn::op("Shape", &[Some(like)], &[("start", Attribute::Int(2))], 1, None)?.swap_remove(0);
    let inputs = [&doubled, &pair([0, 0])?, &sides, &pair([2, 3])?];
    Ok(nn::op("Slice", &inputs.map(Some), &[], 1, None)?.swap_remove(0))
}
