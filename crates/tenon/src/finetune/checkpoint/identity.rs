//! What a run was given. A checkpoint goes on only from the same.

use std::collections::BTreeMap;

use tenon_data::{Dataset, Fingerprint};
use tenon_model::Model;
use tenon_tensor::{Result, ensure};

use crate::data::{Samples, Source};
use crate::event::{Stage, Watch};
use crate::tokens::origin::ORIGIN;
use crate::{CrossEntropy, FinetuneOptions, Loss};

/// The keys whose values are fingerprints, and what it means if one differs.
const FINGERPRINTS: [(&str, &str); 3] = [
    ("model", "the model is another, or its tokenizer is"),
    ("classes", "the classes have other names"),
    ("data", "the samples or their targets have changed"),
];

/// Each setting that was given, by name. One that was left to its default is absent, so that new ones can be added.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Identity(pub(super) BTreeMap<String, String>);

impl Identity {
    /// It reads all the data, unless that is the caller's own batches, which may differ from pass to pass.
    pub(crate) fn of(
        model: &Model,
        source: &Source,
        options: &FinetuneOptions,
        watch: Watch,
    ) -> Result<Self> {
        let (train, validation) = source.for_training()?;
        let parts = [train.dataset(), validation.as_ref().and_then(Samples::dataset)];
        let (mut data, mut classes) = (Fingerprint::default(), Fingerprint::default());
        for part in parts.into_iter().flatten() {
            part.add_to(&mut data, |done| watch(Stage::Reading.at(done, Some(part.len()))))?;
            part.names().iter().for_each(|name| classes.add(name.as_bytes()));
        }
        let FinetuneOptions { image, freeze, .. } = options;
        let entries = [
            ("model", shown(Some(of_model(model)?))),
            ("classes", shown(Some(classes.finish()))),
            ("data", shown(Some(data.finish()))),
            ("the number of training samples", shown(parts[0].map(Dataset::len))),
            ("the number of validation samples", shown(parts[1].map(Dataset::len))),
            ("--task", shown(source.task())),
            ("--epochs", shown(options.epochs)),
            ("--batch-size", shown(options.batch_size)),
            ("--lr", shown(options.lr)),
            ("--optimizer", shown(Some(options.optimizer))),
            ("--loss", options.loss.as_ref().map(of_loss)),
            ("--freeze", (!freeze.is_empty()).then(|| freeze.join(","))),
            ("--augment", shown(options.augment)),
            ("--val-split", shown(options.val_split)),
            ("--seed", shown(Some(options.seed))),
            ("--size", image.size.map(|(height, width)| format!("{height}x{width}"))),
            ("--preprocess", shown(image.preset)),
            ("--mean", image.mean.as_deref().map(listed)),
            ("--std", image.std.as_deref().map(listed)),
            ("--bgr", image.bgr.then(|| "given".into())),
            ("--resize", shown(image.resize)),
        ];
        Ok(Self(entries.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect()))
    }

    /// Names all that differs from the `earlier` one.
    pub(super) fn check(&self, earlier: &Self) -> Result<()> {
        let keys = self.0.keys().chain(earlier.0.keys().filter(|key| !self.0.contains_key(*key)));
        let difference = |key: &String| {
            let [was, is] = [earlier, self].map(|own| own.0.get(key).map_or("not given", String::as_str));
            let meaning =
                FINGERPRINTS.iter().find(|(own, _)| own == key).map(|(_, meaning)| meaning.to_string());
            (was != is).then(|| meaning.unwrap_or_else(|| format!("{key} was {was}, and is now {is}")))
        };
        let differences = Vec::from_iter(keys.filter_map(difference));
        ensure!(differences.is_empty(), Input, "this checkpoint is from another run: {}", differences.join("; ");
            "repeat that run's model, data and settings, or leave out `--resume` to start afresh");
        Ok(())
    }
}

fn shown(value: Option<impl ToString>) -> Option<String> {
    value.map(|value| value.to_string())
}

fn listed(numbers: &[f32]) -> String {
    Vec::from_iter(numbers.iter().map(f32::to_string)).join(",")
}

fn of_loss(loss: &Loss) -> String {
    match loss {
        Loss::CrossEntropy(CrossEntropy { class_weights, label_smoothing, ignore_index })
            if *loss != Loss::default() =>
        {
            let (weights, ignored) = (class_weights.as_deref().map(listed), shown(*ignore_index));
            let [weights, ignored] = [weights, ignored].map(Option::unwrap_or_default);
            format!(
                "cross_entropy with weights [{weights}], smoothing {label_smoothing}, ignoring [{ignored}]"
            )
        }
        _ => loss.name().into(),
    }
}

/// Of its operators, its weights, and what Tenon stores in it.
fn of_model(model: &Model) -> Result<u32> {
    let mut print = Fingerprint::default();
    model.graph().nodes.iter().for_each(|node| print.add(node.op_type.as_bytes()));
    for (name, weight) in model.all_weights()? {
        print.add(name.as_bytes());
        print.add_tensor(&weight);
    }
    for (key, value) in
        model.metadata_entries().filter(|(key, _)| key.starts_with("tenon.") && *key != ORIGIN)
    {
        [key, value].into_iter().for_each(|text| print.add(text.as_bytes()));
    }
    Ok(print.finish())
}
