//! Aligned columns of text.

use std::fmt;

use unicode_width::UnicodeWidthStr;

use super::printable;

/// A longer cell runs over, so that one long name doesn't push every row's other columns off the screen.
const MAX_WIDTH: usize = 64;

/// Rows of cells under a line of headings.
pub struct Table {
    is_right_aligned: Vec<bool>,
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A heading that starts with `>` aligns its column to the right. Headings that are all empty take no line.
    pub fn new(headings: &[&str]) -> Self {
        let is_right_aligned = headings.iter().map(|heading| heading.starts_with('>')).collect();
        let mut table = Self { is_right_aligned, rows: Vec::new() };
        let headings = headings.iter().map(|heading| heading.strip_prefix('>').unwrap_or(heading));
        if headings.clone().any(|heading| !heading.is_empty()) {
            table.row(headings);
        }
        table
    }

    /// Adds a row.
    pub fn row(&mut self, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.rows.push(cells.into_iter().map(|cell| printable(cell.as_ref())).collect());
    }

    fn width(&self, column: usize) -> usize {
        let widths = self.rows.iter().filter_map(|row| row.get(column)).map(|cell| cell.width());
        widths.max().unwrap_or(0).min(MAX_WIDTH)
    }
}

/// The last line has no newline.
impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let widths: Vec<_> = (0..self.is_right_aligned.len()).map(|column| self.width(column)).collect();
        let line = |row: &Vec<String>| {
            let cells = row.iter().zip(&widths).zip(&self.is_right_aligned).map(|((cell, width), &right)| {
                let padding = " ".repeat(width.saturating_sub(cell.width()));
                if right { padding + cell } else { cell.clone() + &padding }
            });
            cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
        };
        f.write_str(&self.rows.iter().map(line).collect::<Vec<_>>().join("\n"))
    }
}
