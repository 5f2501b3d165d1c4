//! A CSV of paths and labels.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use tenon_tensor::{Context, Error, Result, bail, ensure, error};
use unicode_normalization::UnicodeNormalization;

use super::paths::Finder;
use super::sheet::{self, Row};
use super::{Part, Splits};
use crate::dataset::Inputs;
use crate::names::{composed, folded, listed};
use crate::picture::has_picture_extension;

/// The likeliest first.
const LABEL_TITLES: &[&str] =
    &["label", "labels", "class", "class name", "class_name", "category", "target", "y"];
const PART_TITLES: &[&str] = &["split", "subset", "set"];

struct Sample {
    part: Part,
    path: PathBuf,
    label: String,
}

pub(super) fn open(path: &Path) -> Result<Splits> {
    let bytes = std::fs::read(path).map_err(|error| Error::io(path, &error))?;
    let mut samples = read_samples(&bytes, &mut Finder::beside(path)).at(|| path.display())?;
    let warnings =
        merge_spellings(&mut samples).into_iter().map(|merged| format!("{}: {merged}", path.display()));
    let parts = [Part::Train, Part::Validation, Part::Test].map(|part| {
        let own = samples.iter().filter(|sample| sample.part == part);
        let (paths, labels) = own.map(|sample| (sample.path.clone(), sample.label.clone())).unzip();
        (part, Inputs::Files(paths), labels)
    });
    Ok(Splits { warnings: warnings.collect(), ..Splits::by_name(parts.into(), Vec::new(), true) })
}

fn names_picture(cell: &str) -> bool {
    has_picture_extension(Path::new(cell))
}

fn read_samples(bytes: &[u8], finder: &mut Finder) -> Result<Vec<Sample>> {
    let rows = sheet::read(bytes, names_picture)?;
    let (start, path_column) = first_path(&rows, finder)?;
    // Titles and notes may stand above the header, but they fill fewer cells.
    let header =
        rows[..start].iter().max_by_key(|row| (title_column(row, LABEL_TITLES).is_some(), row.filled()));
    let body = rows.iter().filter(|row| header.is_none_or(|header| row.line > header.line));
    let repeats_header = |row: &Row| header.is_some_and(|header| header.cells == row.cells);
    let is_comment = |row: &Row| row.cell(0).starts_with('#') && !names_picture(row.cell(path_column));
    let body: Vec<_> = body.filter(|row| !repeats_header(row) && !is_comment(row)).collect();
    let columns = Columns::find(header, &body, path_column)?;
    let samples = body.iter().map(|row| columns.sample(row, finder).at(|| format!("line {}", row.line)));
    let samples = samples.collect::<Result<Vec<_>>>()?;
    check_labels_are_classes(&samples)?;
    Ok(samples)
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
            "write rows such as `cats/1.jpg,cat`; for a table of numbers, save an .npz")
    })
}

fn title_column(header: &Row, titles: &[&str]) -> Option<usize> {
    titles.iter().find_map(|title| header.cells.iter().position(|cell| cell.eq_ignore_ascii_case(title)))
}

struct Columns {
    path: usize,
    label: usize,
    part: Option<usize>,
    /// Cells from here on have no title.
    width: usize,
}

impl Columns {
    fn find(header: Option<&Row>, body: &[&Row], path: usize) -> Result<Self> {
        let titled = |titles| title_column(header?, titles).filter(|&column| column != path);
        let part = titled(PART_TITLES);
        let longest = body.iter().map(|row| row.cells.len()).max().unwrap_or(0);
        if let (Some(label), Some(header)) = (titled(LABEL_TITLES), header) {
            return Ok(Self { path, label, part, width: header.cells.len() });
        }
        let is_used = |column| body.iter().any(|row| !row.cell(column).is_empty());
        // pandas writes its row numbers as a first column with no title.
        let is_index =
            |column| column == 0 && header.is_some_and(|row| row.filled() > 1 && row.cell(0).is_empty());
        let others =
            (0..longest).filter(|&at| at != path && Some(at) != part && is_used(at) && !is_index(at));
        match others.collect::<Vec<_>>()[..] {
            [label] => Ok(Self { path, label, part, width: longest }),
            [] => {
                bail!(Input, "it has paths but no labels"; "add a column of labels after a comma, as in `cats/1.jpg,cat`")
            }
            _ => {
                bail!(Input, "several columns could hold the labels"; "give the right one the title `label`")
            }
        }
    }

    fn sample(&self, row: &Row, finder: &mut Finder) -> Result<Sample> {
        let (written, label) = (row.cell(self.path), row.cell(self.label));
        ensure!(!written.is_empty(), Input, "the path is empty"; "fill it in, or remove the row");
        let Some(path) = finder.find(written) else {
            bail!(Input, "there is no file `{written}`"; "give paths from the CSV's own folder, or remove the row");
        };
        ensure!(!label.is_empty(), Input, "`{written}` has no label"; "fill it in, or remove the row");
        ensure!(!label.contains('\n'), Input, "the label runs on into the next line"; "close its quotation mark");
        ensure!(
            row.cells.iter().skip(self.width).all(String::is_empty),
            Input, "it has more cells than the header"; "put a cell that holds a comma in quotation marks"
        );
        let part = match self.part.map(|column| row.cell(column)) {
            None => Part::Train,
            Some(name) => Part::named(name)
                .ok_or_else(|| error!(Input, "`{name}` is not a split"; "write `train`, `val` or `test`"))?,
        };
        Ok(Sample { part, path, label: plain_label(label) })
    }
}

/// A spreadsheet may show the class `3` as `3.0`, `3,00` or `3.0E+00`, and a keyboard may give a wide `３`.
fn plain_label(label: &str) -> String {
    let narrow: String = label.nfkc().collect();
    // Not three zeros: `1,000` might be a thousand.
    let reformatted = [".0", ".00", ",0", ",00"].iter().any(|end| narrow.ends_with(end));
    match narrow.replace(',', ".").parse::<f64>() {
        Ok(number) if number.fract() == 0.0 && (reformatted || narrow.to_lowercase().contains("e+")) => {
            number.to_string()
        }
        Ok(_) => narrow,
        Err(_) => composed(label),
    }
}

fn check_labels_are_classes(samples: &[Sample]) -> Result<()> {
    let labels: BTreeSet<_> = samples.iter().map(|sample| sample.label.replace(',', ".")).collect();
    let measured = labels.iter().all(|label| label.parse::<f64>().is_ok())
        && labels.iter().any(|label| label.contains('.'))
        && labels.len() > samples.len() / 2;
    ensure!(!measured, Input, "the labels are measurements, not classes: {}", listed(&labels); "give a class for each picture");
    Ok(())
}

/// Gives labels that differ only in case their commonest spelling, and says which. Single letters stay apart.
fn merge_spellings(samples: &mut [Sample]) -> Vec<String> {
    let mut words = BTreeMap::<String, BTreeMap<String, usize>>::new();
    for Sample { label, .. } in samples.iter().filter(|sample| sample.label.chars().count() > 1) {
        *words.entry(folded(label)).or_default().entry(label.clone()).or_default() += 1;
    }
    words.retain(|_, spellings| spellings.len() > 1);
    for Sample { label, .. } in samples {
        let spellings = words.get(&folded(label)).into_iter().flatten();
        if let Some((commonest, _)) = spellings.max_by_key(|&(_, count)| count) {
            label.clone_from(commonest);
        }
    }
    words
        .values()
        .map(|spellings| format!("the labels {} are taken as one class", listed(spellings.keys())))
        .collect()
}
