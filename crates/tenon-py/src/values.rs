//! What a model takes and gives: arrays, lists for sequences, dicts for maps and `None` for an empty optional.

use numpy::PyUntypedArray;
use std::collections::HashMap;

use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyMapping, PyTuple};
use tenon::{Data, Feeds, Port, Tensor, ValueType};
use tenon_tensor::error;

use crate::arrays::{to_array, to_tensor};
use crate::failure::Result;

/// A dict by input name, or the value of the one input.
pub(crate) fn to_feeds(feeds: &Bound<'_, PyAny>, inputs: &[Port]) -> Result<Feeds> {
    let ports: HashMap<_, _> = inputs.iter().map(|input| (input.name.as_str(), input)).collect();
    let convert = |name: &str, value: &Bound<'_, PyAny>| {
        let declared = ports.get(name).copied();
        to_data(value, declared.map_or(&ValueType::Unknown, |input| &input.ty))
            .map_err(|failure| failure.at(feeds.py(), format!("input `{name}`")))
    };
    match inputs {
        _ if feeds.cast::<PyMapping>().is_ok() => Ok(by_name(feeds, "feeds", convert)?.into_iter().collect()),
        [only] => Ok(convert(&only.name, feeds)?.into()),
        // The model says which inputs it wants.
        _ => Ok(Data::Empty.into()),
    }
}

/// A dict of arrays.
pub(crate) fn to_named_tensors(dict: &Bound<'_, PyAny>, argument: &str) -> Result<Vec<(String, Tensor)>> {
    by_name(dict, argument, |name, value| {
        to_tensor(value, None).map_err(|failure| failure.at(dict.py(), format!("`{argument}`: `{name}`")))
    })
}

fn by_name<T>(
    dict: &Bound<'_, PyAny>,
    argument: &str,
    convert: impl Fn(&str, &Bound<'_, PyAny>) -> Result<T>,
) -> Result<Vec<(String, T)>> {
    let items = dict.cast::<PyMapping>().ok().map(|dict| dict.items()).transpose()?;
    let items: Option<Vec<(String, Bound<'_, PyAny>)>> = items.and_then(|items| items.extract().ok());
    let items = items.ok_or_else(|| error!(Input, "`{argument}` must be a dict with names for keys"))?;
    items.into_iter().map(|(name, value)| convert(&name, &value).map(|value| (name, value))).collect()
}

/// The declared type tells a sequence from a tensor that is spelled as a list, and bounds the recursion.
fn to_data(value: &Bound<'_, PyAny>, ty: &ValueType) -> Result<Data> {
    let is_list = value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>();
    let items = || value.extract::<Vec<Bound<'_, PyAny>>>();
    let sequence =
        |ty| Ok(Data::Sequence(items()?.iter().map(|item| to_data(item, ty)).collect::<Result<_>>()?));
    let element = |ty: &ValueType| if let ValueType::Tensor { dtype, .. } = ty { Some(*dtype) } else { None };
    match ty {
        _ if value.is_none() => Ok(Data::Empty),
        ValueType::Optional(inner) => to_data(value, inner),
        ValueType::Sequence(inner) if is_list => sequence(inner),
        ValueType::Unknown if is_list && items()?.iter().all(Bound::is_instance_of::<PyUntypedArray>) => {
            sequence(ty)
        }
        ValueType::Map(key, inner) if value.cast::<PyMapping>().is_ok() => {
            let map = value.cast::<PyMapping>().map_err(PyErr::from)?;
            let (keys, values) = (map.keys()?, map.values()?);
            Ok(Data::Map(to_tensor(&keys, Some(*key))?, to_tensor(&values, element(inner))?))
        }
        _ => Ok(to_tensor(value, element(ty))?.into()),
    }
}

pub(crate) fn to_list<'py>(py: Python<'py>, values: &[Data]) -> Result<Bound<'py, PyAny>> {
    let objects = values.iter().map(|data| to_object(py, data)).collect::<Result<Vec<_>>>()?;
    Ok(PyList::new(py, objects)?.into_any())
}

pub(crate) fn to_dict<'py, 'a>(
    py: Python<'py>,
    tensors: impl IntoIterator<Item = (&'a String, &'a Tensor)>,
) -> Result<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    for (name, tensor) in tensors {
        dict.set_item(name, to_array(py, tensor)?)?;
    }
    Ok(dict)
}

fn to_object<'py>(py: Python<'py>, data: &Data) -> Result<Bound<'py, PyAny>> {
    match data {
        Data::Tensor(tensor) => to_array(py, tensor),
        Data::Sequence(items) => to_list(py, items),
        Data::Map(keys, values) => {
            let (dict, plain) = (PyDict::new(py), |tensor| -> Result<_> {
                Ok(to_array(py, tensor)?.call_method0("tolist")?.try_iter()?)
            });
            for (key, value) in plain(keys)?.zip(plain(values)?) {
                dict.set_item(key?, value?)?;
            }
            Ok(dict.into_any())
        }
        Data::Empty => Ok(py.None().into_bound(py)),
    }
}
