//! Encoding a model piece by piece, so that saving holds no second copy of the weights.
//!
//! Encoded messages merge when they are joined, so each is written as the fields before its large ones,
//! the large ones, and the rest.

use std::io::{Result, Write};
use std::mem::take;

use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};

use crate::proto::{Graph, ModelProto, TensorProto};

const GRAPH_TAG: u32 = 7;
const NODE_TAG: u32 = 1;
const INITIALIZER_TAG: u32 = 5;

pub(super) fn write_model(model: &ModelProto, out: &mut impl Write) -> Result<()> {
    let mut before = model.clone();
    let graph = before.graph.take().unwrap_or_default();
    let after = ModelProto {
        opsets: take(&mut before.opsets),
        metadata: take(&mut before.metadata),
        training_info: take(&mut before.training_info),
        functions: take(&mut before.functions),
        configurations: take(&mut before.configurations),
        ..ModelProto::default()
    };
    out.write_all(&before.encode_to_vec())?;
    write_header(GRAPH_TAG, graph.encoded_len(), out)?;
    write_graph(graph, out)?;
    out.write_all(&after.encode_to_vec())
}

fn write_graph(mut graph: Graph, out: &mut impl Write) -> Result<()> {
    for node in take(&mut graph.nodes) {
        write_field(NODE_TAG, &node.encode_to_vec(), out)?;
    }
    out.write_all(&Graph { name: take(&mut graph.name), ..Graph::default() }.encode_to_vec())?;
    for tensor in take(&mut graph.initializers) {
        write_header(INITIALIZER_TAG, tensor.encoded_len(), out)?;
        write_tensor(tensor, out)?;
    }
    out.write_all(&graph.encode_to_vec())
}

fn write_tensor(mut tensor: TensorProto, out: &mut impl Write) -> Result<()> {
    let (floats, raw) = (take(&mut tensor.float_data), tensor.raw_data.take());
    let before = TensorProto {
        dims: take(&mut tensor.dims),
        data_type: take(&mut tensor.data_type),
        segment: tensor.segment.take(),
        ..TensorProto::default()
    };
    let between = TensorProto {
        int32_data: take(&mut tensor.int32_data),
        string_data: take(&mut tensor.string_data),
        int64_data: take(&mut tensor.int64_data),
        name: take(&mut tensor.name),
        ..TensorProto::default()
    };
    out.write_all(&before.encode_to_vec())?;
    if !floats.is_empty() {
        write_field(TensorProto::FLOAT_DATA_TAG, &floats, out)?;
    }
    out.write_all(&between.encode_to_vec())?;
    if let Some(raw) = raw {
        write_field(TensorProto::RAW_DATA_TAG, &raw, out)?;
    }
    out.write_all(&tensor.encode_to_vec())
}

fn write_field(tag: u32, contents: &[u8], out: &mut impl Write) -> Result<()> {
    write_header(tag, contents.len(), out)?;
    out.write_all(contents)
}

fn write_header(tag: u32, len: usize, out: &mut impl Write) -> Result<()> {
    let mut header = Vec::new();
    encode_key(tag, WireType::LengthDelimited, &mut header);
    encode_varint(len as u64, &mut header);
    out.write_all(&header)
}
