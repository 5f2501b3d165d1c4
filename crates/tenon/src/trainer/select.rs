//! Which of a model's constants a trainer changes.

use std::collections::{HashMap, HashSet};

use tenon_model::{Model, Parameter, Role};
use tenon_tensor::{Result, ensure};

use super::TrainerOptions;
use crate::feeds::unknown_name;

/// The pattern for every parameter but the head's.
const BACKBONE: &str = "backbone";

pub(crate) struct Selection {
    pub(crate) trained: Vec<Parameter>,
    pub(crate) frozen: Vec<Parameter>,
    /// The running statistics that follow the batches.
    pub(crate) statistics: Vec<String>,
}

impl Selection {
    pub(crate) fn new(model: &Model, options: &TrainerOptions) -> Result<Self> {
        let names = Names::of(model);
        let mut parameters = model.parameters();
        let others = model.fixed_constants();
        let added =
            names.matching(&options.also_train, others.iter().map(|other| other.name.as_str()).collect())?;
        let added = others.iter().filter(|other| added.contains(other.name.as_str()));
        parameters.extend(added.map(|other| Parameter {
            name: other.name.clone(),
            dtype: other.dtype,
            shape: other.shape.clone(),
            role: Role::Weight,
        }));
        ensure!(
            !parameters.is_empty(),
            Input, "the model has no float weights to train"; "use its float original, or name constants in `also_train`"
        );

        let mut statistics = model.running_statistics();
        let candidates =
            parameters.iter().map(|parameter| &parameter.name).chain(&statistics).map(String::as_str);
        let patterns: Vec<_> =
            options.freeze.iter().filter(|pattern| *pattern != BACKBONE).cloned().collect();
        let mut frozen: HashSet<String> =
            names.matching(&patterns, candidates.clone().collect())?.into_iter().map(String::from).collect();
        if patterns.len() < options.freeze.len() {
            let head = model.head()?;
            frozen.extend(
                candidates
                    .filter(|&name| name != head.weight && Some(name) != head.bias.as_deref())
                    .map(String::from),
            );
        }
        // A frozen batch norm keeps its statistics too.
        for node in model.graph().nodes.iter().filter(|node| node.op_type == "BatchNormalization") {
            if node.inputs.get(1).is_some_and(|scale| frozen.contains(scale)) {
                frozen.extend(node.inputs.iter().skip(3).cloned());
            }
        }
        statistics.retain(|name| {
            !options.freeze_statistics
                && !frozen.contains(name)
                && !parameters.iter().any(|parameter| parameter.name == *name)
        });
        let (frozen, trained): (Vec<_>, Vec<_>) =
            parameters.into_iter().partition(|parameter| frozen.contains(&parameter.name));
        ensure!(!trained.is_empty(), Input, "every parameter is frozen"; "freeze less");
        Ok(Self { trained, frozen, statistics })
    }
}

/// The nodes that read each value. Exporters often number the weights, and name only the nodes.
struct Names<'a>(HashMap<&'a str, Vec<&'a str>>);

impl<'a> Names<'a> {
    fn of(model: &'a Model) -> Self {
        let mut readers = HashMap::<_, Vec<_>>::new();
        for node in model.graph().nodes.iter().filter(|node| !node.name.is_empty()) {
            node.inputs
                .iter()
                .for_each(|input| readers.entry(input.as_str()).or_default().push(node.name.as_str()));
        }
        Self(readers)
    }

    /// The candidates that some pattern matches, by their own name or a reader's. Each must match something.
    fn matching<'c>(&self, patterns: &[String], candidates: Vec<&'c str>) -> Result<HashSet<&'c str>> {
        let aliases = |name: &'c str| self.0.get(name).into_iter().flatten().copied().chain([name]);
        let mut found = HashSet::new();
        for pattern in patterns {
            let hits: Vec<_> =
                candidates.iter().filter(|name| aliases(name).any(|alias| matches(pattern, alias))).collect();
            if hits.is_empty() {
                return Err(unknown_name(
                    "weight or layer like",
                    pattern,
                    candidates.iter().flat_map(|name| aliases(name)),
                ));
            }
            found.extend(hits);
        }
        Ok(found)
    }
}

/// Whether `pattern`, with `*` for any text and `?` for any letter, is `name` or its start up to a separator.
fn matches(pattern: &str, name: &str) -> bool {
    let name: Vec<char> = name.trim_start_matches('/').chars().collect();
    // For each length, whether the pattern so far matches that much of the name.
    let mut reached: Vec<bool> = (0..=name.len()).map(|len| len == 0).collect();
    for symbol in pattern.trim_matches('/').trim_end_matches('.').chars() {
        let first = reached.iter().position(|&is| is).unwrap_or(usize::MAX);
        let step = |len: usize| match symbol {
            '*' => len >= first,
            _ => len > 0 && reached[len - 1] && (symbol == '?' || symbol == name[len - 1]),
        };
        reached = (0..=name.len()).map(step).collect();
    }
    (1..=name.len())
        .any(|len| reached[len] && name.get(len).is_none_or(|next| matches!(next, '.' | '/' | ':')))
}

#[cfg(test)]
mod tests {
    #[test]
    fn patterns_match_whole_parts_of_names() {
        let cases = [
            ("layer1", "layer1.0.conv1.weight", true),
            ("layer1", "/layer1/layer1.0/conv1/Conv", true),
            ("layer1", "layer10.weight", false),
            ("layer?", "layer2.bias", true),
            ("*.bias", "fc.bias", true),
            ("*.bias", "fc.weight", false),
            ("conv1", "layer1.0.conv1.weight", false),
            ("", "fc", false),
        ];
        for (pattern, name, expected) in cases {
            assert_eq!(super::matches(pattern, name), expected, "{pattern} {name}");
        }
    }
}
