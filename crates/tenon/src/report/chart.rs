//! Curves over the epochs, as SVG.

use super::html::Html;

const WIDTH: f64 = 490.0;
const HEIGHT: f64 = 230.0;

/// Left, top, right and bottom of the plot.
const FRAME: [f64; 4] = [52.0, 26.0, WIDTH - 14.0, HEIGHT - 38.0];

const COLOURS: [&str; 2] = ["var(--first)", "var(--second)"];

/// A name, and a value for some epochs by their numbers.
pub(super) type Curve = (String, Vec<(usize, f64)>);

/// Nothing unless a curve has a point.
pub(super) fn chart(mut curves: Vec<Curve>) -> Html {
    curves.iter_mut().for_each(|(_, points)| points.retain(|(_, value)| value.is_finite()));
    curves.retain(|(_, points)| !points.is_empty());
    let points = || curves.iter().flat_map(|(_, points)| points);
    let Some(last) = points().map(|&(epoch, _)| epoch.max(1)).max() else { return Html::default() };
    let (least, most) =
        points().fold((f64::MAX, f64::MIN), |(least, most), &(_, value)| (least.min(value), most.max(value)));
    let step = round_step((most - least).max(most.abs() * 1e-3).max(1e-12) / 4.0);
    let (bottom, ticks) = ((least / step).floor(), ((most / step).ceil() - (least / step).floor()).max(1.0));
    let [left, top, right, base] = FRAME;
    let x = |epoch: usize| (left + (right - left) * epoch as f64 / last as f64).round();
    let y = |value: f64| (base - (base - top) * (value / step - bottom) / ticks).round();

    let mut parts = vec![label("epoch", (left + right) / 2.0, HEIGHT - 4.0, "middle")];
    for value in (0..=ticks as usize).map(|tick| (bottom + tick as f64) * step) {
        let (at, decimals) = (y(value), (-step.log10().floor()).max(0.0) as usize);
        parts.push(
            Html::default().inside_with("line", &[("x1", &left), ("x2", &right), ("y1", &at), ("y2", &at)]),
        );
        parts.push(label(&format!("{value:.decimals$}"), left - 6.0, at + 4.0, "end"));
    }
    let epochs = (0..=last).step_by(round_step(last as f64 / 10.0).max(1.0) as usize);
    parts.extend(epochs.map(|epoch| label(&epoch.to_string(), x(epoch), base + 17.0, "middle")));
    for (((name, points), colour), place) in curves.iter().zip(COLOURS).zip([left, left + 170.0]) {
        let line = Vec::from_iter(points.iter().map(|&(epoch, value)| format!("{},{}", x(epoch), y(value))))
            .join(" ");
        let stroke = format!("fill:none;stroke-width:2;stroke:{colour}");
        let fill = format!("fill:{colour}");
        parts.push(Html::default().inside_with("polyline", &[("points", &line), ("style", &stroke)]));
        parts.push(Html::text(name).inside_with("text", &[("x", &place), ("y", &14), ("style", &fill)]));
        parts.extend(points.iter().map(|&(epoch, value)| {
            let tip = Html::text(format_args!("{name}, epoch {epoch}: {value:.4}")).inside("title");
            tip.inside_with("circle", &[("cx", &x(epoch)), ("cy", &y(value)), ("r", &3), ("style", &fill)])
        }));
    }
    Html::from_iter(parts).inside_with("svg", &[("width", &WIDTH), ("height", &HEIGHT), ("role", &"img")])
}

fn label(text: &str, x: f64, y: f64, anchor: &str) -> Html {
    Html::text(text).inside_with("text", &[("x", &x), ("y", &y), ("text-anchor", &anchor)])
}

/// The first of 1, 2, 5, 10 and so on, times a power of ten, that reaches `least`.
fn round_step(least: f64) -> f64 {
    let power = 10f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0]
        .map(|factor| factor * power)
        .into_iter()
        .find(|&step| step >= least)
        .unwrap_or(10.0 * power)
}
