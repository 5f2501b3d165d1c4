//! A CSV with a column of inputs, and columns that say what they show.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use tenon_tensor::{Context, Error, Result, bail, ensure, error};

use super::columns::{Choice, Chooser, LABEL_TITLES};
use super::paths::Finder;
use super::sheet::{self, Row};
use super::texts::TextSheet;
use super::{Part, Splits, masks, numbers};
use crate::dataset::Inputs;
use crate::names::{composed, folded, listed, loose};
use crate::options::Counter;
use crate::picture::has_picture_extension;
use crate::{DataOptions, Dataset};

const PART_TITLES: &[&str] = &["split", "subset", "set"];
const PATH_TITLES: &[&str] = &["path", "file", "filename", "file name", "image", "picture"];

/// The rows that stand for samples, under their titles.
pub(super) struct Table<'a> {
    pub file: &'a Path,
    header: Option<&'a Row>,
    pub body: Vec<&'a Row>,
    pub delimiter: u8,
    /// The column of the inputs.
    pub input: usize,
    pub has_texts: bool,
    /// The column that says which part a sample is in.
    pub part: Option<usize>,
}

pub(super) fn open(path: &Path, options: &DataOptions, progress: Counter) -> Result<Splits> {
    let bytes = std::fs::read(path).map_err(|error| Error::io(path, &error))?;
    if let Some(sheet) = TextSheet::find(&bytes).at(|| path.display())? {
        return sheet.open(path, options, progress).at(|| path.display());
    }
    let (delimiter, rows) = sheet::read(&bytes, names_picture).at(|| path.display())?;
    let mut finder = Finder::beside(path);
    let table = Table::of_pictures(path, &rows, delimiter, &mut finder).at(|| path.display())?;
    let inputs = Inputs::Files(table.paths(table.input, &mut finder).at(|| path.display())?);
    table.splits(inputs, options, progress).at(|| path.display())
}

pub(super) fn names_picture(cell: &str) -> bool {
    has_picture_extension(Path::new(cell))
}

/// The row and the column of the first cell that names a picture.
fn first_path(rows: &[Row], finder: &mut Finder) -> Result<(usize, usize)> {
    let first = |is_path: &mut dyn FnMut(&str) -> bool| {
        rows.iter()
            .enumerate()
            .find_map(|(at, row)| Some((at, row.cells.iter().position(|cell| is_path(cell))?)))
    };
    first(&mut names_picture).or_else(|| first(&mut |cell| finder.find(cell).is_some())).ok_or_else(|| {
        error!(Input, "no column holds the paths of pictures";
            "write rows such as `cats/1.jpg,cat`; give a column of texts the title `text`; for a table of numbers, save an .npz")
    })
}

impl<'a> Table<'a> {
    /// The samples in `body`, whose inputs are in the column `input`.
    pub fn new(
        file: &'a Path,
        header: Option<&'a Row>,
        body: Vec<&'a Row>,
        delimiter: u8,
        input: usize,
    ) -> Self {
        let table = Self { file, header, body, delimiter, input, has_texts: false, part: None };
        let part =
            PART_TITLES.iter().find_map(|title| table.column(title).ok()).filter(|&column| column != input);
        Self { part, ..table }
    }

    fn of_pictures(file: &'a Path, rows: &'a [Row], delimiter: u8, finder: &mut Finder) -> Result<Self> {
        let (start, mut input) = first_path(rows, finder)?;
        // Titles and notes may stand above the header, but they don't match the columns as it does.
        let widest = rows[start..].iter().map(|row| row.cells.len()).max().unwrap_or(0);
        let likeness = |row: &&Row| {
            let titles = || row.cells.iter().map(|cell| loose(cell));
            let is_known =
                titles().any(|title| LABEL_TITLES.contains(&&*title) || PATH_TITLES.contains(&&*title));
            let words =
                row.cells.iter().filter(|cell| !cell.is_empty() && numbers::guess(cell).is_none()).count();
            (row.filled() > 1, is_known, row.filled() <= widest, words)
        };
        let above = rows[..start].iter().max_by_key(likeness);
        let header = above.filter(|row| row.filled() > 1);
        if header.is_some_and(|header| loose(header.cell(input)).contains("mask")) {
            input = rows[start].cells.iter().rposition(|cell| names_picture(cell)).unwrap_or(input);
        }
        let body = rows.iter().filter(|row| above.is_none_or(|above| row.line > above.line));
        let repeats_header = |row: &Row| above.is_some_and(|above| above.cells == row.cells);
        let is_comment = |row: &Row| row.cell(0).starts_with('#') && !names_picture(row.cell(input));
        Ok(Self::new(
            file,
            header,
            body.filter(|row| !repeats_header(row) && !is_comment(row)).collect(),
            delimiter,
            input,
        ))
    }

    pub fn width(&self) -> usize {
        self.header.map_or_else(
            || self.body.iter().map(|row| row.cells.len()).max().unwrap_or(0),
            |header| header.cells.len(),
        )
    }

    pub fn has_title(&self, column: usize) -> bool {
        self.header.is_some_and(|header| !header.cell(column).is_empty())
    }

    /// What a column is called.
    pub fn title(&self, column: usize) -> String {
        let header = self.header.filter(|_| self.has_title(column));
        header.map_or_else(|| format!("column {}", column + 1), |header| composed(header.cell(column)))
    }

    /// The column that is called so, in any letter case.
    pub fn column(&self, title: &str) -> Result<usize> {
        let (columns, wanted) = (|| 0..self.header.map_or(0, |header| header.cells.len()), loose(title));
        let found = columns()
            .find(|&at| self.title(at) == title)
            .or_else(|| columns().find(|&at| loose(&self.title(at)) == wanted));
        found.ok_or_else(|| match self.header {
            Some(_) => error!(Input, "there is no column `{title}`"; "the columns are {}", listed(columns().map(|at| self.title(at)))),
            None => error!(Input, "there is no column `{title}`"; "add a first row with the columns' titles"),
        })
    }

    /// A column's cells that aren't empty.
    pub fn cells(&self, column: usize) -> impl Iterator<Item = &'a str> + Clone {
        self.body.iter().map(move |&row| row.cell(column)).filter(|cell| !cell.is_empty())
    }

    /// What `read` makes of each row. An error names the line.
    pub fn each<T>(&self, mut read: impl FnMut(&'a Row) -> Result<T>) -> Result<Vec<T>> {
        self.body.iter().map(|&row| read(row).at(|| format!("line {}", row.line))).collect()
    }

    fn paths(&self, column: usize, finder: &mut Finder) -> Result<Vec<PathBuf>> {
        self.each(|row| {
            let written = row.cell(column);
            ensure!(!written.is_empty(), Input, "the path is empty"; "fill it in, or remove the row");
            finder.find(written).ok_or_else(
                || error!(Input, "there is no file `{written}`"; "give paths from the CSV's own folder, or remove the row"),
            )
        })
    }

    /// The dataset whose `inputs` are those of the rows, in order.
    pub fn splits(&self, inputs: Inputs, options: &DataOptions, progress: Counter) -> Result<Splits> {
        let (mut warnings, width) = (Vec::new(), self.width());
        self.each(|row| {
            ensure!(row.cells.iter().skip(width).all(String::is_empty), Input, "it has more cells than the header";
                "put a cell that holds a `{}` in quotation marks", char::from(self.delimiter));
            Ok(())
        })?;
        let group = options.group_by.as_deref().map(|title| self.column(title)).transpose()?;
        // pandas writes its row numbers as a first column with no title.
        let is_index = |column| column == 0 && self.header.is_some() && !self.has_title(0);
        let others = (0..width)
            .filter(|&at| ![Some(self.input), self.part, group].contains(&Some(at)) && !is_index(at));
        let choice = Chooser::choose(self, others.collect(), options, &mut warnings)?;
        let mut parts = self.each(|row| self.part_of(row).map(Some))?;
        let targets = match (&choice, &inputs) {
            (&Choice::Masks(column), Inputs::Files(pictures)) => {
                let pairs = pictures.iter().cloned().zip(self.paths(column, &mut Finder::beside(self.file))?);
                let root = self.file.parent().unwrap_or(Path::new(""));
                masks::read(root, &pairs.collect::<Vec<_>>(), options, progress, &mut warnings)?
            }
            _ => self.targets(&choice, &mut parts, options, &mut warnings)?,
        };
        let mut all = Dataset::new(inputs, targets)
            .listed_in(self.file, self.body.iter().map(|row| row.line).collect());
        if let Some(column) = group {
            let groups = self.each(|row| self.filled(row, column))?;
            warnings.extend(self.straddling(&groups, &parts));
            all = all.grouped(groups.into_iter());
        }
        let warnings =
            warnings.into_iter().map(|warning| format!("{}: {warning}", self.file.display())).collect();
        Ok(Splits::of(&all, parts.into_iter(), warnings))
    }

    /// A cell that must hold something.
    pub fn filled(&self, row: &'a Row, column: usize) -> Result<&'a str> {
        let cell = row.cell(column);
        ensure!(!cell.is_empty(), Input, "the cell for `{}` is empty", self.title(column); "fill it in, or remove the row");
        ensure!(!cell.contains('\n'), Input, "the label runs on into the next line"; "close its quotation mark");
        Ok(cell)
    }

    fn part_of(&self, row: &Row) -> Result<Part> {
        let Some(name) = self.part.map(|column| row.cell(column)) else { return Ok(Part::Train) };
        let Some(part) = Part::named(name) else {
            bail!(Input, "`{name}` is not a split"; "write `train`, `val` or `test`")
        };
        Ok(part)
    }

    /// The first group that the table's own split cuts in two.
    fn straddling(&self, groups: &[&str], parts: &[Option<Part>]) -> Option<String> {
        let mut homes = HashMap::new();
        let mut rows = self.body.iter().zip(groups).zip(parts).filter(|(_, part)| part.is_some());
        let ((row, group), _) =
            rows.find(|((_, group), part)| *homes.entry(folded(group)).or_insert(*part) != *part)?;
        Some(format!(
            "line {}: the group `{group}` is in more than one split, so scores on it flatter the model",
            row.line
        ))
    }
}
