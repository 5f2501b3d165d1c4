//! Preprocessing, the task and class names as the key–value pairs of a model's metadata.
//!
//! These keys live in users' files for good. A change of meaning needs a new `tenon.image.version`.

use tenon_tensor::{Context, Result, ensure, error};

use crate::mask::{parse_value, show_value};
use crate::names::choose;
use crate::normalization::per_channel;
use crate::{Legend, Normalization, Preprocess, parse_size};

/// The key of the class names: a JSON array of strings, in the order of the model's output.
pub const CLASSES: &str = "tenon.classes";

/// The key of the [`Task`](crate::Task).
pub const TASK: &str = "tenon.task";

/// The key of the names of the numbers that a model gives, stored as [`CLASSES`] are.
pub const TARGETS: &str = "tenon.targets";

/// The key of a JSON array with the probability from which each label holds.
pub const THRESHOLDS: &str = "tenon.thresholds";

/// What the keys of a [`Legend`] start with.
pub const MASK_PREFIX: &str = "tenon.mask.";

const MASK_VALUES: &str = "tenon.mask.values";
const MASK_IGNORE: &str = "tenon.mask.ignore";
const MASK_PALETTE: &str = "tenon.mask.palette";

/// What the keys of a [`Preprocess`] start with.
pub const IMAGE_PREFIX: &str = "tenon.image.";

const VERSION: &str = "1";

/// The value to store under [`CLASSES`].
pub fn encode_classes(classes: &[String]) -> String {
    serde_json::Value::from(classes).to_string()
}

/// Reads the names stored under `key`, which is [`CLASSES`] or [`TARGETS`].
pub fn decode_names(key: &str, value: &str) -> Result<Vec<String>> {
    serde_json::from_str(value).map_err(|cause| {
        error!(Model, "the metadata `{key}` is not a list of names: {cause}"; r#"write it as ["cat", "dog"]"#)
    })
}

impl Legend {
    /// The pairs to store.
    pub fn to_metadata(&self) -> Vec<(String, String)> {
        let values: Vec<_> = self.values.iter().copied().map(show_value).collect();
        let palette = self.palette.as_ref().map(|palette| format!("{palette:?}"));
        let pairs = [
            (MASK_VALUES, Some(encode_classes(&values))),
            (MASK_IGNORE, self.ignored()),
            (MASK_PALETTE, palette),
        ];
        pairs.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect()
    }

    /// Reads what [`to_metadata`](Self::to_metadata) stored, given the value of each key; `None` if nothing was.
    pub fn from_metadata<'a>(get: impl Fn(&str) -> Option<&'a str>) -> Result<Option<Self>> {
        let Some(values) = get(MASK_VALUES) else { return Ok(None) };
        let damaged = |key: &str| error!(Model, "the metadata `{key}` is damaged"; "correct or remove it");
        let values =
            decode_names(MASK_VALUES, values)?.iter().map(|value| parse_value(value)).collect::<Option<_>>();
        let ignored = get(MASK_IGNORE).map(|value| parse_value(value).ok_or_else(|| damaged(MASK_IGNORE)));
        let palette =
            get(MASK_PALETTE).map(|text| serde_json::from_str(text).map_err(|_| damaged(MASK_PALETTE)));
        let values = values.ok_or_else(|| damaged(MASK_VALUES))?;
        Ok(Some(Self { values, ignored: ignored.transpose()?, palette: palette.transpose()? }))
    }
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
