//! Tensors to and from the forms in which a file stores them.

use bytes::Bytes;
use tenon_tensor::shape::{checked_len, strides};
use tenon_tensor::{Context, DType, Result, Tensor, ensure, error};

use crate::proto::{SparseTensorProto, TensorProto};

// Stored bytes are used in place as elements.
const _: () = assert!(cfg!(target_endian = "little"));

impl TensorProto {
    /// Stores `tensor` under `name`, sharing its memory.
    pub fn from_tensor(name: impl Into<String>, tensor: &Tensor) -> Self {
        let dims = tensor.shape().iter().map(|&size| size as i64).collect();
        let header =
            Self { name: name.into(), dims, data_type: tensor.dtype().onnx_code(), ..Self::default() };
        match (tensor.as_strings(), tensor.dtype().bits()) {
            (Ok(strings), _) => {
                Self { string_data: strings.iter().cloned().map(Bytes::from).collect(), ..header }
            }
            (_, bits @ ..8) => Self { raw_data: Some(pack(tensor.bytes(), bits)), ..header },
            _ => Self { raw_data: Some(tensor.bytes().clone()), ..header },
        }
    }

    /// Its element type, if Tenon knows it.
    pub fn dtype(&self) -> Option<DType> {
        DType::from_onnx_code(self.data_type.into())
    }

    /// Its shape.
    pub fn shape(&self) -> Result<Vec<usize>> {
        checked_shape(&self.dims)
    }

    /// Its elements. Those in `raw_data` or `float_data` are shared, not copied.
    pub fn to_tensor(&self) -> Result<Tensor> {
        self.elements().at(|| self.label())
    }

    /// Takes the type, shape and elements of `tensor`, and keeps its own name and notes.
    pub(crate) fn store(&mut self, tensor: &Tensor) {
        let Self { name, doc_string, metadata, .. } = std::mem::take(self);
        *self = Self { doc_string, metadata, ..Self::from_tensor(name, tensor) };
    }

    pub(crate) fn is_external(&self) -> bool {
        self.data_location == Some(1)
    }

    pub(crate) fn label(&self) -> String {
        if self.name.is_empty() { "a stored tensor".into() } else { format!("tensor `{}`", self.name) }
    }

    fn elements(&self) -> Result<Tensor> {
        let dtype =
            self.dtype().ok_or_else(|| error!(Unsupported, "unknown element type {}", self.data_type))?;
        let shape = self.shape()?;
        ensure!(!self.is_external(), Model, "its data is in another file"; "load the model by its path");
        if dtype == DType::String {
            let strings = self.string_data.iter().map(|text| String::from_utf8_lossy(text).into_owned());
            return Tensor::from_strings(&shape, strings.collect());
        }
        let len = checked_len(&shape)?;
        let raw = self.raw_data.clone().filter(|raw| !raw.is_empty());
        // Six-bit floats are packed in `raw_data`, but have an entry each in `int32_data`.
        let bits = if raw.is_none() && dtype.bits() == 6 { 8 } else { dtype.bits() };
        let stored = raw.unwrap_or_else(|| self.typed_field(dtype));
        let needed = (len * bits).div_ceil(8);
        ensure!(stored.len() == needed, Model,
            "{dtype} {shape:?} needs {needed} bytes, but the file holds {}", stored.len();
            "the file is damaged; export or download it again");
        match dtype {
            _ if dtype.bits() < 8 => Tensor::build(dtype, &shape, |elements: &mut [u8]| {
                unpack(&stored, bits, elements);
                elements.iter_mut().for_each(|element| *element &= (1 << dtype.bits()) - 1);
                Ok(())
            }),
            DType::Bool if stored.iter().any(|&byte| byte > 1) => {
                Tensor::from_bytes(dtype, &shape, stored.iter().map(|&byte| byte.min(1)).collect())
            }
            _ => Tensor::from_bytes(dtype, &shape, stored),
        }
    }

    /// The field that `dtype` uses, as `raw_data` would hold it.
    fn typed_field(&self, dtype: DType) -> Bytes {
        let size = dtype.size();
        match dtype {
            DType::F32 | DType::Complex64 => self.float_data.clone(),
            DType::F64 | DType::Complex128 => self.double_data.iter().flat_map(|v| v.to_le_bytes()).collect(),
            DType::I64 => self.int64_data.iter().flat_map(|v| v.to_le_bytes()).collect(),
            DType::U32 | DType::U64 => {
                self.uint64_data.iter().flat_map(|v| v.to_le_bytes().into_iter().take(size)).collect()
            }
            DType::Bool => self.int32_data.iter().map(|&v| u8::from(v != 0)).collect(),
            _ => self.int32_data.iter().flat_map(|v| v.to_le_bytes().into_iter().take(size)).collect(),
        }
    }
}

impl SparseTensorProto {
    /// The name of the value, in an initializer.
    pub fn name(&self) -> &str {
        self.values.as_ref().map_or("", |values| &values.name)
    }

    /// The shape of the whole.
    pub fn shape(&self) -> Result<Vec<usize>> {
        checked_shape(&self.dims)
    }

    /// The dense tensor that it stands for.
    pub fn to_tensor(&self) -> Result<Tensor> {
        self.densify().at(|| format!("sparse tensor `{}`", self.name()))
    }

    fn densify(&self) -> Result<Tensor> {
        let values = self.values.as_ref().ok_or_else(|| error!(Model, "it has no values"))?.elements()?;
        let shape = self.shape()?;
        let positions = self.positions(&shape, values.len())?;
        let zeros = Tensor::zeros(values.dtype(), &shape)?;
        if let (Ok(given), Ok(empty)) = (values.as_strings(), zeros.as_strings()) {
            let mut strings = empty.to_vec();
            positions.iter().zip(given).for_each(|(&at, text)| strings[at].clone_from(text));
            return Tensor::from_strings(&shape, strings);
        }
        let size = values.dtype().size();
        Tensor::build(values.dtype(), &shape, |dense: &mut [u8]| {
            for (&at, value) in positions.iter().zip(values.bytes().chunks(size)) {
                dense[at * size..][..size].copy_from_slice(value);
            }
            Ok(())
        })
    }

    /// Where each of `count` values lies in row-major order.
    fn positions(&self, shape: &[usize], count: usize) -> Result<Vec<usize>> {
        if count == 0 {
            return Ok(Vec::new());
        }
        let indices = self.indices.as_ref().ok_or_else(|| error!(Model, "it has no indices"))?.elements()?;
        let axes = if indices.shape().len() == 1 { &[checked_len(shape)?] } else { shape };
        ensure!(
            !axes.is_empty() && indices.len() == count * axes.len(),
            Model,
            "it has {count} values, but indices of shape {:?}",
            indices.shape()
        );
        let strides = strides(axes);
        let position = |index: &[i64]| {
            let inside = index.iter().zip(axes).all(|(&at, &size)| (0..size as i64).contains(&at));
            ensure!(inside, Model, "the index {index:?} is outside the shape {shape:?}");
            Ok(index.iter().zip(&strides).map(|(&at, stride)| at as usize * stride).sum())
        };
        indices.to_vec::<i64>()?.chunks(axes.len()).map(position).collect()
    }
}

fn checked_shape(dims: &[i64]) -> Result<Vec<usize>> {
    let sizes: Option<Vec<usize>> = dims.iter().map(|&size| size.try_into().ok()).collect();
    let shape = sizes.ok_or_else(|| error!(Model, "the shape {dims:?} has a negative size"))?;
    checked_len(&shape).map(|_| shape)
}

/// Joins the low `bits` of each element into one stream, least significant first.
fn pack(elements: &[u8], bits: usize) -> Bytes {
    let len = (elements.len() * bits).div_ceil(8);
    let mut packed = vec![0; len + 1];
    for (index, &element) in elements.iter().enumerate() {
        let (byte, shift) = (index * bits / 8, index * bits % 8);
        let [low, high] = ((u16::from(element) & ((1 << bits) - 1)) << shift).to_le_bytes();
        packed[byte] |= low;
        packed[byte + 1] |= high;
    }
    packed.truncate(len);
    packed.into()
}

/// Undoes [`pack`], leaving the high bits of each element unspecified.
fn unpack(packed: &[u8], bits: usize, elements: &mut [u8]) {
    for (index, element) in elements.iter_mut().enumerate() {
        let (byte, shift) = (index * bits / 8, index * bits % 8);
        let pair = [packed[byte], packed.get(byte + 1).copied().unwrap_or(0)];
        *element = (u16::from_le_bytes(pair) >> shift) as u8;
    }
}
