//! A node as an operator's function sees it: its inputs, its version and its surroundings.

use std::rc::Rc;

use tenon_model::Graph;
use tenon_program::ops::Random;
use tenon_program::{Builder, Value};
use tenon_tensor::shape::resolve_axis;
use tenon_tensor::{DType, Error, ErrorKind, Result, Tensor, ensure, error};

use crate::Item;
use crate::engine::{Engine, Environment};

/// One node that is being lowered. Its attributes are read in `attributes.rs`.
pub(crate) struct Node<'g> {
    pub(crate) engine: Rc<Engine<'g>>,
    pub(crate) proto: &'g tenon_model::Node,
    pub(crate) inputs: Vec<Option<Rc<Item<'g>>>>,
    pub(crate) environment: Rc<Environment<'g>>,
}

impl<'g> Node<'g> {
    pub(crate) fn builder(&self) -> &'g Builder<'g> {
        self.engine.builder
    }

    /// The opset of its domain; the newest if the model names none.
    pub(crate) fn version(&self) -> i64 {
        let is_own = |domain: &str| {
            domain == self.proto.domain || (self.proto.is_standard() && matches!(domain, "" | "ai.onnx"))
        };
        let mut opsets = self.environment.opsets.iter().chain(self.engine.lowerer.model.opsets());
        opsets.find(|opset| is_own(&opset.domain)).map_or(i64::MAX, |opset| opset.version)
    }

    /// How many outputs it has, up to the last one with a name.
    pub(crate) fn output_count(&self) -> usize {
        self.proto.outputs.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)
    }

    /// An input of any kind, unless it is absent.
    pub(crate) fn item(&self, index: usize) -> Option<&Item<'g>> {
        self.inputs.get(index)?.as_deref()
    }

    /// A tensor input that may be absent.
    pub(crate) fn optional(&self, index: usize) -> Result<Option<Value<'g>>> {
        match self.item(index) {
            None | Some(Item::Empty) => Ok(None),
            Some(item) => {
                item.tensor().map(|value| Some(*value)).map_err(|error| error.at(format!("input {index}")))
            }
        }
    }

    /// A tensor input.
    pub(crate) fn input(&self, index: usize) -> Result<Value<'g>> {
        self.optional(index)?.ok_or_else(|| error!(Model, "it needs input {index}, which is missing"))
    }

    /// A tensor input with at least `rank` axes.
    pub(crate) fn input_of_rank(&self, index: usize, rank: usize) -> Result<Value<'g>> {
        let input = self.input(index)?;
        ensure!(input.rank() >= rank, Shape, "input {index} needs at least {rank} axes");
        Ok(input)
    }

    /// The shape of a tensor input that must have exactly `N` axes.
    pub(crate) fn shape_of<const N: usize>(&self, index: usize) -> Result<[usize; N]> {
        let shape = self.input(index)?.shape();
        shape.try_into().map_err(|shape| error!(Shape, "input {index} needs {N} axes, but is {shape:?}"))
    }

    /// The sizes in an input that must be there.
    pub(crate) fn known_sizes(&self, what: &str, index: usize) -> Result<Vec<usize>> {
        sizes(what, &self.known(self.input(index)?)?.to_vec()?)
    }

    /// Every input; there is at least one.
    pub(crate) fn inputs(&self) -> Result<Vec<Value<'g>>> {
        (0..self.inputs.len().max(1)).map(|index| self.input(index)).collect()
    }

    /// The contents of `value`. If they depend on the feeds, the program up to here runs now.
    pub(crate) fn known(&self, value: Value<'g>) -> Result<Tensor> {
        Ok(self.builder().evaluate(&[value], || self.engine.live_values())?.swap_remove(0))
    }

    /// The numbers in an input that may be absent.
    pub(crate) fn known_numbers<N: tenon_tensor::Number>(&self, index: usize) -> Result<Option<Vec<N>>> {
        self.optional(index)?.map(|value| self.known(value)?.to_vec()).transpose()
    }

    /// The one number in an input that may be absent.
    pub(crate) fn known_number<N: tenon_tensor::Number>(&self, index: usize) -> Result<Option<N>> {
        let numbers = self.known_numbers(index)?;
        ensure!(numbers.as_ref().is_none_or(|all| all.len() == 1), Shape, "input {index} must be one number");
        Ok(numbers.map(|all| all[0]))
    }

    /// Integers that older opsets give as an attribute, and newer ones as an input.
    pub(crate) fn moved_ints(&self, name: &str, index: usize) -> Result<Option<Vec<i64>>> {
        Ok(self.known_numbers(index)?.or_else(|| self.ints(name).map(Vec::from)))
    }

    /// The subgraph in an attribute.
    pub(crate) fn graph(&self, name: &str) -> Result<&'g Graph> {
        self.required(name, |node, name| node.attribute(name)?.g.as_ref())
    }

    /// Lowers one of its subgraphs.
    pub(crate) fn run_graph(&self, graph: &'g Graph, arguments: Vec<Item<'g>>) -> Result<Vec<Item<'g>>> {
        self.engine.run_graph(graph, arguments, self.environment.clone())
    }

    /// Fresh `float32`s, uniform in `[0, 1)`. A node with a `seed` draws by that and the step alone.
    pub(crate) fn uniform(&self, shape: &[usize]) -> Result<Value<'g>> {
        let (seed, mut key) = (self.float("seed"), self.engine.random_key);
        if let Some(seed) = seed {
            let seed = self.builder().numbers(DType::I64, &[1], [seed.to_bits() as i64])?;
            key = Value::concat(&[seed, key.narrow(0, 1, 1)?], 0)?;
        }
        let stream = self.engine.next_stream(seed.map(|_| self.proto));
        self.builder().apply(Random { shape: shape.into(), stream }, &[key])
    }

    /// Adds the inputs' types to an error that they caused.
    pub(crate) fn explain(&self, error: Error) -> Error {
        let inputs = self.proto.inputs.iter().zip(&self.inputs);
        let tensors = inputs
            .filter_map(|(name, item)| Some(format!("`{name}` {}", item.as_ref()?.tensor().ok()?.ty())));
        let listed = tensors.take(8).collect::<Vec<_>>().join(", ");
        match error.kind() {
            _ if listed.is_empty() => error,
            ErrorKind::Shape => {
                error.or_help(format!("check the shapes of the model's inputs; this node got {listed}"))
            }
            ErrorKind::Model => error.or_help(format!("export the model again; this node got {listed}")),
            _ => error,
        }
    }
}

/// Axes that may count from the end, as ones that count from the start. None may come twice.
pub(crate) fn resolve_axes(axes: &[i64], rank: usize) -> Result<Vec<usize>> {
    let resolved = axes.iter().map(|&axis| resolve_axis(axis, rank)).collect::<Result<Vec<_>>>()?;
    let distinct = (0..resolved.len()).all(|index| !resolved[..index].contains(&resolved[index]));
    ensure!(distinct, Model, "the axes {axes:?} name one axis twice");
    Ok(resolved)
}

/// Integers from a file as sizes.
pub(crate) fn sizes(what: &str, values: &[i64]) -> Result<Vec<usize>> {
    let converted = values.iter().map(|&value| usize::try_from(value).ok()).collect::<Option<_>>();
    converted.ok_or_else(|| error!(Shape, "its {what} {values:?} must not be negative"))
}
