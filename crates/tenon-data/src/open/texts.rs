//! A CSV with a column of texts, or a file with a text on each line.

use std::cmp::Reverse;
use std::path::Path;
use std::sync::Arc;

use tenon_tensor::{Context, Error, Result, ensure};

use super::Splits;
use super::columns::LABEL_TITLES;
use super::sheet::{self, Row, decode_text};
use super::table::{Table, names_picture};
use crate::DataOptions;
use crate::dataset::Inputs;
use crate::names::loose;
use crate::options::Counter;

/// The likeliest first.
#[rustfmt::skip]
const TEXT_TITLES: &[&str] = &[
    "text", "texts", "sentence", "review", "review text", "comment", "comment text", "message", "tweet", "content",
    "body", "document", "utterance", "question", "headline",
];

/// The header is among so many lines.
const FIRST_LINES: usize = 40;

/// A delimiter that no text holds, for a table of one column.
const NO_DELIMITER: u8 = 0x1f;

/// A table whose header names a column of texts.
pub(super) struct TextSheet {
    contents: String,
    delimiter: u8,
    /// From the header on.
    rows: Vec<Row>,
    column: usize,
}

fn rank(title: &str) -> Option<usize> {
    TEXT_TITLES.iter().position(|known| *known == loose(title))
}

impl TextSheet {
    /// A table that also lists pictures is one of pictures.
    pub fn find(bytes: &[u8]) -> Result<Option<Self>> {
        let contents = decode_text(bytes);
        let start: String = contents.split_inclusive('\n').take(FIRST_LINES).collect();
        let (delimiter, first) = sheet::read(start.as_bytes(), |cell| rank(cell).is_some())?;
        // A title above the header may hold one of those words too.
        let as_header = |row: &Row| {
            let titled =
                row.cells.iter().enumerate().filter_map(|(column, cell)| Some((rank(cell)?, column)));
            let (rank, column) = titled.min()?;
            let has_labels = row.cells.iter().any(|cell| LABEL_TITLES.contains(&&*loose(cell)));
            Some((has_labels, Reverse(rank), row.cells.len(), Reverse(row.line), column))
        };
        let Some((_, _, width, Reverse(line), column)) = first.iter().filter_map(as_header).max() else {
            return Ok(None);
        };
        let is_path = |cell: &String| names_picture(cell) && !cell.contains('\n');
        let with_pictures = first.iter().filter(|row| row.cells.iter().any(is_path)).count();
        if 2 * with_pictures > first.iter().filter(|row| row.line != line).count() {
            return Ok(None);
        }
        let delimiter = if width == 1 { NO_DELIMITER } else { delimiter };
        let mut rows = sheet::split(&contents, delimiter);
        rows.retain(|row| row.line >= line);
        Ok(Some(Self { contents, delimiter, rows, column }).filter(|sheet| !sheet.rows.is_empty()))
    }

    pub fn open(&self, path: &Path, options: &DataOptions, progress: Counter) -> Result<Splits> {
        let table = self.table(path);
        let texts = self.texts(&table)?;
        ensure!(table.width() > 1, Input, "it has no labels"; "add a column with the title `label`");
        table.splits(Inputs::Texts(texts), options, progress)
    }

    fn table<'a>(&'a self, path: &'a Path) -> Table<'a> {
        let header = &self.rows[0];
        let body = self.rows.iter().filter(|row| row.cells != header.cells);
        let mut table = Table::new(path, Some(header), body.collect(), self.delimiter, self.column);
        table.has_texts = true;
        table
    }

    fn texts(&self, table: &Table) -> Result<Vec<Arc<str>>> {
        ensure!(!table.body.is_empty(), Input, "it has no texts"; "add a row for each, under the header");
        let lines: Vec<_> = self.contents.split('\n').collect();
        table.each(|row| {
            let text = row.cell(self.column);
            ensure!(!text.is_empty(), Input, "the text is empty"; "fill it in, or remove the row");
            let next = self.rows.get(self.rows.partition_point(|other| other.line <= row.line));
            let written = || lines[row.line - 1..next.map_or(lines.len(), |next| next.line - 1)].join("\n");
            // An open quotation mark would swallow the rows after it.
            ensure!(!text.contains('\n') || is_well_quoted(&written(), self.delimiter.into()),
                Input, "a quotation mark is not closed, so the text runs on into the next line";
                "put the whole text in quotation marks, and double those inside it");
            Ok(text.into())
        })
    }
}

/// Whether each quotation mark in a row opens a cell, closes it, or is doubled inside it.
fn is_well_quoted(row: &str, delimiter: char) -> bool {
    let pieces: Vec<_> = row.split('"').collect();
    let ends_cell =
        |rest: &&str| rest.is_empty() || rest.trim_start_matches(' ').starts_with([delimiter, '\n']);
    pieces.len() % 2 == 1 && pieces.iter().step_by(2).skip(1).all(ends_cell)
}

/// The texts in a CSV's column of them or, in a `.txt` file that has no such header, on its lines.
pub fn read_texts(path: &Path) -> Result<Vec<Arc<str>>> {
    read(path, usize::MAX)
}

/// The same for a file that holds nothing else, so that faulty labels don't pass for none.
pub fn read_bare_texts(path: &Path) -> Result<Vec<Arc<str>>> {
    read(path, 1)
}

fn read(path: &Path, max_columns: usize) -> Result<Vec<Arc<str>>> {
    let bytes = std::fs::read(path).map_err(|error| Error::io(path, &error))?;
    let is_plain = path.extension().is_some_and(|own| own.eq_ignore_ascii_case("txt"));
    let read = || {
        // In prose, one of those titles may well stand between two commas.
        let is_table = |sheet: &TextSheet| !is_plain || sheet.rows[0].line == 1 && sheet.delimiter == b'\t';
        if let Some(sheet) = TextSheet::find(&bytes)?.filter(is_table) {
            let table = sheet.table(path);
            ensure!(table.width() <= max_columns, Input, "it holds more than texts"; "give them alone");
            return sheet.texts(&table);
        }
        let lists_pictures = || {
            sheet::read(&bytes, names_picture).is_ok_and(|(_, rows)| {
                rows.iter().all(|row| row.cells.iter().any(|cell| names_picture(cell)))
            })
        };
        ensure!(is_plain && (max_columns > 1 || !lists_pictures()), Input, "no column has the title `text`"; "add that title, or give a .txt file with a text on each line");
        let contents = decode_text(&bytes);
        let texts: Vec<_> =
            contents.lines().map(str::trim).filter(|line| !line.is_empty()).map(Arc::from).collect();
        ensure!(!texts.is_empty(), Input, "it has no texts"; "write one on each line");
        Ok(texts)
    };
    read().at(|| path.display())
}
