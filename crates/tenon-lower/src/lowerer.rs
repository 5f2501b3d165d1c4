//! The way in: a model, and requests to lower parts of it.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, PoisonError};

use tenon_model::{Model, Node};
use tenon_program::{Builder, Value};
use tenon_tensor::{Error, Result, Tensor, bail};

use crate::engine::Engine;
use crate::prepared::Prepared;
use crate::{Item, table};

/// A model that can be lowered again and again, for other shapes. Its weights are decoded once.
pub struct Lowerer {
    pub(crate) model: Model,
    /// By the address of the message in `model` that holds each.
    decoded: Mutex<HashMap<usize, Tensor>>,
    pub(crate) prepared: Prepared,
}

/// What to lower.
pub struct Request<'g> {
    /// What names stand for: the inputs, and any constant or inner value that is to be replaced.
    pub bindings: HashMap<String, Item<'g>>,
    /// The names of the values to make. Nodes that none of them needs are left out.
    pub wanted: Vec<String>,
    /// The seed and the step that random numbers follow from, as `int64 [2]`.
    pub random_key: Value<'g>,
    /// Makes Dropout active, and a batch norm whose running mean is a variable use the batch's statistics.
    pub training: bool,
}

/// What lowering made.
pub struct Lowered<'g> {
    /// One for each wanted name.
    pub values: Vec<Item<'g>>,
    /// One for each batch norm that used the batch's statistics.
    pub statistics: Vec<BatchStatistics<'g>>,
}

/// What a batch norm saw, and where its running statistics are.
pub struct BatchStatistics<'g> {
    /// The slots of the running mean and variance.
    pub slots: [usize; 2],
    /// The batch's mean and biased variance.
    pub values: [Value<'g>; 2],
    /// How many numbers each was taken over.
    pub count: usize,
    /// The share of the old value that stays.
    pub momentum: f64,
}

impl Lowerer {
    /// Prepares to lower `model`.
    pub fn new(model: Model) -> Self {
        Self { model, decoded: Mutex::default(), prepared: Prepared::default() }
    }

    /// The model.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// Adds the instructions for `request` to `builder`.
    pub fn lower<'g>(&'g self, builder: &'g Builder<'g>, request: Request<'g>) -> Result<Lowered<'g>> {
        let engine = Engine::new(self, builder, &request);
        let values = engine.run_main(&request.wanted)?;
        Ok(Lowered { values, statistics: engine.statistics.take() })
    }

    /// Lowers as much of the main graph as can be: every value that was made, and each node's failure.
    pub fn survey<'g>(
        &'g self,
        builder: &'g Builder<'g>,
        request: Request<'g>,
    ) -> (HashMap<String, Item<'g>>, Vec<Error>) {
        Engine::new(self, builder, &request).survey_main()
    }

    /// The nodes whose operators Tenon lacks, by operator, wherever they are in the model.
    pub fn unsupported(&self) -> BTreeMap<String, Vec<&Node>> {
        let (mut missing, functions) = (BTreeMap::<_, Vec<_>>::new(), self.model.functions());
        let mut entered = vec![false; functions.len()];
        let mut by_name = HashMap::<_, Vec<_>>::new();
        (0..functions.len()).for_each(|index| by_name.entry(&functions[index].name).or_default().push(index));
        let mut pending = vec![&self.model.graph().nodes];
        while let Some(nodes) = pending.pop() {
            for node in nodes {
                pending.extend(node.subgraphs().map(|graph| &graph.nodes));
                let mut namesakes = by_name.get(&node.op_type).into_iter().flatten().copied();
                if let Some(index) = namesakes.find(|&index| node.calls(&functions[index])) {
                    if !std::mem::replace(&mut entered[index], true) {
                        pending.push(&functions[index].nodes);
                    }
                } else if table::find(node).is_none() {
                    let domain = if node.is_standard() { String::new() } else { format!("{}.", node.domain) };
                    missing.entry(domain + &node.op_type).or_default().push(node);
                }
            }
        }
        missing
    }

    /// An error that lists every operator that Tenon lacks, with its nodes.
    pub fn check_supported(&self) -> Result<()> {
        const SHOWN: usize = 3;
        let lines = self.unsupported().into_iter().map(|(operator, nodes)| {
            let names: Vec<_> = nodes.iter().take(SHOWN).map(|node| node.label()).collect();
            let more = if nodes.len() > SHOWN {
                format!(" and {} more", nodes.len() - SHOWN)
            } else {
                String::new()
            };
            format!("\n    {operator}: {}{more}", names.join(", "))
        });
        match lines.collect::<String>() {
            list if list.is_empty() => Ok(()),
            list => bail!(
                Unsupported, "the model uses operators that Tenon doesn't have:{list}";
                "export it with standard operators, or cut it before these nodes"
            ),
        }
    }

    /// The tensor in `holder`, a part of the model. It is the same memory each time, which is how a back
    /// end recognises a weight that it has already packed.
    pub(crate) fn decode<T>(&self, holder: &T, decode: impl FnOnce(&T) -> Result<Tensor>) -> Result<Tensor> {
        let mut decoded = self.decoded.lock().unwrap_or_else(PoisonError::into_inner);
        let address = std::ptr::from_ref(holder).addr();
        if let Some(tensor) = decoded.get(&address) {
            return Ok(tensor.clone());
        }
        Ok(decoded.entry(address).or_insert(decode(holder)?).clone())
    }
}
