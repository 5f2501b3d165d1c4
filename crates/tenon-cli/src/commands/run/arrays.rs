//! `tenon run` on arrays.

use std::path::Path;

use serde_json::{Value, json};
use tenon::{DType, Feeds, Model, Result, Session, Tensor, ValueType};
use tenon_data::{read_npy, read_npz, write_npz};
use tenon_tensor::{Context, bail, ensure};

use super::sheet::{self, as_text};
use super::{Arguments, ends_in};
use crate::options::only_input;
use crate::output;
use crate::table::Table;

/// How many of an output's elements are printed.
const SHOWN: usize = 10;

pub(super) fn run(model: &Model, arguments: &Arguments) -> Result<()> {
    let options = arguments.compute.session_options();
    let session = Session::with_options(model, &options).at(|| arguments.model.path.display())?;
    let results = session.run(feeds(model, arguments)?)?;
    let mut arrays = Vec::new();
    for (output, data) in model.outputs().iter().zip(&results) {
        // A model may give one value twice, but a file can't hold one name twice.
        if arrays.iter().all(|(name, _)| *name != output.name) {
            arrays.extend(tenon::internal::to_arrays(&output.name, data)?);
        }
    }
    match &arguments.out {
        Some(path) if ends_in(path, "csv") => write_csv(path, &arrays)?,
        Some(path) => write_npz(path, &arrays)?,
        None => {}
    }
    if arguments.format.json {
        let outputs = arrays.iter().map(|(name, array)| to_json(name, array, arguments.out.is_none()));
        return output::json(&json!({"outputs": outputs.collect::<Result<Vec<_>>>()?}));
    }
    let mut table = Table::new(&["Output", "Type", "Elements"]);
    for (name, array) in &arrays {
        let more = if array.len() > SHOWN { " ..." } else { "" };
        let shown = texts(array)?.take(SHOWN).collect::<Vec<_>>().join(" ");
        table.row([name.clone(), array.ty().to_string(), shown + more]);
    }
    output::print(table)
}

fn feeds(model: &Model, arguments: &Arguments) -> Result<Feeds> {
    if let [path] = &arguments.inputs[..]
        && ends_in(path, "npz")
    {
        return Ok(Feeds::from_arrays(model, &read_npz(path)?));
    }
    let mut feeds: Vec<(String, Tensor)> = Vec::new();
    for argument in &arguments.inputs {
        ensure!(!ends_in(argument, "npz"), Input, "an .npz can't be mixed with other inputs"; "put every input in it");
        let (name, path) = split(model, argument)?;
        ensure!(feeds.iter().all(|(fed, _)| *fed != name), Input, "the input `{name}` is fed twice"; "give one file for it");
        feeds.push((name, read_npy(path)?));
    }
    Ok(feeds.into_iter().collect())
}

/// The two parts of `NAME=FILE`. Either may hold a `=`, and a model with one input needs no name.
fn split<'a>(model: &Model, argument: &'a Path) -> Result<(String, &'a Path)> {
    let text = argument.to_str().unwrap_or_default();
    let known = model.inputs().into_iter().find_map(|input| {
        let path = text.strip_prefix(&input.name)?.strip_prefix('=')?;
        Some((input.name, Path::new(path)))
    });
    match (known, text.split_once('=')) {
        (Some(found), _) => Ok(found),
        (None, Some((name, path))) if !argument.exists() => Ok((name.into(), Path::new(path))),
        _ => Ok((only_input(model, "FILE.npy")?, argument)),
    }
}

/// The elements, each with the fewest digits that tell it from its neighbours.
fn texts(array: &Tensor) -> Result<Box<dyn Iterator<Item = String> + '_>> {
    Ok(match array.dtype() {
        DType::String => Box::new(array.as_strings()?.iter().cloned()),
        DType::U64 => Box::new(array.as_slice::<u64>()?.iter().map(u64::to_string)),
        DType::F64 => Box::new(array.as_slice::<f64>()?.iter().map(|number| format!("{number:?}"))),
        dtype if dtype.is_float() => {
            Box::new(array.to_vec::<f32>()?.into_iter().map(|number| format!("{number:?}")))
        }
        _ => Box::new(array.to_vec::<i64>()?.into_iter().map(|number| number.to_string())),
    })
}

fn to_json(name: &str, array: &Tensor, with_elements: bool) -> Result<Value> {
    let mut object = output::port(name, &ValueType::fixed(array.dtype(), array.shape()));
    if with_elements {
        let is_text = array.dtype() == DType::String;
        let element = |text: String| if is_text { text.into() } else { text.parse().unwrap_or(Value::Null) };
        object["elements"] = texts(array)?.map(element).collect();
    }
    Ok(object)
}

/// A row for each sample, and a column for each of its elements in every output.
fn write_csv(path: &Path, arrays: &[(String, Tensor)]) -> Result<()> {
    let is_keys = |name: &str| {
        name.strip_suffix(".keys").is_some_and(|table| arrays.iter().any(|(own, _)| own == table))
    };
    let tables: Vec<_> = arrays.iter().filter(|(name, _)| !is_keys(name)).collect();
    let rows_of = |array: &Tensor| array.shape().first().copied().unwrap_or(1);
    let rows = tables.first().map_or(0, |(_, array)| rows_of(array));
    let (mut headings, mut columns) = (Vec::new(), Vec::new());
    for (name, array) in tables.iter().filter(|(_, array)| !array.is_empty()) {
        if rows_of(array) != rows {
            bail!(Input, "`{}` has {rows} rows and `{name}` has {}, so they don't fit one table", tables[0].0, rows_of(array);
                "write an .npz file instead");
        }
        let width = array.len() / rows;
        match arrays.iter().find(|(own, _)| *own == format!("{name}.keys")) {
            Some((_, keys)) if keys.len() == width => {
                headings.extend(texts(keys)?.map(|key| format!("{name}[{key}]")))
            }
            _ if width == 1 => headings.push(name.clone()),
            _ => headings.extend((0..width).map(|column| format!("{name}[{column}]"))),
        }
        let is_text = array.dtype() == DType::String;
        columns.push((width, texts(array)?.map(move |cell| if is_text { as_text(&cell) } else { cell })));
    }
    let rows = 0..if columns.is_empty() { 0 } else { rows };
    let row = |_| columns.iter_mut().flat_map(|(width, texts)| texts.take(*width)).collect();
    sheet::write_csv(path, headings, rows.map(row))
}
