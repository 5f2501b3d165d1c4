//! Reading a node's attributes.

use tenon_model::Attribute;
use tenon_model::proto::attribute_kind;
use tenon_tensor::shape::resolve_axis;
use tenon_tensor::{DType, Error, Result, Tensor, error};

use crate::node::Node;

const INTEGER: &str = "an integer";
const FLOAT: &str = "a float";
const TEXT: &str = "text";
const INTEGERS: &str = "a list of integers";
const FLOATS: &str = "a list of floats";
const TEXTS: &str = "a list of texts";

/// What an attribute holds, if anything.
fn kind_of(attribute: &Attribute) -> Option<&'static str> {
    // Some writers fill every field with its default.
    let kinds = [
        (!attribute.ints.is_empty(), INTEGERS),
        (!attribute.floats.is_empty(), FLOATS),
        (!attribute.strings.is_empty(), TEXTS),
        (attribute.s.as_ref().is_some_and(|text| !text.is_empty()), TEXT),
        (attribute.i.is_some_and(|int| int != 0), INTEGER),
        (attribute.f.is_some_and(|float| float != 0.0) || attribute.kind == attribute_kind::FLOAT, FLOAT),
        (attribute.kind == attribute_kind::TENSOR, "a tensor"),
        (attribute.kind == attribute_kind::GRAPH, "a graph"),
    ];
    kinds.into_iter().find_map(|(holds, kind)| holds.then_some(kind))
}

impl<'g> Node<'g> {
    /// An attribute, or what the enclosing function's caller gave for it.
    pub(crate) fn attribute(&self, name: &str) -> Option<&'g Attribute> {
        let attribute = self.proto.attribute(name)?;
        if attribute.ref_attr_name.is_empty() {
            return Some(attribute);
        }
        self.environment.arguments.as_ref()?.get(attribute.ref_attr_name.as_str()).copied()
    }

    /// An attribute that must be of one kind. Another kind would otherwise pass for zero or for empty.
    fn attribute_of(&self, name: &str, wanted: &str) -> Option<&'g Attribute> {
        let found = self.attribute(name)?;
        // An integer says exactly which float is meant.
        if let Some(kind) =
            kind_of(found).filter(|&kind| kind != wanted && (kind, wanted) != (INTEGER, FLOAT))
        {
            let error =
                error!(Model, "its `{name}` is {kind}, but must be {wanted}"; "export the model again");
            self.engine.mistyped.set(Some(error));
        }
        Some(found)
    }

    /// The value of an attribute that has no default.
    pub(crate) fn required<T>(&self, name: &str, read: impl FnOnce(&Self, &str) -> Option<T>) -> Result<T> {
        read(self, name).ok_or_else(|| missing(name))
    }

    /// Some writers leave a zero out, so an attribute with no value is zero.
    pub(crate) fn int(&self, name: &str) -> Option<i64> {
        self.attribute_of(name, INTEGER).map(|found| found.i.unwrap_or(0))
    }

    pub(crate) fn int_or(&self, name: &str, default: i64) -> i64 {
        self.int(name).unwrap_or(default)
    }

    pub(crate) fn flag_or(&self, name: &str, default: bool) -> bool {
        self.int(name).map_or(default, |value| value != 0)
    }

    pub(crate) fn float(&self, name: &str) -> Option<f64> {
        self.attribute_of(name, FLOAT)
            .map(|found| found.f.map(f64::from).or(found.i.map(|int| int as f64)).unwrap_or(0.0))
    }

    /// The default is an `f32`, as the standard's are.
    pub(crate) fn float_or(&self, name: &str, default: f32) -> f64 {
        self.float(name).unwrap_or(default.into())
    }

    pub(crate) fn ints(&self, name: &str) -> Option<&'g [i64]> {
        self.attribute_of(name, INTEGERS).map(|found| found.ints.as_slice())
    }

    pub(crate) fn floats(&self, name: &str) -> Option<&'g [f32]> {
        self.attribute_of(name, FLOATS).map(|found| found.floats.as_slice())
    }

    pub(crate) fn texts(&self, name: &str) -> Option<Vec<String>> {
        let texts = &self.attribute_of(name, TEXTS)?.strings;
        Some(texts.iter().map(|text| String::from_utf8_lossy(text).into()).collect())
    }

    pub(crate) fn text(&self, name: &str) -> Option<String> {
        self.attribute_of(name, TEXT)
            .map(|found| String::from_utf8_lossy(found.s.as_deref().unwrap_or_default()).into())
    }

    /// Which of `choices` a text attribute names; the first is the default.
    pub(crate) fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> Result<T> {
        let Some(text) = self.text(name).filter(|text| !text.is_empty()) else { return Ok(choices[0].1) };
        let known = || choices.iter().map(|(choice, _)| *choice).collect::<Vec<_>>().join(", ");
        let found = choices.iter().find(|(choice, _)| choice.eq_ignore_ascii_case(&text));
        found
            .map(|&(_, value)| value)
            .ok_or_else(|| error!(Model, "its `{name}` is `{text}`, not one of {}", known()))
    }

    pub(crate) fn tensor(&self, name: &str) -> Result<Option<Tensor>> {
        let stored = self.attribute(name).and_then(|found| found.t.as_ref());
        stored.map(|stored| self.engine.lowerer.decode(stored, |stored| stored.to_tensor())).transpose()
    }

    /// An attribute that holds the number of an element type.
    pub(crate) fn dtype(&self, name: &str) -> Result<Option<DType>> {
        let decode = |code| {
            DType::from_onnx_code(code).ok_or_else(|| error!(Model, "its `{name}` is no type: {code}"))
        };
        self.int(name).filter(|&code| code != 0).map(decode).transpose()
    }

    /// The attribute `axis`, for a tensor of `rank` axes.
    pub(crate) fn axis_or(&self, default: i64, rank: usize) -> Result<usize> {
        resolve_axis(self.int_or("axis", default), rank)
    }
}

/// The error for an attribute or input that must be there.
pub(crate) fn missing(name: &str) -> Error {
    error!(Model, "it needs `{name}`, which is missing")
}
