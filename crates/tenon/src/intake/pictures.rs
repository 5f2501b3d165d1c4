//! How pictures become a model's input: by the options, else by its metadata, else by a guess.

use tenon_data::{Dataset, Layout, Normalization, Preprocess, Preset, Resize};
use tenon_model::{Dim, Model, ValueType};
use tenon_tensor::{DType, Result, bail, ensure, error};

use super::{guess, size};
use crate::event::{Event, Watch};
use crate::feeds::quoted;
use crate::task::Meaning;

/// Unless a size is named, masks are brought down to this longer side, and to a multiple of what encoders divide by.
const MAX_MASK_SIDE: usize = 320;
const STRIDE: usize = 32;

/// How pictures are prepared. What is given overrides the model's metadata; with neither, Tenon guesses from
/// the model, and says what it assumes.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct ImageOptions {
    /// Height and width.
    pub size: Option<(usize, usize)>,
    /// A common range of values.
    pub preset: Option<Preset>,
    /// What is subtracted, as for [`Normalization::custom`].
    pub mean: Option<Vec<f32>>,
    /// What the difference is divided by.
    pub std: Option<Vec<f32>>,
    /// Whether blue comes first.
    pub bgr: bool,
    /// How a picture of another shape is made to fit.
    pub resize: Option<Resize>,
}

impl ImageOptions {
    /// How `model`'s pictures are prepared under these options, for a [`Loader`](crate::data::Loader).
    pub fn for_model(
        &self,
        model: &crate::Model,
        mut watch: impl FnMut(Event<'_>) -> Result<()>,
    ) -> Result<Preprocess> {
        resolve(&model.0, self, false, &mut watch).map(|(_, preprocess)| preprocess)
    }

    /// For a model that has yet to learn masks: all of each picture, at about the masks' own size if it takes that.
    pub(super) fn for_masks(&self, model: &Model, data: &Dataset, watch: Watch) -> Result<Self> {
        if Meaning::of(model)?.legend.is_some() {
            return Ok(self.clone());
        }
        let whole = Self { resize: self.resize.or(Some(Resize::Stretch)), ..self.clone() };
        let is_free = Geometry::of(model, None).is_ok_and(|own| own.height.or(own.width).is_none());
        let Some((height, width)) = data.mask_size().filter(|_| is_free && self.size.is_none()) else {
            return Ok(whole);
        };
        let scale = (MAX_MASK_SIDE as f64 / height.max(width) as f64).min(1.0);
        let [height, width] = [height, width]
            .map(|side| ((side as f64 * scale / STRIDE as f64).round() as usize).max(1) * STRIDE);
        let sized = Self { size: Some((height, width)), ..whole.clone() };
        if resolve(model, &sized, false, &mut |_| Ok(())).is_err() {
            return Ok(whole);
        }
        watch(Event::Note(&format!(
            "going by the masks, pictures are taken at {height}x{width} (`--size` changes it)"
        )))?;
        Ok(sized)
    }

    fn normalization(&self) -> Result<Option<Normalization>> {
        let (mean, std) = (self.mean.as_deref(), self.std.as_deref());
        if mean.or(std).is_none() {
            return Ok(self.preset.map(Normalization::from));
        }
        ensure!(self.preset.is_none(), Input, "both a preset and a mean or deviation are given"; "leave one out");
        Normalization::custom(mean, std, self.bgr).map(Some)
    }
}

/// What a model's input says of the pictures that it takes.
pub(super) struct Geometry {
    pub(super) name: String,
    pub(super) dtype: DType,
    pub(super) layout: Layout,
    pub(super) channels: usize,
    pub(super) height: Option<usize>,
    pub(super) width: Option<usize>,
    /// The declared axes, with the position of the height among them if it has its own.
    pub(super) axes: Option<(Vec<Dim>, usize)>,
}

impl Geometry {
    fn of(model: &Model, stored: Option<&Preprocess>) -> Result<Self> {
        const ARRAYS: &str = "give the data as arrays, in an .npz file";
        let inputs = model.inputs();
        let [input] = inputs[..] else {
            let names = quoted(inputs.iter().map(|input| &*input.name));
            bail!(Input, "pictures fill one input, but the model has {}: {names}", inputs.len(); "{ARRAYS}");
        };
        let refusal =
            || error!(Input, "the input `{}` is {}, which is no picture", input.name, input.ty(); "{ARRAYS}");
        let ValueType::Tensor { dtype, shape } = input.ty() else { return Err(refusal()) };
        let dims = shape.unwrap_or_else(|| vec![Dim::Unknown; 4]);
        let sizes: Vec<_> =
            dims.iter().map(|dim| if let Dim::Fixed(size) = dim { Some(*size) } else { None }).collect();
        let (usual, colours) = stored.map_or((Layout::Nchw, 3), |stored| (stored.layout, stored.channels));
        let (layout, channels, height, width, at) = match sizes[..] {
            [_, Some(channels @ (1 | 3)), height, width] => (Layout::Nchw, channels, height, width, Some(2)),
            [_, height, width, Some(channels @ (1 | 3))] => (Layout::Nhwc, channels, height, width, Some(1)),
            [_, height, width, None] if usual == Layout::Nhwc => (usual, colours, height, width, Some(1)),
            [_, None, height, width] => (Layout::Nchw, colours, height, width, Some(2)),
            [_, height @ Some(4..), width @ Some(4..)] => (Layout::Nchw, 1, height, width, Some(1)),
            [_, Some(len @ 16..)] if len.isqrt().pow(2) == len => {
                (Layout::Nchw, 1, Some(len.isqrt()), Some(len.isqrt()), None)
            }
            _ => return Err(refusal()),
        };
        if !dtype.is_float() && !matches!(dtype, DType::U8 | DType::I8) {
            return Err(refusal());
        }
        Ok(Self {
            name: input.name.clone(),
            dtype,
            layout,
            channels,
            height,
            width,
            axes: at.map(|at| (dims, at)),
        })
    }

    /// An input of integers can hold only whole levels.
    fn check(&self, normalization: &Normalization) -> Result<()> {
        let Some((least, _)) = self.dtype.integer_range() else { return Ok(()) };
        let fix = if least == 0 { "--preprocess raw" } else { "--mean 128" };
        ensure!(
            normalization.std == [1.0; 3] && normalization.mean == [-least as f32; 3],
            Input, "the input `{}` is {}, which can't hold pixels prepared as `{normalization}`", self.name, self.dtype; "use `{fix}`"
        );
        Ok(())
    }
}

/// The preprocessing, and the model that declares its size.
pub(super) fn resolve(
    model: &Model,
    options: &ImageOptions,
    is_classifier: bool,
    watch: Watch,
) -> Result<(Model, Preprocess)> {
    let stored = Preprocess::from_metadata(|key| model.metadata(key))?;
    let geometry = Geometry::of(model, stored.as_ref())?;
    let known = options.normalization()?.or(stored.map(|stored| stored.normalization));
    let (normalization, reason) = match known {
        Some(known) => (known, None),
        None => {
            let (guessed, reason) = guess::normalization(model, &geometry);
            (guessed, Some(reason))
        }
    };
    let normalization = normalization.with_bgr(options.bgr || normalization.bgr);
    geometry.check(&normalization)?;
    let resize = options.resize.or(stored.map(|stored| stored.resize)).unwrap_or_default();
    let Geometry { layout, channels, .. } = geometry;
    let mut preprocess = Preprocess { size: (0, 0), layout, channels, normalization, resize };

    let sizer = size::Sizer { model, geometry: &geometry, preprocess, is_classifier };
    let declared = geometry.height.zip(geometry.width);
    preprocess.size = match options.size.or(declared).or(stored.map(|stored| stored.size)) {
        Some(size) => size,
        None => {
            let (height, width) = sizer.usual();
            watch(Event::Note(&format!(
                "the model leaves its picture size free; assuming {height}x{width} (`--size` changes it)"
            )))?;
            (height, width)
        }
    };
    let sized = sizer.at(preprocess.size)?;
    if let Some(reason) = reason {
        watch(Event::Note(&format!(
            "the model doesn't store its preprocessing; assuming `{normalization}`, {reason} (`--preprocess` changes it)"
        )))?;
    }
    Ok((sized, preprocess))
}
