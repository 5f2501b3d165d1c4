//! `tenon inspect`

use serde_json::{Value, json};
use tenon::internal::{Constant, HostPrimitive, Layer, Training};
use tenon::{Device, Result, Summary};
use tenon_tensor::Context;

use crate::options::{Format, InputShapes, ModelSource};
use crate::output;
use crate::table::Table;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    model: ModelSource,
    #[command(flatten)]
    shapes: InputShapes,
    /// Also list every constant, and the nodes that only compute constants and sizes
    #[arg(long)]
    all: bool,
    /// Also list what this GPU would leave to the host: gpu or gpu:N
    #[arg(long, value_name = "DEVICE", default_value = "cpu")]
    device: Device,
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    let (path, device) = (|| arguments.model.path.display(), arguments.device);
    let model = arguments.shapes.apply(arguments.model.load()?).at(path)?;
    let summary = model.summary().at(path)?;
    let on_host =
        (device != Device::Cpu && summary.runs()).then(|| model.host_primitives(device)).transpose()?;
    if arguments.format.json {
        let mut all = to_json(&summary);
        if let Some(on_host) = on_host {
            all["on_host"] = Value::from_iter(on_host.iter().map(
                |one| json!({"node": one.node, "primitive": one.primitive, "in_inference": one.in_inference}),
            ));
        }
        return output::json(&all);
    }
    if arguments.all { output::print(format_args!("{summary:#}")) } else { output::print(summary) }?;
    on_host.map_or(Ok(()), |on_host| output::print(format_args!("\n{}", placement(device, &on_host))))
}

fn placement(device: Device, on_host: &[HostPrimitive]) -> String {
    if on_host.is_empty() {
        return format!("On {device}, nothing runs on the host.");
    }
    let mut table = Table::new(&["Primitive", "In", "Layer"]);
    for one in on_host {
        table.row([
            one.primitive.as_str(),
            if one.in_inference { "every run" } else { "training" },
            &one.node,
        ]);
    }
    format!("On {device}, these run on the host:\n{table}")
}

fn to_json(summary: &Summary) -> Value {
    let head = summary.head.as_ref().map(|head| {
        json!({"node": head.node, "features": head.features, "inputs": head.inputs, "classes": head.classes})
    });
    json!({
        "producer": summary.producer,
        "ir_version": summary.ir_version,
        "opsets": object(summary.opsets.clone()),
        "metadata": object(summary.metadata.clone()),
        "inputs": output::ports(&summary.inputs),
        "outputs": output::ports(&summary.outputs),
        "head": head,
        "parameters": summary.parameters(),
        "weight_bytes": summary.weight_bytes,
        "sizes": object(summary.sizes.clone()),
        "flops": summary.flops,
        "planned_bytes": summary.planned_bytes,
        "runs": summary.runs(),
        "trains": summary.trains(),
        "exports": summary.exports(),
        "export_problem": summary.export_problem,
        "unsupported": object(summary.unsupported.clone()),
        "problems": summary.problems,
        "baked_in": object(summary.baked_in.clone()),
        "layers": Value::from_iter(summary.layers.iter().map(layer)),
        "constants": Value::from_iter(summary.constants.iter().map(constant)),
    })
}

fn object(pairs: impl IntoIterator<Item = (String, impl Into<Value>)>) -> Value {
    pairs.into_iter().collect()
}

fn layer(layer: &Layer) -> Value {
    json!({
        "name": layer.name, "operator": layer.operator, "outputs": output::ports(&layer.outputs),
        "parameters": layer.parameters, "flops": layer.flops, "folded": layer.is_folded,
    })
}

fn constant(Constant { name, dtype, shape, training, .. }: &Constant) -> Value {
    let (key, text) = match training {
        Training::Trained(role) => ("role", role),
        Training::Blocked(node) => ("blocked_by", node),
        Training::Fixed(reason) => ("reason", reason),
    };
    json!({"name": name, "dtype": dtype.name(), "shape": shape, "trained": key == "role", key: text})
}
