//! Class names and lists of tags, as people write them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tenon_tensor::{Result, ensure};
use unicode_normalization::UnicodeNormalization;

use crate::names::{composed, folded, listed, loose};

/// What may stand between tags. Spaces do only where nothing else does.
pub(super) const SEPARATORS: [char; 4] = ['|', ';', ',', ' '];

/// What a sample with no tags has in their place.
const NO_TAGS: &[&str] = &["none", "-", ""];

/// The first of the separators, other than a space, that some cell has.
pub(super) fn separator<'a>(cells: impl Iterator<Item = &'a str> + Clone) -> Option<char> {
    SEPARATORS[..3].iter().copied().find(|&separator| cells.clone().any(|cell| cell.contains(separator)))
}

/// Whether the distinct `cells` of a column are lists of tags, and not names of classes.
pub(super) fn are_lists(title: &str, cells: &BTreeSet<&str>) -> Result<bool> {
    // Tags recur in different lists, and the parts of a name such as `tench, Tinca tinca` seldom do.
    let recur = |separator: char| {
        let parts =
            |cell: &&str| cell.split(separator).map(|part| folded(part.trim())).collect::<BTreeSet<_>>();
        let mut counts = HashMap::<String, usize>::new();
        cells.iter().flat_map(parts).for_each(|part| *counts.entry(part).or_default() += 1);
        2 * cells.iter().filter(|cell| parts(cell).iter().any(|part| counts[part] > 1)).count() > cells.len()
    };
    let has_spaces = cells.iter().any(|cell| cell.contains(' '));
    Ok(match separator(cells.iter().copied()) {
        Some(',') => title.starts_with("tag") || cells.iter().all(|cell| cell.starts_with('[')) || recur(','),
        Some(_) => true,
        None if title == "tags" => true,
        None => {
            ensure!(!(title == "labels" && has_spaces && recur(' ')), Input,
                "the labels could be names of classes, or tags with spaces between them: {}", listed(cells);
                "say which, with `--task classify` or `--task multilabel`");
            false
        }
    })
}

/// The tags in each of `cells`. One of the `known` names is never cut at its spaces.
pub(super) fn split(cells: &[&str], known: &[String]) -> Vec<Vec<String>> {
    let (known, has_marks): (BTreeSet<_>, _) =
        (known.iter().map(|name| loose(name)).collect(), separator(cells.iter().copied()));
    let is_quoted = |cell: &str| cell.starts_with("['") || cell.starts_with("[\"");
    let tags = |cell: &&str| {
        // pandas writes a list as Python shows it.
        let inner = cell.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(cell);
        let is_whole = is_quoted(cell) && !inner.contains("' '") || known.contains(&loose(inner));
        let parts = inner.split(has_marks.unwrap_or(if is_whole { '|' } else { ' ' }));
        let parts = parts
            .map(|part| if is_quoted(cell) { part.trim().trim_matches(['\'', '"']) } else { part.trim() });
        parts.filter(|part| !NO_TAGS.contains(&&*part.to_lowercase())).map(plain_label).collect()
    };
    cells.iter().map(tags).collect()
}

/// A spreadsheet may show the class `3` as `3.0`, `3,00` or `3.0E+00`, and a keyboard may give a wide `３`.
pub(super) fn plain_label(label: &str) -> String {
    let narrow: String = label.nfkc().collect();
    // Not three zeros: `1,000` might be a thousand.
    let reformatted = [".0", ".00", ",0", ",00"].iter().any(|end| narrow.ends_with(end));
    match narrow.replace(',', ".").parse::<f64>() {
        Ok(number) if number.fract() == 0.0 && (reformatted || narrow.to_lowercase().contains("e+")) => {
            number.to_string()
        }
        Ok(_) => narrow,
        Err(_) => composed(label),
    }
}

/// Gives labels that differ only in case, in width or by a full stop their commonest spelling, and says which. Single letters stay apart.
pub(super) fn merge_spellings(samples: &mut [Vec<String>]) -> Vec<String> {
    let word = |label: &str| folded(label.nfkc().collect::<String>().trim_end_matches('.'));
    let mut words = BTreeMap::<String, BTreeMap<String, usize>>::new();
    for label in samples.iter().flatten().filter(|label| label.chars().count() > 1) {
        *words.entry(word(label)).or_default().entry(label.clone()).or_default() += 1;
    }
    words.retain(|_, spellings| spellings.len() > 1);
    for label in samples.iter_mut().flatten() {
        let spellings = words.get(&word(label)).into_iter().flatten();
        if let Some((commonest, _)) = spellings.max_by_key(|&(_, count)| count) {
            label.clone_from(commonest);
        }
    }
    words
        .values()
        .map(|spellings| format!("the labels {} are taken as one class", listed(spellings.keys())))
        .collect()
}
