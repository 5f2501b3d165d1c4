//! Writing results for a spreadsheet.

use std::path::Path;

use tenon::Result;
use tenon_tensor::file::write_atomically;

/// Writes `rows` under `titles`. A cell that is no number has been through [`as_text`].
pub(super) fn write_csv(
    path: &Path,
    titles: impl IntoIterator<Item = impl AsRef<str>>,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> Result<()> {
    write_atomically(path, |out| {
        let mut writer = csv::Writer::from_writer(out);
        writer.write_record(titles.into_iter().map(|title| as_text(title.as_ref())))?;
        rows.into_iter().try_for_each(|row| writer.write_record(row))?;
        writer.flush()
    })
}

/// A name that a spreadsheet would take for a formula gets an apostrophe, which marks it as text.
pub(super) fn as_text(name: &str) -> String {
    let is_formula = name.starts_with(['\t', '\r']) || name.trim_start().starts_with(['=', '+', '-', '@']);
    format!("{}{name}", if is_formula { "'" } else { "" })
}
