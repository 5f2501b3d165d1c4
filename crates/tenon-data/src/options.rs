//! What the targets are, and what a user may say about reading them.

use std::str::FromStr;

use tenon_tensor::{Error, Result, error};

use crate::mask::parse_value;
use crate::names::named;

/// What a model is to say of each sample. It picks the head, the loss and the metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Task {
    /// One class out of several.
    Classify,
    /// Yes or no for each of several labels.
    Multilabel,
    /// A class for each pixel, or for each token.
    Segment,
    /// Real numbers.
    Regress,
}

named!(
    Task,
    "task",
    Classify = "classify",
    Multilabel = "multilabel",
    Segment = "segment",
    Regress = "regress"
);

/// Which value of a mask marks the pixels that have no class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ignore {
    /// 255, where the other values are class numbers.
    #[default]
    Usual,
    /// Every value is a class.
    Nothing,
    /// This level or palette index. A colour, such as `#ff0000`, is had by parsing it.
    Value(u32),
}

impl FromStr for Ignore {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.trim().eq_ignore_ascii_case("none") {
            return Ok(Self::Nothing);
        }
        parse_value(text).map(Self::Value).ok_or_else(
            || error!(Input, "`{text}` is not a value of a mask"; "give a number such as 255, a colour such as #e0e0c0, or `none`"),
        )
    }
}

/// How targets are read. By default, all is inferred from the data.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct DataOptions {
    /// What the targets are, where the data could mean several things.
    pub task: Option<Task>,
    /// The titles of a CSV's columns that hold the targets.
    pub columns: Vec<String>,
    /// A CSV's column, or an `.npz`'s array, whose samples stay together when the data is split.
    pub group_by: Option<String>,
    /// What marks the pixels of a mask that count for nothing.
    pub ignore: Ignore,
    /// The labels or numbers that a trained model gives. Columns of those names are its targets.
    #[doc(hidden)]
    pub expected: Vec<String>,
}

/// Hears how many files have been read, and of how many. An error from it stops the work.
pub type Counter<'a> = &'a mut dyn FnMut(usize, usize) -> Result<()>;
