//! `tenon quantize`

use std::path::PathBuf;

use tenon::data::CalibrationData;
use tenon::{Calibration, QuantizeOptions, Result};
use tenon_tensor::file::check_writable;

use crate::options::{Compute, Format, Image, ModelSource, Report, Targets, Text, at_least_one};
use crate::output;
use crate::progress::Reporter;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    model: ModelSource,
    /// Any dataset that `train` takes; or, without labels, a folder of pictures, a file of texts, an .npy or an .npz
    #[arg(long, value_name = "PATH")]
    data: PathBuf,
    /// The .onnx file to write
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
    /// How many samples to calibrate on, drawn evenly across the classes [default: 500]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    samples: Option<usize>,
    /// How an activation's range is chosen: mse, minmax, percentile or kl
    #[arg(long, value_name = "METHOD", default_value = "mse")]
    calibration: Calibration,
    /// Leave the fewest layers in float that keep the fall of top-1 (or mean AUROC or IoU) within so many percentage points
    #[arg(long, value_name = "POINTS")]
    max_drop: Option<f64>,
    /// Fine-tune through the quantisers for so many epochs
    #[arg(long, value_name = "N", default_value_t = 0)]
    epochs: usize,
    /// Leave this layer in float, by its name in the report. Repeat it for each
    #[arg(long, value_name = "NAME")]
    keep_float: Vec<String>,
    /// Let weights reach ±127, not ±64; other runtimes' sums may then saturate on x86 without VNNI
    #[arg(long)]
    full_range: bool,
    /// Decides which samples are drawn, and their order
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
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
    fn options(&self) -> Result<QuantizeOptions> {
        let mut options = QuantizeOptions::default();
        options.image = self.image.options();
        (options.threads, options.device) = (self.compute.threads, self.compute.device);
        (options.samples, options.calibration, options.seed) = (self.samples, self.calibration, self.seed);
        (options.max_drop, options.epochs) = (self.max_drop, self.epochs);
        (options.keep_float, options.full_range) = (self.keep_float.clone(), self.full_range);
        Ok(options)
    }
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    check_writable(&arguments.out)?;
    arguments.report.check()?;
    let (options, model, mut reporter) =
        (arguments.options()?, arguments.text.load(&arguments.model)?, Reporter::new());
    let data = CalibrationData::open_for(&model, &arguments.data, &arguments.targets.options(), |event| {
        reporter.show(event)
    });
    let data = data.map_err(|error| arguments.model.blame(error))?;
    let result = tenon::quantize(&model, data, &options, move |event| reporter.show(event));
    let result = result.map_err(|error| arguments.model.blame(error))?;
    result.model.save(&arguments.out)?;
    arguments.report.write(|path| result.write_report(path))?;

    let out = arguments.out.to_string_lossy();
    if arguments.format.json {
        let mut json = result.to_json();
        json["out"] = out.into();
        return output::json(&json);
    }
    output::print(format_args!("{result}\n\nSaved {}", output::printable(&out)))
}
