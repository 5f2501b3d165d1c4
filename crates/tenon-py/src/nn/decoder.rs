//! Decoders.

use pyo3::prelude::*;
use pyo3::types::PyDict;
use tenon::nn::{self, Search};
use tenon::{Port, SessionOptions};

use crate::arrays::{to_array, to_tensor};
use crate::detach::detached;
use crate::failure::Result;
use crate::model::Model;
use crate::options::Keywords;
use crate::values::to_feeds;

#[pyclass(frozen, module = "tenon._native")]
pub(crate) struct Decoder {
    decoder: nn::Decoder,
    inputs: Vec<Port>,
}

#[pymethods]
impl Decoder {
    #[new]
    fn new(py: Python<'_>, model: &Model, tokens: &str, threads: Option<usize>) -> Result<Self> {
        let mut options = SessionOptions::default();
        options.threads = threads;
        let inputs = model.0.inputs().into_iter().filter(|input| input.name != tokens).collect();
        Ok(Self { decoder: detached(py, || nn::Decoder::new(&model.0, tokens, &options))?, inputs })
    }

    fn encoder(&self) -> Option<Model> {
        self.decoder.encoder().map(Model)
    }

    fn step(&self) -> Result<Model> {
        Ok(Model(self.decoder.step()?))
    }

    fn generate(&self, feeds: &Bound<'_, PyAny>, options: Bound<'_, PyDict>) -> Result<Vec<Vec<i64>>> {
        let (py, options, feeds) = (feeds.py(), Keywords(options), to_feeds(feeds, &self.inputs)?);
        let mut search =
            Search::new(options.required("start")?, options.get("end")?, options.required("max_length")?);
        (search.beams, search.length_penalty) =
            (options.required("beams")?, options.required("length_penalty")?);
        detached(py, || self.decoder.generate(feeds, &search))
    }
}

#[pyfunction]
pub(crate) fn shift_right<'py>(targets: &Bound<'py, PyAny>, start: i64) -> Result<Bound<'py, PyAny>> {
    to_array(targets.py(), &nn::shift_right(&to_tensor(targets, None)?, start)?)
}
