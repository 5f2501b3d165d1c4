//! The zoo's architectures, with timm's name for each layer.

use tenon_model::Dim;
use tenon_tensor::{DType, Result};

use super::unet;
use crate::Model;
use crate::nn::{self, BatchNorm, Conv, Dense, Init, Symbol};

const CLASSES: usize = 1000;

/// Every weight is replaced, so none is worth drawing.
const BLANK: Init = Init::Constant(0.0);

#[derive(Clone, Copy, Debug)]
pub(super) enum Network {
    /// With the number of blocks in each stage.
    ResNet(Block, [usize; 4]),
    /// `depth` is the number of convolutions in each of the last three stages.
    Vgg {
        depth: usize,
        has_norm: bool,
    },
    MobileNetV2,
    /// A ResNet without its head, and a decoder.
    UNet(Block, [usize; 4]),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Block {
    Basic,
    Bottleneck,
}

impl Network {
    /// From `input`, of any batch size, height and width, to `logits`. Its pretrained weights are blank.
    pub(super) fn build(self) -> Result<Model> {
        let [batch, height, width] = ["batch", "height", "width"].map(|name| Dim::Named(name.into()));
        let input = Symbol::input("input", DType::F32, &[batch, Dim::Fixed(3), height, width])?;
        let (maps, head) = match self {
            Self::ResNet(block, depths) => (resnet(&input, block, depths)?.0, "fc"),
            Self::Vgg { depth, has_norm } => (vgg(&input, depth, has_norm)?, "head.fc"),
            Self::MobileNetV2 => (mobilenet_v2(&input)?, "classifier"),
            Self::UNet(block, depths) => {
                let (maps, earlier) = resnet(&input, block, depths)?;
                let logits = unet::decode(maps.named("feature_map")?, &earlier)?;
                return nn::model(&[&input], &[("logits", &logits)], 0);
            }
        };
        let features = maps.named("feature_map")?.global_average_pool()?.named("global_pool")?;
        let logits = Dense::new(CLASSES).init(BLANK).named(head).call(&features)?;
        nn::model(&[&input], &[("logits", &logits)], 0)
    }
}

/// A square convolution without a bias, padded so that only its stride shrinks the picture.
fn conv(filters: usize, kernel: usize, stride: usize) -> Conv {
    Conv::new(filters, &[kernel]).stride(&[stride]).padding(kernel / 2).bias(false).init(BLANK)
}

/// `conv` and a batch norm, whose names follow `scope`.
fn normalised(x: &Symbol, conv: Conv, scope: &str, [conv_name, norm_name]: [&str; 2]) -> Result<Symbol> {
    let x = conv.named(&format!("{scope}{conv_name}")).call(x)?;
    BatchNorm::default().named(&format!("{scope}{norm_name}")).call(&x)
}

/// The last maps, and those at each larger scale from the picture on.
fn resnet(picture: &Symbol, block: Block, depths: [usize; 4]) -> Result<(Symbol, Vec<Symbol>)> {
    let stem = normalised(picture, conv(64, 7, 2), "", ["conv1", "bn1"])?.relu()?;
    let mut x = stem.max_pool(&[3], &[2], 1)?;
    let mut earlier = vec![picture.clone(), stem];
    for (stage, depth) in depths.into_iter().enumerate() {
        earlier.extend((stage > 0).then(|| x.clone()));
        for index in 0..depth {
            let stride = if stage > 0 && index == 0 { 2 } else { 1 };
            x = residual(&x, block, 64 << stage, stride, &format!("layer{}.{index}.", stage + 1))?;
        }
        x = x.named(&format!("layer{}", stage + 1))?;
    }
    Ok((x, earlier))
}

fn residual(x: &Symbol, block: Block, width: usize, stride: usize, scope: &str) -> Result<Symbol> {
    let (convs, filters) = match block {
        Block::Basic => (vec![conv(width, 3, stride), conv(width, 3, 1)], width),
        Block::Bottleneck => {
            (vec![conv(width, 1, 1), conv(width, 3, stride), conv(4 * width, 1, 1)], 4 * width)
        }
    };
    let mut y = x.clone();
    for (conv, number) in convs.into_iter().zip(1..) {
        let input = if number == 1 { y } else { y.relu()? };
        y = normalised(&input, conv, scope, [&format!("conv{number}"), &format!("bn{number}")])?;
    }
    if stride == 1 && x.shape()[1] == Dim::Fixed(filters) {
        return y.add(x)?.relu();
    }
    y.add(&normalised(x, conv(filters, 1, stride), scope, ["downsample.0", "downsample.1"])?)?.relu()
}

fn vgg(x: &Symbol, depth: usize, has_norm: bool) -> Result<Symbol> {
    // Every layer takes a number, with weights or without.
    let (mut x, mut position) = (x.clone(), 0);
    for (filters, count) in [(64, 2), (128, 2), (256, depth), (512, depth), (512, depth)] {
        for _ in 0..count {
            x = conv(filters, 3, 1).bias(true).named(&format!("features.{position}")).call(&x)?;
            if has_norm {
                x = BatchNorm::default().named(&format!("features.{}", position + 1)).call(&x)?;
            }
            (x, position) = (x.relu()?, position + 2 + usize::from(has_norm));
        }
        (x, position) = (x.max_pool(&[2], &[2], 0)?, position + 1);
    }
    // The dense layers are convolutions, and so slide over a larger picture.
    let x = conv(4096, 7, 1).padding(0).bias(true).named("pre_logits.fc1").call(&x)?.relu()?;
    conv(4096, 1, 1).bias(true).named("pre_logits.fc2").call(&x)?.relu()
}

fn mobilenet_v2(x: &Symbol) -> Result<Symbol> {
    let relu6 = |x: Symbol| x.clip(0.0, 6.0);
    let depthwise = |channels, stride| conv(channels, 3, stride).groups(channels);
    let x = relu6(normalised(x, conv(32, 3, 2), "", ["conv_stem", "bn1"])?)?;
    let x = relu6(normalised(&x, depthwise(32, 1), "blocks.0.0.", ["conv_dw", "bn1"])?)?;
    let (mut x, mut channels) = (normalised(&x, conv(16, 1, 1), "blocks.0.0.", ["conv_pw", "bn2"])?, 16);
    // Filters, blocks, and the first block's stride.
    let stages = [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)];
    for ((filters, depth, stride), stage) in stages.into_iter().zip(1..) {
        for index in 0..depth {
            let (scope, stride) = (format!("blocks.{stage}.{index}."), if index == 0 { stride } else { 1 });
            let y = relu6(normalised(&x, conv(6 * channels, 1, 1), &scope, ["conv_pw", "bn1"])?)?;
            let y = relu6(normalised(&y, depthwise(6 * channels, stride), &scope, ["conv_dw", "bn2"])?)?;
            let y = normalised(&y, conv(filters, 1, 1), &scope, ["conv_pwl", "bn3"])?;
            (x, channels) = (if index == 0 { y } else { y.add(&x)? }, filters);
        }
    }
    relu6(normalised(&x, conv(1280, 1, 1), "", ["conv_head", "bn2"])?)
}
