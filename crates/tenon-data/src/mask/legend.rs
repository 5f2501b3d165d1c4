//! What the values in masks stand for.

use crate::Ignore;

/// Marks a value as a colour. Greys are their levels, so that a mask means the same in grey and in RGB.
const COLOUR: u32 = 1 << 24;

/// What masks of class numbers mark their unlabelled pixels with.
pub(crate) const VOID: u32 = 255;

/// Values below this are class numbers, however many numbers are left out.
const FEW_CLASSES: u32 = 32;

pub(crate) type Palette = Vec<[u8; 3]>;

/// How classes are written in masks.
#[doc(hidden)]
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Legend {
    /// Each class's palette index, grey level or colour.
    pub(crate) values: Vec<u32>,
    pub(crate) ignored: Option<u32>,
    /// For masks that have one, up to its last colour that matters.
    pub(crate) palette: Option<Palette>,
}

impl Legend {
    /// Each of so many classes is its own number, and has a colour that sets it off from the others.
    pub fn numbered(classes: usize) -> Self {
        // The bits of a number are dealt out to the top bits of red, green and blue, as in Pascal VOC.
        let level = |class: usize, channel: usize| {
            (0..3).map(|bit| (class >> (3 * bit + channel) & 1) << (7 - bit)).sum::<usize>()
        };
        let palette = (0..256).map(|class| [0, 1, 2].map(|channel| level(class, channel) as u8));
        let fits = classes <= VOID as usize;
        Self {
            values: (0..classes as u32).collect(),
            ignored: fits.then_some(VOID),
            palette: fits.then(|| palette.collect()),
        }
    }

    /// For masks that hold the sorted values `found`.
    pub(super) fn infer(found: &[u32], ignore: Ignore, palette: Option<Palette>) -> Self {
        let without = |ignored| Vec::from_iter(found.iter().copied().filter(|&value| Some(value) != ignored));
        let ignored = match ignore {
            Ignore::Value(value) => Some(value),
            Ignore::Nothing => None,
            Ignore::Usual => {
                let others = without(Some(VOID));
                let are_classes =
                    others.iter().any(|&value| value > 0) && (palette.is_some() || are_numbers(&others));
                (are_classes && found.contains(&VOID)).then_some(VOID)
            }
        };
        let values = without(ignored);
        let last = values.last().copied().filter(|_| are_numbers(&values));
        Self { values: last.map_or(values, |last| (0..=last).collect()), ignored, palette }
    }

    /// The number of classes.
    pub fn classes(&self) -> usize {
        self.values.len()
    }

    /// Whether each class is written as its own number.
    pub fn is_numbered(&self) -> bool {
        self.values.iter().zip(0..).all(|(&value, class)| value == class)
    }

    /// The value that marks pixels without a class.
    pub fn ignored(&self) -> Option<String> {
        self.ignored.map(show_value)
    }

    /// How to read other masks that are meant for it.
    pub fn reading(&self) -> Ignore {
        let usual = if self.values.contains(&VOID) { Ignore::Nothing } else { Ignore::Usual };
        self.ignored.map_or(usual, Ignore::Value)
    }

    /// The same with its classes in this `order`.
    #[must_use]
    pub fn reordered(&self, order: &[usize]) -> Self {
        Self { values: order.iter().map(|&class| self.values[class]).collect(), ..self.clone() }
    }

    pub(super) fn class_of(&self, value: u32) -> Option<usize> {
        self.values.iter().position(|&own| own == value).filter(|_| Some(value) != self.ignored)
    }

    /// What its classes are called, unless a file names them.
    pub fn names(&self) -> Vec<String> {
        self.values.iter().copied().map(show_value).collect()
    }
}

/// Whether sorted values count classes, rather than being levels that were spread out to be seen.
fn are_numbers(values: &[u32]) -> bool {
    values.last().is_some_and(|&last| last < FEW_CLASSES.max(4 * values.len() as u32).min(VOID))
}

pub(super) fn value_of([red, green, blue]: [u8; 3]) -> u32 {
    if red == green && green == blue {
        red.into()
    } else {
        COLOUR | u32::from_be_bytes([0, red, green, blue])
    }
}

pub(super) fn is_colour(value: u32) -> bool {
    value >= COLOUR
}

pub(super) fn colour_of(value: u32) -> [u8; 3] {
    let [_, red, green, blue] = value.to_be_bytes();
    if is_colour(value) { [red, green, blue] } else { [blue; 3] }
}

/// As in `255` or `#ff8000`.
pub(crate) fn show_value(value: u32) -> String {
    if is_colour(value) { format!("#{:06x}", value - COLOUR) } else { value.to_string() }
}

pub(crate) fn parse_value(text: &str) -> Option<u32> {
    let Some(digits) = text.trim().strip_prefix('#') else {
        return text.trim().parse::<u16>().ok().map(u32::from);
    };
    let [_, red, green, blue] =
        u32::from_str_radix(digits, 16).ok().filter(|_| digits.len() == 6)?.to_be_bytes();
    Some(value_of([red, green, blue]))
}
