//! What a model made of some samples, as a table, as JSON or as a CSV.

use std::path::Path;

use serde_json::{Map, Value, json};
use tenon::{Prediction, Predictor, Result, Task};

use super::masks::MaskFiles;
use super::sheet::{as_text, write_csv};
use crate::table::Table;
use crate::units::percent;

/// How many classes are given for a picture by default.
const TOP: usize = 5;

/// The same, where a table has a row for each of many pictures.
const TOP_OF_MANY: usize = 3;

const SHOWN_LETTERS: usize = 60;

/// The text, or the picture's path.
pub(super) fn source(prediction: &Prediction) -> String {
    prediction.text.clone().unwrap_or_else(|| prediction.path.to_string_lossy().into())
}

/// The start of a long text, on one line.
fn shortened(text: &str) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    line.char_indices().nth(SHOWN_LETTERS).map_or(line.clone(), |(end, _)| format!("{}…", &line[..end]))
}

pub(super) struct Report<'a> {
    predictor: &'a Predictor,
    top: Option<usize>,
    predictions: Vec<Prediction>,
    /// For each mask, the share of its pixels that each class has. The masks themselves are too large to keep.
    shares: Vec<Vec<f64>>,
}

impl<'a> Report<'a> {
    pub(super) fn new(predictor: &'a Predictor, top: Option<usize>) -> Self {
        Self { predictor, top, predictions: Vec::new(), shares: Vec::new() }
    }

    pub(super) fn add(&mut self, mut prediction: Prediction) {
        self.shares.extend(prediction.mask.take().map(|mask| mask.shares()));
        self.predictions.push(prediction);
    }

    pub(super) fn predictions(&self) -> &[Prediction] {
        &self.predictions
    }

    fn has_texts(&self) -> bool {
        self.predictions.iter().any(|prediction| prediction.text.is_some())
    }

    /// The key, and the title in a CSV, of what was run.
    fn key(&self) -> &'static str {
        if self.has_texts() { "text" } else { "path" }
    }

    fn name(&self, class: usize) -> &str {
        &self.predictor.classes()[class]
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.predictor.classes().iter().map(String::as_str)
    }

    /// With a row for each picture or, for the classes or labels of just one, for each of those.
    pub(super) fn table(&self) -> Table {
        let described = |(class, share): (usize, f64)| format!("{} {}", self.name(class), percent(share));
        let listed =
            |parts: Vec<(usize, f64)>| vec![parts.into_iter().map(described).collect::<Vec<_>>().join(", ")];
        match (self.predictor.task(), &self.predictions[..]) {
            (Some(Task::Regress), _) => {
                let titles: Vec<_> = self.names().map(|name| format!(">{name}")).collect();
                self.overview(&titles, |_, each| each.values.iter().map(f32::to_string).collect())
            }
            (Some(Task::Segment), _) => self.overview(&["Pixels"], |at, _| {
                listed(
                    self.shares[at].iter().copied().enumerate().filter(|&(_, share)| share > 0.0).collect(),
                )
            }),
            (_, [only]) => self.ranking(only),
            (Some(Task::Multilabel), _) => self.overview(&["Labels"], |_, each| {
                listed(each.labels.iter().map(|&label| (label, each.probabilities[label].into())).collect())
            }),
            _ => self.overview(&["Class", ">Probability", "Next"], |_, each| {
                let mut ranked = each
                    .top(self.top.unwrap_or(TOP_OF_MANY))
                    .into_iter()
                    .map(|(class, chance)| (class, chance.into()));
                let first =
                    ranked.next().map(|(class, chance)| vec![self.name(class).into(), percent(chance)]);
                [first.unwrap_or_default(), listed(ranked.collect())].concat()
            }),
        }
    }

    fn overview(
        &self,
        titles: &[impl AsRef<str>],
        cells: impl Fn(usize, &Prediction) -> Vec<String>,
    ) -> Table {
        let mut table = Table::new(&Vec::from_iter(
            [if self.has_texts() { "Text" } else { "Picture" }]
                .into_iter()
                .chain(titles.iter().map(AsRef::as_ref)),
        ));
        for (at, prediction) in self.predictions.iter().enumerate() {
            table.row(
                [prediction.text.as_deref().map_or_else(|| source(prediction), shortened)]
                    .into_iter()
                    .chain(cells(at, prediction)),
            );
        }
        table
    }

    /// The likeliest, and every label that holds.
    fn ranking(&self, prediction: &Prediction) -> Table {
        let has_labels = self.predictor.task() == Some(Task::Multilabel);
        let mut table = Table::new(if has_labels {
            &["Label", ">Probability", "Holds"]
        } else {
            &["Class", ">Probability"]
        });
        for (rank, (class, chance)) in prediction.top(usize::MAX).into_iter().enumerate() {
            let holds = prediction.labels.contains(&class);
            if holds || rank < self.top.unwrap_or(TOP) {
                table.row([self.name(class), &percent(chance.into()), if holds { "yes" } else { "no" }]);
            }
        }
        table
    }

    pub(super) fn to_json(&self, at: usize, files: &MaskFiles) -> Value {
        let prediction = &self.predictions[at];
        let by_name =
            |numbers: Vec<Value>| Value::Object(Map::from_iter(self.names().map(String::from).zip(numbers)));
        let entry = |(index, chance): (usize, f32)| json!({"class": self.name(index), "index": index, "probability": chance});
        let mut json = json!({self.key(): source(prediction)});
        match self.predictor.task() {
            Some(Task::Regress) => {
                json["values"] = by_name(prediction.values.iter().map(|&value| value.into()).collect())
            }
            Some(Task::Segment) => {
                json["shares"] = by_name(self.shares[at].iter().map(|&share| share.into()).collect());
                json["mask"] = json!(files.of(&prediction.path).map(Path::to_string_lossy));
            }
            _ => json["top"] = prediction.top(self.top.unwrap_or(TOP)).into_iter().map(entry).collect(),
        }
        if self.predictor.task() == Some(Task::Multilabel) {
            json["labels"] = prediction.labels.iter().map(|&label| self.name(label)).collect();
            json["probabilities"] =
                by_name(prediction.probabilities.iter().map(|&chance| chance.into()).collect());
        }
        json
    }

    /// A row for each picture: its path, and then its likeliest classes or else a column for each name.
    pub(super) fn write_csv(&self, path: &Path) -> Result<()> {
        let (task, top) = (self.predictor.task(), self.top.unwrap_or(TOP).min(self.names().count()));
        let ranks = (1..=top).flat_map(|rank| {
            ["class", "probability"]
                .map(|name| if rank == 1 { name.into() } else { format!("{name}_{rank}") })
        });
        let titles: Vec<String> = match task {
            Some(Task::Classify) => ranks.collect(),
            Some(Task::Multilabel) => ["labels"].into_iter().chain(self.names()).map(String::from).collect(),
            _ => self.predictor.classes().to_vec(),
        };
        let fraction = |share: f64| format!("{share:.6}");
        let row = |(at, each): (usize, &Prediction)| {
            let mut cells = vec![as_text(&source(each))];
            match task {
                Some(Task::Regress) => cells.extend(each.values.iter().map(f32::to_string)),
                Some(Task::Segment) => cells.extend(self.shares[at].iter().copied().map(fraction)),
                Some(Task::Multilabel) => {
                    cells.push(as_text(
                        &each.labels.iter().map(|&label| self.name(label)).collect::<Vec<_>>().join("|"),
                    ));
                    cells.extend(each.probabilities.iter().map(|&chance| fraction(chance.into())));
                }
                _ => cells.extend(
                    each.top(top)
                        .into_iter()
                        .flat_map(|(class, chance)| [as_text(self.name(class)), fraction(chance.into())]),
                ),
            }
            cells
        };
        write_csv(
            path,
            [self.key().into()].into_iter().chain(titles),
            self.predictions.iter().enumerate().map(row),
        )
    }
}
