//! The element-wise work on integers that comes in bulk: casts from and to floats, and sums.

use bytemuck::Pod;
use tenon_program::ops::{Binary, Elementwise};
use tenon_tensor::{DType, Result};

use super::{Choice, Kernel, Site, TASK_LEN, chosen};
use crate::call::Call;
use crate::workers::Workers;

pub(super) fn choose(site: &mut Site<'_>, op: Elementwise) -> Choice {
    use DType::*;
    match (op, site.inputs()[0].dtype) {
        (Elementwise::Cast(F32), U8) => each(|[x]: [u8; 1]| f32::from(x)),
        (Elementwise::Cast(F32), I8) => each(|[x]: [i8; 1]| f32::from(x)),
        (Elementwise::Cast(F32), I32) => each(|[x]: [i32; 1]| x as f32),
        (Elementwise::Cast(U8 | I8), F32) => each(|[x]: [f32; 1]| whole(x) as u8),
        (Elementwise::Cast(I32), F32) => each(|[x]: [f32; 1]| whole(x) as i32),
        (Elementwise::Cast(I64), F32) => each(|[x]: [f32; 1]| whole(x)),
        (Elementwise::Binary(Binary::Add), I32) => each(|[a, b]: [i32; 2]| a.wrapping_add(b)),
        (Elementwise::Binary(Binary::Add), I64) => each(|[a, b]: [i64; 2]| a.wrapping_add(b)),
        _ => Ok(None),
    }
}

/// Rounded toward zero, and wrapped as the reference wraps it.
#[inline]
fn whole(x: f32) -> i64 {
    if x.abs() < i64::MAX as f32 { x as i64 } else { x as i128 as i64 }
}

fn each<From: Pod + Sync, To: Pod + Send, const N: usize>(
    function: impl Fn([From; N]) -> To + Send + Sync + 'static,
) -> Choice {
    chosen(Each(move |call: &Call<'_>, workers: &mut Workers<'_>| {
        let inputs: [&[From]; N] = std::array::from_fn(|index| call.input(index));
        workers.chunks(call.output::<To>(0), TASK_LEN, |task, out, _| {
            let inputs = inputs.map(|input| &input[task * TASK_LEN..][..out.len()]);
            out.iter_mut().enumerate().for_each(|(at, to)| *to = function(inputs.map(|input| input[at])));
        });
    }))
}

struct Each<F>(F);

impl<F: Fn(&Call<'_>, &mut Workers<'_>) + Send + Sync> Kernel for Each<F> {
    fn name(&self) -> &'static str {
        "integer"
    }

    fn run(&self, call: &Call<'_>, workers: &mut Workers<'_>) -> Result<()> {
        self.0(call, workers);
        Ok(())
    }
}
