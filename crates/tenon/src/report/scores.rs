//! The parts of a report that show an evaluation.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use tenon_data::Dataset;

use super::html::{Html, table};
use crate::evaluate::Mistake;
use crate::text::units::{count, figure, percent};
use crate::{Accuracy, ClassScore, Evaluation};

/// With more classes than this, the matrix has only those with the most mistakes.
const MATRIX_CLASSES: usize = 24;

const THUMBNAIL_SIDE: usize = 128;
const SHOWN_LETTERS: usize = 240;

/// Its figures, each with its name.
pub(super) fn headline(evaluation: &Evaluation) -> Vec<(String, String)> {
    let accuracy = evaluation.accuracy.as_ref();
    let by_sample = accuracy.filter(|accuracy| accuracy.miou.is_none());
    let figures = [
        ("Top-1", by_sample.map(|accuracy| percent(accuracy.top1))),
        ("Balanced", by_sample.map(|accuracy| percent(accuracy.balanced))),
        ("Mean IoU", accuracy.and_then(|accuracy| accuracy.miou).map(percent)),
        ("Mean Dice", accuracy.and_then(|accuracy| accuracy.dice).map(percent)),
        ("AUROC", evaluation.auroc.map(figure)),
        ("Mean F1", evaluation.f1.map(percent)),
        ("MAE", evaluation.mae.map(figure)),
        ("RMSE", evaluation.rmse.map(figure)),
        ("Loss", evaluation.loss.map(figure)),
        ("Samples", Some(count(evaluation.samples))),
    ];
    figures.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
}

/// All below the headline.
pub(super) fn details(evaluation: &Evaluation) -> Html {
    let matrix = evaluation.accuracy.as_ref().map(confusion).unwrap_or_default().titled("Confusion");
    let skipped = evaluation.skipped.iter().map(|broken| Html::text(broken).inside("p"));
    Html::from_iter([
        Html::from_iter([matrix, each(evaluation)]).classed("div", "row"),
        evaluation
            .dataset
            .as_ref()
            .map(|dataset| mistakes(&evaluation.mistakes, dataset))
            .unwrap_or_default()
            .titled("Worst mistakes"),
        Html::from_iter(skipped).titled("Skipped"),
    ])
}

fn each(evaluation: &Evaluation) -> Html {
    let cell = |value: Option<f64>, show: fn(f64) -> String| Html::text(value.map_or("-".into(), show));
    let row = |class: &ClassScore, last: Html| {
        let shares = [class.recall(), class.precision(), class.f1()].map(|share| cell(share, percent));
        [Html::text(&class.name), Html::text(count(class.samples))]
            .into_iter()
            .chain(shares)
            .chain([last])
            .collect::<Vec<_>>()
    };
    if let Some(Accuracy { per_class, miou, .. }) = &evaluation.accuracy {
        let present = per_class.iter().filter(|class| class.samples + class.chosen > 0);
        let (counted, f1, last) =
            if miou.is_some() { ("Positions", "Dice", "IoU") } else { ("Samples", "F1", "") };
        let rows =
            present.map(|class| row(class, miou.map(|_| cell(class.iou(), percent)).unwrap_or_default()));
        return table(&["Class", counted, "Recall", "Precision", f1, last], rows).titled("Classes");
    }
    let labels = evaluation.labels.iter().map(|label| row(&label.counts, cell(label.auroc, figure)));
    let numbers = evaluation.targets.iter().map(|target| {
        let figures = [Some(target.mae), Some(target.rmse), target.r2].map(|value| cell(value, figure));
        [Html::text(&target.name)].into_iter().chain(figures).collect()
    });
    Html::from_iter([
        table(&["Label", "Samples", "Recall", "Precision", "F1", "AUROC"], labels).titled("Labels"),
        table(&["Target", "MAE", "RMSE", "R²"], numbers).titled("Numbers"),
    ])
}

fn confusion(Accuracy { per_class, confusion, .. }: &Accuracy) -> Html {
    let mut shown =
        Vec::from_iter((0..confusion.len()).filter(|&at| per_class[at].samples + per_class[at].chosen > 0));
    let all = shown.len();
    shown.sort_by_key(|&at| {
        std::cmp::Reverse(per_class[at].samples + per_class[at].chosen - 2 * per_class[at].correct)
    });
    shown.truncate(MATRIX_CLASSES);
    shown.sort_unstable();
    if shown.is_empty() {
        return Html::default();
    }
    let name = |&at: &usize| Html::text(&per_class[at].name).inside("th");
    let row = |truth: &usize| {
        let cells = shown.iter().map(|&chosen| {
            let (times, colour) =
                (confusion[*truth][chosen], if chosen == *truth { "first" } else { "second" });
            let strength = 60.0 * (times as f64 / per_class[*truth].samples.max(1) as f64).sqrt();
            let style = format!("background:color-mix(in srgb,var(--{colour}) {strength:.0}%,transparent)");
            Html::text(if times > 0 { count(times) } else { "·".into() })
                .inside_with("td", &[("style", &style)])
        });
        Html::from_iter([name(truth)].into_iter().chain(cells)).inside("tr")
    };
    let head = Html::from_iter([Html::default().inside("th")].into_iter().chain(shown.iter().map(name)))
        .inside("tr");
    let part = if all > shown.len() {
        format!(" These are the {} of {all} with the most mistakes.", shown.len())
    } else {
        String::new()
    };
    Html::from_iter([
        Html::text(format_args!("Rows are the true classes, and columns the model's choices.{part}"))
            .inside("p"),
        Html::from_iter([head.inside("thead")].into_iter().chain(shown.iter().map(row)))
            .classed("table", "matrix"),
    ])
}

fn mistakes(mistakes: &[Mistake], dataset: &Dataset) -> Html {
    let sample = |&Mistake { index, ref expected, ref found, .. }: &Mistake| {
        let file = dataset.path(index).and_then(|path| path.file_name()).map(|name| name.to_string_lossy());
        let source = file.map_or_else(|| format!("sample {index}"), String::from);
        let picture = dataset.thumbnail(index, THUMBNAIL_SIDE).map(|png| {
            Html::void(
                "img",
                &[("src", &format!("data:image/png;base64,{}", STANDARD.encode(png))), ("alt", &source)],
            )
        });
        let text = dataset
            .text(index)
            .map(|text| Html::text(String::from_iter(text.chars().take(SHOWN_LETTERS))).inside("blockquote"));
        let caption = [
            Html::text(expected).inside("b"),
            Html::text(format_args!("→ {found}")).classed("div", "found"),
            Html::text(source).inside("small"),
        ];
        Html::from_iter(picture.into_iter().chain(text).chain(caption)).inside("figure")
    };
    let class = if dataset.has_texts() { "samples texts" } else { "samples" };
    if mistakes.is_empty() {
        Html::default()
    } else {
        Html::from_iter(mistakes.iter().map(sample)).classed("div", class)
    }
}
