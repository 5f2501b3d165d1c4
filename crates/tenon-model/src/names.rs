//! Finding names that were misspelt, and making new ones.

use std::collections::HashSet;

use tenon_tensor::{Error, error};

use crate::proto::Graph;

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
pub(crate) struct Names(HashSet<String>);

impl Names {
    pub(crate) fn new(graph: &Graph) -> Self {
        let hinted = graph.value_info.iter().map(|info| info.name.as_str());
        let defined = graph.with_nested().into_iter().flat_map(Graph::defined);
        Self(defined.chain(hinted).map(String::from).collect())
    }

    /// `wanted`, with a number after it if it is taken.
    pub(crate) fn fresh(&mut self, wanted: &str) -> String {
        let mut name = wanted.to_owned();
        let mut number = 0;
        while !self.0.insert(name.clone()) {
            number += 1;
            name = format!("{wanted}_{number}");
        }
        name
    }
}
