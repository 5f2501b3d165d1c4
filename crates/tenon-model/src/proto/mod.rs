//! ONNX's messages, under the field numbers of its schema.
//!
//! A field is an `Option` where its absence means something other than its default.

mod tensor;
mod value;

use bytes::Bytes;
use prost::Message;
pub use tensor::{SparseTensorProto, TensorProto};
pub use value::{Dimension, ElementType, MapType, Shape, TensorTypeProto, TypeProto, ValueInfo};

/// A whole file.
#[derive(Clone, PartialEq, Message)]
pub struct ModelProto {
    /// The version of the file format.
    #[prost(int64, tag = "1")]
    pub ir_version: i64,
    /// The tool that wrote it.
    #[prost(string, tag = "2")]
    pub producer_name: String,
    /// That tool's version.
    #[prost(string, tag = "3")]
    pub producer_version: String,
    /// The model's own namespace.
    #[prost(string, tag = "4")]
    pub domain: String,
    /// The model's own version.
    #[prost(int64, optional, tag = "5")]
    pub model_version: Option<i64>,
    /// Its documentation, in any encoding.
    #[prost(bytes = "bytes", optional, tag = "6")]
    pub doc_string: Option<Bytes>,
    /// What it computes.
    #[prost(message, optional, tag = "7")]
    pub graph: Option<Graph>,
    /// The operator sets that its nodes come from.
    #[prost(message, repeated, tag = "8")]
    pub opsets: Vec<Opset>,
    /// Free-form keys and values.
    #[prost(message, repeated, tag = "14")]
    pub metadata: Vec<Entry>,
    /// Training graphs, still encoded.
    #[prost(bytes = "bytes", repeated, tag = "20")]
    pub training_info: Vec<Bytes>,
    /// Operators that the model defines itself.
    #[prost(message, repeated, tag = "25")]
    pub functions: Vec<Function>,
    /// Device configurations, still encoded.
    #[prost(bytes = "bytes", repeated, tag = "26")]
    pub configurations: Vec<Bytes>,
}

/// The version at which a domain's operators are meant.
#[derive(Clone, PartialEq, Message)]
pub struct Opset {
    /// Empty, or `ai.onnx`, for the standard operators.
    #[prost(string, tag = "1")]
    pub domain: String,
    /// The version.
    #[prost(int64, tag = "2")]
    pub version: i64,
}

/// A key and its value.
#[derive(Clone, PartialEq, Message)]
pub struct Entry {
    /// The key.
    #[prost(string, tag = "1")]
    pub key: String,
    /// The value.
    #[prost(string, tag = "2")]
    pub value: String,
}

/// Nodes, with the values that enter and leave them.
#[derive(Clone, PartialEq, Message)]
pub struct Graph {
    /// Within a [`Model`](crate::Model), each comes after those that it reads from.
    #[prost(message, repeated, tag = "1")]
    pub nodes: Vec<Node>,
    /// Its name.
    #[prost(string, tag = "2")]
    pub name: String,
    /// Named constants.
    #[prost(message, repeated, tag = "5")]
    pub initializers: Vec<TensorProto>,
    /// Its documentation, in any encoding.
    #[prost(bytes = "bytes", optional, tag = "10")]
    pub doc_string: Option<Bytes>,
    /// What it takes. An initializer of the same name is a default.
    #[prost(message, repeated, tag = "11")]
    pub inputs: Vec<ValueInfo>,
    /// What it gives.
    #[prost(message, repeated, tag = "12")]
    pub outputs: Vec<ValueInfo>,
    /// Hints about other values, which may be stale.
    #[prost(message, repeated, tag = "13")]
    pub value_info: Vec<ValueInfo>,
    /// Notes on quantised tensors, still encoded.
    #[prost(bytes = "bytes", repeated, tag = "14")]
    pub quantization_annotations: Vec<Bytes>,
    /// Named constants that are mostly zero.
    #[prost(message, repeated, tag = "15")]
    pub sparse_initializers: Vec<SparseTensorProto>,
    /// Free-form keys and values.
    #[prost(message, repeated, tag = "16")]
    pub metadata: Vec<Entry>,
}

/// One use of an operator.
#[derive(Clone, PartialEq, Message)]
pub struct Node {
    /// The values that it reads; an empty name is an absent input.
    #[prost(string, repeated, tag = "1")]
    pub inputs: Vec<String>,
    /// The values that it makes; an empty name is an unwanted output.
    #[prost(string, repeated, tag = "2")]
    pub outputs: Vec<String>,
    /// Its name, which may be empty or repeated.
    #[prost(string, tag = "3")]
    pub name: String,
    /// The operator.
    #[prost(string, tag = "4")]
    pub op_type: String,
    /// The operator's settings.
    #[prost(message, repeated, tag = "5")]
    pub attributes: Vec<Attribute>,
    /// Its documentation, in any encoding.
    #[prost(bytes = "bytes", optional, tag = "6")]
    pub doc_string: Option<Bytes>,
    /// The operator's domain.
    #[prost(string, tag = "7")]
    pub domain: String,
    /// Which of the functions of that name it calls.
    #[prost(string, tag = "8")]
    pub overload: String,
    /// Free-form keys and values.
    #[prost(message, repeated, tag = "9")]
    pub metadata: Vec<Entry>,
    /// How it is spread over devices, still encoded.
    #[prost(bytes = "bytes", repeated, tag = "10")]
    pub device_configurations: Vec<Bytes>,
}

/// A named setting of a node. One of its value fields is in use.
#[derive(Clone, PartialEq, Message)]
pub struct Attribute {
    /// Its name.
    #[prost(string, tag = "1")]
    pub name: String,
    /// A float.
    #[prost(float, optional, tag = "2")]
    pub f: Option<f32>,
    /// An integer.
    #[prost(int64, optional, tag = "3")]
    pub i: Option<i64>,
    /// A string.
    #[prost(bytes = "bytes", optional, tag = "4")]
    pub s: Option<Bytes>,
    /// A tensor.
    #[prost(message, optional, tag = "5")]
    pub t: Option<TensorProto>,
    /// A graph.
    #[prost(message, optional, tag = "6")]
    pub g: Option<Graph>,
    /// A list of floats.
    #[prost(float, repeated, packed = "false", tag = "7")]
    pub floats: Vec<f32>,
    /// A list of integers.
    #[prost(int64, repeated, packed = "false", tag = "8")]
    pub ints: Vec<i64>,
    /// A list of strings.
    #[prost(bytes = "bytes", repeated, tag = "9")]
    pub strings: Vec<Bytes>,
    /// A list of tensors.
    #[prost(message, repeated, tag = "10")]
    pub tensors: Vec<TensorProto>,
    /// A list of graphs.
    #[prost(message, repeated, tag = "11")]
    pub graphs: Vec<Graph>,
    /// Its documentation, in any encoding.
    #[prost(bytes = "bytes", optional, tag = "13")]
    pub doc_string: Option<Bytes>,
    /// A type.
    #[prost(message, optional, tag = "14")]
    pub tp: Option<TypeProto>,
    /// A list of types.
    #[prost(message, repeated, tag = "15")]
    pub type_protos: Vec<TypeProto>,
    /// Which field is in use, as one of the numbers in [`attribute_kind`]; zero in the oldest files.
    #[prost(int32, tag = "20")]
    pub kind: i32,
    /// Inside a function, the caller's attribute that gives the value.
    #[prost(string, tag = "21")]
    pub ref_attr_name: String,
    /// A sparse tensor.
    #[prost(message, optional, tag = "22")]
    pub sparse_tensor: Option<SparseTensorProto>,
    /// A list of sparse tensors.
    #[prost(message, repeated, tag = "23")]
    pub sparse_tensors: Vec<SparseTensorProto>,
}

/// The values of [`Attribute::kind`].
pub mod attribute_kind {
    /// `f` is in use.
    pub const FLOAT: i32 = 1;
    /// `i` is in use.
    pub const INT: i32 = 2;
    /// `s` is in use.
    pub const STRING: i32 = 3;
    /// `t` is in use.
    pub const TENSOR: i32 = 4;
    /// `g` is in use.
    pub const GRAPH: i32 = 5;
    /// `floats` is in use.
    pub const FLOATS: i32 = 6;
    /// `ints` is in use.
    pub const INTS: i32 = 7;
    /// `strings` is in use.
    pub const STRINGS: i32 = 8;
    /// `tensors` is in use.
    pub const TENSORS: i32 = 9;
    /// `graphs` is in use.
    pub const GRAPHS: i32 = 10;
    /// `sparse_tensor` is in use.
    pub const SPARSE_TENSOR: i32 = 11;
    /// `sparse_tensors` is in use.
    pub const SPARSE_TENSORS: i32 = 12;
    /// `tp` is in use.
    pub const TYPE: i32 = 13;
    /// `type_protos` is in use.
    pub const TYPES: i32 = 14;
}

/// An operator defined by other operators.
#[derive(Clone, PartialEq, Message)]
pub struct Function {
    /// The operator's name.
    #[prost(string, tag = "1")]
    pub name: String,
    /// The names that its body gives its inputs.
    #[prost(string, repeated, tag = "4")]
    pub inputs: Vec<String>,
    /// The values of its body that it returns.
    #[prost(string, repeated, tag = "5")]
    pub outputs: Vec<String>,
    /// Its attributes that have no default.
    #[prost(string, repeated, tag = "6")]
    pub attribute_names: Vec<String>,
    /// Its body.
    #[prost(message, repeated, tag = "7")]
    pub nodes: Vec<Node>,
    /// Its documentation, in any encoding.
    #[prost(bytes = "bytes", optional, tag = "8")]
    pub doc_string: Option<Bytes>,
    /// The operator sets that its body comes from.
    #[prost(message, repeated, tag = "9")]
    pub opsets: Vec<Opset>,
    /// The operator's domain.
    #[prost(string, tag = "10")]
    pub domain: String,
    /// Its attributes that have a default.
    #[prost(message, repeated, tag = "11")]
    pub attributes: Vec<Attribute>,
    /// Hints about its values.
    #[prost(message, repeated, tag = "12")]
    pub value_info: Vec<ValueInfo>,
    /// Tells it from other functions of the same name.
    #[prost(string, tag = "13")]
    pub overload: String,
    /// Free-form keys and values.
    #[prost(message, repeated, tag = "14")]
    pub metadata: Vec<Entry>,
}
