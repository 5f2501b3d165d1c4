//! The messages that hold tensors.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use prost::encoding::{self, DecodeContext, WireType};
use prost::{DecodeError, Message};

use super::Entry;

/// A stored tensor. Its elements are in one of the data fields, or in another file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TensorProto {
    /// Its shape.
    pub dims: Vec<i64>,
    /// The element type's number.
    pub data_type: i32,
    /// Which part of a larger tensor it is, still encoded.
    pub segment: Option<Bytes>,
    /// Little-endian floats, for float32 and complex64.
    pub float_data: Bytes,
    /// For the integers of up to 32 bits except uint32, booleans, and the bits of narrow floats.
    pub int32_data: Vec<i32>,
    /// For strings.
    pub string_data: Vec<Bytes>,
    /// For int64.
    pub int64_data: Vec<i64>,
    /// The name of the value, in an initializer.
    pub name: String,
    /// Little-endian elements of any type but strings.
    pub raw_data: Option<Bytes>,
    /// For float64 and complex128.
    pub double_data: Vec<f64>,
    /// For uint32 and uint64.
    pub uint64_data: Vec<u64>,
    /// Its documentation, in any encoding.
    pub doc_string: Option<Bytes>,
    /// The `location`, `offset` and `length` of elements in another file.
    pub external_data: Vec<Entry>,
    /// 1 where the elements are in another file.
    pub data_location: Option<i32>,
    /// Free-form keys and values.
    pub metadata: Vec<Entry>,
}

impl TensorProto {
    pub(crate) const FLOAT_DATA_TAG: u32 = 4;
    pub(crate) const RAW_DATA_TAG: u32 = 9;

    fn merge_floats(
        &mut self,
        wire: WireType,
        buf: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        if wire == WireType::LengthDelimited && self.float_data.is_empty() {
            return encoding::bytes::merge(wire, &mut self.float_data, buf, context);
        }
        let mut more = Vec::new();
        encoding::float::merge_repeated(wire, &mut more, buf, context)?;
        let mut all = BytesMut::from(std::mem::take(&mut self.float_data));
        more.into_iter().for_each(|value| all.put_f32_le(value));
        self.float_data = all.freeze();
        Ok(())
    }
}

// Not derived, so that `float_data`, where some exporters keep every weight, is shared like `raw_data`.
impl Message for TensorProto {
    fn encode_raw(&self, buf: &mut impl BufMut) {
        use encoding::{bytes, double, int32, int64, message, string, uint64};
        int64::encode_repeated(1, &self.dims, buf);
        if self.data_type != 0 {
            int32::encode(2, &self.data_type, buf);
        }
        bytes::encode_repeated(3, self.segment.as_slice(), buf);
        if !self.float_data.is_empty() {
            bytes::encode(Self::FLOAT_DATA_TAG, &self.float_data, buf);
        }
        int32::encode_packed(5, &self.int32_data, buf);
        bytes::encode_repeated(6, &self.string_data, buf);
        int64::encode_packed(7, &self.int64_data, buf);
        if !self.name.is_empty() {
            string::encode(8, &self.name, buf);
        }
        bytes::encode_repeated(Self::RAW_DATA_TAG, self.raw_data.as_slice(), buf);
        double::encode_packed(10, &self.double_data, buf);
        uint64::encode_packed(11, &self.uint64_data, buf);
        bytes::encode_repeated(12, self.doc_string.as_slice(), buf);
        message::encode_repeated(13, &self.external_data, buf);
        int32::encode_repeated(14, self.data_location.as_slice(), buf);
        message::encode_repeated(16, &self.metadata, buf);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire: WireType,
        buf: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        use encoding::{bytes, double, int32, int64, message, string, uint64};
        match tag {
            1 => int64::merge_repeated(wire, &mut self.dims, buf, context),
            2 => int32::merge(wire, &mut self.data_type, buf, context),
            3 => bytes::merge(wire, self.segment.get_or_insert_default(), buf, context),
            Self::FLOAT_DATA_TAG => self.merge_floats(wire, buf, context),
            5 => int32::merge_repeated(wire, &mut self.int32_data, buf, context),
            6 => bytes::merge_repeated(wire, &mut self.string_data, buf, context),
            7 => int64::merge_repeated(wire, &mut self.int64_data, buf, context),
            8 => string::merge(wire, &mut self.name, buf, context),
            Self::RAW_DATA_TAG => bytes::merge(wire, self.raw_data.get_or_insert_default(), buf, context),
            10 => double::merge_repeated(wire, &mut self.double_data, buf, context),
            11 => uint64::merge_repeated(wire, &mut self.uint64_data, buf, context),
            12 => bytes::merge(wire, self.doc_string.get_or_insert_default(), buf, context),
            13 => message::merge_repeated(wire, &mut self.external_data, buf, context),
            14 => int32::merge(wire, self.data_location.get_or_insert_default(), buf, context),
            16 => message::merge_repeated(wire, &mut self.metadata, buf, context),
            _ => encoding::skip_field(wire, tag, buf, context),
        }
    }

    fn encoded_len(&self) -> usize {
        use encoding::{bytes, double, int32, int64, message, string, uint64};
        int64::encoded_len_repeated(1, &self.dims)
            + usize::from(self.data_type != 0) * int32::encoded_len(2, &self.data_type)
            + bytes::encoded_len_repeated(3, self.segment.as_slice())
            + usize::from(!self.float_data.is_empty()) * bytes::encoded_len(4, &self.float_data)
            + int32::encoded_len_packed(5, &self.int32_data)
            + bytes::encoded_len_repeated(6, &self.string_data)
            + int64::encoded_len_packed(7, &self.int64_data)
            + usize::from(!self.name.is_empty()) * string::encoded_len(8, &self.name)
            + bytes::encoded_len_repeated(9, self.raw_data.as_slice())
            + double::encoded_len_packed(10, &self.double_data)
            + uint64::encoded_len_packed(11, &self.uint64_data)
            + bytes::encoded_len_repeated(12, self.doc_string.as_slice())
            + message::encoded_len_repeated(13, &self.external_data)
            + int32::encoded_len_repeated(14, self.data_location.as_slice())
            + message::encoded_len_repeated(16, &self.metadata)
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

/// A stored tensor whose other elements are zero.
#[derive(Clone, PartialEq, Message)]
pub struct SparseTensorProto {
    /// The elements that are given. In an initializer, this carries the name.
    #[prost(message, optional, tag = "1")]
    pub values: Option<TensorProto>,
    /// Where each is: a position in row-major order, or a row of coordinates.
    #[prost(message, optional, tag = "2")]
    pub indices: Option<TensorProto>,
    /// The shape of the whole.
    #[prost(int64, repeated, packed = "false", tag = "3")]
    pub dims: Vec<i64>,
}
