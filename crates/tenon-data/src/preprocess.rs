//! How a picture becomes a model's input.

use std::fmt;
use std::path::Path;

use tenon_tensor::{DType, Result, Tensor, ensure, error};

use crate::Normalization;
use crate::augment::View;
use crate::names::named;
use crate::picture::{Fitted, Frame, Picture};

/// The longest side that a model's input may have.
const MAX_SIDE: usize = 16384;

/// The order of an input's axes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Layout {
    /// Batch, channels, height, width.
    #[default]
    Nchw,
    /// Batch, height, width, channels.
    Nhwc,
}

named!(Layout, "layout", Nchw = "NCHW", Nhwc = "NHWC");

/// How a picture of another shape is made to fit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Resize {
    /// Scale it until it covers the input, and take the centre.
    #[default]
    Crop,
    /// Scale it until it fits inside the input, and centre it on black.
    Pad,
    /// Scale each side by itself.
    Stretch,
}

named!(Resize, "way to resize", Crop = "crop", Pad = "pad", Stretch = "stretch");

/// Everything that turns a picture into a model's input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Preprocess {
    /// Height and width.
    pub size: (usize, usize),
    /// The order of the axes.
    pub layout: Layout,
    /// 1 for grey, or 3.
    pub channels: usize,
    /// The range of the values, and the order of the channels.
    pub normalization: Normalization,
    /// How a picture of another shape is made to fit.
    pub resize: Resize,
}

/// Reads `N` or `HxW` as a height and a width.
pub fn parse_size(text: &str) -> Result<(usize, usize)> {
    let (height, width) = text.split_once(['x', 'X', '×']).unwrap_or((text, text));
    let side = |side: &str| side.trim().parse().ok().filter(|side| (1..=MAX_SIDE).contains(side));
    side(height).zip(side(width)).ok_or_else(|| {
        error!(Input, "`{text}` is not a size"; "give N or HxW, such as 224 or 240x320, from 1 to {MAX_SIDE}")
    })
}

impl Preprocess {
    /// Three channels, channels first, cropped.
    pub fn new(size: (usize, usize), normalization: impl Into<Normalization>) -> Self {
        let normalization = normalization.into();
        Self { size, layout: Layout::Nchw, channels: 3, normalization, resize: Resize::Crop }
    }

    /// The shape of a batch of pictures.
    pub fn shape(&self, batch: usize) -> [usize; 4] {
        let (height, width) = self.size;
        match self.layout {
            Layout::Nchw => [batch, self.channels, height, width],
            Layout::Nhwc => [batch, height, width, self.channels],
        }
    }

    /// Reads one picture as a float32 batch of one.
    pub fn load(&self, path: &Path) -> Result<Tensor> {
        self.apply(&Picture::open(path)?)
    }

    /// The same for a picture that is decoded already.
    #[doc(hidden)]
    pub fn apply(&self, picture: &Picture) -> Result<Tensor> {
        self.check()?;
        self.batch(&[(&self.frame().fit(picture), View::default())])
    }

    pub(crate) fn check(&self) -> Result<()> {
        let ((height, width), channels) = (self.size, self.channels);
        ensure!(
            [height, width].iter().all(|side| (1..=MAX_SIDE).contains(side)),
            Input, "pictures can't be resized to {height}x{width}"; "give a size from 1 to {MAX_SIDE}"
        );
        ensure!(
            matches!(channels, 1 | 3),
            Input, "pictures have 1 or 3 channels, not {channels}"; "give other data as arrays in an .npz file"
        );
        self.normalization.check()
    }

    pub(crate) fn frame(&self) -> Frame {
        Frame { height: self.size.0, width: self.size.1, grey: self.channels == 1, resize: self.resize }
    }

    /// Stacks a view of each picture.
    pub(crate) fn batch(&self, pictures: &[(&Fitted, View)]) -> Result<Tensor> {
        let (means, deviations) = self.normalization.for_channels(self.channels);
        let table = |(mean, std): (&f32, f32)| std::array::from_fn(|level| (level as f32 - mean) / std);
        let tables: Vec<[f32; 256]> = means.iter().zip(deviations).map(table).collect();
        Tensor::build(DType::F32, &self.shape(pictures.len()), |out: &mut [f32]| {
            let samples = out.chunks_exact_mut(self.channels * self.size.0 * self.size.1);
            samples.zip(pictures).for_each(|(out, (fitted, view))| self.write(fitted, *view, &tables, out));
            Ok(())
        })
    }

    fn write(&self, fitted: &Fitted, view: View, tables: &[[f32; 256]], out: &mut [f32]) {
        let ((height, width), picture) = (self.size, &fitted.picture);
        let (rows, mut columns) = view.sources(fitted, self.size);
        columns.iter_mut().for_each(|column| *column *= picture.channels);
        for (y, &row) in rows.iter().enumerate() {
            for (channel, table) in tables.iter().enumerate() {
                let colour = if self.normalization.bgr { 2 - channel } else { channel };
                let levels = &picture.row(row)[colour.min(picture.channels - 1)..];
                let put = |(to, &column): (&mut f32, &usize)| *to = table[usize::from(levels[column])];
                match self.layout {
                    Layout::Nchw => {
                        out[(channel * height + y) * width..].iter_mut().zip(&columns).for_each(put)
                    }
                    Layout::Nhwc => {
                        let line = out[y * width * self.channels + channel..].iter_mut();
                        line.step_by(self.channels).zip(&columns).for_each(put);
                    }
                }
            }
        }
    }
}

/// One line for a plan, as in `96x96 (crop), imagenet`.
impl fmt::Display for Preprocess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let grey = if self.channels == 1 { " grey" } else { "" };
        write!(f, "{}x{}{grey} ({}), {}", self.size.0, self.size.1, self.resize, self.normalization)
    }
}
