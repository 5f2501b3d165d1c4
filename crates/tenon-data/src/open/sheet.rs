//! Delimited text as spreadsheets and people save it.

use tenon_tensor::{Result, ensure};

/// What Windows-1252 has in place of Latin-1's control characters.
const WINDOWS_1252: &str = "€\u{81}‚ƒ„…†‡ˆ‰Š‹Œ\u{8d}Ž\u{8f}\u{90}‘’“”•–—˜™š›œ\u{9d}žŸ";

/// A row that isn't blank.
pub(super) struct Row {
    /// Counted from 1.
    pub line: usize,
    pub cells: Vec<String>,
}

impl Row {
    /// Empty beyond the row's end.
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    pub fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }
}

/// The delimiter that gives the most rows with several cells, of which one is `expected`, and the rows.
pub(super) fn read(bytes: &[u8], expected: impl Fn(&str) -> bool) -> Result<(u8, Vec<Row>)> {
    let text = &decode_text(bytes);
    ensure!(!text.contains('\0'), Input, "this is not a text file"; "save it as CSV");
    let score = |(_, rows): &(u8, Vec<Row>)| {
        let several = || rows.iter().filter(|row| row.filled() > 1);
        (several().filter(|row| row.cells.iter().any(|cell| expected(cell))).count(), several().count())
    };
    // Of equals, the last wins.
    Ok(b"|\t;,"
        .iter()
        .map(|&delimiter| (delimiter, split(text, delimiter)))
        .max_by_key(score)
        .unwrap_or_default())
}

/// A text file in UTF-8, UTF-16 or Windows-1252, with `\n` between its lines and no marks at its ends.
pub fn decode_text(bytes: &[u8]) -> String {
    let text = decode(bytes).replace("\r\n", "\n").replace('\r', "\n").replace('\u{feff}', "");
    text.trim_end_matches(['\0', '\u{1a}']).into()
}

fn decode(bytes: &[u8]) -> String {
    let wide = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().map(|&pair| unit(pair)).collect::<Vec<_>>())
    };
    let legacy = |&byte: &u8| {
        byte.checked_sub(0x80).and_then(|at| WINDOWS_1252.chars().nth(at.into())).unwrap_or(byte.into())
    };
    match bytes {
        [0xFF, 0xFE, ..] | [1..=255, 0, ..] => wide(u16::from_le_bytes),
        [0xFE, 0xFF, ..] | [0, 1..=255, ..] => wide(u16::from_be_bytes),
        _ => str::from_utf8(bytes).map_or_else(|_| bytes.iter().map(legacy).collect(), String::from),
    }
}

pub(super) fn split(text: &str, delimiter: u8) -> Vec<Row> {
    let mut reader = csv::ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .delimiter(delimiter)
        .from_reader(text.as_bytes());
    let row = |record: csv::StringRecord| {
        let line = record.position().map_or(0, |at| {
            // A record's position is that of any blank lines before it.
            at.line() as usize
                + text.bytes().skip(at.byte() as usize).take_while(|&byte| byte == b'\n').count()
        });
        Row { line, cells: record.iter().map(clean).collect() }
    };
    reader.records().flatten().map(row).filter(|row| row.filled() > 0).collect()
}

/// Drops padding, and the quotes that survive when a space comes before them.
fn clean(cell: &str) -> String {
    let cell = cell.trim_matches(|letter: char| letter.is_whitespace() || letter == '\u{200b}');
    cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(cell).replace('\u{a0}', " ")
}
