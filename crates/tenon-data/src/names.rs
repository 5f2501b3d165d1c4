//! Comparing and listing names that people typed.

use std::fmt::Display;

use tenon_tensor::{Result, error};
use unicode_normalization::UnicodeNormalization;

/// One spelling for each accent: macOS stores `é` as two characters, and other systems as one.
pub(crate) fn composed(name: &str) -> String {
    name.nfc().collect()
}

/// [`composed`], and in lower case.
pub(crate) fn folded(name: &str) -> String {
    composed(name).to_lowercase()
}

/// [`folded`], with `_` and `-` as spaces.
pub(crate) fn loose(name: &str) -> String {
    folded(name.trim()).replace(['_', '-'], " ")
}

/// The first few names in backticks, and how many more there are.
pub(crate) fn listed(names: impl IntoIterator<Item = impl Display>) -> String {
    let mut names = names.into_iter();
    let shown: Vec<_> = names.by_ref().take(8).map(|name| format!("`{name}`")).collect();
    match names.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// The choice that is displayed as `text`, in any letter case.
pub(crate) fn choose<T: Copy + Display>(what: &str, text: &str, choices: &[T]) -> Result<T> {
    let found = choices.iter().find(|choice| choice.to_string().eq_ignore_ascii_case(text.trim()));
    found.copied().ok_or_else(|| error!(Input, "`{text}` is not a {what}"; "use one of {}", listed(choices)))
}

/// Implements `Display` and `FromStr` for an enum, and lists its variants as `ALL`.
macro_rules! named {
    ($type:ty, $what:literal, $($variant:ident = $name:literal),+) => {
        impl $type {
            /// Every choice.
            pub const ALL: &[Self] = &[$(Self::$variant),+];
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $name),+ })
            }
        }

        impl std::str::FromStr for $type {
            type Err = tenon_tensor::Error;

            fn from_str(text: &str) -> tenon_tensor::Result<Self> {
                $crate::names::choose($what, text, Self::ALL)
            }
        }
    };
}

pub(crate) use named;
