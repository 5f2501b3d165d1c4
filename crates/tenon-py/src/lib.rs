//! `tenon._native`, the private half of the Python package. Signatures and documentation are in `python/`.

mod arrays;
mod data;
mod detach;
mod failure;
mod model;
mod mxnet;
mod nn;
mod options;
mod quantize;
#[allow(unsafe_code)]
mod ranks;
mod recipes;
mod session;
mod trainer;
mod values;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::data::Dataset;
    #[pymodule_export]
    use crate::model::Model;
    #[pymodule_export]
    use crate::mxnet::MxnetCheckpoint;
    #[pymodule_export]
    use crate::nn::{Decoder, Layer, Symbol, shift_right};
    #[pymodule_export]
    use crate::quantize::quantize;
    #[pymodule_export]
    use crate::recipes::{evaluate, export_c, finetune};
    #[pymodule_export]
    use crate::session::{Session, check_device, gradients};
    #[pymodule_export]
    use crate::trainer::Trainer;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// The domain and name of every operator that Tenon has.
    #[pyo3::pyfunction]
    fn operators() -> Vec<(&'static str, &'static str)> {
        tenon::internal::operators()
    }

    /// Runs a command line, and gives its exit status.
    #[cfg(feature = "command")]
    #[pyo3::pyfunction]
    fn command(py: pyo3::Python<'_>, arguments: Vec<std::ffi::OsString>) -> u8 {
        py.detach(|| tenon_cli::run(arguments, crate::ranks::world))
    }
}
