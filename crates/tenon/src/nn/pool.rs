//! Making `[batch, channels, spatial..]` smaller and larger.

use tenon_tensor::{DType, Result, Tensor, ensure};

use super::conv::{Window, per_axis};
use super::fragment::{Local, function};
use super::{Padding, Symbol};

const LAYOUT: &str = "[batch, channels, height, width]";

/// How [`Symbol::upsample`] fills the gaps.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Interpolation {
    /// It repeats each pixel.
    Nearest,
    /// It blends the nearest pixels, whose centres lie half a pixel from the edges.
    Linear,
}

/// Pools and upsampling. One number stands for all spatial axes.
impl Symbol {
    /// The largest of each window.
    pub fn max_pool(&self, kernel: &[usize], stride: &[usize], padding: impl Into<Padding>) -> Result<Self> {
        self.pool("MaxPool", kernel, stride, &padding.into())
    }

    /// The mean of each window, without its padding.
    pub fn average_pool(
        &self,
        kernel: &[usize],
        stride: &[usize],
        padding: impl Into<Padding>,
    ) -> Result<Self> {
        self.pool("AveragePool", kernel, stride, &padding.into())
    }

    fn pool(&self, op: &str, kernel: &[usize], stride: &[usize], padding: &Padding) -> Result<Self> {
        function(op, |f| {
            let x = f.floats(self, 3, LAYOUT)?;
            Ok(f.node(op, &[x], Window::new(self, kernel, stride, &[1])?.attributes(self, padding, false)?))
        })
    }

    /// The largest of each channel, as `[batch, channels]`.
    pub fn global_max_pool(&self) -> Result<Self> {
        self.global_pool("GlobalMaxPool")
    }

    /// The mean of each channel, as `[batch, channels]`.
    pub fn global_average_pool(&self) -> Result<Self> {
        self.global_pool("GlobalAveragePool")
    }

    fn global_pool(&self, op: &str) -> Result<Self> {
        function(op, |f| Ok(f.op("Flatten", &[f.op(op, &[f.floats(self, 3, LAYOUT)?])])))
    }

    /// Enlarges each spatial axis by a whole factor.
    pub fn upsample(&self, factor: &[usize], interpolation: Interpolation) -> Result<Self> {
        function("Upsample", |f| {
            let x = f.floats(self, 3, LAYOUT)?;
            ensure!(!factor.contains(&0), Input, "its factor must be at least 1");
            let scales = Tensor::from_numbers(
                DType::F32,
                &[self.rank()],
                [1, 1].into_iter().chain(per_axis("factor", factor, self)?),
            )?;
            let mode = if interpolation == Interpolation::Nearest { "nearest" } else { "linear" };
            Ok(f.node("Resize", &[x, Local::ABSENT, f.constant(&scales)], [("mode", mode.into())]))
        })
    }
}
