//! Datasets, decoding, preprocessing and augmentation. It knows nothing of models.
//!
//! [`Dataset::open`] finds the samples, a [`Preprocess`] says how a picture becomes numbers, and a
//! [`Loader`] makes the batches of an epoch.

mod augment;
mod cache;
mod dataset;
mod files;
mod loader;
mod mask;
pub mod metadata;
mod names;
mod normalization;
mod npy;
mod npz;
mod open;
mod options;
mod parallel;
mod picture;
mod preprocess;
mod rows;
mod text;
mod verify;

pub use augment::Augment;
pub use dataset::{Dataset, Fingerprint};
pub use files::list_pictures;
pub use loader::{Batch, Batches, Loader, LoaderOptions};
pub use mask::{IGNORED, Legend, Mask, resize_masks};
pub use normalization::{Normalization, Preset};
pub use npy::{read_npy, write_npy};
pub use npz::{read_npz, read_npz_from, write_npz, write_npz_to};
pub use open::{Splits, decode_text, holds_masks, read_bare_texts, read_texts};
pub use options::{DataOptions, Ignore, Task};
pub use picture::{Picture, write_grey_png};
pub use preprocess::{Layout, Preprocess, Resize, parse_size};
pub use rows::gather as take_rows;
pub use text::{TextFormat, TokenInput, Tokenizer};
pub use verify::Broken;
