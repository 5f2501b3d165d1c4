//! The types of values, in a form that is easy to match on.

use std::fmt;

use tenon_tensor::DType;

use crate::proto::{Dimension, ElementType, MapType, Shape, TensorTypeProto, TypeProto, ValueInfo};

/// The size of one axis, as a model declares it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Dim {
    /// Always this size.
    Fixed(usize),
    /// Any size, the same wherever the name is used.
    Named(String),
    /// Any size.
    Unknown,
}

/// The type of a value, as a model declares it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ValueType {
    /// A dense or sparse tensor.
    Tensor {
        /// The type of each element.
        dtype: DType,
        /// `None` where even the rank is unknown.
        shape: Option<Vec<Dim>>,
    },
    /// A list of values.
    Sequence(Box<ValueType>),
    /// A value that may be absent.
    Optional(Box<ValueType>),
    /// Values by key.
    Map(DType, Box<ValueType>),
    /// Not declared, or not a type that Tenon knows.
    Unknown,
}

impl ValueInfo {
    /// Declares that the value `name` has the type `ty`.
    pub fn new(name: impl Into<String>, ty: &ValueType) -> Self {
        Self { name: name.into(), type_proto: ty.to_proto(), ..Self::default() }
    }

    /// Its declared type.
    pub fn ty(&self) -> ValueType {
        type_of(self.type_proto.as_ref())
    }

    /// The axes of a dense tensor whose rank is declared.
    pub(crate) fn dims(&self) -> Option<Vec<Dim>> {
        Some(self.type_proto.as_ref()?.tensor.as_ref()?.shape.as_ref()?.dims.iter().map(Dim::from).collect())
    }

    /// Declares a dense tensor's axes. Those that it had keep their denotations.
    pub(crate) fn set_dims(&mut self, dims: &[Dim]) {
        let Some(tensor) = self.type_proto.as_mut().and_then(|proto| proto.tensor.as_mut()) else { return };
        let stored = &mut tensor.shape.get_or_insert_default().dims;
        stored.resize(dims.len(), Dimension::default());
        for (old, new) in stored.iter_mut().zip(dims).filter(|(old, new)| Dim::from(&**old) != **new) {
            *old = Dimension { denotation: std::mem::take(&mut old.denotation), ..new.into() };
        }
    }
}

impl TypeProto {
    /// The type that it describes.
    pub fn ty(&self) -> ValueType {
        let dtype = |code: i32| DType::from_onnx_code(code.into());
        let inner = |proto: &Option<TypeProto>| Box::new(type_of(proto.as_ref()));
        let known = if let Some(tensor) = self.tensor.as_ref().or(self.sparse_tensor.as_ref()) {
            let shape = tensor.shape.as_ref().map(|shape| shape.dims.iter().map(Dim::from).collect());
            tensor.elem_type.and_then(dtype).map(|dtype| ValueType::Tensor { dtype, shape })
        } else if let Some(sequence) = &self.sequence {
            Some(ValueType::Sequence(inner(&sequence.element)))
        } else if let Some(map) = &self.map {
            dtype(map.key).map(|key| ValueType::Map(key, inner(&map.value)))
        } else {
            self.optional.as_ref().map(|optional| ValueType::Optional(inner(&optional.element)))
        };
        known.unwrap_or(ValueType::Unknown)
    }
}

fn type_of(proto: Option<&TypeProto>) -> ValueType {
    proto.map_or(ValueType::Unknown, TypeProto::ty)
}

impl ValueType {
    /// The type of a tensor whose every size is fixed.
    pub fn fixed(dtype: DType, shape: &[usize]) -> Self {
        Self::Tensor { dtype, shape: Some(shape.iter().copied().map(Dim::Fixed).collect()) }
    }

    fn to_proto(&self) -> Option<TypeProto> {
        let element = |inner: &Self| Some(Box::new(ElementType { element: inner.to_proto() }));
        let mut proto = TypeProto::default();
        match self {
            Self::Tensor { dtype, shape } => {
                let shape =
                    shape.as_ref().map(|dims| Shape { dims: dims.iter().map(Dimension::from).collect() });
                proto.tensor = Some(TensorTypeProto { elem_type: Some(dtype.onnx_code()), shape });
            }
            Self::Sequence(inner) => proto.sequence = element(inner),
            Self::Optional(inner) => proto.optional = element(inner),
            Self::Map(key, value) => {
                proto.map = Some(Box::new(MapType { key: key.onnx_code(), value: value.to_proto() }));
            }
            Self::Unknown => return None,
        }
        Some(proto)
    }
}

impl From<&Dimension> for Dim {
    fn from(dim: &Dimension) -> Self {
        match (dim.value.map(usize::try_from), &dim.param) {
            (Some(Ok(size)), _) => Self::Fixed(size),
            (_, Some(name)) if !name.is_empty() => Self::Named(name.clone()),
            _ => Self::Unknown,
        }
    }
}

impl From<&Dim> for Dimension {
    fn from(dim: &Dim) -> Self {
        match dim {
            Dim::Fixed(size) => Self { value: Some(*size as i64), ..Self::default() },
            Dim::Named(name) => Self { param: Some(name.clone()), ..Self::default() },
            Dim::Unknown => Self::default(),
        }
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Named(name) => f.pad(name),
            Self::Unknown => f.pad("?"),
        }
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tensor { dtype, shape: None } => write!(f, "{dtype} of any shape"),
            Self::Tensor { dtype, shape: Some(dims) } => {
                write!(f, "{dtype} [{}]", dims.iter().map(Dim::to_string).collect::<Vec<_>>().join(", "))
            }
            Self::Sequence(inner) => write!(f, "sequence of {inner}"),
            Self::Optional(inner) => write!(f, "optional {inner}"),
            Self::Map(key, value) => write!(f, "map from {key} to {value}"),
            Self::Unknown => f.write_str("unknown type"),
        }
    }
}
