//! `tenon zoo`

use serde_json::{Value, json};
use tenon::Result;
use tenon::zoo::{Entry, MODELS};

use crate::options::Format;
use crate::output;
use crate::table::Table;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    if arguments.format.json {
        let describe = |model: &Entry| json!({"name": model.name, "repository": model.repository, "cached": model.is_cached()});
        return output::json(&json!({"models": Value::from_iter(MODELS.iter().map(describe))}));
    }
    let mut table = Table::new(&["Model", "ImageNet weights", "Cached"]);
    for model in MODELS {
        table.row([
            format!("zoo:{}", model.name).as_str(),
            model.repository,
            if model.is_cached() { "yes" } else { "no" },
        ]);
    }
    output::print(table)
}
