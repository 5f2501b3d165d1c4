//! `tenon._native`, the private half of the Python package. Signatures and documentation are in `python/`.

mod arrays;
mod failure;
mod model;
mod session;
mod values;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::model::Model;
    #[pymodule_export]
    use crate::session::{Session, gradients};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
