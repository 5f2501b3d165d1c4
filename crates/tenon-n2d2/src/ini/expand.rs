//! `[section]Key`, `${VARIABLE}` and `$(expression)` in a value.

use tenon::Result;
use tenon_tensor::{bail, ensure, error};

use super::{Ini, MAX_DEPTH, Table, expression};

/// The letters that one value may go through. A few variables that double each other can ask for any number.
const BUDGET: usize = 1 << 22;

impl Ini {
    /// In a path, the environment's variables count too, and brackets that name no section are plain text.
    pub(super) fn expand(&self, table: &Table, text: &str, is_path: bool) -> Result<String> {
        Expansion { ini: self, is_path, spent: 0 }.of(table, text, 0)
    }
}

struct Expansion<'a> {
    ini: &'a Ini,
    is_path: bool,
    spent: usize,
}

impl Expansion<'_> {
    fn of(&mut self, table: &Table, text: &str, depth: usize) -> Result<String> {
        self.spent += text.len() + 1;
        self.ini.spend(text.len() + 1)?;
        ensure!(
            depth < MAX_DEPTH && self.spent < BUDGET,
            Input,
            "its value refers to itself, or grows without end"
        );
        let (mut done, mut rest) = (String::new(), text);
        while let Some(start) = rest.find(['[', '$']) {
            done += &rest[..start];
            rest = &rest[start..];
            let (value, len) = if rest.starts_with("${") {
                let end = rest.find('}').ok_or_else(|| error!(Input, "`{rest}` has no closing brace"))?;
                (self.variable(table, &rest[2..end], depth)?, end + 1)
            } else if rest.starts_with("$(") {
                let end =
                    closing_bracket(rest).ok_or_else(|| error!(Input, "`{rest}` has no closing bracket"))?;
                (expression::evaluate(&self.of(table, &rest[2..end], depth + 1)?)?.to_string(), end + 1)
            } else {
                self.reference(rest, depth)?.unwrap_or_else(|| (rest[..1].into(), 1))
            };
            done += &value;
            rest = &rest[len..];
        }
        Ok(done + rest)
    }

    fn variable(&mut self, table: &Table, name: &str, depth: usize) -> Result<String> {
        let key = format!("${name}");
        if let Some(entry) = table.entry(&key).or_else(|| self.ini.tables[0].entry(&key)) {
            return self.of(table, &entry.value, depth + 1);
        }
        ensure!(self.is_path, Input, "the variable `{name}` is not set"; "write `{key}=…` in this section, or at the file's top");
        let value = std::env::var(name).ok().filter(|value| !value.is_empty());
        value.ok_or_else(|| error!(Input, "the variable `{name}` is not set"; "set it in the environment, or write `{key}=…` at the file's top"))
    }

    /// The value of the `[section]Key` that `text` starts with, and that reference's length.
    fn reference(&mut self, text: &str, depth: usize) -> Result<Option<(String, usize)>> {
        let Some((name, after)) = text.strip_prefix('[').and_then(|rest| rest.split_once(']')) else {
            return Ok(None);
        };
        let is_in_key = |letter: char| letter.is_alphanumeric() || "_.$".contains(letter);
        let key = &after[..after.find(|letter| !is_in_key(letter)).unwrap_or(after.len())];
        let len = name.len() + 2 + key.len();
        if let Some(value) = self.ini.computed.borrow().get(&(name.into(), key.into())) {
            return Ok(Some((value.clone(), len)));
        }
        let table = match self.ini.table(name) {
            Some(table) => table,
            None if self.is_path || key.is_empty() => return Ok(None),
            None => bail!(Input, "`[{name}]{key}` names a section that is not there"),
        };
        let missing = || error!(Input, "[{name}] has no key `{key}`"; "a layer's sizes, such as `_NbOutputs`, are known only to later layers");
        let entry = table.entry(key).ok_or_else(missing)?;
        table.is_used.set(true);
        entry.is_read.set(true);
        Ok(Some((self.of(table, &entry.value, depth + 1)?, len)))
    }
}

fn closing_bracket(text: &str) -> Option<usize> {
    let mut open = 0;
    text.find(|letter| {
        open += i32::from(letter == '(') - i32::from(letter == ')');
        letter == ')' && open == 0
    })
}
