//! `tenon train`

use std::path::PathBuf;

use tenon::data::{Augment, Source};
use tenon::{FinetuneOptions, Finetuned, Loss, Memory, OptimizerKind, Result};
use tenon_tensor::file::check_writable;

use crate::options::{Compute, Format, Image, ModelSource, Targets, Text, at_least_one};
use crate::output;
use crate::progress::{Reporter, figure, headline};
use crate::table::Table;
use crate::units::counted;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    model: ModelSource,
    /// Class folders, images/ and masks/, a folder with train/ and val/, a CSV, an .npz, or CIFAR's or MNIST's files
    #[arg(long, value_name = "PATH")]
    data: PathBuf,
    /// The .onnx file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// How many times to go through the data; 0 fits only the head [default: by the data's size]
    #[arg(long, value_name = "N")]
    epochs: Option<usize>,
    /// The samples in a step [default: 32, or fewer for a small dataset]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    batch_size: Option<usize>,
    /// The learning rate at the end of the warm-up [default: from the model's weights]
    #[arg(long, value_name = "RATE")]
    lr: Option<f64>,
    /// sgd, adam or adamw
    #[arg(long, value_name = "NAME", default_value = "adamw")]
    optimizer: OptimizerKind,
    /// cross_entropy, binary_cross_entropy, mse, l1, dice or cross_entropy+dice [default: by the targets]
    #[arg(long, value_name = "NAME")]
    loss: Option<Loss>,
    /// What stays as it is: `backbone` for all but the head, or names such as conv1,layer1,*.bias
    #[arg(long, value_name = "PATTERNS", value_delimiter = ',')]
    freeze: Vec<String>,
    /// none, flip, crop or flip,crop [default: flips unless they mislead, and crops from 10 epochs on]
    #[arg(long, value_name = "CHANGES")]
    augment: Option<Augment>,
    /// The share of each class to validate on, if the data has no val/ [default: 0.1]
    #[arg(long, value_name = "FRACTION")]
    val_split: Option<f64>,
    /// full, mid or low, which recompute more and more for the same result, or a size to fit, such as 1.5GB
    #[arg(long, value_name = "LEVEL", default_value = "full")]
    memory: Memory,
    /// Decides the split, the order and the augmentation
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    compute: Compute,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    image: Image,
    #[command(flatten)]
    text: Text,
}

impl Arguments {
    fn options(&self) -> Result<FinetuneOptions> {
        let mut options = FinetuneOptions::default();
        options.image = self.image.options();
        (options.threads, options.device) = (self.compute.threads, self.compute.device);
        (options.epochs, options.batch_size, options.lr) = (self.epochs, self.batch_size, self.lr);
        (options.optimizer, options.loss, options.freeze) =
            (self.optimizer, self.loss.clone(), self.freeze.clone());
        (options.augment, options.val_split, options.seed) = (self.augment, self.val_split, self.seed);
        options.memory = self.memory;
        Ok(options)
    }
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    check_writable(&arguments.out)?;
    let (options, mut reporter) = (arguments.options()?, Reporter::new());
    let data =
        Source::open_with(&arguments.data, &arguments.targets.options(), |event| reporter.show(event))?;
    let model = arguments.text.load(&arguments.model)?;
    let result = tenon::finetune(&model, data, &options, move |event| reporter.show(event));
    let result = result.map_err(|error| arguments.model.blame(error))?;
    result.model.save(&arguments.out)?;

    let out = arguments.out.to_string_lossy();
    if arguments.format.json {
        let mut json = result.to_json();
        json["out"] = out.into();
        return output::json(&json);
    }
    output::print(summary(&result, &out))
}

fn summary(result: &Finetuned, out: &str) -> Table {
    let mut table = Table::new(&["", ""]);
    let kept = match result.kept_epoch {
        0 => "the model as it was before the first epoch".into(),
        number => format!("epoch {number} of {}", result.plan.epochs),
    };
    table.row(["Kept", &kept]);
    table.row([
        "Loss",
        &format!(
            "{} before, {} after, on training samples",
            figure(result.loss_before),
            figure(result.loss_after)
        ),
    ]);
    if let Some(validation) = &result.validation {
        table.row([
            "Validation",
            &format!("{}, on {}", headline(validation), counted(validation.samples, "sample")),
        ]);
    }
    if !result.skipped.is_empty() {
        table.row(["Skipped", &counted(result.skipped.len(), "picture")]);
    }
    table.row(["Saved", out]);
    table
}
