//! Networks pretrained on ImageNet, which [`Model::load`] knows as `zoo:NAME`.
//!
//! Each is built from [layers](crate::nn) and filled with timm's weights from Hugging Face, under timm's names.

mod networks;
mod unet;

use std::path::Path;

use safetensors::{Dtype, SafeTensors};
use tenon_data::{Preprocess, Preset, Resize};
use tenon_model::nearest_names;
use tenon_tensor::{Context, DType, Error, Result, Tensor, bail, ensure, error};

use self::networks::{Block, Network};
use crate::Model;
use crate::hub::Repository;

const WEIGHTS: &str = "model.safetensors";

/// The size of the pictures that all of them were trained on.
const SIZE: (usize, usize) = (224, 224);

/// A model of the zoo.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Entry {
    /// What follows `zoo:`.
    pub name: &'static str,
    /// The repository on Hugging Face that has its weights and their licence.
    pub repository: &'static str,
    network: Network,
}

/// Every model of the zoo.
pub const MODELS: &[Entry] = &[
    Entry::new("resnet18", "timm/resnet18.a1_in1k", Network::ResNet(Block::Basic, [2, 2, 2, 2])),
    Entry::new("resnet34", "timm/resnet34.a1_in1k", Network::ResNet(Block::Basic, [3, 4, 6, 3])),
    Entry::new("resnet50", "timm/resnet50.a1_in1k", Network::ResNet(Block::Bottleneck, [3, 4, 6, 3])),
    Entry::new("resnet101", "timm/resnet101.a1_in1k", Network::ResNet(Block::Bottleneck, [3, 4, 23, 3])),
    Entry::new("resnet152", "timm/resnet152.a1_in1k", Network::ResNet(Block::Bottleneck, [3, 8, 36, 3])),
    Entry::new("vgg16", "timm/vgg16.tv_in1k", Network::Vgg { depth: 3, has_norm: false }),
    Entry::new("vgg19", "timm/vgg19.tv_in1k", Network::Vgg { depth: 4, has_norm: false }),
    Entry::new("vgg16_bn", "timm/vgg16_bn.tv_in1k", Network::Vgg { depth: 3, has_norm: true }),
    Entry::new("vgg19_bn", "timm/vgg19_bn.tv_in1k", Network::Vgg { depth: 4, has_norm: true }),
    Entry::new("mobilenet_v2", "timm/mobilenetv2_100.ra_in1k", Network::MobileNetV2),
    Entry::new("unet-resnet18", "timm/resnet18.a1_in1k", Network::UNet(Block::Basic, [2, 2, 2, 2])),
];

impl Entry {
    const fn new(name: &'static str, repository: &'static str, network: Network) -> Self {
        Self { name, repository, network }
    }

    /// Whether its weights are in the cache, so that it loads offline.
    pub fn is_cached(&self) -> bool {
        Repository::new(self.repository).is_ok_and(|repository| repository.cached_commit(WEIGHTS).is_some())
    }
}

pub(crate) fn load(name: &str) -> Result<Model> {
    let Some(entry) = MODELS.iter().find(|entry| entry.name == name) else {
        let names = || MODELS.iter().map(|entry| entry.name);
        let help = match nearest_names(name, names()).first() {
            Some(nearest) => format!("did you mean `zoo:{nearest}`? `tenon zoo` lists them all"),
            None => format!("it has {}", names().collect::<Vec<_>>().join(", ")),
        };
        bail!(Input, "the zoo has no such model"; "{help}")
    };
    let (path, _) = Repository::new(entry.repository)?.latest(WEIGHTS)?;
    let segments = matches!(entry.network, Network::UNet(..));
    let model = fill(&entry.network.build()?, &path, !segments).map_err(|error| {
        error.at(path.display()).or_help("delete this repository from the cache, to download it again")
    })?;
    // A mask has to cover the whole picture.
    let resize = if segments { Resize::Stretch } else { Resize::Crop };
    let preprocess = Preprocess { resize, ..Preprocess::new(SIZE, Preset::Imagenet) };
    Ok(Model(model.0.with_metadata(preprocess.to_metadata())))
}

/// `blank` with each weight but a decoder's taken from a safetensors file.
fn fill(blank: &Model, path: &Path, has_classifier: bool) -> Result<Model> {
    let bytes = std::fs::read(path).map_err(|cause| Error::new(crate::ErrorKind::Io, cause.to_string()))?;
    let file = SafeTensors::deserialize(&bytes)
        .map_err(|cause| error!(Model, "it is no safetensors file: {cause}"))?;
    let names = blank.0.graph().initializers.iter().map(|tensor| tensor.name.as_str());
    let names: Vec<&str> = names.filter(|name| !name.starts_with(unet::SCOPE)).collect();
    let read = |&name: &&str| {
        let view = file.tensor(name).map_err(|_| error!(Model, "it lacks the tensor `{name}`"))?;
        let dtype = match view.dtype() {
            Dtype::F32 => DType::F32,
            Dtype::F16 => DType::F16,
            Dtype::BF16 => DType::BF16,
            other => bail!(Model, "its tensor `{name}` holds {other:?}"),
        };
        let tensor = Tensor::from_bytes(dtype, view.shape(), view.data().to_vec().into());
        Ok((name.to_owned(), tensor.at(|| format!("tensor `{name}`"))?))
    };
    let model = blank.with_parameters(names.iter().map(read).collect::<Result<Vec<_>>>()?)?;
    let is_unwanted =
        |name: &str| name.ends_with(".num_batches_tracked") || !has_classifier && name.starts_with("fc.");
    let is_spare = |name: &&str| !names.contains(name) && !is_unwanted(name);
    let spare = file.names().into_iter().filter(is_spare).min();
    ensure!(
        spare.is_none(),
        Model,
        "its tensor `{}` has no place in this network",
        spare.unwrap_or_default()
    );
    Ok(model)
}
