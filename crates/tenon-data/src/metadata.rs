//! Preprocessing and class names as the key–value pairs of a model's metadata.
//!
//! These keys live in users' files for good. A change of meaning needs a new `tenon.image.version`.

use tenon_tensor::{Context, Result, ensure, error};

use crate::names::choose;
use crate::normalization::per_channel;
use crate::{Normalization, Preprocess, parse_size};

/// The key of the class names: a JSON array of strings, in the order of the model's output.
pub const CLASSES: &str = "tenon.classes";

/// What the keys of a [`Preprocess`] start with.
pub const IMAGE_PREFIX: &str = "tenon.image.";

const VERSION: &str = "1";

/// The value to store under [`CLASSES`].
pub fn encode_classes(classes: &[String]) -> String {
    serde_json::Value::from(classes).to_string()
}

/// Reads the value stored under [`CLASSES`].
pub fn decode_classes(value: &str) -> Result<Vec<String>> {
    serde_json::from_str(value).map_err(|cause| {
        error!(Model, "the metadata `{CLASSES}` is not a list of names: {cause}"; r#"write it as ["cat", "dog"]"#)
    })
}

impl Preprocess {
    /// The pairs to store.
    pub fn to_metadata(&self) -> Vec<(String, String)> {
        let (mean, std) = self.normalization.for_channels(self.channels);
        let channels = match (self.channels, self.normalization.bgr) {
            (1, _) => "L",
            (_, true) => "BGR",
            (_, false) => "RGB",
        };
        let pairs = [
            ("version", VERSION.into()),
            ("size", format!("{}x{}", self.size.0, self.size.1)),
            ("resize", self.resize.to_string()),
            ("layout", self.layout.to_string()),
            ("channels", channels.into()),
            ("mean", format!("{mean:?}")),
            ("std", format!("{std:?}")),
        ];
        pairs.map(|(key, value)| (format!("{IMAGE_PREFIX}{key}"), value)).into()
    }

    /// Reads what [`to_metadata`](Self::to_metadata) stored, given the value of each key; `None` if nothing was.
    pub fn from_metadata<'a>(get: impl Fn(&str) -> Option<&'a str>) -> Result<Option<Self>> {
        let Some(version) = get(&format!("{IMAGE_PREFIX}version")) else { return Ok(None) };
        ensure!(
            version.trim() == VERSION,
            Unsupported, "its preprocessing is stored in version {version}, and this Tenon reads version {VERSION}";
            "upgrade Tenon"
        );
        let channels = field(&get, "channels", |text| choose("channel order", text, &["RGB", "BGR", "L"]))?;
        let (mean, std) = (field(&get, "mean", levels)?, field(&get, "std", levels)?);
        let preprocess = Self {
            size: field(&get, "size", parse_size)?,
            layout: field(&get, "layout", str::parse)?,
            channels: channels.len(),
            normalization: Normalization { mean, std, bgr: channels == "BGR" },
            resize: field(&get, "resize", str::parse)?,
        };
        preprocess.check().at(|| format!("the metadata `{IMAGE_PREFIX}*`"))?;
        Ok(Some(preprocess))
    }
}

fn field<'a, T>(
    get: &impl Fn(&str) -> Option<&'a str>,
    name: &str,
    parse: fn(&str) -> Result<T>,
) -> Result<T> {
    let key = format!("{IMAGE_PREFIX}{name}");
    let value = get(&key)
        .ok_or_else(|| error!(Model, "it is missing"; "add it, or remove the other `{IMAGE_PREFIX}*` keys"));
    value.and_then(parse).at(|| format!("the metadata `{key}`"))
}

fn levels(text: &str) -> Result<[f32; 3]> {
    let values: Vec<f32> =
        serde_json::from_str(text).map_err(|_| error!(Model, "`{text}` is not a JSON array of numbers"))?;
    per_channel("array", &values)
}
