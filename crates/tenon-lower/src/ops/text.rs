//! Operators on strings, which are worked out while lowering.

use std::collections::HashSet;

use regex::{Regex, RegexBuilder};
use tenon_program::{Value, collect_texts};
use tenon_tensor::shape::broadcast;
use tenon_tensor::{DType, Result, Tensor, admit, ensure, error};

use crate::node::Node;
use crate::table::operators_of_family;

operators_of_family! {
    "RegexFullMatch" => full_match,
    "StringConcat" => concat,
    "StringNormalizer" => normalize,
    "StringSplit" => split,
    "com.microsoft"."Tokenizer" => tokenize,
}

/// Compiles an RE2 pattern. Its `\d`, `\s`, `\w` and `\b` know only ASCII.
fn compile(pattern: &str) -> Result<Regex> {
    let (mut translated, mut letters) = (String::new(), pattern.chars());
    while let Some(letter) = letters.next() {
        match (letter, (letter == '\\').then(|| letters.next()).flatten()) {
            (_, Some(class @ ('d' | 's' | 'w' | 'D' | 'S' | 'W'))) => {
                let negation = if class.is_uppercase() { "^" } else { "" };
                let members = match class.to_ascii_lowercase() {
                    'd' => "0-9",
                    's' => r"\t\n\f\r ",
                    _ => "0-9A-Za-z_",
                };
                translated += &format!("[{negation}{members}]");
            }
            (_, Some(boundary @ ('b' | 'B'))) => translated += &format!(r"(?-u:\{boundary})"),
            (_, Some(sign @ ('<' | '>'))) => translated.push(sign),
            (letter, escaped) => translated.extend([letter].into_iter().chain(escaped)),
        }
    }
    let compiled = RegexBuilder::new(&translated).octal(true).build();
    compiled.map_err(|cause| error!(Model, "its pattern `{pattern}` is not valid: {cause}"))
}

fn full_match<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let regex = node.prepared(|node| {
        let pattern = node.text("pattern").unwrap_or_default();
        compile(&pattern).and_then(|_| compile(&format!(r"\A(?:{pattern})\z")))
    })?;
    let x = node.known(node.input(0)?)?;
    node.builder().numbers(
        DType::Bool,
        x.shape(),
        x.as_strings()?.iter().map(|text| i64::from(regex.is_match(text))),
    )
}

fn concat<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let shape = broadcast(&node.input(0)?.shape(), &node.input(1)?.shape())?;
    let [a, b] = [0, 1].map(|index| node.known(node.input(index)?.broadcast(&shape)?));
    let (a, b) = (a?, b?);
    let pairs = a.as_strings()?.iter().zip(b.as_strings()?).map(|(a, b)| [a.as_str(), b]);
    admit(pairs.clone().flatten().map(str::len).sum())?;
    Ok(node.builder().constant(collect_texts(&shape, pairs.map(|pair| pair.concat()))?))
}

/// Drops the stop words and changes the case, by Unicode's rules whatever the `locale`.
fn normalize<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let x = node.known(node.input(0)?)?;
    ensure!(matches!(x.shape(), [_] | [1, _]), Shape, "its input must be one row, but is {:?}", x.shape());
    type Recase = fn(&str) -> String;
    let cases: [(_, Recase); 3] =
        [("NONE", str::to_owned), ("LOWER", str::to_lowercase), ("UPPER", str::to_uppercase)];
    let fold = cases[usize::from(!node.flag_or("is_case_sensitive", false))].1;
    let stops: HashSet<_> =
        node.texts("stopwords").unwrap_or_default().iter().map(|word| fold(word)).collect();
    let kept = x.as_strings()?.iter().map(String::as_str).filter(|word| !stops.contains(&fold(word)));
    let mut words: Vec<_> = kept.map(node.choice("case_change_action", &cases)?).collect();
    words.resize(words.len().max(1), String::new());
    let shape = [&x.shape()[..x.shape().len() - 1], &[words.len()]].concat();
    Ok(node.builder().constant(Tensor::from_strings(&shape, words)?))
}

/// Each list of pieces along a new last axis of `shape`, filled up with `padding`.
fn ragged<'g>(node: &Node<'g>, shape: &[usize], lists: &[Vec<&str>], padding: &str) -> Result<Value<'g>> {
    let width = lists.iter().map(Vec::len).max().unwrap_or(0);
    let cells = lists.iter().flat_map(|list| (0..width).map(|at| list.get(at).copied().unwrap_or(padding)));
    Ok(node.builder().constant(collect_texts(&[shape, &[width]].concat(), cells)?))
}

/// At most `most` words; the last one holds the rest of the text.
fn words(text: &str, most: usize) -> Vec<&str> {
    let (mut words, mut rest) = (Vec::new(), text.trim_start());
    while !rest.is_empty() {
        let (word, after) =
            rest.split_once(char::is_whitespace).filter(|_| words.len() + 1 < most).unwrap_or((rest, ""));
        words.push(word);
        rest = after.trim_start();
    }
    words
}

fn split<'g>(node: &Node<'g>) -> Result<Vec<Value<'g>>> {
    let (x, delimiter) = (node.known(node.input(0)?)?, node.text("delimiter").unwrap_or_default());
    let most = usize::try_from(node.int_or("maxsplit", -1)).map_or(usize::MAX, |splits| splits + 1);
    let pieces =
        |text| if delimiter.is_empty() { words(text, most) } else { text.splitn(most, &delimiter).collect() };
    let lists: Vec<_> = x.as_strings()?.iter().map(|text| pieces(text)).collect();
    Ok(vec![
        ragged(node, x.shape(), &lists, "")?,
        node.builder().numbers(DType::I64, x.shape(), lists.iter().map(Vec::len))?,
    ])
}

/// What tells tokens apart.
enum Tokens {
    Letters,
    Matching(Regex),
    Between(Vec<Regex>),
}

impl Tokens {
    fn read(node: &Node<'_>) -> Result<Self> {
        match node.texts("separators").unwrap_or_default().as_slice() {
            [] => compile(&node.required("tokenexp", Node::text)?).map(Self::Matching),
            [only] if only.is_empty() => Ok(Self::Letters),
            separators => {
                separators.iter().map(|pattern| compile(pattern)).collect::<Result<_>>().map(Self::Between)
            }
        }
    }

    fn of<'a>(&self, text: &'a str) -> Vec<&'a str> {
        match self {
            Self::Letters => text.split_inclusive(|_| true).collect(),
            Self::Matching(token) => token.find_iter(text).map(|found| found.as_str()).collect(),
            Self::Between(separators) => separators.iter().fold(vec![text], |pieces, separator| {
                pieces.into_iter().flat_map(|piece| separator.split(piece)).collect()
            }),
        }
    }
}

fn tokenize<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let (x, tokens) = (node.known(node.input(0)?)?, node.prepared(Tokens::read)?);
    let (shortest, marks) = (node.int_or("mincharnum", 1).max(1), node.flag_or("mark", false));
    let lists = x.as_strings()?.iter().map(|text| {
        let kept = tokens.of(text).into_iter().filter(|token| token.chars().count() as i64 >= shortest);
        marks.then_some("\u{2}").into_iter().chain(kept).chain(marks.then_some("\u{3}")).collect()
    });
    ragged(node, x.shape(), &lists.collect::<Vec<_>>(), &node.text("pad_value").unwrap_or_default())
}
