//! A job's results as one HTML page, which has no script and loads nothing.

mod chart;
mod html;
mod scores;

use std::io::Write;
use std::path::Path;

use tenon_tensor::Result;
use tenon_tensor::file::write_atomically;

use self::chart::chart;
use self::html::{Html, figures, table};
use crate::text::units::{bytes, counted};
use crate::{Epoch, Evaluation, Finetuned, Quantized, QuantizedLayer};

const POLICY: &str = "default-src 'none'; img-src data:; style-src 'unsafe-inline'";

/// In decibels. A layer's bar is as long as its noise is near the scores, and has no length from here on.
const HARMLESS_RATIO: f64 = 60.0;

impl Evaluation {
    /// Writes a page with its figures, its confusion matrix and its worst mistakes.
    pub fn write_report(&self, path: impl AsRef<Path>) -> Result<()> {
        let advice = Html::from_iter(self.advice.iter().map(|advice| Html::text(advice).inside("p")));
        write(path.as_ref(), "Evaluation", [figures(scores::headline(self)), advice, scores::details(self)])
    }
}

impl Finetuned {
    /// Writes a page with its curves and its plan, and with how the model does on the validation set.
    pub fn write_report(&self, path: impl AsRef<Path>) -> Result<()> {
        let kept = ("Kept epoch".into(), format!("{} of {}", self.kept_epoch, self.plan.epochs));
        let samples = match self.validation {
            Some(_) => "Measured on the validation set.",
            None => "Nothing was held out, so this is measured on training samples, which flatter the model.",
        };
        let parts = [
            figures(scores::headline(&self.shown).into_iter().chain([kept])),
            Html::text(samples).inside("p"),
            curves(&self.epochs),
            scores::details(&self.shown),
            Html::text(&self.plan).inside("pre").titled("Plan"),
        ];
        write(path.as_ref(), "Training", parts)
    }
}

impl Quantized {
    /// Writes a page with what each layer loses, and with how the quantised model does where there are labels.
    pub fn write_report(&self, path: impl AsRef<Path>) -> Result<()> {
        let [before, after] =
            [&self.before, &self.after].map(|own| own.as_ref().map(scores::headline).unwrap_or_default());
        let changes = before.into_iter().zip(after).map(|((name, before), (_, after))| {
            if name == "Samples" { (name, after) } else { (name, format!("{before} → {after}")) }
        });
        let size = ("Size".into(), format!("{} → {}", bytes(self.bytes_before), bytes(self.bytes_after)));
        let noise = self
            .signal_to_noise
            .filter(|ratio| ratio.is_finite())
            .map(|ratio| ("Signal to noise".into(), format!("{ratio:.1} dB")));
        let method = format!("Calibrated by {} on {}.", self.calibration, counted(self.samples, "sample"));
        let parts = [
            figures([size].into_iter().chain(noise).chain(changes)),
            Html::text(method).inside("p"),
            curves(&self.epochs),
            layers(&self.layers),
            self.after.as_ref().map(scores::details).unwrap_or_default(),
        ];
        write(path.as_ref(), "Quantising", parts)
    }
}

fn curves(epochs: &[Epoch]) -> Html {
    let curve = |name: &str, value: &dyn Fn(&Epoch) -> Option<f64>| {
        (name.to_owned(), epochs.iter().filter_map(|epoch| Some((epoch.number, value(epoch)?))).collect())
    };
    let losses = vec![
        curve("training loss", &|epoch| Some(epoch.loss)),
        curve("validation loss", &|epoch| epoch.validation.as_ref()?.loss),
    ];
    let score = |epoch: &Epoch| {
        let validation = epoch.validation.as_ref()?;
        validation.score().or(validation.mae.map(|mae| ("MAE", mae)))
    };
    let name =
        epochs.iter().find_map(score).map(|(name, _)| format!("validation {name}")).unwrap_or_default();
    let scores = vec![curve(&name, &|epoch| Some(score(epoch)?.1))];
    if epochs.is_empty() {
        Html::default()
    } else {
        Html::from_iter([losses, scores].map(chart)).classed("div", "row").titled("Curves")
    }
}

fn layers(layers: &[QuantizedLayer]) -> Html {
    let row = |layer: &QuantizedLayer| {
        let ratio = layer.signal_to_noise.filter(|ratio| ratio.is_finite());
        let bar = ratio.map(|ratio| {
            let width = format!("width:{:.0}px", 240.0 * (1.0 - ratio / HARMLESS_RATIO).clamp(0.0, 1.0));
            Html::default().inside_with("div", &[("class", &"bar"), ("style", &width)])
        });
        let reason = layer
            .float_reason
            .as_ref()
            .map(|reason| Html::text(format_args!("in float: {reason}")).classed("div", "text"));
        let ratio = Html::text(ratio.map_or("-".into(), |ratio| format!("{ratio:.1} dB")));
        vec![Html::text(&layer.name), Html::text(&layer.op), ratio, reason.or(bar).unwrap_or_default()]
    };
    let note = Html::text(
        "The scores' signal to noise if one layer alone were quantised. A longer bar is more error.",
    );
    Html::from_iter([note.inside("p"), table(&["Layer", "Operator", "Alone", ""], layers.iter().map(row))])
        .titled("Error by layer")
}

fn write(path: &Path, title: &str, parts: impl IntoIterator<Item = Html>) -> Result<()> {
    let (style, body) = (include_str!("style.css"), Html::from_iter(parts));
    write_atomically(path, |out| {
        writeln!(out, "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">")?;
        writeln!(out, "<meta http-equiv=\"Content-Security-Policy\" content=\"{POLICY}\">")?;
        writeln!(
            out,
            "<meta name=\"viewport\" content=\"width=device-width\">\n<title>{title} · Tenon</title>"
        )?;
        writeln!(out, "<style>\n{style}</style>\n<h1>{title}</h1>\n{body}\n</html>")
    })
}
