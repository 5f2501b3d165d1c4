//! Templates: text with `{{KEY}}`, and the tags `if`, `for`, `set`, `block` and `include`.

use std::collections::HashMap;
use std::path::Path;

use tenon::Result;
use tenon_tensor::{Context, bail, ensure, error};

use super::{Ini, Line, MAX_DEPTH, expression, read_text};

/// The pieces and letters that one template may go through.
const BUDGET: usize = 1 << 22;

const ENDLESS: &str = "the template goes on without end";

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    Key,
    Tag,
}

struct Piece {
    kind: Kind,
    text: String,
    place: String,
}

/// The lines of the template `file`. `expand` gives the value of a text that a tag has to look at.
pub(super) fn render(
    ini: &Ini,
    folder: &Path,
    file: &str,
    values: HashMap<String, String>,
    expand: &dyn Fn(&str) -> Result<String>,
) -> Result<Vec<Line>> {
    let mut renderer = Renderer { ini, folder, values, expand, lines: Vec::new(), spent: 0 };
    renderer.file(file, 0)?;
    Ok(renderer.lines)
}

fn pieces(path: &Path) -> Result<Vec<Piece>> {
    let mut pieces = Vec::new();
    for (mut rest, number) in read_text(path)?.lines().zip(1..) {
        let place = format!("{}:{number}", path.display());
        let mut add = |kind, text: &str| pieces.push(Piece { kind, text: text.into(), place: place.clone() });
        while let Some(mut start) = rest.find("{{").into_iter().chain(rest.find("{%")).min() {
            // In `${{{KEY}}}`, the first brace is the variable's.
            start += usize::from(rest[start..].starts_with("{{{"));
            let (kind, close) =
                if rest[start..].starts_with("{{") { (Kind::Key, "}}") } else { (Kind::Tag, "%}") };
            let (inner, after) = rest[start + 2..]
                .split_once(close)
                .ok_or_else(|| error!(Input, "{place}: `{close}` is missing"))?;
            add(Kind::Text, &rest[..start]);
            add(kind, inner.trim());
            rest = after;
        }
        add(Kind::Text, &format!("{rest}\n"));
    }
    Ok(pieces)
}

/// What follows the tag `name`, as its body, what comes after its `else`, and what comes after its end.
fn split<'p>(name: &str, pieces: &'p [Piece]) -> Result<[&'p [Piece]; 3]> {
    let (mut open, mut middle) = (0, None);
    for (at, piece) in pieces.iter().enumerate().filter(|(_, piece)| piece.kind == Kind::Tag) {
        match piece.text.split_whitespace().next().unwrap_or_default() {
            "if" | "for" | "set" | "block" => open += 1,
            "else" if open == 0 && name == "if" => middle = middle.or(Some(at)),
            word if open == 0 && word.strip_prefix("end") == Some(name) => {
                let otherwise = &pieces[middle.map_or(at, |middle| middle + 1)..at];
                return Ok([&pieces[..middle.unwrap_or(at)], otherwise, &pieces[at + 1..]]);
            }
            word if word.starts_with("end") => open -= 1,
            _ => {}
        }
    }
    bail!(Input, "this `{name}` has no `end{name}`")
}

struct Renderer<'a> {
    ini: &'a Ini,
    folder: &'a Path,
    values: HashMap<String, String>,
    expand: &'a dyn Fn(&str) -> Result<String>,
    /// The last is still being written.
    lines: Vec<Line>,
    spent: usize,
}

impl Renderer<'_> {
    fn file(&mut self, name: &str, depth: usize) -> Result<()> {
        self.all(&pieces(&self.folder.join(name.trim().trim_matches('"').replace('\\', "/")))?, depth)
    }

    fn all(&mut self, mut pieces: &[Piece], depth: usize) -> Result<()> {
        ensure!(depth < MAX_DEPTH, Input, "{ENDLESS}");
        self.spend(pieces.len() + 1)?;
        while let [Piece { kind, text, place }, rest @ ..] = pieces {
            pieces = rest;
            match kind {
                Kind::Text => self.write(text, place)?,
                Kind::Key => {
                    let value = self.value(text).at(|| place)?.to_owned();
                    self.write(&value, place)?;
                }
                Kind::Tag => pieces = self.tag(text, place, rest, depth + 1)?,
            }
        }
        Ok(())
    }

    fn spend(&mut self, letters: usize) -> Result<()> {
        self.spent += letters;
        ensure!(self.spent < BUDGET, Input, "{ENDLESS}");
        self.ini.spend(letters)
    }

    fn write(&mut self, text: &str, place: &str) -> Result<()> {
        self.spend(text.len())?;
        match self.lines.last_mut() {
            Some(last) if !last.text.ends_with('\n') => last.text += text,
            _ => self.lines.push(Line { text: text.into(), place: place.into() }),
        }
        Ok(())
    }

    fn value(&self, key: &str) -> Result<&str> {
        let value = self.values.get(key).map(String::as_str);
        value.ok_or_else(|| error!(Input, "the template needs the key `{key}`"; "give it in the section that includes the template"))
    }

    /// A key's value or else the word itself, expanded.
    fn operand(&self, word: &str) -> Result<String> {
        let word = word.trim().trim_start_matches("{{").trim_end_matches("}}").trim_matches('"');
        (self.expand)(self.value(word).unwrap_or(word))
    }

    /// Carries out a tag, and gives the pieces after its end.
    fn tag<'p>(&mut self, tag: &str, place: &str, after: &'p [Piece], depth: usize) -> Result<&'p [Piece]> {
        let (name, rest) = tag.split_once(char::is_whitespace).unwrap_or((tag, ""));
        if name == "include" {
            return self.file(rest, depth).map(|()| after);
        }
        ensure!(
            ["if", "for", "set", "block"].contains(&name),
            Input,
            "{place}: the tag `{tag}` is unknown, or out of place"
        );
        let [body, otherwise, after] = split(name, after).at(|| place)?;
        match name {
            "if" => self.all(if self.holds(rest).at(|| place)? { body } else { otherwise }, depth)?,
            "for" => {
                let (key, range) = self.range(rest).at(|| place)?;
                for round in range {
                    self.values.insert(key.into(), round.to_string());
                    self.all(body, depth)?;
                }
            }
            "set" => {
                let outer = std::mem::take(&mut self.lines);
                self.all(body, depth)?;
                let text: String =
                    std::mem::replace(&mut self.lines, outer).into_iter().map(|line| line.text).collect();
                self.values.insert(rest.trim().into(), text.trim().into());
            }
            _ => self.all(body, depth)?,
        }
        Ok(after)
    }

    fn holds(&self, condition: &str) -> Result<bool> {
        match condition.split_whitespace().collect::<Vec<_>>()[..] {
            [key, "exists"] => Ok(self.values.contains_key(key)),
            [key, "not_exists"] => Ok(!self.values.contains_key(key)),
            [key, operator @ ("==" | "!="), other] => {
                Ok(((self.expand)(self.value(key)?)? == self.operand(other)?) == (operator == "=="))
            }
            _ => {
                bail!(Input, "`{condition}` is not a condition"; "write `KEY exists`, `KEY not_exists`, `KEY == VALUE` or `KEY != VALUE`")
            }
        }
    }

    fn range<'t>(&self, text: &'t str) -> Result<(&'t str, std::ops::Range<i64>)> {
        let malformed = || error!(Input, "`{text}` is not a loop"; "write `for KEY in range(END)` or `range(START, END)`");
        let (key, range) = text.split_once(" in ").ok_or_else(malformed)?;
        let bounds = range
            .trim()
            .strip_prefix("range(")
            .and_then(|rest| rest.strip_suffix(')'))
            .ok_or_else(malformed)?;
        let (start, end) = bounds.split_once(',').unwrap_or(("0", bounds));
        let bound = |word| expression::evaluate(&self.operand(word)?).map(|number| number as i64);
        Ok((key.trim(), bound(start)?..bound(end)?))
    }
}
