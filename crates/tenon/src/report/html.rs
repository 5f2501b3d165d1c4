//! Markup into which text can only go as text.

use std::fmt::{self, Display};

use crate::text::printable;

/// Markup that is safe as it is.
#[derive(Clone, Default)]
pub(super) struct Html(String);

impl Html {
    /// The name of a class, a file or a layer goes through here.
    pub(super) fn text(text: impl Display) -> Self {
        let escaped = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&#39;")];
        let lines = Vec::from_iter(text.to_string().split('\n').map(printable)).join("\n");
        Self(escaped.into_iter().fold(lines, |text, (mark, entity)| text.replace(mark, entity)))
    }

    /// An element around it.
    pub(super) fn inside(self, tag: &'static str) -> Self {
        self.inside_with(tag, &[])
    }

    pub(super) fn inside_with(self, tag: &'static str, attributes: &[(&'static str, &dyn Display)]) -> Self {
        let Self(open) = Self::void(tag, attributes);
        Self(format!("{open}{}</{tag}>", self.0))
    }

    /// An element that has no end tag.
    pub(super) fn void(tag: &'static str, attributes: &[(&'static str, &dyn Display)]) -> Self {
        let pairs = attributes.iter().map(|(name, value)| format!(" {name}=\"{}\"", Self::text(value)));
        Self(format!("<{tag}{}>", String::from_iter(pairs)))
    }

    pub(super) fn classed(self, tag: &'static str, class: &'static str) -> Self {
        self.inside_with(tag, &[("class", &class)])
    }

    /// A heading and it, unless it is empty.
    pub(super) fn titled(self, title: &str) -> Self {
        if self.0.is_empty() {
            self
        } else {
            Self::from_iter([Self::text(title).inside("h2"), self]).inside("section")
        }
    }
}

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

impl Display for Html {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Nothing if there are no rows.
pub(super) fn table(titles: &[&str], rows: impl Iterator<Item = Vec<Html>>) -> Html {
    let body: Html =
        rows.map(|row| Html::from_iter(row.into_iter().map(|cell| cell.inside("td"))).inside("tr")).collect();
    let head = Html::from_iter(titles.iter().map(|title| Html::text(title).inside("th"))).inside("tr");
    if body.0.is_empty() { body } else { Html::from_iter([head.inside("thead"), body]).inside("table") }
}

/// Large figures, each under its name.
pub(super) fn figures(named: impl IntoIterator<Item = (String, String)>) -> Html {
    let figure = |(name, value)| {
        Html::from_iter([Html::text(name).inside("dt"), Html::text(value).inside("dd")]).inside("div")
    };
    Html::from_iter(named.into_iter().map(figure)).inside("dl")
}
