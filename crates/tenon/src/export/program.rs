//! Lowers a model with no data at hand, so that the program holds for every input.

use tenon_c::{Port, Scaling};
use tenon_lower::{Item, Lowerer, Request};
use tenon_model::Model;
use tenon_program::{Builder, Op, Program, Value, passes};
use tenon_tensor::shape::checked_len;
use tenon_tensor::{Context, DType, Error, ErrorKind, Result, Tensor, ensure};

use super::int8;
use crate::edit::computed_values;
use crate::feeds::{NamedFeeds, quoted};

/// A model as a program whose inputs and outputs are those of the C function.
pub(super) struct Lowering {
    pub(super) program: Program,
    pub(super) optimised: Program,
    pub(super) inputs: Vec<Port>,
    /// They are named as [`to_arrays`](crate::to_arrays) names them.
    pub(super) outputs: Vec<Port>,
    /// The keys of the maps that an output was made of.
    pub(super) keys: Vec<String>,
    pub(super) caveat: Option<String>,
}

impl Lowering {
    /// An input that has a scaling comes as codes, and an output leaves as codes if `scalings` has one for it.
    pub(super) fn new(lowerer: &Lowerer, inputs: Vec<Port>, scalings: &[Option<Scaling>]) -> Result<Self> {
        let mut lowering = Self::unoptimised(lowerer, inputs, scalings)?;
        lowering.optimised = passes::optimise(&lowering.program)?;
        Ok(lowering)
    }

    fn unoptimised(lowerer: &Lowerer, inputs: Vec<Port>, scalings: &[Option<Scaling>]) -> Result<Self> {
        let (builder, model) = (Builder::new(), lowerer.model());
        let bindings = inputs.iter().enumerate().map(|(position, Port { name, ty, scaling })| {
            ensure!(ty.dtype != DType::String, Unsupported, "the input `{name}` holds strings, which C has no type for";
                "cut the model where it has numbers, with `tenon edit --cut-before`");
            checked_len(&ty.shape).at(|| format!("input `{name}`"))?;
            let given = builder.input(position, ty.clone());
            Ok((name.clone(), scaling.map_or(Ok(given), |scaling| int8::dequantized(given, scaling))?.into()))
        });
        let wanted: Vec<_> = model.outputs().iter().map(|output| output.name.clone()).collect();
        // This is the key of a session's first run.
        let random_key = builder.numbers(DType::I64, &[2], [0i64, 0])?;
        let request = Request {
            bindings: bindings.collect::<Result<_>>()?,
            wanted: wanted.clone(),
            random_key,
            training: false,
        };
        let items = lowerer.lower(&builder, request).map_err(|error| with_advice(model, error))?.values;

        let (mut named, mut keys) = (Vec::new(), Vec::new());
        for (name, item) in wanted.iter().zip(&items) {
            flatten(name, item, &mut named, &mut keys).at(|| format!("output `{name}`"))?;
        }
        let (mut values, mut outputs) = (Vec::new(), Vec::new());
        for (position, (name, value)) in named.into_iter().enumerate() {
            let scaling = scalings.get(position).copied().flatten();
            let value = scaling.map_or(Ok(value), |scaling| int8::quantized(value, scaling))?;
            outputs.push(Port { name, ty: value.ty(), scaling });
            values.push(value);
        }
        let program = builder.finish(&values);
        let random = program.instructions.iter().find(|instruction| matches!(instruction.op, Op::Random(_)));
        let random = random.map(|instruction| instruction.origin.node.to_string()).or_else(|| {
            model
                .graph()
                .nodes
                .iter()
                .find(|node| DRAWING.iter().any(|start| node.op_type.starts_with(start)))
                .map(|node| node.label())
        });
        let caveat = random.map(|node| format!("{node} draws the same random numbers in every run"));
        Ok(Self { program, optimised: Program::default(), inputs, outputs, keys, caveat })
    }
}

/// How the names of the operators that draw random numbers start. Small draws fold away as they are lowered.
const DRAWING: [&str; 3] = ["Random", "Bernoulli", "Multinomial"];

/// Adds the tensors in `item`. Maps with the same keys, as a classifier gives them, make one table.
fn flatten<'g>(
    name: &str,
    item: &Item<'g>,
    found: &mut Vec<(String, Value<'g>)>,
    keys: &mut Vec<String>,
) -> Result<()> {
    let mut table = |own: Value<'g>, values| {
        *keys = texts(&own.known()?)?;
        found.push((name.into(), values));
        Ok(())
    };
    match item {
        Item::Empty => Ok(()),
        Item::Map(own, values) => table(*own, *values),
        Item::Tensor(value) => {
            found.push((name.into(), *value));
            Ok(())
        }
        Item::Sequence(items) => match items.first() {
            Some(&Item::Map(own, _)) => {
                let rows = items.iter().flat_map(|map| map.leaves().pop()).map(|row| row.unsqueeze(0));
                table(own, Value::concat(&rows.collect::<Result<Vec<_>>>()?, 0)?)
            }
            _ => items
                .iter()
                .zip(0..)
                .try_for_each(|(item, at)| flatten(&format!("{name}.{at}"), item, found, keys)),
        },
    }
}

fn texts(keys: &Tensor) -> Result<Vec<String>> {
    let numbers = |_| Ok(keys.to_vec::<i64>()?.iter().map(i64::to_string).collect());
    keys.as_strings().map(<[_]>::to_vec).or_else(numbers)
}

/// Says where to cut the model, for a refusal that names one of its nodes.
pub(super) fn with_advice(model: &Model, error: Error) -> Error {
    let message = error.message();
    let node = model.graph().nodes.iter().find(|node| message.starts_with(&node.label()));
    let Some(node) = node.filter(|_| error.kind() == ErrorKind::Unsupported) else { return error };
    let (computed, mut reads) = (computed_values(model), node.reads());
    reads.retain(|name| computed.contains(name));
    reads.dedup();
    let (given, made): (Vec<_>, Vec<_>) =
        reads.into_iter().partition(|&name| model.inputs().iter().any(|input| input.name == name));
    if made.is_empty() {
        return error.or_help(format!(
            "C needs fixed shapes and settings, and this node reads {} as they are fed; store the settings in the \
             model as constants, or run the node outside it and drop it with `tenon edit --cut-before`",
            quoted(given)
        ));
    }
    let flags: Vec<_> = made.iter().map(|name| format!("--cut-after {name}")).collect();
    error.help(format!("export what comes before it, with `{}`", flags.join(" ")))
}

/// Why the model can't be exported for the shapes of `feeds`, if it can't.
pub(crate) fn obstacle(lowerer: &Lowerer, feeds: &NamedFeeds) -> Option<String> {
    let lowering =
        super::setting::ports(feeds).and_then(|inputs| Lowering::unoptimised(lowerer, inputs, &[]));
    lowering.and_then(|lowering| tenon_c::check(&lowering.program)).err().map(|error| error.message())
}
