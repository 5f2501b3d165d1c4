//! `tenon eval`

use std::path::PathBuf;

use tenon::data::Source;
use tenon::{Accuracy, EvaluateOptions, Evaluation, LabelScore, Loss, Result, TargetScore};

use crate::options::{Compute, Format, Image, ModelSource, Report, Targets, Text, at_least_one};
use crate::output;
use crate::progress::Reporter;
use crate::table::Table;
use crate::units::{count, counted, figure, percent};

/// With more classes than this, only the hardest are listed.
const SHOWN_CLASSES: usize = 30;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    model: ModelSource,
    /// Class folders, images/ and masks/, a folder with test/ or val/, a CSV, an .npz, or CIFAR's or MNIST's files
    #[arg(long, value_name = "PATH")]
    data: PathBuf,
    /// How many samples run at once [default: 16]
    #[arg(long, value_name = "N", value_parser = at_least_one)]
    batch_size: Option<usize>,
    /// Also report this loss: cross_entropy, binary_cross_entropy, mse, l1, dice or cross_entropy+dice
    #[arg(long, value_name = "NAME")]
    loss: Option<Loss>,
    #[command(flatten)]
    report: Report,
    #[command(flatten)]
    compute: Compute,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    targets: Targets,
    #[command(flatten)]
    image: Image,
    #[command(flatten)]
    text: Text,
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    arguments.report.check()?;
    let mut options = EvaluateOptions::default();
    options.image = arguments.image.options();
    (options.threads, options.device) = (arguments.compute.threads, arguments.compute.device);
    (options.batch_size, options.loss) = (arguments.batch_size, arguments.loss.clone());
    let (model, mut reporter) = (arguments.text.load(&arguments.model)?, Reporter::new());
    let data =
        Source::open_for(&model, &arguments.data, &arguments.targets.options(), |event| reporter.show(event));
    let evaluation =
        data.and_then(|data| tenon::evaluate(&model, data, &options, move |event| reporter.show(event)));
    let evaluation = evaluation.map_err(|error| arguments.model.blame(error))?;
    arguments.report.write(|path| evaluation.write_report(path))?;

    if arguments.format.json {
        output::json(&evaluation.to_json())?;
    } else {
        details(&evaluation).iter().try_for_each(|table| output::print(format_args!("{table}\n")))?;
        output::print(totals(&evaluation))?;
    }
    evaluation.advice.iter().for_each(output::warn);
    Ok(())
}

fn totals(evaluation: &Evaluation) -> Table {
    let accuracy = evaluation.accuracy.as_ref();
    let rows = [
        ("Samples", Some(count(evaluation.samples))),
        ("Skipped", (!evaluation.skipped.is_empty()).then(|| counted(evaluation.skipped.len(), "picture"))),
        ("Loss", evaluation.loss.map(figure)),
        ("Top-1", accuracy.map(|accuracy| percent(accuracy.top1))),
        (
            "Top-5",
            accuracy.filter(|accuracy| accuracy.per_class.len() > 5).map(|accuracy| percent(accuracy.top5)),
        ),
        ("Balanced", accuracy.map(|accuracy| percent(accuracy.balanced))),
        ("Mean IoU", accuracy.and_then(|accuracy| accuracy.miou).map(percent)),
        ("Mean Dice", accuracy.and_then(|accuracy| accuracy.dice).map(percent)),
        (if accuracy.is_some() { "AUROC" } else { "Mean AUROC" }, evaluation.auroc.map(figure)),
        ("Mean F1", evaluation.f1.map(percent)),
        ("MAE", evaluation.mae.map(figure)),
        ("RMSE", evaluation.rmse.map(figure)),
        ("R²", if let [only] = &evaluation.targets[..] { Some(score(only.r2)) } else { None }),
    ];
    let mut table = Table::new(&["", ""]);
    rows.into_iter().filter_map(|(label, text)| Some([label.into(), text?])).for_each(|row| table.row(row));
    table
}

/// A row for each class, label or number.
fn details(evaluation: &Evaluation) -> Option<Table> {
    match &evaluation.accuracy {
        Some(accuracy) => Some(classes(accuracy)),
        None if !evaluation.labels.is_empty() => Some(labels(&evaluation.labels)),
        None => (evaluation.targets.len() > 1).then(|| numbers(&evaluation.targets)),
    }
}

/// All of `rows` under `title` or, if they are too many, those with the lowest `score`.
fn hardest<T>(mut rows: Vec<T>, title: &str, score: impl Fn(&T) -> Option<f64>) -> (Vec<T>, &str) {
    if rows.len() <= SHOWN_CLASSES {
        return (rows, title);
    }
    let key = |row: &T| score(row).unwrap_or(f64::INFINITY);
    rows.sort_by(|a, b| key(a).total_cmp(&key(b)));
    rows.truncate(SHOWN_CLASSES);
    (rows, "Hardest")
}

fn share(share: Option<f64>) -> String {
    share.map_or("-".into(), percent)
}

fn score(score: Option<f64>) -> String {
    score.map_or("-".into(), |score| format!("{score:.4}"))
}

fn classes(Accuracy { per_class, confusion, miou, .. }: &Accuracy) -> Table {
    let present = per_class
        .iter()
        .enumerate()
        .filter(|(_, class)| class.samples > 0 || miou.is_some() && class.chosen > 0);
    let (shown, title) = hardest(present.collect(), "Class", |(_, class)| class.recall());
    let [counted, first, second] =
        if miou.is_some() { [">Positions", ">IoU", ">Dice"] } else { [">Samples", ">Recall", ">Precision"] };
    let mut table = Table::new(&[title, counted, first, second, "Most often taken for"]);
    for (label, class) in shown {
        let row = confusion.get(label).into_iter().flatten().enumerate();
        let mistakes = row.filter(|&(other, &times)| other != label && times > 0);
        let usual = mistakes
            .max_by_key(|&(_, times)| times)
            .map(|(other, &times)| format!("{} ({})", per_class[other].name, count(times)));
        let [first, second] =
            if miou.is_some() { [class.iou(), class.f1()] } else { [class.recall(), class.precision()] }
                .map(share);
        table.row([class.name.clone(), count(class.samples), first, second, usual.unwrap_or_default()]);
    }
    table
}

fn labels(labels: &[LabelScore]) -> Table {
    let (shown, title) = hardest(labels.iter().collect(), "Label", |label| label.auroc);
    let mut table = Table::new(&[title, ">Samples", ">AUROC", ">F1", ">Recall", ">Precision", ">Threshold"]);
    for LabelScore { counts, auroc, threshold, .. } in shown {
        let [f1, recall, precision, threshold] =
            [counts.f1(), counts.recall(), counts.precision(), Some(*threshold)].map(share);
        table.row([
            counts.name.clone(),
            count(counts.samples),
            score(*auroc),
            f1,
            recall,
            precision,
            threshold,
        ]);
    }
    table
}

fn numbers(targets: &[TargetScore]) -> Table {
    let (shown, title) = hardest(targets.iter().collect(), "Target", |target| target.r2);
    let mut table = Table::new(&[title, ">MAE", ">RMSE", ">R²"]);
    for TargetScore { name, mae, rmse, r2, .. } in shown {
        table.row([name.clone(), figure(*mae), figure(*rmse), score(*r2)]);
    }
    table
}
