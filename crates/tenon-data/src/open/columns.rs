//! Which of a table's columns hold the targets, and of what kind they are.

use std::collections::{BTreeSet, HashMap};

use tenon_tensor::{Result, bail, ensure};

use super::numbers::{flag, guess};
use super::table::{Table, names_picture};
use super::tags;
use crate::names::{listed, loose};
use crate::{DataOptions, Task};

/// The likeliest first.
pub(super) const LABEL_TITLES: &[&str] =
    &["label", "labels", "tags", "tag", "class", "class name", "category", "target", "y"];

/// Words in the title of a column that says where a sample comes from, and not what it shows.
const SOURCE_WORDS: &[&str] = &["patient", "subject", "speaker", "recording", "session", "study", "video"];
const IDENTIFIER_TITLES: &[&str] = &["id", "index", "group", "fold", "unnamed: 0"];

/// Words in the title of a column whose whole numbers are classes, and of one whose whole numbers are amounts.
const CLASS_WORDS: &[&str] = &["label", "labels", "class", "category"];
#[rustfmt::skip]
const AMOUNT_WORDS: &[&str] = &[
    "age", "amount", "angle", "area", "count", "depth", "diameter", "distance", "height", "length", "mass", "price",
    "radius", "score", "size", "speed", "temperature", "value", "volume", "weight", "width",
];

/// Whole numbers with more distinct values than this are not plainly classes.
const FEW_CLASSES: usize = 20;

/// Where the targets are.
pub(super) enum Choice {
    Class(usize),
    /// A column for each class, of which one holds 1.
    OneHot(Vec<usize>),
    Tags(usize),
    Flags(Vec<usize>),
    Numbers(Vec<usize>),
    Masks(usize),
}

/// What at least half of a column's cells are. The others are then mistakes, which are named.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Pictures,
    Flags,
    Numbers,
    Words,
}

pub(super) struct Chooser<'a> {
    table: &'a Table<'a>,
    options: &'a DataOptions,
    /// Of each column that could hold targets.
    kinds: HashMap<usize, Kind>,
}

impl<'a> Chooser<'a> {
    /// Chooses among `columns`. `warnings` hears of those that are left out though they might be meant.
    pub fn choose(
        table: &'a Table<'a>,
        columns: Vec<usize>,
        options: &'a DataOptions,
        warnings: &mut Vec<String>,
    ) -> Result<Choice> {
        let kinds = (0..table.width()).map(|column| (column, kind_of(table, column))).collect();
        let chooser = Self { table, options, kinds };
        if !options.columns.is_empty() {
            let named = options.columns.iter().map(|title| table.column(title)).collect::<Result<_>>()?;
            return chooser.decide(named, true);
        }
        let (sources, mut others): (Vec<_>, Vec<_>) =
            columns.into_iter().partition(|&column| chooser.is_identifier(column));
        let has_others = others.iter().any(|&column| table.cells(column).next().is_some());
        others.extend(sources.iter().filter(|_| !has_others));
        let source = sources.iter().find(|&&column| has_others && chooser.mentions(column, SOURCE_WORDS));
        if let (Some(&source), None, [], None) =
            (source, &options.group_by, &options.expected[..], table.part)
        {
            let title = table.title(source);
            warnings.push(format!(
                "the column `{title}` is not used; `--group-by {title}` keeps each on one side of the split"
            ));
        }
        let expected =
            options.expected.iter().map(|title| table.column(title).ok()).collect::<Option<Vec<_>>>();
        let expected = expected.filter(|found| {
            !found.is_empty() && matches!(options.task, Some(Task::Multilabel | Task::Regress))
        });
        let chosen = expected.clone().unwrap_or_else(|| chooser.narrowed(&others));
        let choice = chooser.decide(chosen.clone(), expected.is_some())?;
        others.retain(|column| !chosen.contains(column) && table.has_title(*column));
        let has_several = matches!(choice, Choice::Flags(_) | Choice::Numbers(_) | Choice::OneHot(_));
        if (has_several || table.has_texts) && !others.is_empty() {
            let reason = match () {
                () if table.has_texts => format!("a sample is one text, from `{}`", table.title(table.input)),
                () if expected.is_some() => "the model was not trained on them".into(),
                () => "`--columns` chooses".into(),
            };
            warnings.push(format!("these columns are not used: {} ({reason})", titles(table, &others)));
        }
        Ok(choice)
    }

    fn mentions(&self, column: usize, words: &[&str]) -> bool {
        loose(&self.table.title(column)).split(' ').any(|word| words.contains(&word))
    }

    /// A column of yes or no is a label, whatever it is called.
    fn is_identifier(&self, column: usize) -> bool {
        let (title, plain) = (self.table.title(column), loose(&self.table.title(column)));
        let stem = plain.strip_suffix("id").unwrap_or(&plain).trim_end();
        let ends_in_id = plain.ends_with(" id") || title.len() > 2 && title.ends_with("Id");
        let is_named_so = IDENTIFIER_TITLES.contains(&&*plain) || SOURCE_WORDS.contains(&stem) || ends_in_id;
        let are_flags =
            self.table.body.len() > 2 && self.table.cells(column).all(|cell| flag(cell).is_some());
        is_named_so && !self.mentions(column, CLASS_WORDS) && (!are_flags || ends_in_id || plain == "fold")
    }

    fn of_kind(&self, columns: &[usize], kinds: &[Kind]) -> Vec<usize> {
        columns.iter().copied().filter(|column| kinds.contains(&self.kinds[column])).collect()
    }

    /// Whether a column names the classes or labels that a trained model knows.
    fn holds_expected(&self, column: usize) -> bool {
        let (known, first) = (&self.options.expected, Vec::from_iter(self.table.cells(column).take(1)));
        let is_known = |tag: &String| known.iter().any(|name| loose(name) == loose(tag));
        self.kinds[&column] == Kind::Words && tags::split(&first, known).iter().flatten().any(is_known)
    }

    /// Those of `columns` that suit the task, or that a title points to.
    fn narrowed(&self, columns: &[usize]) -> Vec<usize> {
        let is_coordinate = |title: &str| title == "y" && self.table.column("x").is_ok();
        let titles = LABEL_TITLES.iter().filter(|title| !is_coordinate(title));
        let titled =
            titles.filter_map(|title| self.table.column(title).ok()).find(|column| columns.contains(column));
        let titled = titled.or_else(|| columns.iter().copied().find(|&column| self.holds_expected(column)));
        let used: Vec<_> =
            columns.iter().copied().filter(|&column| self.table.cells(column).next().is_some()).collect();
        let [pictures, flags, numbers, words] = [Kind::Pictures, Kind::Flags, Kind::Numbers, Kind::Words]
            .map(|kind| self.of_kind(&used, &[kind]));
        let numeric = self.of_kind(&used, &[Kind::Flags, Kind::Numbers]);
        let is_listed = |column: usize| tags::separator(self.table.cells(column)).is_some();
        let suited = match (self.options.task, titled) {
            (Some(Task::Segment), _) | (None, None) if pictures.len() == 1 => pictures,
            (Some(Task::Multilabel), Some(titled)) if flags.len() > 1 && !is_listed(titled) => flags,
            (Some(Task::Regress), Some(titled)) if !numeric.contains(&titled) && !numeric.is_empty() => {
                numeric
            }
            (_, Some(titled)) => vec![titled],
            (Some(Task::Multilabel), _) if flags.len() > 1 || words.is_empty() => flags,
            (Some(Task::Multilabel | Task::Classify), _) if words.len() == 1 => words,
            (Some(Task::Regress), _) => numeric,
            (None, _) if flags.len() > 1 && numbers.is_empty() => flags,
            _ => Vec::new(),
        };
        if suited.is_empty() { used } else { suited }
    }

    fn decide(&self, columns: Vec<usize>, are_named: bool) -> Result<Choice> {
        let all = |kind| self.of_kind(&columns, &[kind]).len() == columns.len();
        let distinct: BTreeSet<_> = columns.iter().map(|&column| loose(&self.table.title(column))).collect();
        ensure!(distinct.len() == columns.len(), Input, "two of the columns {} have one title", titles(self.table, &columns); "rename or remove one");
        let is_list = |column| {
            !all(Kind::Flags)
                || self
                    .table
                    .cells(column)
                    .any(|cell| flag(cell).is_none() && cell.contains(tags::SEPARATORS))
        };
        Ok(match (self.options.task, &columns[..]) {
            (_, []) => {
                bail!(Input, "it has no labels"; "add a column of labels after a comma, as in `cats/1.jpg,cat`")
            }
            (None | Some(Task::Segment), &[column]) if all(Kind::Pictures) => Choice::Masks(column),
            (Some(Task::Segment), _) => {
                bail!(Input, "the task is `segment`, but no column holds the paths of masks"; "write rows such as `images/1.jpg,masks/1.png`")
            }
            (Some(Task::Regress), _) => Choice::Numbers(columns),
            (Some(Task::Classify), &[column]) => {
                let values: BTreeSet<_> = self.table.cells(column).collect();
                let are_measured = self.has_fractions(column) && values.len() > self.table.body.len() / 2;
                ensure!(!are_measured, Input, "the labels are measurements, not classes: {}", listed(&values); "use `--task regress`");
                Choice::Class(column)
            }
            (Some(Task::Classify), _) if all(Kind::Flags) => Choice::OneHot(columns),
            (Some(Task::Multilabel), &[column]) if is_list(column) => Choice::Tags(column),
            (Some(Task::Multilabel), _) if are_named => Choice::Flags(columns),
            (None, &[column]) => self.single(column)?,
            (None | Some(Task::Multilabel), _) if all(Kind::Flags) => Choice::Flags(columns),
            (None, _) if all(Kind::Numbers) => Choice::Numbers(columns),
            _ => bail!(Input, "several columns could hold the labels: {}", titles(self.table, &columns);
                "name the right ones with `--columns`, say what they are with `--task`, or give one the title `label`"),
        })
    }

    fn has_fractions(&self, column: usize) -> bool {
        self.kinds[&column] != Kind::Words
            && self.table.cells(column).filter_map(guess).any(|number| number.fract() != 0.0)
    }

    /// What one column holds, if no task is named.
    fn single(&self, column: usize) -> Result<Choice> {
        let (cells, title) = (|| self.table.cells(column), self.table.title(column));
        if self.kinds[&column] == Kind::Words {
            return Ok(if tags::are_lists(&loose(&title), &cells().collect())? {
                Choice::Tags(column)
            } else {
                Choice::Class(column)
            });
        }
        if cells().any(|cell| cell.contains([';', '|'])) || loose(&title) == "tags" {
            return Ok(Choice::Tags(column));
        }
        if self.has_fractions(column) {
            return Ok(Choice::Numbers(vec![column]));
        }
        let is_plain = self.kinds[&column] == Kind::Flags && cells().all(|cell| flag(cell).is_some());
        if is_plain || self.mentions(column, CLASS_WORDS) || !self.options.expected.is_empty() {
            return Ok(Choice::Class(column));
        }
        let values: BTreeSet<i64> = cells().filter_map(guess).map(|number| number as i64).collect();
        let (least, most) = (values.first().copied().unwrap_or(0), values.last().copied().unwrap_or(0));
        let counts_up = (0..=1).contains(&least) && most.abs_diff(least) < values.len() as u64;
        let is_usual = !self.table.has_title(column) || LABEL_TITLES.contains(&&*loose(&title));
        let are_few = values.len() <= FEW_CLASSES;
        if self.mentions(column, AMOUNT_WORDS) && !(counts_up && are_few) {
            return Ok(Choice::Numbers(vec![column]));
        }
        let are_classes = if is_usual {
            counts_up || are_few
        } else {
            counts_up && are_few && !self.mentions(column, AMOUNT_WORDS)
        };
        ensure!(are_classes, Input, "`{title}` holds whole numbers from {least} to {most}, which could be classes or amounts";
            "say which, with `--task classify` or `--task regress`");
        Ok(Choice::Class(column))
    }
}

fn titles(table: &Table, columns: &[usize]) -> String {
    listed(columns.iter().map(|&column| table.title(column)))
}

fn kind_of(table: &Table, column: usize) -> Kind {
    // Enough to tell, from all over the table.
    const LOOKED_AT: usize = 2000;
    let cells: Vec<_> = table.cells(column).step_by((table.body.len() / LOOKED_AT) | 1).collect();
    let mostly =
        |is: fn(&str) -> bool| 2 * cells.iter().filter(|cell| is(cell)).count() >= cells.len().max(1);
    match () {
        () if mostly(names_picture) => Kind::Pictures,
        () if mostly(|cell| flag(cell).is_some()) => Kind::Flags,
        () if mostly(|cell| guess(cell).is_some()) => Kind::Numbers,
        () => Kind::Words,
    }
}
