//! Runs a target on seeded changes to its seeds. A round's input depends on its number and the seeds alone.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, exit};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{fs, io};

use tenon_fuzz::{Rng, TARGETS, Target, Verdict};

const USAGE: &str = "usage: tenon-fuzz list
       tenon-fuzz seeds TARGET FOLDER              writes the target's own seeds there
       tenon-fuzz run TARGET FOLDER FIRST END      changes the seeds there; faults go to FOLDER/found
       tenon-fuzz replay TARGET FILE...";

/// An input that takes longer hangs.
const LONGEST: Duration = Duration::from_secs(30);

fn main() -> io::Result<ExitCode> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let target = |name| Target::named(name).unwrap_or_else(|| usage());
    let number = |text: &str| text.parse().unwrap_or_else(|_| usage());
    let mut faults = 0;
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["list"] => TARGETS.iter().for_each(|target| println!("{}", target.name)),
        ["seeds", name, folder] => {
            fs::create_dir_all(folder)?;
            for (index, seed) in (target(name).seeds)().iter().enumerate() {
                fs::write(Path::new(folder).join(format!("seed-{index:03}")), seed)?;
            }
        }
        ["run", name, folder, first, end] => {
            faults = run(target(name), Path::new(folder), number(first)..number(end))?;
        }
        ["replay", name, ref files @ ..] => {
            for file in files {
                let verdict = target(name).judge(&fs::read(file)?);
                faults += usize::from(matches!(verdict, Verdict::Fault(_)));
                match verdict {
                    Verdict::Accepted => println!("{file}: accepted"),
                    Verdict::Refused(message) => println!("{file}: refused: {message}"),
                    Verdict::Fault(fault) => println!("{file}: FAULT: {fault}"),
                }
            }
        }
        _ => usage(),
    }
    Ok(if faults == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn usage() -> ! {
    eprintln!("{USAGE}");
    exit(2)
}

/// The files in a folder. Those whose names are alike up to a dash are a family.
fn read_families(folder: &Path) -> io::Result<Vec<Vec<Vec<u8>>>> {
    let mut paths = folder.read_dir()?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.is_file());
    paths.sort();
    let family = |path: &PathBuf| path.to_string_lossy().rsplit_once('-').map(|(start, _)| start.to_owned());
    paths.chunk_by(|a, b| family(a) == family(b)).map(|paths| paths.iter().map(fs::read).collect()).collect()
}

fn mutant(target: &Target, families: &[Vec<Vec<u8>>], round: u64) -> Vec<u8> {
    let mut rng = Rng::new(&[round]);
    let own = &families[rng.below(families.len())];
    let (mut input, mut changes) = (own[rng.below(own.len())].clone(), [1, 1, 1, 2, 2, 3, 5][rng.below(7)]);
    while changes > 0 {
        // What is borrowed within a family often fits.
        let donors = [own, &families[rng.below(families.len())]][rng.below(2)];
        let changed = (target.mutate)(&input, &donors[rng.below(donors.len())], &mut rng);
        changes -= usize::from(changed != input || rng.below(16) == 0);
        input = changed;
    }
    input
}

/// Counts the faults. An input is on the disk while it runs, so one that ends the process stays there.
fn run(target: &Target, folder: &Path, rounds: Range<u64>) -> io::Result<usize> {
    let (families, found) = (read_families(folder)?, folder.join("found"));
    fs::create_dir_all(&found)?;
    let (starts, watched) = mpsc::channel::<PathBuf>();
    std::thread::spawn(move || {
        let mut latest = PathBuf::new();
        loop {
            match watched.recv_timeout(LONGEST) {
                Ok(path) => latest = path,
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    println!("{}: FAULT: it hangs", latest.display());
                    exit(1);
                }
            }
        }
    });
    let [mut accepted, mut refused, mut faults] = [0; 3];
    for round in rounds {
        let (input, path) = (mutant(target, &families, round), found.join(round.to_string()));
        fs::write(&path, &input)?;
        starts.send(path.clone()).map_err(io::Error::other)?;
        match target.judge(&input) {
            Verdict::Accepted => accepted += 1,
            Verdict::Refused(_) => refused += 1,
            Verdict::Fault(fault) => {
                println!("{}: FAULT: {fault}", path.display());
                faults += 1;
                continue;
            }
        }
        fs::remove_file(path)?;
    }
    println!("{accepted} accepted, {refused} refused, {faults} faults");
    Ok(faults)
}
