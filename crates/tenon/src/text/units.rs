//! Numbers as people read them.

use std::time::Duration;

/// As in `44.6 MB`, where a megabyte is a million bytes.
pub fn bytes(bytes: usize) -> String {
    scaled(bytes as f64, "B")
}

/// As in `3.64 GFLOP`.
pub fn flops(flops: f64) -> String {
    scaled(flops, "FLOP")
}

/// As in `11,689,512`.
pub fn count(count: usize) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", self::count(count / 1000), count % 1000),
    }
}

/// As in `1 layer` or `1,024 layers`.
pub fn counted(number: usize, noun: &str) -> String {
    let ending = if noun.ends_with('s') { "es" } else { "s" };
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { ending })
}

/// As in `12.3 ms` or `2 min 05 s`.
pub fn duration(time: Duration) -> String {
    let (seconds, whole) = (time.as_secs_f64(), time.as_secs());
    match seconds {
        ..1e-3 => format!("{} µs", three_digits(seconds * 1e6)),
        ..1.0 => format!("{} ms", three_digits(seconds * 1e3)),
        ..60.0 => format!("{} s", three_digits(seconds)),
        ..3600.0 => format!("{} min {:02} s", whole / 60, whole % 60),
        _ => format!("{} h {:02} min", whole / 3600, whole / 60 % 60),
    }
}

/// A fraction, as in `72.4%`.
pub fn percent(fraction: f64) -> String {
    format!("{:.1}%", fraction * 100.0)
}

/// A loss or an error, with at least three digits that count.
pub fn figure(number: f64) -> String {
    if number == 0.0 || (0.01..1e5).contains(&number.abs()) {
        format!("{number:.4}")
    } else {
        format!("{number:.2e}")
    }
}

/// As in `1.23`, `12.3` or `123`.
pub fn three_digits(number: f64) -> String {
    let decimals = usize::from(number < 9.995) + usize::from(number < 99.95);
    format!("{number:.decimals$}")
}

fn scaled(mut number: f64, unit: &str) -> String {
    let mut shown = format!("{number:.0} {unit}");
    for prefix in ["k", "M", "G", "T", "P"] {
        if number >= 999.5 {
            number /= 1000.0;
            shown = format!("{} {prefix}{unit}", three_digits(number));
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_round_into_the_next_unit() {
        let cases = [
            (bytes(999), "999 B"),
            (bytes(999_600), "1.00 MB"),
            (bytes(553_400_000), "553 MB"),
            (flops(3.64e9), "3.64 GFLOP"),
            (count(11_009_012), "11,009,012"),
            (counted(2, "class"), "2 classes"),
            (duration(Duration::from_micros(12_340)), "12.3 ms"),
            (duration(Duration::from_secs(125)), "2 min 05 s"),
        ];
        for (shown, expected) in cases {
            assert_eq!(shown, expected);
        }
    }
}
