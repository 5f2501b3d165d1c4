//! Finding names that were misspelt, and making new ones.

use std::collections::{HashMap, HashSet};

use tenon_tensor::{Error, error};

use crate::proto::{Graph, Node};

const SUGGESTIONS: usize = 3;

/// Up to three of `candidates` that `wanted` may have meant, the likeliest first.
pub fn nearest_names<'a>(wanted: &str, candidates: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let wanted = wanted.to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        let spelling = strsim::normalized_damerau_levenshtein(&wanted, &name);
        // Exporters make long paths, of which people type a part.
        if name.contains(&wanted) { 0.5 + spelling / 2.0 } else { spelling }
    };
    let mut ranked: Vec<(f64, &str)> = candidates
        .into_iter()
        .map(|name| (likeness(name), name))
        .filter(|&(score, _)| score >= 0.5)
        .collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(b.1)));
    ranked.dedup();
    ranked.into_iter().take(SUGGESTIONS).map(|(_, name)| name).collect()
}

/// The error for a name of some `kind`, such as "input", that is not among `candidates`.
pub(crate) fn unknown_name<'a>(
    kind: &str,
    wanted: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Error {
    let error = error!(Input, "the model has no {kind} called `{wanted}`");
    match nearest_names(wanted, candidates).as_slice() {
        [] => error.help("inspect the model to see its names"),
        near => error.help(format!("did you mean `{}`?", near.join("`, `"))),
    }
}

/// The value names in use, in a graph and its subgraphs.
#[derive(Default)]
pub struct Names {
    taken: HashSet<String>,
    /// The last number that was tried after each name.
    numbers: HashMap<String, usize>,
}

impl Names {
    /// Those of `graph`.
    pub fn new(graph: &Graph) -> Self {
        let hinted = graph.value_info.iter().map(|info| info.name.as_str());
        Self {
            taken: graph.all_names().into_iter().chain(hinted).map(String::from).collect(),
            ..Self::default()
        }
    }

    /// `wanted`, with a number after it if it is taken.
    pub fn fresh(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        while !self.taken.insert(name.clone()) {
            let number = self.numbers.entry(wanted.into()).or_default();
            *number += 1;
            name = format!("{wanted}_{number}");
        }
        name
    }
}

impl Graph {
    /// The values that it and its subgraphs define.
    pub fn all_names(&self) -> Vec<&str> {
        self.with_nested().into_iter().flat_map(Graph::defined).collect()
    }

    /// Gives values new names, wherever they are made or read.
    pub fn rename(&mut self, renames: &HashMap<String, String>) {
        let sparse = self.sparse_initializers.iter_mut().flat_map(|sparse| &mut sparse.values);
        let stored = self.initializers.iter_mut().chain(sparse).map(|tensor| &mut tensor.name);
        let declared = self.inputs.iter_mut().chain(&mut self.outputs).chain(&mut self.value_info);
        let of_nodes = self.nodes.iter_mut().flat_map(|node| node.inputs.iter_mut().chain(&mut node.outputs));
        for name in stored.chain(declared.map(|info| &mut info.name)).chain(of_nodes) {
            if let Some(new) = renames.get(name) {
                name.clone_from(new);
            }
        }
        // A nested graph's own value of the same name is renamed too, and so still hides the outer one.
        self.nodes.iter_mut().flat_map(Node::subgraphs_mut).for_each(|nested| nested.rename(renames));
    }
}
