//! `tenon demo`

mod ledger;

use std::ffi::OsString;
use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Parser;
use tenon::Result;
use tenon::data::write_grey_png;
use tenon_tensor::file::write_atomically;
use tenon_tensor::{ensure, error};

use self::ledger::Ledger;
use crate::options::Compute;
use crate::output;

/// These are made by the `tenon` crate's `make_demo` example.
const MODEL: &[u8] = include_bytes!("../../../demo/pretrained.onnx");
const PIXELS: &[u8] = include_bytes!("../../../demo/pictures.bin");
const CREDITS: &str = include_str!("../../../demo/README.md");

/// The order of the pictures: each part, with so many of each class.
const PARTS: [(&str, usize); 2] = [("train", 80), ("test", 40)];
const CLASSES: [&str; 4] = ["bag", "coat", "dress", "sneaker"];
const SIDE: usize = 28;

const PRETRAINED: &str = "pretrained.onnx";
const FINETUNED: &str = "finetuned.onnx";
const QUANTIZED: &str = "int8.onnx";

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// The folder to work in
    #[arg(long, value_name = "DIR", default_value = "tenon-demo")]
    out: PathBuf,
    #[command(flatten)]
    compute: Compute,
}

pub(super) fn run(arguments: &Arguments) -> Result<()> {
    let threads = arguments.compute.threads.map(|count| ["--threads".into(), count.to_string().into()]);
    let device = arguments.compute.device;
    let device = (device != tenon::Device::Cpu).then(|| ["--device".into(), device.to_string().into()]);
    let flags: Vec<OsString> = threads.into_iter().chain(device).flatten().collect();
    // A path that starts with a dash would be taken for a flag.
    let folder = &if arguments.out.to_string_lossy().starts_with('-') {
        Path::new(".").join(&arguments.out)
    } else {
        arguments.out.clone()
    };
    let ledger = Ledger::open(folder);
    ledger.check(FINETUNED)?;
    ledger.check(QUANTIZED)?;
    unpack(&ledger)?;
    let at = |name: &str| folder.join(name).into_os_string();
    let computing = |words: &[OsString]| [words, &flags].concat();

    output::print(format_args!(
        "{} now holds a small model that knows six kinds of clothing, and pictures of four kinds that it has\n\
        never seen (Fashion-MNIST, by Zalando Research). First, a look at the model.",
        folder.display()
    ))?;
    step(&["inspect".into(), at(PRETRAINED)])?;
    output::print("\nFine-tuning gives it a head for the new classes. No flag is needed.")?;
    let train = [
        "train".into(),
        at(PRETRAINED),
        "--data".into(),
        at("pictures/train"),
        "--out".into(),
        at(FINETUNED),
    ];
    ledger.write(FINETUNED, |_| step(&computing(&train)))?;
    output::print(
        "\nThe new file carries its class names and preprocessing. Here it meets pictures that it wasn't trained on.",
    )?;
    step(&computing(&["eval".into(), at(FINETUNED), "--data".into(), at("pictures/test")]))?;
    step(&computing(&["run".into(), at(FINETUNED), at("pictures/test/sneaker/00.png")]))?;
    output::print("\nQuantising makes its weights and its arithmetic 8-bit, and says what that costs.")?;
    let quantize =
        ["quantize".into(), at(FINETUNED), "--data".into(), at("pictures"), "--out".into(), at(QUANTIZED)];
    ledger.write(QUANTIZED, |_| step(&computing(&quantize)))?;
    output::print(
        "\nLast, it becomes C with no floating point, for a microcontroller. With a compiler here, that is tested.",
    )?;
    let words = ["export".into(), at(QUANTIZED), "--io".into(), "int8".into(), "--out".into(), at("c")];
    step(&computing(
        &[&words[..], &["--data".into(), at("pictures/test"), "--samples".into(), "160".into()]].concat(),
    ))?;
    output::print(
        "\nYour turn: tenon train MODEL.onnx --data FOLDER --out mine.onnx, with a folder of pictures for each class.",
    )
}

/// Writes the model and the pictures, unless any of them would replace a file of the user's.
fn unpack(ledger: &Ledger) -> Result<()> {
    let names = PARTS.into_iter().flat_map(|(part, count)| {
        CLASSES.into_iter().flat_map(move |class| {
            (0..count).map(move |number| format!("pictures/{part}/{class}/{number:02}.png"))
        })
    });
    let (pictures, files) =
        (names.collect::<Vec<_>>(), [(PRETRAINED, MODEL), ("CREDITS.md", CREDITS.as_bytes())]);
    pictures
        .iter()
        .map(String::as_str)
        .chain(files.map(|(name, _)| name))
        .try_for_each(|name| ledger.check(name))?;
    for (name, bytes) in files {
        ledger.write(name, |path| write_atomically(path, |out| out.write_all(bytes)))?;
    }
    let mut pictures = pictures.iter().zip(PIXELS.chunks(SIDE * SIDE));
    pictures
        .try_for_each(|(name, pixels)| ledger.write(name, |path| write_grey_png(path, (SIDE, SIDE), pixels)))
}

/// Prints a command as it would be typed, and runs it.
fn step(words: &[OsString]) -> Result<()> {
    let typed: Vec<_> = words.iter().map(|word| quoted(&word.to_string_lossy())).collect();
    output::print(format_args!("\n$ tenon {}", typed.join(" ")))?;
    let parsed = crate::Arguments::try_parse_from(["tenon".into()].iter().chain(words));
    let status = parsed.map_err(|usage| error!(Internal, "{usage}"))?.command.run(crate::connect)?;
    ensure!(status == crate::Status::Success, Internal, "a step of the demo failed");
    Ok(())
}

fn quoted(word: &str) -> String {
    let is_plain = word.chars().all(|letter| letter.is_alphanumeric() || "-_./:".contains(letter));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
