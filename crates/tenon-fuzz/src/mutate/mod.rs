//! Small changes to inputs. The more one knows of a format, the further past its first checks it gets.

mod graph;
mod tensor;

pub(crate) use graph::model;
use tenon_tensor::Rng;

/// Sizes are small or absurd. Those between would be honest work that takes long.
const SMALL: [i64; 16] = [-3, -2, -1, -1, 0, 0, 0, 1, 1, 2, 3, 4, 5, 8, 17, 33];
const ABSURD: [i64; 10] =
    [i32::MAX as i64, 1 << 31, 1 << 32, 1 << 36, 1 << 40, 1 << 62, i64::MAX, -(1 << 31), -i64::MAX, i64::MIN];
const FLOATS: [f32; 12] =
    [0.0, -0.0, 1.0, -1.0, 0.5, 2.5, 1e-40, 1e-10, 1e10, f32::MAX, f32::INFINITY, f32::NAN];

pub(crate) fn pick<'a, T>(items: &'a [T], rng: &mut Rng) -> Option<&'a T> {
    items.get(rng.below(items.len()))
}

fn pick_mut<'a, T>(items: &'a mut [T], rng: &mut Rng) -> Option<&'a mut T> {
    items.get_mut(rng.below(items.len()))
}

/// An integer in place of `old`.
fn integer(old: i64, rng: &mut Rng) -> i64 {
    match rng.below(8) {
        0 => old.wrapping_add(1),
        1 => old.wrapping_sub(1),
        2 | 3 => ABSURD[rng.below(ABSURD.len())],
        _ => SMALL[rng.below(SMALL.len())],
    }
}

fn float(rng: &mut Rng) -> f32 {
    FLOATS[rng.below(FLOATS.len())] * [1.0, 1.0, -1.0][rng.below(3)]
}

/// Drops, repeats, swaps or replaces items.
pub(crate) fn list<T: Clone>(
    items: &mut Vec<T>,
    rng: &mut Rng,
    mut other: impl FnMut(Option<&T>, &mut Rng) -> T,
) {
    let (at, second) = (rng.below(items.len()), rng.below(items.len()));
    match rng.below(12) {
        _ if items.is_empty() => items.push(other(None, rng)),
        0 => drop(items.remove(at)),
        1 => items.truncate(at),
        2 => items.insert(at, items[second].clone()),
        3 => items.swap(at, second),
        4 => items.push(other(None, rng)),
        5 => {
            let all = other(items.get(at), rng);
            items.fill(all);
        }
        _ => items[at] = other(items.get(at), rng),
    }
}

/// For binary formats, whose headers come first.
pub(crate) fn bytes(input: &[u8], donor: &[u8], rng: &mut Rng) -> Vec<u8> {
    let (mut out, reach) = (input.to_vec(), [input.len(), input.len().min(128)][rng.below(2)]);
    let at = rng.below(reach);
    let end = input.len().min(at + 1 + rng.below(16));
    let mut overwrite =
        |at: usize, new: &[u8]| out[at..].iter_mut().zip(new).for_each(|(to, from)| *to = *from);
    match rng.below(10) {
        0 | 1 => overwrite(at, &[rng.bits() as u8]),
        2 | 3 => overwrite(at, &[integer(input.get(at).map_or(0, |&old| old.into()), rng) as u8]),
        4 => overwrite(at & !3, &integer(0, rng).to_le_bytes()[..4 << rng.below(2)]),
        5 => overwrite(at & !3, &(integer(0, rng) as u32).to_be_bytes()),
        6 => {
            overwrite(at, &donor[rng.below(donor.len())..].iter().copied().take(end - at).collect::<Vec<_>>())
        }
        7 => drop(out.drain(at..end)),
        8 => drop(out.splice(at..at, input[at..end].iter().copied())),
        _ => out.truncate(at),
    }
    out
}

fn words(text: &[u8]) -> Vec<&[u8]> {
    let is_in_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    text.chunk_by(|one, next| is_in_word(one) && is_in_word(next)).collect()
}

/// For text: changes a number, a word or a line.
pub(crate) fn text(input: &[u8], donor: &[u8], rng: &mut Rng) -> Vec<u8> {
    let lines = |text| <[u8]>::split_inclusive(text, |&byte| byte == b'\n').collect::<Vec<_>>();
    let (mut own, kind) = (words(input), rng.below(10));
    let is_chosen =
        |word: &[u8]| if kind < 5 { word[0].is_ascii_digit() } else { word[0].is_ascii_alphabetic() };
    let places: Vec<_> = (0..own.len()).filter(|&at| is_chosen(own[at])).collect();
    match (kind, pick(&places, rng)) {
        (0..5, Some(&at)) => {
            let old = String::from_utf8_lossy(own[at]).parse().unwrap_or(0);
            let number = match rng.below(8) {
                0 => float(rng).to_string(),
                // The largest that an INI file may give.
                1 => (1 << 17).to_string(),
                _ => integer(old, rng).to_string(),
            };
            [&own[..at].concat(), number.as_bytes(), &own[at + 1..].concat()].concat()
        }
        (5..8, Some(&at)) => {
            let others: Vec<_> = words(donor).into_iter().filter(|word| is_chosen(word)).collect();
            own[at] = pick(&others, rng).copied().unwrap_or_default();
            own.concat()
        }
        (8, _) => {
            let (mut own, others) = (lines(input), lines(donor));
            list(&mut own, rng, |_, rng| pick(&others, rng).copied().unwrap_or_default());
            own.concat()
        }
        _ => bytes(input, donor, rng),
    }
}
