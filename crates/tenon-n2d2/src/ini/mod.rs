//! INI files: sections of keys, with inheritance and templates. A value is expanded only when it is read.

mod expand;
mod expression;
mod section;
mod template;

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use tenon::{Error, Result};
use tenon_tensor::{Context, bail, ensure, error};

pub(crate) use self::section::Section;
use crate::Console;

/// How deep templates, values and brackets may nest.
const MAX_DEPTH: usize = 40;

/// Templates can ask for any number.
const MAX_SECTIONS: usize = 20_000;
const MAX_KEYS: usize = 1000;

/// The letters that a whole file may expand to, and how many a key counts as.
const MAX_LETTERS: usize = 1 << 26;
const LETTERS_PER_KEY: usize = 64;

/// Nobody reads more, and each is compared with all before it.
const MAX_REMARKS: usize = 1000;

pub(crate) struct Ini {
    file: String,
    /// The first has no name, and holds the keys at the file's top.
    tables: Vec<Table>,
    /// Keys such as `_NbOutputs`, by section and name.
    computed: RefCell<HashMap<(String, String), String>>,
    remarks: RefCell<Vec<String>>,
    letters: Cell<usize>,
}

#[derive(Default)]
struct Table {
    name: String,
    place: String,
    /// Inherited ones come first, and are shared with their origin. The last of a key counts.
    entries: Vec<Rc<Entry>>,
    inherited: usize,
    is_used: Cell<bool>,
}

struct Entry {
    key: String,
    value: String,
    place: String,
    is_read: Cell<bool>,
}

/// A line, with the `file:number` that it comes from.
struct Line {
    text: String,
    place: String,
}

/// A text file, however it was saved.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let failed = |cause| Error::io(path, &cause);
    ensure!(path.metadata().map_err(failed)?.is_file(), Input, "{} is not a file", path.display());
    let text = tenon_data::decode_text(&std::fs::read(path).map_err(failed)?);
    ensure!(!text.contains('\0'), Input, "{} is not a text file", path.display());
    Ok(text)
}

/// Whether `text` is `pattern`, with `*` for any text and `?` for any letter.
pub(crate) fn matches(pattern: &str, text: &str) -> bool {
    let letters: Vec<char> = text.chars().collect();
    let mut ends = vec![0];
    for symbol in pattern.chars() {
        let fits = |&end: &usize| letters.get(end).is_some_and(|&letter| symbol == '?' || symbol == letter);
        ends = match (symbol, ends.first()) {
            ('*', Some(&first)) => (first..=letters.len()).collect(),
            _ => ends.into_iter().filter(fits).map(|end| end + 1).collect(),
        };
    }
    ends.contains(&letters.len())
}

impl Table {
    fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries.iter().rfind(|entry| entry.key == key).map(|entry| &**entry)
    }

    fn unread(&self) -> impl Iterator<Item = &Entry> {
        let own = self.entries.iter().map(|entry| &**entry);
        own.filter(|entry| !entry.is_read.get() && !entry.key.starts_with('$'))
    }
}

impl Ini {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let file = path.display().to_string();
        let numbered =
            |(text, number): (&str, usize)| Line { text: text.into(), place: format!("{file}:{number}") };
        let lines = read_text(path)?.lines().zip(1..).map(numbered).collect();
        let top = Table { place: file.clone(), is_used: true.into(), ..Table::default() };
        let (computed, remarks, letters) = Default::default();
        let mut ini = Self { file, tables: vec![top], computed, remarks, letters };
        ini.parse(lines, path.parent().unwrap_or(Path::new("")), 0)?;
        Ok(ini)
    }

    /// Counts work against the limit of one file.
    fn spend(&self, letters: usize) -> Result<()> {
        self.letters.set(self.letters.get().saturating_add(letters));
        ensure!(self.letters.get() < MAX_LETTERS, Input, "the file grows to more than {MAX_LETTERS} letters";
            "look for a template or a variable that doubles itself");
        Ok(())
    }

    fn parse(&mut self, lines: Vec<Line>, folder: &Path, depth: usize) -> Result<()> {
        let mut template = None;
        for Line { text, place } in statements(lines) {
            if text.starts_with('[') {
                self.include(template, folder, depth)?;
                self.open_section(&text, &place).at(|| &place)?;
                template = Some(self.tables.len() - 1);
            } else {
                self.add_entry(&text, &place).at(|| &place)?;
            }
        }
        self.include(template, folder, depth)
    }

    fn open_section(&mut self, header: &str, place: &str) -> Result<()> {
        let (name, bases) =
            header[1..].split_once(']').ok_or_else(|| error!(Input, "`{header}` has no closing `]`"))?;
        let name = name.trim();
        ensure!(!name.is_empty(), Input, "this section has no name");
        ensure!(self.tables.len() < MAX_SECTIONS, Input, "there are more than {MAX_SECTIONS} sections");
        if let Some(first) = self.table(name) {
            bail!(Input, "[{name}] is there already, at {}", first.place; "merge the two, or rename one");
        }
        let mut entries: Vec<Rc<Entry>> = Vec::new();
        for base in bases.split_whitespace().rev() {
            let base = self
                .table(base)
                .ok_or_else(|| error!(Input, "there is no section [{base}] above to copy keys from"))?;
            base.is_used.set(true);
            self.spend(base.entries.len() * LETTERS_PER_KEY)?;
            // What is overridden is not a key that nothing knows.
            for hidden in entries.extract_if(.., |entry| base.entry(&entry.key).is_some()) {
                hidden.is_read.set(true);
            }
            entries.extend(base.entries.iter().cloned());
            check_keys(entries.len())?;
        }
        let inherited = entries.len();
        self.tables.push(Table {
            name: name.into(),
            place: place.into(),
            entries,
            inherited,
            ..Table::default()
        });
        Ok(())
    }

    fn add_entry(&mut self, text: &str, place: &str) -> Result<()> {
        let parts = text.split_once('=').map(|(key, value)| (key.trim(), value.trim()));
        let Some((key, value)) = parts.filter(|(key, _)| !key.is_empty()) else {
            bail!(Input, "`{text}` is neither `Key=value` nor `[section]`"; "start a comment with `;`")
        };
        let unquoted = value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
        let value = unquoted.filter(|inner| !inner.contains('"')).unwrap_or(value);
        let last = self.tables.len() - 1;
        let table = &self.tables[last];
        self.spend(LETTERS_PER_KEY).and(check_keys(table.entries.len() + 1))?;
        if table.entries[table.inherited..].iter().any(|entry| entry.key == key) {
            self.remark(format!("warning: {place}: `{key}` is given again, and this value counts"));
        }
        let entry =
            Entry { key: key.into(), value: value.into(), place: place.into(), is_read: false.into() };
        self.tables[last].entries.push(entry.into());
        Ok(())
    }

    /// Reads the template of a section that has ended, if its name has one.
    fn include(&mut self, section: Option<usize>, folder: &Path, depth: usize) -> Result<()> {
        let Some(table) = section.map(|index| &self.tables[index]) else { return Ok(()) };
        let Some((name, file)) = table.name.split_once('@') else { return Ok(()) };
        ensure!(depth < MAX_DEPTH, Input, "{}: `{file}` includes itself without end", table.place);
        let mut values = HashMap::from(
            [("SECTION_NAME", name), ("SECTION_FILE_NAME", file)]
                .map(|(key, value)| (key.to_owned(), value.to_owned())),
        );
        for entry in &table.entries {
            // A layer's sizes are not known yet, so a value that needs them goes in as it is written.
            let value = self.expand(table, &entry.value, false).unwrap_or_else(|_| entry.value.clone());
            self.spend(value.len()).at(|| &entry.place)?;
            values.insert(entry.key.clone(), value);
            entry.is_read.set(true);
        }
        table.is_used.set(true);
        let expand = |text: &str| self.expand(table, text, false);
        let lines = template::render(self, folder, file, values, &expand).at(|| &table.place)?;
        self.parse(lines, folder, depth + 1)
    }

    fn table(&self, name: &str) -> Option<&Table> {
        self.tables.iter().find(|table| table.name == name)
    }

    pub(crate) fn top(&self) -> Section<'_> {
        Section::new(self, &self.tables[0])
    }

    /// A section, which then counts as used.
    pub(crate) fn section(&self, name: &str) -> Option<Section<'_>> {
        self.table(name).map(|table| Section::new(self, table))
    }

    /// The sections' names, in the file's order.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.tables[1..].iter().map(|table| table.name.as_str())
    }

    /// The sections that have `key`.
    pub(crate) fn sections_with(&self, key: &str) -> Vec<Section<'_>> {
        let own =
            self.tables[1..].iter().filter(|table| !table.name.contains('@') && table.entry(key).is_some());
        own.map(|table| Section::new(self, table)).collect()
    }

    /// Whether any value refers to a key of the section `name`.
    pub(crate) fn refers_to(&self, name: &str) -> bool {
        let reference = format!("[{name}]");
        self.tables.iter().flat_map(|table| &table.entries).any(|entry| entry.value.contains(&reference))
    }

    pub(crate) fn set_computed(&self, section: &str, key: &str, value: impl ToString) {
        self.computed.borrow_mut().insert((section.into(), key.into()), value.to_string());
    }

    pub(crate) fn file(&self) -> &str {
        &self.file
    }

    pub(crate) fn remark(&self, text: String) {
        let mut remarks = self.remarks.borrow_mut();
        if remarks.len() < MAX_REMARKS && !remarks.contains(&text) {
            remarks.push(text);
        }
    }

    pub(crate) fn remark_on_unread(&self) {
        for table in &self.tables {
            if !table.is_used.get() {
                self.remark(format!("Notice: Unused section {} in INI file ({})", table.name, table.place));
                continue;
            }
            for Entry { key, place, .. } in table.unread() {
                self.remark(format!("warning: {place}: the key `{key}` is unknown here, and has no effect"));
            }
        }
    }

    pub(crate) fn pass_on_remarks(&self, console: &mut dyn Console) {
        self.remarks.take().iter().for_each(|remark| console.remark(remark));
    }
}

fn check_keys(count: usize) -> Result<()> {
    ensure!(count <= MAX_KEYS, Input, "this section has more than {MAX_KEYS} keys";
        "see if a `[section]` line is missing");
    Ok(())
}

/// The lines that say something, without their comments, and joined where they end in `\`.
fn statements(lines: Vec<Line>) -> Vec<Line> {
    let (mut statements, mut continues): (Vec<Line>, _) = (Vec::new(), false);
    for Line { text, place } in lines {
        let mut is_quoted = false;
        let comment = text.find(|letter| {
            is_quoted ^= letter == '"';
            !is_quoted && matches!(letter, ';' | '#')
        });
        let text = text[..comment.unwrap_or(text.len())].trim();
        let cut = text.strip_suffix('\\');
        match statements.last_mut() {
            Some(last) if continues => last.text.extend([" ", cut.unwrap_or(text)]),
            _ if text.is_empty() => {}
            _ => statements.push(Line { text: cut.unwrap_or(text).into(), place }),
        }
        continues = cut.is_some();
    }
    statements
}
