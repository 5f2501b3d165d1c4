//! Reading pictures between their pixels, with gradients for the pictures and for the positions.

use tenon_program::Value;
use tenon_program::ops::{Binary, Unary};
use tenon_tensor::{DType, Result, ensure};

use super::resize::cubic_pieces;

/// How the pixels around a position are blended.
#[derive(Clone, Copy)]
pub(super) enum Blend {
    Nearest,
    Linear,
    Cubic,
}

/// What lies beyond a picture.
#[derive(Clone, Copy)]
pub(super) enum Beyond {
    Zeros,
    Edge,
    /// Its mirror image, about a line this far outside the centres of the outer pixels.
    Mirror(f64),
}

/// Pixels, and the weight that each has in a sample.
#[derive(Clone, Copy)]
struct Tap<'g> {
    index: Value<'g>,
    weight: Value<'g>,
}

/// Reads `[pictures, spatial.., channels]`.
pub(super) struct Sampler<'g> {
    pub(super) pictures: Value<'g>,
    pub(super) blend: Blend,
    pub(super) beyond: Beyond,
}

impl<'g> Sampler<'g> {
    /// The samples at `positions`, which has a value for each spatial axis, of the pictures numbered `which`.
    ///
    /// All of these broadcast together, and the channels follow their shape.
    pub(super) fn sample(&self, which: Value<'g>, positions: &[Value<'g>]) -> Result<Value<'g>> {
        self.combine(which, positions, Binary::Add)
    }

    /// As [`sample`](Self::sample), with `op` between the weighted pixels.
    pub(super) fn combine(&self, which: Value<'g>, positions: &[Value<'g>], op: Binary) -> Result<Value<'g>> {
        let shape = self.pictures.shape();
        ensure!(
            positions.len() <= 6,
            Unsupported,
            "it samples along {} axes; the limit is 6",
            positions.len()
        );
        let (pixels, channels) = (shape[..shape.len() - 1].iter().product(), shape[shape.len() - 1]);
        // Indices are worked out in floats, which have the fast kernels, as far as those count exactly.
        let exact = if pixels <= 1 << f32::MANTISSA_DIGITS { DType::F32 } else { DType::F64 };
        let weight = which.builder().full(self.pictures.dtype(), &[], 1.0)?;
        let mut corners = vec![Tap { index: which.cast(exact)?, weight }];
        for (&position, &size) in positions.iter().zip(&shape[1..]) {
            ensure!(size > 0, Shape, "its input is empty, so there is nothing to sample");
            let taps = self.taps(position, size as f64)?;
            let pairs = corners.iter().flat_map(|corner| taps.iter().map(move |tap| (corner, tap)));
            let joined = pairs.map(|(corner, tap)| {
                let index = corner.index.mul(size as f64)?.add(tap.index.cast(exact)?)?;
                Ok(Tap { index, weight: tap.weight.cast(weight.dtype())?.mul(corner.weight)? })
            });
            corners = joined.collect::<Result<_>>()?;
        }
        let rows = self.pictures.reshape(&[pixels, channels])?;
        let term = |tap: &Tap<'g>| rows.take(0, tap.index)?.mul(tap.weight.unsqueeze(tap.weight.rank())?);
        corners[1..].iter().try_fold(term(&corners[0])?, |all, tap| all.binary(op, term(tap)?))
    }

    fn taps(&self, position: Value<'g>, size: f64) -> Result<Vec<Tap<'g>>> {
        let below = position.unary(Unary::Floor)?;
        let past = position.sub(below)?;
        let (first, weights) = match self.blend {
            Blend::Nearest => {
                (position.unary(Unary::Round)?, vec![past.builder().full(past.dtype(), &[], 1.0)?])
            }
            Blend::Linear => (below, vec![past.sub_from(1.0)?, past]),
            Blend::Cubic => {
                let [near, far] = cubic_pieces(-0.75);
                let distances = [past.add(1.0)?, past, past.sub_from(1.0)?, past.sub_from(2.0)?];
                let weights = distances.into_iter().zip([far, near, near, far]);
                let weights =
                    weights.map(|(t, [a, b, c, d])| t.mul(a)?.add(b)?.mul(t)?.add(c)?.mul(t)?.add(d));
                (below.sub(1.0)?, weights.collect::<Result<_>>()?)
            }
        };
        let taps = weights.into_iter().enumerate();
        taps.map(|(step, weight)| self.within(Tap { index: first.add(step as f64)?, weight }, size)).collect()
    }

    /// A tap inside the picture that stands for one anywhere.
    fn within(&self, Tap { index, weight }: Tap<'g>, size: f64) -> Result<Tap<'g>> {
        let clamped = index.clamp(0.0, size - 1.0)?;
        Ok(match self.beyond {
            Beyond::Zeros => Tap { index: clamped, weight: weight.where_(clamped.equal(index)?, 0.0)? },
            Beyond::Mirror(margin) if size > 1.0 => {
                let span = size - 1.0 + 2.0 * margin;
                let folded = index.add(margin)?.abs()?.binary(Binary::Rem, 2.0 * span)?.sub(span)?.abs()?;
                Tap { index: folded.sub_from(span - margin)?.clamp(0.0, size - 1.0)?, weight }
            }
            _ => Tap { index: clamped, weight },
        })
    }
}

/// `x` in a type that is fine enough for positions.
pub(super) fn precise(x: Value<'_>) -> Result<Value<'_>> {
    x.cast(if x.dtype() == DType::F64 { DType::F64 } else { DType::F32 })
}
