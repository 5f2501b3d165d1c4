//! A table's cells as targets.

use std::collections::HashMap;

use tenon_tensor::{DType, Result, Tensor, bail, ensure, error};

use super::columns::Choice;
use super::numbers::{Notation, flag};
use super::table::Table;
use super::{Part, tags};
use crate::DataOptions;
use crate::dataset::{Classes, Columns, Targets};

impl Table<'_> {
    /// The targets of each row. A row that only adds tags to an earlier one loses its place in `parts`.
    pub fn targets(
        &self,
        choice: &Choice,
        parts: &mut [Option<Part>],
        options: &DataOptions,
        warnings: &mut Vec<String>,
    ) -> Result<Targets> {
        match choice {
            &Choice::Class(column) => self.classes(column, warnings),
            &Choice::Tags(column) => self.tags(column, parts, &options.expected, warnings),
            Choice::Flags(columns) => {
                Ok(Targets::Labels(self.named(columns, DType::U8, self.flags(columns)?)?.into()))
            }
            Choice::Numbers(columns) => {
                Ok(Targets::Numbers(self.named(columns, DType::F32, self.numbers(columns)?)?.into()))
            }
            Choice::OneHot(columns) => self.one_hot(columns),
            Choice::Masks(_) => bail!(Input, "masks need pictures"; "give a column with the pictures' paths"),
        }
    }

    fn classes(&self, column: usize, warnings: &mut Vec<String>) -> Result<Targets> {
        let mut labels = self.each(|row| {
            ensure!(!row.cell(column).is_empty(), Input, "`{}` has no label", row.cell(self.input); "fill it in, or remove the row");
            Ok(vec![tags::plain_label(self.filled(row, column)?)])
        })?;
        warnings.extend(tags::merge_spellings(&mut labels));
        if let Some((at, first)) =
            self.first_mentions().into_iter().enumerate().find(|&(at, first)| labels[at] != labels[first])
        {
            warnings.push(format!(
                "line {}: this sample has another class on line {}; `--task multilabel` gives it both",
                self.body[at].line, self.body[first].line
            ));
        }
        let classes = Classes::sorted(labels.iter().flatten(), true);
        Ok(Targets::Classes {
            labels: labels.iter().map(|label| classes.position(&label[0])).collect(),
            classes: classes.into(),
        })
    }

    fn tags(
        &self,
        column: usize,
        parts: &mut [Option<Part>],
        known: &[String],
        warnings: &mut Vec<String>,
    ) -> Result<Targets> {
        let cells = self.each(|row| match row.cell(column) {
            "" => Err(error!(Input, "the cell for `{}` is empty", self.title(column); "fill it in, write `none` if no tag holds, or remove the row")),
            _ => self.filled(row, column),
        })?;
        let mut lists = tags::split(&cells, known);
        warnings.extend(tags::merge_spellings(&mut lists));
        let classes = Classes::sorted(lists.iter().flatten(), true);
        ensure!(!classes.names.is_empty(), Input, "no row has a tag"; "write them as in `1.jpg,cat|indoors`");
        let mut tags = vec![Vec::new(); lists.len()];
        for (at, first) in self.first_mentions().into_iter().enumerate() {
            let home = if parts[first] == parts[at] { first } else { at };
            tags[home].extend(lists[at].iter().map(|tag| classes.position(tag)));
            parts[at].take_if(|_| home != at);
        }
        Targets::tags(classes.names, &tags)
    }

    /// For each row, the first that has the same input.
    fn first_mentions(&self) -> Vec<usize> {
        let mut firsts = HashMap::new();
        self.body
            .iter()
            .enumerate()
            .map(|(at, row)| *firsts.entry(row.cell(self.input)).or_insert(at))
            .collect()
    }

    fn flags(&self, columns: &[usize]) -> Result<Vec<Vec<f64>>> {
        self.each(|row| {
            let read = |&column: &usize| {
                let cell = self.filled(row, column)?;
                flag(cell).map(f64::from).ok_or_else(|| {
                    error!(Input, "`{cell}`, under `{}`, is neither 0 nor 1", self.title(column);
                        "write 1 where a label holds and 0 where it doesn't; for amounts, use `--task regress`")
                })
            };
            columns.iter().map(read).collect()
        })
    }

    fn numbers(&self, columns: &[usize]) -> Result<Vec<Vec<f64>>> {
        let notation = Notation::of(columns.iter().flat_map(|&column| self.cells(column)), self.delimiter);
        self.each(|row| {
            let read = |&column: &usize| {
                notation
                    .read(self.filled(row, column)?)
                    .map_err(|error| error.at(format!("under `{}`", self.title(column))))
            };
            columns.iter().map(read).collect()
        })
    }

    fn one_hot(&self, columns: &[usize]) -> Result<Targets> {
        let mut rows = self.flags(columns)?.into_iter();
        let labels = self.each(|_| {
            let flags = rows.next().unwrap_or_default();
            let count: f64 = flags.iter().sum();
            flags.iter().position(|&flag| flag > 0.0).filter(|_| count == 1.0).ok_or_else(
                || error!(Input, "{count} of its labels hold, but a sample has one class"; "correct the row, or use `--task multilabel`"),
            )
        })?;
        let names = columns.iter().map(|&column| self.title(column)).collect();
        Ok(Targets::Classes { labels: labels.into(), classes: Classes { names, numbered: false }.into() })
    }

    fn named(&self, columns: &[usize], dtype: DType, rows: Vec<Vec<f64>>) -> Result<Columns> {
        let values = Tensor::from_numbers(dtype, &[rows.len(), columns.len()], rows.into_iter().flatten())?;
        Ok(Columns {
            names: columns.iter().map(|&column| self.title(column)).collect(),
            values,
            is_closed: false,
        })
    }
}
