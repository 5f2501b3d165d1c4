//! One pass over all masks, which finds their classes and their faults.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use tenon_tensor::{Context, Error, Result, bail, ensure, error};

use super::decode::Stored;
use super::legend::{Legend, Palette, VOID, is_colour};
use super::{MAX_CLASSES, Masks};
use crate::options::Counter;
use crate::picture::{decode_file, upright_size};
use crate::{Ignore, parallel};

/// The levels that a blurred edge has, but neither class numbers nor pure white.
const NEARLY_WHITE: std::ops::Range<u32> = 224..255;
const GREYS: std::ops::Range<u32> = 32..224;

/// Where a value is in one mask.
#[derive(Clone, Copy, Default)]
pub(super) struct Patch {
    pub value: u32,
    pub pixels: u32,
    /// The mean of its columns, from -0.5 at the left edge to 0.5 at the right.
    pub offset: f32,
}

/// What one mask holds. One that can't be read holds nothing, and is reported with the broken pictures.
#[derive(Default)]
pub(super) struct Entry {
    pub path: PathBuf,
    pub size: (usize, usize),
    pub patches: Vec<Patch>,
    is_jpeg: bool,
}

impl Entry {
    fn read(picture: &Path, path: &Path, stored: &Stored) -> Result<Self> {
        let size = (stored.height, stored.width);
        if let Ok((height, width)) = decode_file(picture, |format, bytes| upright_size(format, &bytes)) {
            let fix = match (width, height) == size {
                true => "turn it as its picture is shown, with any EXIF rotation applied",
                false => "resize it to its picture, with the nearest neighbour",
            };
            ensure!((height, width) == size, Input, "the mask is {}x{}, but its picture `{}` is {height}x{width}",
                size.0, size.1, picture.display(); "{fix}");
        }
        let mut sums = BTreeMap::<u32, (u32, f64)>::new();
        for row in stored.values.chunks(stored.width) {
            let mut start = 0;
            for run in row.chunk_by(u32::eq) {
                let (pixels, columns) = sums.entry(run[0]).or_default();
                *pixels += run.len() as u32;
                *columns += run.len() as f64 * (start as f64 + run.len() as f64 / 2.0);
                start += run.len();
            }
            if sums.len() > MAX_CLASSES + 1 {
                return Err(too_many());
            }
        }
        let patch = |(value, (pixels, columns)): (u32, (u32, f64))| Patch {
            value,
            pixels,
            offset: (columns / f64::from(pixels) / stored.width as f64 - 0.5) as f32,
        };
        Ok(Self {
            path: path.into(),
            size,
            patches: sums.into_iter().map(patch).collect(),
            is_jpeg: stored.is_jpeg,
        })
    }

    pub fn has(&self, value: u32) -> bool {
        self.patches.iter().any(|patch| patch.value == value)
    }
}

fn too_many() -> Error {
    error!(Input, "the masks hold more than {MAX_CLASSES} values, which is too many to be classes";
        "save masks as PNG, with one value for each class and no smoothed edges")
}

impl Masks {
    /// Reads the mask of each picture. `warnings` hears what is assumed.
    pub(crate) fn survey(
        pairs: &[(PathBuf, PathBuf)],
        ignore: Ignore,
        progress: Counter,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let Survey { mut entries, palettes } = Survey::of(pairs, progress)?;
        let is_blurred = is_blurred(&entries);
        if is_blurred {
            warnings.push(
                "the masks are black and white with blurred edges; levels from 128 up count as 255".into(),
            );
            entries.iter_mut().for_each(|entry| {
                entry.patches.iter_mut().for_each(|patch| patch.value = sharpened(patch.value))
            });
        }
        let found: Vec<u32> = pixels_by_value(&entries).into_keys().collect();
        if let Some(jpeg) = entries
            .iter()
            .find(|entry| entry.is_jpeg)
            .filter(|_| found.iter().any(|&value| value != sharpened(value)))
        {
            let error = error!(Input, "this mask is a JPEG, whose compression changes the values"; "save masks as PNG");
            return Err(error.at(jpeg.path.display()));
        }
        warnings.extend(clash_of_palettes(&entries, &palettes));
        let mut palette = palettes.into_values().max_by_key(Vec::len);
        palette.take_if(|_| is_blurred || found.iter().any(|&value| value > VOID));
        let mut legend = Legend::infer(&found, ignore, palette);
        if legend.classes() > MAX_CLASSES {
            let richest = entries.iter().max_by_key(|entry| entry.patches.len());
            return Err(too_many().at(richest.map_or(Path::new(""), |entry| &entry.path).display()));
        }
        let last = legend.values.last().map_or(0, |&last| last as usize);
        legend.palette.iter_mut().for_each(|palette| palette.truncate(last + 1));
        warnings.extend(two_kinds_of_white(&entries, &found).filter(|_| ignore == Ignore::Usual));
        let (names, ignored) = (legend.names(), legend.ignored.into_iter().collect());
        Ok(Self { entries: entries.into(), names, legend, ignored, is_blurred })
    }
}

struct Survey {
    entries: Vec<Entry>,
    /// Each distinct palette, by the first mask that has it.
    palettes: BTreeMap<usize, Palette>,
}

impl Survey {
    fn of(pairs: &[(PathBuf, PathBuf)], progress: Counter) -> Result<Self> {
        let mut entries: Vec<_> =
            pairs.iter().map(|(_, mask)| Entry { path: mask.clone(), ..Entry::default() }).collect();
        let (mut firsts, mut faults, mut unreadable) =
            (BTreeMap::<Palette, usize>::new(), BTreeMap::new(), BTreeMap::new());
        let read = |index: usize| {
            let (picture, mask) = &pairs[index];
            Stored::open(mask)
                .map(|stored| (Entry::read(picture, mask, &stored).at(|| mask.display()), stored.palette))
        };
        let mut done = 0;
        parallel::for_each(pairs.len(), read, |index, outcome| {
            match outcome {
                Ok((Ok(entry), palette)) => {
                    entries[index] = entry;
                    let first = palette.map(|palette| firsts.entry(palette).or_insert(index));
                    first.into_iter().for_each(|first| *first = index.min(*first));
                }
                Ok((Err(fault), _)) => drop(faults.insert(index, fault)),
                Err(error) => drop(unreadable.insert(index, error)),
            }
            done += 1;
            progress(done, pairs.len())
        })?;
        match (faults.len(), faults.pop_first(), unreadable.len() == pairs.len(), unreadable.pop_first()) {
            (1, Some((_, fault)), ..) => Err(fault),
            (count, Some((_, fault)), ..) => Err(fault.at(format!("the first of {count} such masks"))),
            (.., true, Some((_, error))) => {
                Err(error.at(format!("none of the {} masks can be read", pairs.len())))
            }
            (.., true, None) => bail!(Input, "there are no masks"),
            _ => Ok(Self {
                entries,
                palettes: firsts.into_iter().map(|(palette, first)| (first, palette)).collect(),
            }),
        }
    }
}

pub(super) fn sharpened(value: u32) -> u32 {
    if value < 128 { 0 } else { 255 }
}

fn pixels_by_value(entries: &[Entry]) -> BTreeMap<u32, u64> {
    let mut totals = BTreeMap::new();
    for patch in entries.iter().flat_map(|entry| &entry.patches) {
        *totals.entry(patch.value).or_default() += u64::from(patch.pixels);
    }
    totals
}

/// Whether they are black and white, but for what smoothing or JPEG did to their edges.
fn is_blurred(entries: &[Entry]) -> bool {
    let totals = pixels_by_value(entries);
    let within = |levels| totals.range(levels).map(|(_, pixels)| pixels).sum::<u64>();
    let is_grey = totals.keys().all(|&value| !is_colour(value) && value <= 255);
    // A third class with a level of its own would stand out among the greys.
    let has_plateau =
        totals.range(GREYS).any(|(_, &pixels)| 4 * pixels > within(GREYS) && 100 * pixels > within(0..256));
    is_grey
        && totals.len() > 8
        && within(NEARLY_WHITE) > 0
        && within(GREYS) < within(NEARLY_WHITE.start..256)
        && !has_plateau
}

/// Tools that shrink PNG files give each its own palette, which numbers the classes anew.
fn clash_of_palettes(entries: &[Entry], palettes: &BTreeMap<usize, Palette>) -> Option<String> {
    let mut colours = BTreeMap::new();
    for (&index, palette) in palettes {
        for Patch { value, .. } in &entries[index].patches {
            let Some(colour) = palette.get(*value as usize) else { continue };
            let (earlier, other) = *colours.entry(value).or_insert((colour, index));
            if earlier != colour {
                return Some(format!(
                    "{}: its palette index {value} has another colour than in `{}`; indices are the classes, so if \
                    the colours are meant, save the masks as RGB",
                    entries[index].path.display(),
                    entries[other].path.display()
                ));
            }
        }
    }
    None
}

/// Masks of 0 and 255 among masks of 0 and 1 would pass for ones with unlabelled pixels.
fn two_kinds_of_white(entries: &[Entry], found: &[u32]) -> Option<String> {
    let are_apart = found == [0, 1, VOID] && !entries.iter().any(|entry| entry.has(1) && entry.has(VOID));
    let first = entries.iter().find(|entry| are_apart && entry.has(VOID))?;
    Some(format!(
        "{}: it holds 0 and 255 where other masks hold 0 and 1, and 255 is ignored; if both mark the object, \
        save them alike",
        first.path.display()
    ))
}
