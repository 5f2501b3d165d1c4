//! Numbers, and yes or no, as spreadsheets write them in any language.

use tenon_tensor::{Result, bail, error};
use unicode_normalization::UnicodeNormalization;

/// With plain digits and signs, and without the spaces or apostrophes between groups of three.
fn plain(cell: &str) -> String {
    let text = cell.nfkc().collect::<String>().replace('−', "-");
    let text = text.strip_prefix('\'').unwrap_or(&text);
    let is_grouped = text.split([' ', '\'', '’']).skip(1).all(|group| leading_digits(group) == 3);
    if is_grouped { text.replace([' ', '\'', '’'], "") } else { text.into() }
}

fn leading_digits(text: &str) -> usize {
    text.bytes().take_while(u8::is_ascii_digit).count()
}

/// The number that `text` is if `mark` comes before its decimals, and the other mark between groups of three.
fn with_mark(text: &str, mark: char) -> Option<f64> {
    let separator = if mark == '.' { ',' } else { '.' };
    let (whole, decimals) = text.split_once(mark).unwrap_or((text, ""));
    let mut groups = whole.trim_start_matches(['-', '+']).split(separator);
    let first = groups.next()?;
    let is_grouped =
        (1..=3).contains(&first.len()) && !first.starts_with('0') && groups.all(|group| group.len() == 3);
    if decimals.contains(separator) || whole.contains(separator) && !is_grouped {
        return None;
    }
    text.replace(separator, "").replace(mark, ".").parse().ok().filter(|&number| (number as f32).is_finite())
}

/// What a cell is with a decimal point, and with a decimal comma.
fn readings(cell: &str) -> [Option<f64>; 2] {
    let text = plain(cell);
    ['.', ','].map(|mark| with_mark(&text, mark).filter(|number: &f64| number.is_finite()))
}

/// Its likeliest value, which is enough to tell what kind of column it is in.
pub(super) fn guess(cell: &str) -> Option<f64> {
    let [with_point, with_comma] = readings(cell);
    with_point.filter(|_| !cell.contains(',')).or(with_comma).or(with_point)
}

/// How one table writes its numbers.
pub(super) struct Notation {
    /// Whether some cell can only be read with a decimal point.
    has_points: bool,
    has_commas: bool,
    /// Semicolons separate the cells where commas are taken.
    expects_commas: bool,
}

impl Notation {
    pub fn of<'a>(cells: impl Iterator<Item = &'a str>, delimiter: u8) -> Self {
        let mut notation = Self { has_points: false, has_commas: false, expects_commas: delimiter == b';' };
        for [with_point, with_comma] in cells.map(readings) {
            notation.has_points |= with_point.is_some() && with_comma.is_none();
            notation.has_commas |= with_comma.is_some() && with_point.is_none();
        }
        notation
    }

    pub fn read(&self, cell: &str) -> Result<f64> {
        match (readings(cell), self.has_points, self.has_commas) {
            ([None, None], ..) => Err(
                error!(Input, "`{cell}` is not a number"; "write a plain number with no unit, or remove the row"),
            ),
            ([Some(number), None] | [None, Some(number)], ..) => Ok(number),
            ([Some(number), Some(same)], ..) if number == same => Ok(number),
            ([Some(number), _], true, false) | ([_, Some(number)], false, true) => Ok(number),
            ([Some(number), _], false, false) if cell.contains('.') => Ok(number),
            ([_, Some(number)], false, false) if self.expects_commas => Ok(number),
            ([Some(one), Some(other)], ..) => {
                bail!(Input, "`{cell}` could be {one} or {other}"; "write decimals after a point, and nothing between thousands")
            }
        }
    }
}

pub(super) fn flag(cell: &str) -> Option<bool> {
    match &*cell.to_lowercase() {
        "true" | "yes" | "y" | "wahr" | "vrai" | "verdadero" => Some(true),
        "false" | "no" | "n" | "falsch" | "faux" | "falso" => Some(false),
        _ => guess(cell).filter(|&number| number == 0.0 || number == 1.0).map(|number| number == 1.0),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn other_cells_tell_what_a_mark_means() {
        let cases: [(&[&str], u8, Option<f64>); 14] = [
            (&["1.5"], b',', Some(1.5)),
            (&["−1,5"], b';', Some(-1.5)),
            (&["1,5E-02"], b';', Some(0.015)),
            (&["1 234,5"], b';', Some(1234.5)),
            (&["1,234.5"], b',', Some(1234.5)),
            (&["1.234"], b',', Some(1.234)),
            (&["1.234", "0,5"], b';', Some(1234.0)),
            (&["1,234", "0.5"], b',', Some(1234.0)),
            (&["1,234"], b';', Some(1.234)),
            (&["1,234"], b',', None),
            (&["1 2"], b',', None),
            (&["NaN"], b',', None),
            (&["1e99"], b',', None),
            (&["12 kg"], b',', None),
        ];
        for (cells, delimiter, expected) in cases {
            assert_eq!(
                super::Notation::of(cells.iter().copied(), delimiter).read(cells[0]).ok(),
                expected,
                "{cells:?}"
            );
        }
    }
}
