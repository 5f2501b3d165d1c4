//! Hands libFuzzer the target that `TENON_FUZZ` names. One program serves them all, so it is linked once.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_crossover, fuzz_mutator, fuzz_target, fuzzer_mutate};
use tenon_fuzz::{Rng, Target, Verdict};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    Target::named(&std::env::var("TENON_FUZZ").unwrap_or_default()).expect("TENON_FUZZ names a target")
});

fuzz_target!(|input: &[u8]| {
    if let Verdict::Fault(fault) = TARGET.judge(input) {
        panic!("{fault}");
    }
});

// libFuzzer's own changes know what the code compares with, and the target's know the format.
fuzz_mutator!(|data: &mut [u8], size: usize, most: usize, seed: u32| {
    match seed % 4 {
        0 => fuzzer_mutate(data, size, most),
        _ => mutate(&Vec::from(&data[..size]), None, &mut data[..most], seed),
    }
});

fuzz_crossover!(|input: &[u8], donor: &[u8], out: &mut [u8], seed: u32| {
    mutate(input, Some(donor), out, seed)
});

fn mutate(input: &[u8], donor: Option<&[u8]>, out: &mut [u8], seed: u32) -> usize {
    let changed = (TARGET.mutate)(input, donor.unwrap_or(input), &mut Rng::new(&[seed.into()]));
    out.iter_mut().zip(changed).map(|(to, from)| *to = from).count()
}
