//! All that a command prints goes through here: results to standard output, the rest to standard error.
//!
//! Names come from files, so characters that would steer a terminal are spelt out on the way.

use std::fmt::Display;
use std::io::{self, Write};

use serde_json::{Value, json};
pub(crate) use tenon::internal::printable;
use tenon::{Dim, Port, ValueType};
use tenon_tensor::{Result, error};

/// Prints a result and a newline. A reader that has gone away, as `head` does, is no error.
pub(crate) fn print(text: impl Display) -> Result<()> {
    match write_lines(&mut io::stdout().lock(), &text.to_string()) {
        Err(cause) if cause.kind() != io::ErrorKind::BrokenPipe => {
            Err(error!(Io, "can't write to standard output: {cause}"))
        }
        _ => Ok(()),
    }
}

/// Prints the one object that `--json` asks for.
pub(crate) fn json(object: &Value) -> Result<()> {
    print(object)
}

/// A named value, for `--json`. A free size is its name, or null.
pub(crate) fn port(name: &str, ty: &ValueType) -> Value {
    let size = |dim: &Dim| match dim {
        Dim::Fixed(size) => json!(size),
        Dim::Named(name) => json!(name),
        Dim::Unknown => Value::Null,
    };
    let (dtype, shape) = match ty {
        ValueType::Tensor { dtype, shape } => {
            (Some(dtype.name()), shape.as_ref().map(|dims| Value::from_iter(dims.iter().map(size))))
        }
        _ => (None, None),
    };
    json!({"name": name, "type": ty.to_string(), "dtype": dtype, "shape": shape})
}

/// Inputs or outputs, for `--json`.
pub(crate) fn ports(ports: &[Port]) -> Value {
    ports.iter().map(|each| port(&each.name, &each.ty)).collect()
}

/// Prints progress or advice to standard error.
pub(crate) fn note(text: impl Display) {
    // There is nowhere left to report a failure to.
    let _ = write_lines(&mut io::stderr().lock(), &text.to_string());
}

/// Prints `warning: ...` to standard error.
pub(crate) fn warn(text: impl Display) {
    note(format_args!("warning: {text}"));
}

fn write_lines(out: &mut impl Write, text: &str) -> io::Result<()> {
    let lines: String = text.split('\n').map(|line| printable(line) + "\n").collect();
    out.write_all(lines.as_bytes()).and_then(|()| out.flush())
}
