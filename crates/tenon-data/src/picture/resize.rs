//! Antialiased bilinear resizing, within one level of Pillow's.

use std::ops::Range;

use super::Picture;

/// The fractional bits of a weight.
const PRECISION: u32 = 22;
const HALF: u32 = 1 << (PRECISION - 1);

/// The source pixels that make one resized pixel, along one axis.
struct Taps {
    first: usize,
    weights: Vec<u32>,
}

/// A triangle one source pixel wide each way, or one resized pixel if that is wider.
fn taps(from: usize, to: usize, window: Range<usize>) -> Vec<Taps> {
    let scale = from as f64 / to as f64;
    let reach = scale.max(1.0);
    let at = |position: usize| {
        let centre = (position as f64 + 0.5) * scale;
        let (first, end) = ((centre - reach + 0.5) as usize, ((centre + reach + 0.5) as usize).min(from));
        let heights = (first..end).map(|pixel| (1.0 - (pixel as f64 + 0.5 - centre).abs() / reach).max(0.0));
        let unit = f64::from(1 << PRECISION) / heights.clone().sum::<f64>();
        Taps { first, weights: heights.map(|height| (height * unit + 0.5) as u32).collect() }
    };
    window.map(at).collect()
}

fn to_level(sum: u32) -> u8 {
    (sum >> PRECISION).min(255) as u8
}

/// The given rows and columns of `picture` at the given height and width. The rest is never computed.
pub(super) fn resize(
    picture: &Picture,
    size: (usize, usize),
    rows: Range<usize>,
    columns: Range<usize>,
) -> Picture {
    let (down, across) = (taps(picture.height, size.0, rows), taps(picture.width, size.1, columns));
    let first = down.first().map_or(0, |taps| taps.first);
    let end = down.last().map_or(0, |taps| taps.first + taps.weights.len());

    let mut narrow = Picture::black(end - first, across.len(), picture.channels);
    let resize_row = if picture.channels == 1 { resize_row::<1> } else { resize_row::<3> };
    narrow.rows_mut().zip(first..).for_each(|(out, y)| resize_row(picture.row(y), &across, out));

    let mut resized = Picture::black(down.len(), across.len(), picture.channels);
    let mut sums = vec![0; across.len() * picture.channels];
    for (out, taps) in resized.rows_mut().zip(&down) {
        sums.fill(HALF);
        for (y, &weight) in (taps.first - first..).zip(&taps.weights) {
            sums.iter_mut().zip(narrow.row(y)).for_each(|(sum, &level)| *sum += weight * u32::from(level));
        }
        out.iter_mut().zip(&sums).for_each(|(level, &sum)| *level = to_level(sum));
    }
    resized
}

fn resize_row<const CHANNELS: usize>(row: &[u8], across: &[Taps], out: &mut [u8]) {
    let pixels = row.as_chunks::<CHANNELS>().0;
    for (out, taps) in out.as_chunks_mut::<CHANNELS>().0.iter_mut().zip(across) {
        let mut sums = [HALF; CHANNELS];
        for (pixel, &weight) in pixels[taps.first..].iter().zip(&taps.weights) {
            for channel in 0..CHANNELS {
                sums[channel] += weight * u32::from(pixel[channel]);
            }
        }
        *out = sums.map(to_level);
    }
}

/// The source pixel under the centre of each resized one, along one axis.
pub(crate) fn nearest_sources(from: usize, to: usize, window: Range<usize>) -> Vec<usize> {
    window.map(|position| ((2 * position as u128 + 1) * from as u128 / (2 * to as u128)) as usize).collect()
}

/// As [`resize`], for one channel whose values must not be blended.
pub(super) fn nearest(
    picture: &Picture,
    size: (usize, usize),
    rows: Range<usize>,
    columns: Range<usize>,
) -> Picture {
    let (rows, columns) =
        (nearest_sources(picture.height, size.0, rows), nearest_sources(picture.width, size.1, columns));
    let pixels = rows.iter().flat_map(|&y| columns.iter().map(move |&x| picture.row(y)[x])).collect();
    Picture { height: rows.len(), width: columns.len(), channels: 1, pixels }
}
