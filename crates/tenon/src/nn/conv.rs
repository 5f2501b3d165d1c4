//! Convolutions, on `[batch, channels, spatial..]`.

use std::sync::Arc;

use tenon_model::Attribute;
use tenon_tensor::{Result, TensorType, ensure};

use super::fragment::{call, signed};
use super::layer::{Layer, options};
use super::{Init, Symbol};

/// The zeros around a convolution's or a pool's input.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Padding {
    /// What makes the output `input / stride`, rounded up; an odd one goes at the end.
    Same,
    /// So many on both sides: one number for all axes, or one for each.
    Each(Vec<usize>),
}

impl From<usize> for Padding {
    fn from(amount: usize) -> Self {
        Self::Each(vec![amount])
    }
}

/// A window's attributes, with a number for each spatial axis.
pub(super) struct Window {
    pub(super) kernel: Vec<usize>,
    strides: Vec<usize>,
    dilations: Vec<usize>,
}

/// One number for all spatial axes of `x`, or one for each.
pub(super) fn per_axis(what: &str, values: &[usize], x: &Symbol) -> Result<Vec<usize>> {
    const LIMIT: usize = 1 << 24;
    let axes = x.rank() - 2;
    ensure!(values.len() == 1 || values.len() == axes, Shape, "its {what} is {values:?}, but its input is {x}"; "give one number, or {axes}");
    ensure!(values.iter().all(|&value| value < LIMIT), Input, "its {what} {values:?} is too large");
    Ok(values.iter().copied().cycle().take(axes).collect())
}

impl Window {
    pub(super) fn new(x: &Symbol, kernel: &[usize], stride: &[usize], dilation: &[usize]) -> Result<Self> {
        ensure!(
            ![kernel, stride, dilation].concat().contains(&0),
            Input,
            "its kernel, stride and dilation must be at least 1"
        );
        Ok(Self {
            kernel: per_axis("kernel", kernel, x)?,
            strides: per_axis("stride", stride, x)?,
            dilations: per_axis("dilation", dilation, x)?,
        })
    }

    fn extents(&self) -> impl Iterator<Item = usize> {
        self.kernel.iter().zip(&self.dilations).map(|(kernel, dilation)| (kernel - 1) * dilation + 1)
    }

    /// With [`Padding::Same`], a transposed window makes the output `input * stride`.
    pub(super) fn attributes(
        &self,
        x: &Symbol,
        padding: &Padding,
        is_transposed: bool,
    ) -> Result<Vec<(&'static str, Attribute)>> {
        let mut attributes =
            vec![("kernel_shape", signed(&self.kernel).into()), ("strides", signed(&self.strides).into())];
        if self.dilations.iter().any(|&dilation| dilation > 1) {
            attributes.push(("dilations", signed(&self.dilations).into()));
        }
        // What the last window of each axis covers of the input; at a free size, only a runtime can tell.
        let covered = self.strides.iter().enumerate().map(|(axis, &stride)| match stride {
            _ if is_transposed || stride == 1 => Some(stride),
            _ => x.fixed(axis + 2).ok().map(|size| (size - 1) % stride + 1),
        });
        let totals: Vec<_> = match (padding, covered.collect::<Option<Vec<_>>>()) {
            (Padding::Each(amounts), _) => {
                per_axis("padding", amounts, x)?.into_iter().map(|amount| 2 * amount).collect()
            }
            (Padding::Same, None) => {
                return Ok([attributes, vec![("auto_pad", "SAME_UPPER".into())]].concat());
            }
            (Padding::Same, Some(covered)) => {
                if is_transposed {
                    let short: Vec<_> = self
                        .extents()
                        .zip(&covered)
                        .map(|(extent, stride)| stride.saturating_sub(extent))
                        .collect();
                    attributes.push(("output_padding", signed(&short).into()));
                }
                self.extents().zip(covered).map(|(extent, covered)| extent.saturating_sub(covered)).collect()
            }
        };
        let pads: Vec<_> = totals
            .iter()
            .map(|total| total / 2)
            .chain(totals.iter().map(|total| total.div_ceil(2)))
            .collect();
        attributes.push(("pads", signed(&pads).into()));
        Ok(attributes)
    }
}

/// A convolution over as many axes as its input has. The weight is laid out as ONNX's and PyTorch's.
#[derive(Clone)]
pub struct Conv {
    layer: Arc<Layer>,
    filters: usize,
    kernel: Vec<usize>,
    stride: Vec<usize>,
    dilation: Vec<usize>,
    padding: Padding,
    groups: usize,
    bias: bool,
    init: Init,
}

impl Conv {
    /// Here and in the options, one number stands for all spatial axes.
    pub fn new(filters: usize, kernel: &[usize]) -> Self {
        let (layer, kernel) = (Layer::new("Conv"), kernel.into());
        Self {
            layer,
            filters,
            kernel,
            stride: vec![1],
            dilation: vec![1],
            padding: Padding::Same,
            groups: 1,
            bias: true,
            init: Init::HeNormal,
        }
    }

    /// A transposed convolution, whose stride enlarges its input.
    pub fn transposed(filters: usize, kernel: &[usize]) -> Self {
        Self { layer: Layer::new("ConvTranspose"), ..Self::new(filters, kernel) }
    }

    options! {
        /// The distance between two windows; 1 by default.
        stride: &[usize],
        /// The distance between two taps; 1 by default.
        dilation: &[usize],
        /// [`Padding::Same`] by default.
        padding: impl Into<Padding>,
        /// Into how many independent sets the channels fall; 1 by default.
        groups: usize,
        /// Whether it adds a bias, which starts at zero; it does by default.
        bias: bool,
        /// How the weight starts; by default, He's normal.
        init: Init,
    }

    /// From `[batch, channels, spatial..]` to `[batch, filters, spatial..]`.
    pub fn call(&self, x: &Symbol) -> Result<Symbol> {
        call(&self.layer, |f| {
            let (&Self { filters, groups, .. }, op) = (self, self.layer.kind.as_str());
            let (input, channels) = (f.floats(x, 3, "[batch, channels, height, width]")?, x.fixed(1)?);
            let divides = groups > 0 && channels.is_multiple_of(groups) && filters.is_multiple_of(groups);
            ensure!(
                divides,
                Shape,
                "{channels} channels and {filters} filters don't divide into {groups} groups"
            );
            let (window, is_transposed) =
                (Window::new(x, &self.kernel, &self.stride, &self.dilation)?, op == "ConvTranspose");
            let sides =
                if is_transposed { [channels, filters / groups] } else { [filters, channels / groups] };
            let (ty, taps) = (
                TensorType::new(x.dtype(), [&sides, &window.kernel[..]].concat()),
                tenon_tensor::shape::checked_len(&window.kernel)?,
            );
            let fans = (taps.saturating_mul(channels / groups), taps.saturating_mul(filters / groups));
            let mut inputs = vec![input, f.weight_with_fans("weight", ty, &self.init, fans)];
            inputs.extend(self.bias.then(|| f.weight("bias", x.dtype(), &[filters], &Init::Constant(0.0))));
            let attributes = window.attributes(x, &self.padding, is_transposed)?;
            Ok(f.node(op, &inputs, attributes.into_iter().chain([("group", (groups as i64).into())])))
        })
    }
}
