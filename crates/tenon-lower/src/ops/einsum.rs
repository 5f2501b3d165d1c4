//! Einstein summation, as a chain of matrix products.

use std::collections::BTreeMap;

use tenon_program::Value;
use tenon_program::ops::Span;
use tenon_tensor::{Result, bail, ensure};

use crate::node::Node;
use crate::table::operators_of_family;

operators_of_family! {
    "Einsum" => einsum,
}

/// What an axis is called.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// One of the axes that `...` stands for, counted from the last of them, which is -1.
    Dots(isize),
    Letter(char),
}

/// A tensor, with a label for each axis.
#[derive(Clone)]
struct Term<'g> {
    value: Value<'g>,
    labels: Vec<Label>,
}

fn einsum<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let equation = node.required("equation", Node::text)?.replace(' ', "");
    let (left, right) =
        equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    let (inputs, count) = (node.inputs()?, left.split(',').count());
    ensure!(count == inputs.len(), Model, "`{equation}` has {count} terms for {} inputs", inputs.len());
    let terms = left.split(',').zip(inputs).map(|(text, value)| Term::parse(text, value));
    let terms = terms.collect::<Result<Vec<_>>>()?;
    let (sizes, output) = (label_sizes(&terms)?, output_labels(right, &terms)?);
    let mut terms = terms.into_iter().map(|term| term.plain(&sizes)).collect::<Result<Vec<_>>>()?;

    let mut product = terms.remove(0);
    while !terms.is_empty() {
        // The term that brings the least that is new keeps the products small.
        let growth = |&index: &usize| {
            let new = terms[index].labels.iter().filter(|label| !product.labels.contains(label));
            new.map(|label| sizes[label]).product::<usize>()
        };
        let next = terms.remove((0..terms.len()).min_by_key(growth).unwrap_or(0));
        let later = terms.iter().flat_map(|term| &term.labels).chain(&output);
        product = product.contract(&next, &later.copied().collect::<Vec<_>>())?;
    }
    product.keep(|label| output.contains(label))?.aligned(&output)
}

/// The labels in `text`, where `...` stands for `dots` axes.
fn labels(text: &str, dots: usize) -> Result<Vec<Label>> {
    let (before, after, dots) =
        text.split_once("...").map_or((text, "", 0), |(before, after)| (before, after, dots));
    let valid = before.chars().chain(after.chars()).all(|letter| letter.is_ascii_alphabetic());
    ensure!(valid, Model, "the term `{text}` may hold only letters and one `...`");
    let dots = (-(dots as isize)..0).map(Label::Dots);
    Ok(before.chars().map(Label::Letter).chain(dots).chain(after.chars().map(Label::Letter)).collect())
}

/// The size of each label's axes. Those of size 1 broadcast.
fn label_sizes(terms: &[Term<'_>]) -> Result<BTreeMap<Label, usize>> {
    let mut sizes = BTreeMap::new();
    for (label, size) in terms.iter().flat_map(|term| term.labels.iter().zip(term.value.shape())) {
        match sizes.entry(*label).or_insert(size) {
            known @ 1 => *known = size,
            known if *known == size || size == 1 => {}
            known => bail!(Shape, "its equation joins axes of the sizes {known} and {size}"),
        }
    }
    Ok(sizes)
}

/// Without `->`, the output has the dots, then the letters that come once, in order.
fn output_labels(text: Option<&str>, terms: &[Term<'_>]) -> Result<Vec<Label>> {
    let mut uses = BTreeMap::<Label, usize>::new();
    terms.iter().flat_map(|term| &term.labels).for_each(|&label| *uses.entry(label).or_default() += 1);
    let is_dots = |label: &Label| matches!(label, Label::Dots(_));
    let Some(text) = text else {
        return Ok(uses
            .iter()
            .filter(|&(label, &count)| is_dots(label) || count == 1)
            .map(|(&label, _)| label)
            .collect());
    };
    let output = labels(text, uses.keys().filter(|label| is_dots(label)).count())?;
    let valid = output.iter().all(|label| uses.remove(label).is_some());
    ensure!(valid, Model, "its output `{text}` repeats a letter, or has one that no input has");
    Ok(output)
}

impl<'g> Term<'g> {
    fn parse(text: &str, value: Value<'g>) -> Result<Self> {
        let labels = labels(text, value.rank().saturating_sub(text.len().saturating_sub("...".len())))?;
        ensure!(labels.len() == value.rank(), Shape, "the term `{text}` doesn't fit {:?}", value.shape());
        Ok(Self { value, labels })
    }

    fn axis(&self, label: &Label) -> Option<usize> {
        self.labels.iter().position(|own| own == label)
    }

    /// Without the axes that broadcast, and with the diagonal in place of a repeated label.
    fn plain(self, sizes: &BTreeMap<Label, usize>) -> Result<Self> {
        let axes = self.labels.iter().zip(self.value.shape()).filter(|&(label, size)| sizes[label] == size);
        let (labels, shape): (Vec<_>, Vec<_>) = axes.unzip();
        let mut term = Self { value: self.value.reshape(&shape)?, labels };
        for second in (1..shape.len()).rev() {
            let Some(first) = term.axis(&term.labels[second]).filter(|&first| first < second) else {
                continue;
            };
            let (size, mut shape) = (shape[second], term.value.shape());
            shape.remove(second);
            let mut spans = Span::whole(&shape);
            (shape[first], spans[first].step) = (size * size, size as isize + 1);
            term.value = term.value.move_axis(second, first + 1)?.reshape(&shape)?.slice(&spans)?;
            term.labels.remove(second);
        }
        Ok(term)
    }

    /// Sums over the labels that are not wanted.
    fn keep(&self, wanted: impl Fn(&Label) -> bool) -> Result<Self> {
        let summed: Vec<_> = (0..self.labels.len()).filter(|&axis| !wanted(&self.labels[axis])).collect();
        let labels = self.labels.iter().copied().filter(wanted).collect();
        Ok(Self { value: self.value.sum(&summed)?.squeeze(&summed)?, labels })
    }

    fn size(&self, label: &Label) -> usize {
        self.axis(label).map_or(1, |axis| self.value.shape()[axis])
    }

    /// Its value with an axis for each of `labels`, which include its own.
    fn aligned(&self, labels: &[Label]) -> Result<Value<'g>> {
        let order: Vec<_> = labels.iter().filter_map(|label| self.axis(label)).collect();
        self.value
            .transpose(&order)?
            .reshape(&labels.iter().map(|label| self.size(label)).collect::<Vec<_>>())
    }

    /// Its value as matrices, with the axes of `batch` before them.
    fn matrices(&self, batch: &[Label], rows: &[Label], columns: &[Label]) -> Result<Value<'g>> {
        let len = |labels: &[Label]| labels.iter().map(|label| self.size(label)).product();
        let shape: Vec<_> = batch.chunks(1).chain([rows, columns]).map(len).collect();
        self.aligned(&[batch, rows, columns].concat())?.reshape(&shape)
    }

    /// The product of two terms, summed over every label that is not needed `later`.
    fn contract(&self, other: &Self, later: &[Label]) -> Result<Self> {
        let a = self.keep(|label| later.contains(label) || other.labels.contains(label))?;
        let b = other.keep(|label| later.contains(label) || self.labels.contains(label))?;
        let (shared, rows): (Vec<_>, Vec<_>) = a.labels.iter().partition(|label| b.labels.contains(label));
        let (batch, depth): (Vec<_>, Vec<_>) = shared.iter().partition(|label| later.contains(label));
        let columns: Vec<_> = b.labels.iter().copied().filter(|label| !shared.contains(label)).collect();
        let labels = [batch.as_slice(), &rows, &columns].concat();
        if depth.is_empty() {
            return Ok(Self { value: a.aligned(&labels)?.mul(b.aligned(&labels)?)?, labels });
        }
        let product = a.matrices(&batch, &rows, &depth)?.matmul(b.matrices(&batch, &depth, &columns)?)?;
        let size = |label| if columns.contains(label) { b.size(label) } else { a.size(label) };
        Ok(Self { value: product.reshape(&labels.iter().map(size).collect::<Vec<_>>())?, labels })
    }
}
