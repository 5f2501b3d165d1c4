//! What a model's inputs say of the tokens that it takes.

use tenon_data::TokenInput;
use tenon_model::{Dim, Model, Node, ValueInfo, ValueType};
use tenon_tensor::{DType, Result, Tensor, bail, ensure};

use crate::edit::dims;
use crate::feeds::NamedFeeds;
use crate::intake::{declared_batch, feeds_of};

const USUAL: &str = "texts need an encoder whose inputs are `input_ids` and perhaps `attention_mask`, \
    `token_type_ids` and `position_ids`, each of [batch, length]";

/// Operators that may stand between the input and the table of embeddings.
const MOVES: &[&str] = &["Identity", "Cast", "Reshape", "Flatten", "Transpose"];

pub(super) struct TokenInputs {
    pub(super) roles: Vec<(String, TokenInput)>,
    /// The only length that the model takes, if it declares one.
    pub(super) fixed_length: Option<usize>,
}

impl TokenInputs {
    pub(super) fn of(model: &Model) -> Result<Self> {
        let mut found = Self { roles: Vec::new(), fixed_length: None };
        for input in model.inputs() {
            let Some(role) = role(input).filter(|&role| found.name(role).is_none()) else {
                bail!(Input, "the model's input `{}` is {}, which a text can't fill", input.name, input.ty(); "{USUAL}")
            };
            found.roles.push((input.name.clone(), role));
            if let [_, Dim::Fixed(length)] = dims(input)[..] {
                found.fixed_length = Some(length);
            }
        }
        ensure!(found.name(TokenInput::Ids).is_some(), Input, "the model has no input for tokens"; "{USUAL}");
        Ok(found)
    }

    pub(super) fn name(&self, wanted: TokenInput) -> Option<&str> {
        self.roles.iter().find(|(_, role)| *role == wanted).map(|(name, _)| name.as_str())
    }

    /// Feeds of `length` tokens, none of which is padding.
    pub(super) fn example(&self, model: &Model, length: usize) -> Result<NamedFeeds> {
        // Some models count their positions by the tokens that aren't padding, which is among the first few.
        let id = self.table_rows(model).map_or(3, |rows| rows.saturating_sub(1) / 2);
        let shape = [declared_batch(model), length];
        let len = tenon_tensor::shape::checked_len(&shape)?;
        let array = |(name, role): &(String, TokenInput)| {
            let values = (0..len).map(|at| match role {
                TokenInput::Ids => id,
                TokenInput::Mask => 1,
                TokenInput::Segments => 0,
                TokenInput::Positions => at % length,
            });
            Ok((Some(name.clone()), Tensor::from_numbers(DType::I64, &shape, values)?))
        };
        feeds_of(model, self.roles.iter().map(array).collect::<Result<_>>()?)
    }

    /// How many tokens the model has embeddings for, if its table is in plain sight.
    pub(super) fn table_rows(&self, model: &Model) -> Option<usize> {
        let (graph, mut ids) = (model.graph(), vec![self.name(TokenInput::Ids)?]);
        for node in &graph.nodes {
            let reads = |slot: usize| node.inputs.get(slot).is_some_and(|name| ids.contains(&name.as_str()));
            if node.op_type == "Gather" && reads(1) {
                return rows_of_table(model, node);
            }
            if MOVES.contains(&&*node.op_type) && reads(0) {
                ids.extend(node.outputs.iter().map(String::as_str));
            }
        }
        None
    }
}

fn rows_of_table(model: &Model, gather: &Node) -> Option<usize> {
    let table = model.graph().initializers.iter().find(|tensor| tensor.name == gather.inputs[0])?;
    let is_by_rows = gather.attribute("axis").is_none_or(|axis| axis.i.unwrap_or(0) == 0);
    table.shape().ok()?.first().copied().filter(|_| is_by_rows)
}

fn role(input: &ValueInfo) -> Option<TokenInput> {
    let ValueType::Tensor { dtype, shape } = input.ty() else { return None };
    let says = |word: &str| input.name.to_lowercase().contains(word);
    match () {
        () if shape.is_some_and(|dims| dims.len() != 2) => None,
        () if says("mask") => Some(TokenInput::Mask),
        () if !matches!(dtype, DType::I32 | DType::I64) => None,
        () if says("type") || says("segment") => Some(TokenInput::Segments),
        () if says("position") => Some(TokenInput::Positions),
        () => Some(TokenInput::Ids),
    }
}
