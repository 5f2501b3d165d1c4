//! Finding the files that a table names, though it was written on another system.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};

use crate::files::name_of;
use crate::names::folded;

/// A folder's entries by their folded names; `None` where two differ only in case.
type Entries = HashMap<String, Option<PathBuf>>;

pub(super) struct Finder {
    /// Where relative paths may start, the likeliest first.
    bases: Vec<PathBuf>,
    folders: HashMap<PathBuf, Entries>,
}

impl Finder {
    /// Looks beside the table, in the folder of its name (`train/` for `train.csv`), in `images/`, and in the
    /// working folder.
    pub fn beside(table: &Path) -> Self {
        let folder = table.parent().unwrap_or(Path::new(""));
        let bases = vec![folder.into(), table.with_extension(""), folder.join("images"), PathBuf::new()];
        Self { bases, folders: HashMap::new() }
    }

    pub fn find(&mut self, written: &str) -> Option<PathBuf> {
        let written = PathBuf::from(written.replace('\\', "/"));
        let find = |written: PathBuf| {
            self.bases.iter().find_map(|base| {
                let exact = Some(base.join(&written)).filter(|path| path.is_file());
                exact.or_else(|| find_folded(&mut self.folders, base, &written))
            })
        };
        // Competitions list their pictures without the extension.
        let completed = ["jpg", "png", "jpeg"].map(|extension| written.with_added_extension(extension));
        [written].into_iter().chain(completed).find_map(find)
    }
}

/// Follows `written` from `base`, in any letter case and with accents in either form.
fn find_folded(folders: &mut HashMap<PathBuf, Entries>, base: &Path, written: &Path) -> Option<PathBuf> {
    let mut path = base.to_owned();
    for step in written.components() {
        path = match step {
            Component::Normal(name) if !path.join(name).exists() => {
                let entries = folders.entry(path).or_insert_with_key(|folder| entries(folder));
                entries.get(&folded(&name.to_string_lossy()))?.clone()?
            }
            _ => path.join(step),
        };
    }
    path.is_file().then_some(path)
}

fn entries(folder: &Path) -> Entries {
    let mut entries = Entries::new();
    for entry in Path::new(".").join(folder).read_dir().into_iter().flatten().flatten() {
        let path = folder.join(entry.file_name());
        entries
            .entry(folded(&name_of(&path)))
            .and_modify(|ambiguous| *ambiguous = None)
            .or_insert(Some(path));
    }
    entries
}
