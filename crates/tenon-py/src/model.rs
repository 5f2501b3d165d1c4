//! Models.

use std::path::PathBuf;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyIterator};
use tenon::nn::Attribute;
use tenon::{Dim, Port, ValueType};
use tenon_tensor::{Context, bail};

use crate::arrays::to_array;
use crate::detach::detached;
use crate::failure::Result;
use crate::options::Keywords;
use crate::recipes::{converted, log};
use crate::values::{to_dict, to_feeds, to_named_tensors};

#[pyclass(frozen, module = "tenon._native")]
pub(crate) struct Model(pub(crate) tenon::Model);

/// A name, the whole type in words, and a tensor's element type and shape.
type PortFields = (String, String, Option<&'static str>, Option<Vec<Py<PyAny>>>);

/// Inputs' names, each with its sizes.
pub(crate) type NamedShapes<'py> = Vec<(String, Vec<Bound<'py, PyAny>>)>;

/// A name, an operator, its opset, inputs, outputs and attributes.
type NodeFields<'py> = (String, String, Option<i64>, Vec<String>, Vec<String>, Bound<'py, PyDict>);

#[pymethods]
impl Model {
    #[staticmethod]
    fn load(py: Python<'_>, path: PathBuf) -> Result<Self> {
        detached(py, || tenon::Model::load(path)).map(Self)
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, bytes: &[u8]) -> Result<Self> {
        detached(py, || tenon::Model::from_bytes(bytes)).map(Self)
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> Result<()> {
        detached(py, || self.0.save(path))
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &detached(py, || self.0.to_bytes())?))
    }

    fn inputs(&self, py: Python<'_>) -> PyResult<Vec<PortFields>> {
        self.0.inputs().into_iter().map(|port| fields(py, port)).collect()
    }

    fn outputs(&self, py: Python<'_>) -> PyResult<Vec<PortFields>> {
        self.0.outputs().into_iter().map(|port| fields(py, port)).collect()
    }

    fn metadata(&self) -> Vec<(&str, &str)> {
        self.0.metadata().collect()
    }

    fn summary(&self, py: Python<'_>) -> Result<String> {
        detached(py, || Ok(self.0.summary()?.to_string()))
    }

    fn cut(&self, py: Python<'_>, inputs: Vec<String>, outputs: Vec<String>) -> Result<Self> {
        let [inputs, outputs] =
            [&inputs, &outputs].map(|names| names.iter().map(String::as_str).collect::<Vec<_>>());
        detached(py, || self.0.cut(&inputs, &outputs)).map(Self)
    }

    fn replace_head(&self, py: Python<'_>, classes: usize) -> Result<Self> {
        detached(py, || self.0.replace_head(classes)).map(Self)
    }

    fn with_input_shape(&self, py: Python<'_>, shapes: NamedShapes<'_>) -> Result<Self> {
        let shapes = to_shapes(shapes)?;
        detached(py, || self.0.with_input_shape(&shapes)).map(Self)
    }

    fn restore_batch_norm(&self, py: Python<'_>, samples: Py<PyIterator>) -> Result<Self> {
        let inputs = self.0.inputs();
        detached(py, || self.0.restore_batch_norm(converted(samples, |feeds| to_feeds(feeds, &inputs))))
            .map(Self)
    }

    fn fold_batch_norm(&self, py: Python<'_>) -> Result<Self> {
        detached(py, || self.0.fold_batch_norm()).map(Self)
    }

    fn with_parameters(&self, values: &Bound<'_, PyAny>) -> Result<Self> {
        let (py, values) = (values.py(), to_named_tensors(values, "values")?);
        detached(py, || self.0.with_parameters(values)).map(Self)
    }

    fn simplify(&self, py: Python<'_>) -> Result<Self> {
        detached(py, || self.0.simplify()).map(Self)
    }

    fn embed_preprocessing(&self, options: Bound<'_, PyDict>) -> Result<Self> {
        let (py, image) = (options.py(), Keywords(options).image()?);
        detached(py, || self.0.embed_preprocessing(&image, log)).map(Self)
    }

    fn with_tokenizer(
        &self,
        py: Python<'_>,
        source: Option<PathBuf>,
        max_tokens: Option<usize>,
    ) -> Result<Self> {
        detached(py, || self.0.with_tokenizer(source.as_deref(), max_tokens)).map(Self)
    }

    fn tokenizer(&self, py: Python<'_>) -> Result<Tokenizer> {
        detached(py, || tenon::data::Tokenizer::of(&self.0)).map(Tokenizer)
    }

    fn with_opset(&self, py: Python<'_>, version: i64) -> Result<Self> {
        detached(py, || self.0.with_opset(version)).map(Self)
    }

    fn classes(&self) -> Result<Option<Vec<String>>> {
        Ok(self.0.classes()?)
    }

    fn task(&self) -> Result<Option<String>> {
        Ok(self.0.task()?.map(|task| task.to_string()))
    }

    fn nodes<'py>(&self, py: Python<'py>) -> Result<Vec<NodeFields<'py>>> {
        let fields = |node: tenon::Node| {
            let attributes = PyDict::new(py);
            for (name, value) in node.attributes {
                attributes.set_item(name, from_attribute(py, value)?)?;
            }
            Ok((node.name, node.op, node.opset, node.inputs, node.outputs, attributes))
        };
        self.0.nodes()?.into_iter().map(fields).collect()
    }

    fn constants<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyDict>> {
        to_dict(py, detached(py, || self.0.constants())?.iter().map(|(name, tensor)| (name, tensor)))
    }

    fn parameters<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyDict>> {
        to_dict(py, detached(py, || self.0.parameters())?.iter().map(|(name, tensor)| (name, tensor)))
    }
}

#[pyclass(frozen, module = "tenon._native")]
struct Tokenizer(tenon::data::Tokenizer);

#[pymethods]
impl Tokenizer {
    fn feeds<'py>(&self, py: Python<'py>, texts: Vec<String>) -> Result<Bound<'py, PyDict>> {
        to_dict(py, detached(py, || self.0.feeds(&texts))?.iter().map(|(name, tensor)| (name, tensor)))
    }
}

fn fields(py: Python<'_>, Port { name, ty, .. }: Port) -> PyResult<PortFields> {
    let ValueType::Tensor { dtype, shape } = &ty else { return Ok((name, ty.to_string(), None, None)) };

    let shape = shape.as_ref().map(|dims| dims.iter().map(|dim| from_dim(py, dim)).collect()).transpose()?;
    Ok((name, ty.to_string(), Some(dtype.name()), shape))
}

fn from_attribute(py: Python<'_>, attribute: Option<Attribute>) -> Result<Py<PyAny>> {
    Ok(match attribute {
        Some(Attribute::Int(value)) => value.into_py_any(py)?,
        Some(Attribute::Float(value)) => value.into_py_any(py)?,
        Some(Attribute::String(text)) => text.into_py_any(py)?,
        Some(Attribute::Ints(values)) => values.into_py_any(py)?,
        Some(Attribute::Floats(values)) => values.into_py_any(py)?,
        Some(Attribute::Strings(texts)) => texts.into_py_any(py)?,
        Some(Attribute::Tensor(tensor)) => to_array(py, &tensor)?.unbind(),
        _ => py.None(),
    })
}

pub(crate) fn from_dim(py: Python<'_>, dim: &Dim) -> PyResult<Py<PyAny>> {
    match dim {
        Dim::Fixed(size) => size.into_py_any(py),
        Dim::Named(name) => name.into_py_any(py),
        Dim::Unknown => Ok(py.None()),
    }
}

pub(crate) fn to_shapes(shapes: NamedShapes<'_>) -> Result<Vec<(String, Vec<Dim>)>> {
    let shapes = shapes.into_iter().map(|(name, sizes)| {
        let dims = sizes.iter().map(to_dim).collect::<tenon::Result<_>>().at(|| format!("input `{name}`"))?;
        Ok((name, dims))
    });
    shapes.collect()
}

pub(crate) fn to_dim(size: &Bound<'_, PyAny>) -> tenon::Result<Dim> {
    match (size.extract::<i64>(), size.extract()) {
        _ if size.is_none() => Ok(Dim::Unknown),
        (Ok(-1), _) => Ok(Dim::Unknown),
        (Ok(fixed @ 0..), _) => Ok(Dim::Fixed(fixed as usize)),
        (_, Ok(name)) => Ok(Dim::Named(name)),
        _ => bail!(Input, "{size} is not the size of an axis"; "give a whole number, a name or None"),
    }
}
