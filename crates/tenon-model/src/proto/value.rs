//! The messages that describe a value.

use bytes::Bytes;
use prost::Message;

use super::Entry;

/// A value's name and type.
#[derive(Clone, PartialEq, Message)]
pub struct ValueInfo {
    /// The value's name.
    #[prost(string, tag = "1")]
    pub name: String,
    /// Its type as stored; [`ty`](Self::ty) is easier to use.
    #[prost(message, optional, tag = "2")]
    pub type_proto: Option<TypeProto>,
    /// Its documentation, in any encoding.
    #[prost(bytes = "bytes", optional, tag = "3")]
    pub doc_string: Option<Bytes>,
    /// Free-form keys and values.
    #[prost(message, repeated, tag = "4")]
    pub metadata: Vec<Entry>,
}

/// A type. One of its optional fields is in use.
#[derive(Clone, PartialEq, Message)]
pub struct TypeProto {
    /// A dense tensor.
    #[prost(message, optional, tag = "1")]
    pub tensor: Option<TensorTypeProto>,
    /// A sequence.
    #[prost(message, boxed, optional, tag = "4")]
    pub sequence: Option<Box<ElementType>>,
    /// A map.
    #[prost(message, boxed, optional, tag = "5")]
    pub map: Option<Box<MapType>>,
    /// What the value stands for, such as `IMAGE`.
    #[prost(string, tag = "6")]
    pub denotation: String,
    /// A type that ONNX doesn't define, still encoded.
    #[prost(bytes = "bytes", optional, tag = "7")]
    pub opaque: Option<Bytes>,
    /// A sparse tensor.
    #[prost(message, optional, tag = "8")]
    pub sparse_tensor: Option<TensorTypeProto>,
    /// A value that may be absent.
    #[prost(message, boxed, optional, tag = "9")]
    pub optional: Option<Box<ElementType>>,
}

/// The type of a tensor.
#[derive(Clone, PartialEq, Message)]
pub struct TensorTypeProto {
    /// The element type's number.
    #[prost(int32, optional, tag = "1")]
    pub elem_type: Option<i32>,
    /// Absent where even the rank is unknown.
    #[prost(message, optional, tag = "2")]
    pub shape: Option<Shape>,
}

/// What a sequence or an optional holds.
#[derive(Clone, PartialEq, Message)]
pub struct ElementType {
    /// The type of each element.
    #[prost(message, optional, tag = "1")]
    pub element: Option<TypeProto>,
}

/// The type of a map.
#[derive(Clone, PartialEq, Message)]
pub struct MapType {
    /// The number of the keys' element type.
    #[prost(int32, tag = "1")]
    pub key: i32,
    /// The type of the values.
    #[prost(message, optional, tag = "2")]
    pub value: Option<TypeProto>,
}

/// A tensor's axes.
#[derive(Clone, PartialEq, Message)]
pub struct Shape {
    /// Empty for a scalar.
    #[prost(message, repeated, tag = "1")]
    pub dims: Vec<Dimension>,
}

/// One axis: a size, a name, or neither.
#[derive(Clone, PartialEq, Message)]
pub struct Dimension {
    /// Its size.
    #[prost(int64, optional, tag = "1")]
    pub value: Option<i64>,
    /// The name of a size that is not fixed.
    #[prost(string, optional, tag = "2")]
    pub param: Option<String>,
    /// What the axis stands for, such as `DATA_BATCH`.
    #[prost(string, tag = "3")]
    pub denotation: String,
}
