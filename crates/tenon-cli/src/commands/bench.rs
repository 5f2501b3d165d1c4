//! `tenon bench`

use std::time::Duration;

use serde_json::{Value, json};
use tenon::internal::{Bench, BenchOptions};
use tenon::{Memory, Result};
use tenon_tensor::{Context, error};

use crate::options::{Compute, Format, InputShapes, ModelSource, at_least_one};
use crate::table::Table;
use crate::{output, units};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    model: ModelSource,
    /// Time a training step: forward, loss, backward and SGD with momentum
    #[arg(long)]
    train: bool,
    /// What that step keeps for its backward pass: full, mid, low, or a size such as 1.5GB
    #[arg(long, value_name = "LEVEL", default_value = "full", requires = "train")]
    memory: Memory,
    /// Also time each layer and each kernel
    #[arg(long)]
    profile: bool,
    /// The samples in a batch [default: the model's own; if free, 1, or 16 with --train]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    batch_size: Option<usize>,
    /// The size of the pictures
    #[arg(long, value_name = "N|HxW", value_parser = tenon_data::parse_size)]
    size: Option<(usize, usize)>,
    #[command(flatten)]
    shapes: InputShapes,
    /// About how long to measure for
    #[arg(long, value_name = "S", default_value = "2", value_parser = seconds)]
    seconds: Duration,
    #[command(flatten)]
    compute: Compute,
    #[command(flatten)]
    format: Format,
}

fn seconds(text: &str) -> Result<Duration> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or_else(|| error!(Input, "expected a number of seconds"))
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    let mut options = BenchOptions::default();
    (options.threads, options.device) = (arguments.compute.threads, arguments.compute.device);
    (options.train, options.profile) = (arguments.train, arguments.profile);
    (options.batch_size, options.size) = (arguments.batch_size, arguments.size);
    (options.duration, options.memory) = (arguments.seconds, arguments.memory);
    let model = arguments.model.load()?;
    let bench = arguments.shapes.apply(model).and_then(|model| tenon::internal::bench(&model, &options));
    let bench = bench.at(|| arguments.model.path.display())?;
    if arguments.format.json {
        return output::json(&to_json(&bench, arguments.train));
    }
    if arguments.profile {
        output::print(format_args!("{}\n\n{}\n", layers(&bench), kernels(&bench)))?;
    }
    output::print(overview(&bench, arguments.train))
}

fn overview(bench: &Bench, train: bool) -> Table {
    let mut table = Table::new(&["", ""]);
    bench.inputs.iter().for_each(|(name, ty)| table.row(["Input", &format!("{name}: {ty}")]));
    match &bench.gpu {
        Some(name) => table.row(["GPU", &format!("{name}, {}", bench.isa)]),
        None => table.row(["CPU", &format!("{}, {}", units::counted(bench.threads, "thread"), bench.isa)]),
    }
    let [fastest, slowest] =
        [bench.times.first(), bench.times.last()].map(|time| time.copied().unwrap_or_default());
    let [median, fastest, slowest, first] =
        [bench.median(), fastest, slowest, bench.first].map(units::duration);
    let spread = format!("{median} (median of {}; {fastest} to {slowest})", units::count(bench.times.len()));
    table.row([if train { "Step" } else { "Latency" }, &spread]);
    table.row(["Start-up", &format!("{first} to compile and run once")]);
    if let Some(flops) = bench.flops.filter(|&flops| flops > 0.0) {
        table.row([
            "Arithmetic",
            &format!("{}, {} GFLOP/s", units::flops(flops), rate(flops, bench.median())),
        ]);
    }
    if let Some(bytes) = bench.planned_bytes {
        table.row(["Planned memory", &format!("{}, besides the weights", units::bytes(bytes))]);
    }
    if let Some(bytes) = bench.peak_bytes {
        table.row(["Peak memory", &units::bytes(bytes)]);
    }
    table
}

/// The names come last, since some exporters make them hundreds of letters long.
fn layers(bench: &Bench) -> Table {
    let mut table =
        Table::new(&[">Time", ">Share", ">GFLOP/s", "Pass", "Primitive", "Kernel", "Result", "Layer"]);
    let total = bench.layers.iter().map(|layer| layer.time).sum();
    for layer in &bench.layers {
        let pass = if layer.is_backward { "backward" } else { "forward" };
        let node = layer.node.strip_prefix("node ").unwrap_or(&layer.node).replace('`', "");
        let cells =
            [pass.into(), layer.primitive.clone(), layer.kernel.into(), format!("{:?}", layer.shape), node];
        table.row(cost(layer.time, layer.flops, total).into_iter().chain(cells));
    }
    table
}

fn kernels(bench: &Bench) -> Table {
    let (mut table, kernels) = (Table::new(&[">Time", ">Share", ">GFLOP/s", "Kernel"]), bench.kernels());
    let total = kernels.iter().map(|&(_, time, _)| time).sum();
    for (kernel, time, flops) in kernels {
        table.row(cost(time, flops, total).into_iter().chain([kernel.into()]));
    }
    table
}

fn cost(time: Duration, flops: f64, total: Duration) -> [String; 3] {
    [units::duration(time), units::percent(time.div_duration_f64(total)), rate(flops, time)]
}

fn rate(flops: f64, time: Duration) -> String {
    if flops > 0.0 { units::three_digits(flops / time.as_secs_f64() / 1e9) } else { String::new() }
}

fn to_json(bench: &Bench, train: bool) -> Value {
    let ms = |time: Duration| time.as_secs_f64() * 1e3;
    let layers = bench.layers.iter().map(|layer| {
        json!({
            "node": layer.node, "backward": layer.is_backward, "primitive": layer.primitive, "kernel": layer.kernel,
            "shape": layer.shape, "ms": ms(layer.time), "flops": layer.flops,
        })
    });
    let kernels = bench.kernels().into_iter();
    json!({
        "train": train,
        "inputs": Value::from_iter(bench.inputs.iter().map(|(name, ty)| output::port(name, ty))),
        "threads": bench.threads,
        "isa": bench.isa,
        "gpu": bench.gpu,
        "runs": bench.times.len(),
        "median_ms": ms(bench.median()),
        "min_ms": bench.times.first().copied().map(ms),
        "max_ms": bench.times.last().copied().map(ms),
        "first_ms": ms(bench.first),
        "flops": bench.flops,
        "planned_bytes": bench.planned_bytes,
        "peak_bytes": bench.peak_bytes,
        "layers": Value::from_iter(layers),
        "kernels": Value::from_iter(kernels.map(|(kernel, time, flops)| json!({"kernel": kernel, "ms": ms(time), "flops": flops}))),
    })
}
