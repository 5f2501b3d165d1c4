//! `tenon train`

use std::mem::ManuallyDrop;
use std::path::PathBuf;
use std::time::Duration;

use tenon::data::{Augment, Source};
use tenon::{Event, FinetuneOptions, Finetuned, Loss, Memory, OptimizerKind, Ranks, Result};
use tenon_tensor::file::check_writable;
use tenon_tensor::{Context, ensure};

use crate::options::{Compute, Format, Image, ModelSource, Report, Targets, Text, at_least_one, positive};
use crate::progress::{Reporter, headline};
use crate::signals::Deferral;
use crate::table::Table;
use crate::units::{counted, figure};
use crate::{Connect, output};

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
    /// The samples in a step, over all ranks [default: 32, or fewer for a small dataset]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    batch_size: Option<usize>,
    /// The learning rate at the end of the warm-up [default: from the model's weights]
    #[arg(long, value_name = "RATE", value_parser = positive)]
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
    /// Go on from FILE.checkpoint, which a stopped run leaves beside --out, or start afresh without one
    #[arg(long)]
    resume: bool,
    /// The longest time between two checkpoints; each epoch ends with one too [default: 180]
    #[arg(long, value_name = "SECONDS")]
    checkpoint_every: Option<u64>,
    /// Under mpirun, send gradients as bfloat16
    #[arg(long)]
    half_gradients: bool,
    #[command(flatten)]
    report: Report,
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
    fn checkpoint(&self) -> PathBuf {
        self.out.with_added_extension("checkpoint")
    }

    fn options(&self, ranks: Option<Ranks>) -> FinetuneOptions {
        let mut options = FinetuneOptions::default();
        options.image = self.image.options();
        (options.threads, options.device) = (self.compute.threads, self.compute.device);
        (options.epochs, options.batch_size, options.lr) = (self.epochs, self.batch_size, self.lr);
        (options.optimizer, options.loss, options.freeze) =
            (self.optimizer, self.loss.clone(), self.freeze.clone());
        (options.augment, options.val_split, options.seed) = (self.augment, self.val_split, self.seed);
        (options.memory, options.ranks) = (self.memory, ranks);
        (options.checkpoint, options.resume) = (Some(self.checkpoint()), self.resume);
        options.checkpoint_every = self.checkpoint_every.map(Duration::from_secs);
        options
    }
}

pub(super) fn run(arguments: &Arguments, connect: Connect) -> Result<()> {
    let Some(launched) = Ranks::launched() else { return train(arguments, None) };
    // Ending MPI waits for every rank. One that fails just leaves, and the launcher then ends the others.
    let ranks = ManuallyDrop::new(connect()?.with_half_gradients(arguments.half_gradients));
    ensure!(ranks.size() == launched, Unsupported,
        "{launched} processes were started, but MPI finds {}, so each would train a copy of its own", ranks.size();
        "start them with the `mpirun` of the MPI that Tenon uses");
    train(arguments, Some(Ranks::clone(&ranks))).at(|| format!("rank {}", ranks.rank()))?;
    drop(ManuallyDrop::into_inner(ranks));
    Ok(())
}

fn train(arguments: &Arguments, ranks: Option<Ranks>) -> Result<()> {
    let options = arguments.options(ranks);
    let is_first = options.is_first_rank();
    if is_first {
        check_writable(&arguments.out)?;
        arguments.report.check()?;
    }
    let mut reporter = is_first.then(Reporter::new);
    let mut show = move |event: Event<'_>| reporter.as_mut().map_or(Ok(()), |reporter| reporter.show(event));
    let data = Source::open_with(&arguments.data, &arguments.targets.options(), &mut show)?;
    let model = arguments.text.load(&arguments.model)?;
    let signals = &Deferral::new();
    let result = tenon::finetune(&model, data, &options, move |event| show(event).and(signals.check()));
    let result = result.map_err(|error| arguments.model.blame(error))?;
    if !is_first {
        return Ok(());
    }
    let checkpoint = arguments.checkpoint();
    result.model.save(&arguments.out).map_err(|error| match checkpoint.exists() {
        true => error.help("make room, and `--resume` then writes it without training again"),
        false => error,
    })?;
    arguments.report.write(|path| result.write_report(path))?;
    for spent in [checkpoint.with_added_extension("partial"), checkpoint] {
        // One that stays does no harm.
        let _ = std::fs::remove_file(spent);
    }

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
