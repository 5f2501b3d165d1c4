//! The flags that commands share. A command takes a group with `#[command(flatten)]`.

use std::path::{Path, PathBuf};

use tenon::{Dim, Error, ErrorKind, ImageOptions, Model, Port, Result, SessionOptions, Task};
use tenon_data::{DataOptions, Ignore, Preset, Resize, parse_size};
use tenon_tensor::file::check_writable;
use tenon_tensor::{ensure, error};

/// The model that a command works on.
#[derive(clap::Args)]
pub(crate) struct ModelSource {
    /// An .onnx file, an MXNet checkpoint, zoo:NAME or hf:OWNER/REPO/FILE
    #[arg(id = "model", value_name = "MODEL")]
    pub(crate) path: PathBuf,
}

impl ModelSource {
    pub(crate) fn load(&self) -> Result<Model> {
        Model::load(&self.path)
    }

    /// Names the file in an error that is the model's doing, rather than the data's.
    pub(crate) fn blame(&self, error: Error) -> Error {
        let is_own = matches!(error.kind(), ErrorKind::Model | ErrorKind::Unsupported);
        if is_own { error.at(self.path.display()) } else { error }
    }
}

/// How results are printed.
#[derive(clap::Args)]
pub(crate) struct Format {
    /// Print one JSON object and nothing else
    #[arg(long)]
    pub(crate) json: bool,
}

/// A page about a job's results.
#[derive(clap::Args)]
pub(crate) struct Report {
    /// Also write the results as one HTML page, which works offline
    #[arg(long, value_name = "FILE.html", value_parser = html_file)]
    report: Option<PathBuf>,
}

impl Report {
    /// Before the job, so that no time is spent in vain.
    pub(crate) fn check(&self) -> Result<()> {
        self.report.iter().try_for_each(|path| check_writable(path))
    }

    pub(crate) fn write(&self, write: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        self.report.as_deref().map_or(Ok(()), write)
    }
}

/// Any other name is likely to be a file of the user's.
fn html_file(text: &str) -> Result<PathBuf> {
    let is_html = [".html", ".htm"].iter().any(|end| text.to_lowercase().ends_with(end));
    ensure!(is_html, Input, "expected a name that ends in .html");
    Ok(text.into())
}

/// Where a command computes.
#[derive(clap::Args)]
pub(crate) struct Compute {
    /// How many threads to compute on [default: one for each core]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    pub(crate) threads: Option<usize>,
    /// Where to compute: cpu, gpu or gpu:N (see `tenon devices`)
    #[arg(long, value_name = "DEVICE", default_value = "cpu")]
    pub(crate) device: tenon::Device,
}

impl Compute {
    pub(crate) fn session_options(&self) -> SessionOptions {
        let mut options = SessionOptions::default();
        (options.threads, options.device) = (self.threads, self.device);
        options
    }
}

/// How pictures become a model's input. What is given overrides the model's metadata.
#[derive(clap::Args)]
pub(crate) struct Image {
    /// The size that pictures are brought to
    #[arg(long, value_name = "N|HxW", value_parser = parse_size, help_heading = "Pictures")]
    pub(crate) size: Option<(usize, usize)>,
    /// The range of the pixels: imagenet, unit (0 to 1), raw (0 to 255), signed (-1 to 1) or caffe
    #[arg(long, value_name = "PRESET", conflicts_with_all = ["mean", "std"], help_heading = "Pictures")]
    pub(crate) preprocess: Option<Preset>,
    /// What is subtracted from each channel, as fractions or from 0 to 255
    #[arg(long, value_name = "R,G,B", value_delimiter = ',', help_heading = "Pictures")]
    pub(crate) mean: Option<Vec<f32>>,
    /// What each channel is then divided by
    #[arg(long, value_name = "R,G,B", value_delimiter = ',', help_heading = "Pictures")]
    pub(crate) std: Option<Vec<f32>>,
    /// Put blue first
    #[arg(long, help_heading = "Pictures")]
    pub(crate) bgr: bool,
    /// How a picture of another shape is made to fit: crop, pad or stretch [default: crop; for masks, stretch]
    #[arg(long, value_name = "HOW", help_heading = "Pictures")]
    pub(crate) resize: Option<Resize>,
}

impl Image {
    pub(crate) fn options(&self) -> ImageOptions {
        let mut options = ImageOptions::default();
        (options.size, options.preset, options.resize) = (self.size, self.preprocess, self.resize);
        (options.mean, options.std, options.bgr) = (self.mean.clone(), self.std.clone(), self.bgr);
        options
    }
}

/// How texts become a model's inputs.
#[derive(clap::Args)]
pub(crate) struct Text {
    /// A tokenizer.json, its folder or hf:OWNER/REPO [default: the model's own, or the one by its file]
    #[arg(long, value_name = "SOURCE", help_heading = "Texts")]
    tokenizer: Option<PathBuf>,
    /// The length that texts are cut to [default: the tokenizer's own, or 256]
    #[arg(long, value_name = "N", value_parser = at_least_one, help_heading = "Texts")]
    max_tokens: Option<usize>,
}

impl Text {
    /// The model at `source`, with these settings if any are given.
    pub(crate) fn load(&self, source: &ModelSource) -> Result<Model> {
        let model = source.load()?;
        if self.tokenizer.is_none() && self.max_tokens.is_none() {
            return Ok(model);
        }
        model.with_tokenizer(self.tokenizer.as_deref(), self.max_tokens).map_err(|error| source.blame(error))
    }
}

/// What a model's output means.
#[derive(clap::Args)]
pub(crate) struct TaskName {
    /// classify, multilabel, segment or regress [default: by the data, or as the model stores it]
    #[arg(long, value_name = "TASK")]
    pub(crate) task: Option<Task>,
}

/// How the targets of `--data` are read.
#[derive(clap::Args)]
pub(crate) struct Targets {
    #[command(flatten)]
    task: TaskName,
    /// The columns of a CSV that hold the targets [default: by their titles and their cells]
    #[arg(long, value_name = "TITLES", value_delimiter = ',', help_heading = "Targets")]
    columns: Vec<String>,
    /// A CSV's column or an .npz's array, such as `patient`, whose samples stay on one side of the split
    #[arg(long, value_name = "COLUMN", help_heading = "Targets")]
    group_by: Option<String>,
    /// The value of masks that counts for nothing: a number, #rrggbb or none [default: 255 among class numbers]
    #[arg(long, value_name = "VALUE", help_heading = "Targets")]
    ignore: Option<Ignore>,
}

impl Targets {
    pub(crate) fn options(&self) -> DataOptions {
        let mut options = DataOptions::default();
        (options.task, options.ignore) = (self.task.task, self.ignore.unwrap_or_default());
        (options.columns, options.group_by) = (self.columns.clone(), self.group_by.clone());
        options
    }
}

/// Shapes for a model's inputs.
#[derive(clap::Args)]
pub(crate) struct InputShapes {
    /// An input's shape, such as input=1,3,224,224; a word is a free size. Repeat it for each input
    #[arg(long, value_name = "NAME=D,D,...", value_parser = input_shape)]
    input_shape: Vec<(Option<String>, Vec<Dim>)>,
}

impl InputShapes {
    /// The model with these shapes. The name may be left out for a model with one input.
    pub(crate) fn apply(&self, model: Model) -> Result<Model> {
        let shapes = self.named(&model.inputs())?;
        if shapes.is_empty() { Ok(model) } else { model.with_input_shape(&shapes) }
    }

    /// The shapes, each with the name of the input that it is for.
    pub(crate) fn named(&self, inputs: &[Port]) -> Result<Vec<(String, Vec<Dim>)>> {
        let named = |(name, dims): &(Option<String>, Vec<Dim>)| {
            Ok((name.clone().map_or_else(|| only_one_of(inputs, "D,D,..."), Ok)?, dims.clone()))
        };
        self.input_shape.iter().map(named).collect()
    }
}

/// The name of the model's one input. `form` is what follows `NAME=` in the flag that lacks a name.
pub(crate) fn only_input(model: &Model, form: &str) -> Result<String> {
    only_one_of(&model.inputs(), form)
}

fn only_one_of(inputs: &[Port], form: &str) -> Result<String> {
    let mut names: Vec<_> = inputs.iter().map(|input| input.name.clone()).collect();
    ensure!(
        names.len() == 1,
        Input, "the model has {} inputs", names.len(); "write NAME={form}, where NAME is one of: {}", names.join(", ")
    );
    Ok(names.remove(0))
}

/// Parses a count that can't be zero.
pub(crate) fn at_least_one(text: &str) -> Result<usize> {
    let count = text.parse().ok().filter(|&count| count > 0);
    count.ok_or_else(|| error!(Input, "expected a whole number, 1 or more"))
}

/// Parses a number above zero.
pub(crate) fn positive(text: &str) -> Result<f64> {
    let number = text.parse().ok().filter(|number: &f64| *number > 0.0 && number.is_finite());
    number.ok_or_else(|| error!(Input, "expected a number above 0, such as 1e-4"))
}

fn input_shape(text: &str) -> Result<(Option<String>, Vec<Dim>)> {
    let (name, dims) = text.rsplit_once('=').map_or((None, text), |(name, dims)| (Some(name.into()), dims));
    let dims = dims.trim().trim_start_matches(['[', '(']).trim_end_matches([']', ')']);
    let dim = |dim: &str| match dim.trim() {
        "?" | "-1" => Ok(Dim::Unknown),
        word if word.starts_with(|first: char| first.is_alphabetic() || first == '_') => {
            Ok(Dim::Named(word.into()))
        }
        size => size.parse().map(Dim::Fixed).map_err(
            |_| error!(Input, "`{size}` is neither a size nor a name"; "write it as input=batch,3,224,224"),
        ),
    };
    Ok((name, dims.split_terminator(',').map(dim).collect::<Result<_>>()?))
}
