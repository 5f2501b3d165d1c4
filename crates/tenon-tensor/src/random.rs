//! Random numbers that stay the same on every machine and in every release.

const GOLDEN_GAMMA: u64 = 0x9E37_79B9_7F4A_7C15;

/// A SplitMix64 stream. It is counter-based, so any draw can be had without those before it.
#[derive(Clone, Debug)]
pub struct Rng(u64);

impl Rng {
    /// The stream for a tuple such as (seed, epoch, sample).
    pub fn new(keys: &[u64]) -> Self {
        Self(keys.iter().fold(0, |state, &key| Self(state ^ key).bits()))
    }

    /// The stream as it will be after `draws` calls of [`bits`](Self::bits).
    #[inline]
    pub fn skip(&self, draws: u64) -> Self {
        Self(self.0.wrapping_add(draws.wrapping_mul(GOLDEN_GAMMA)))
    }

    /// 64 random bits.
    #[inline]
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(GOLDEN_GAMMA);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
        z ^ (z >> 31)
    }

    /// Uniform in `[0, 1)`, with 24 bits so that it stays below 1 as an `f32`.
    #[inline]
    pub fn uniform(&mut self) -> f64 {
        f64::from((self.bits() >> 40) as u32) / f64::from(1 << 24)
    }

    /// Normal, with mean 0 and deviation 1.
    pub fn normal(&mut self) -> f64 {
        (-2.0 * (1.0 - self.uniform()).ln()).sqrt() * (std::f64::consts::TAU * self.uniform()).cos()
    }

    /// Uniform in `0..bound`.
    pub fn below(&mut self, bound: usize) -> usize {
        ((u128::from(self.bits()) * bound as u128) >> 64) as usize
    }

    /// Puts `items` in a uniformly random order.
    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last + 1));
        }
    }
}
