//! The optimisers, each in one pass over its variables.

use tenon_program::ops::Update;
use tenon_tensor::{DType, Result};

use super::{Choice, Kernel, Site, TASK_LEN, chosen};
use crate::call::Call;
use crate::simd::{Vector, dispatch, stretches};
use crate::workers::{Shared, Workers};

pub(super) fn choose(site: &mut Site<'_>, rule: Update) -> Choice {
    if site.outputs()[0].dtype == DType::F32 { chosen(UpdateKernel(rule)) } else { Ok(None) }
}

struct UpdateKernel(Update);

impl Kernel for UpdateKernel {
    fn name(&self) -> &'static str {
        "update"
    }

    fn run(&self, call: &Call<'_>, workers: &mut Workers<'_>) -> Result<()> {
        let (isa, count) = (workers.isa, self.0.variables());
        let (gradient, settings) = (call.input::<f32>(count), call.input::<f64>(count + 1));
        let variables =
            [0, 1, 2].map(|index| (index < count).then(|| Shared::new(call.output::<f32>(index))));
        workers.run(gradient.len().div_ceil(TASK_LEN), |task, _| {
            let range = task * TASK_LEN..gradient.len().min((task + 1) * TASK_LEN);
            // SAFETY: the tasks' ranges don't overlap.
            let variables = variables
                .map(|shared| shared.map_or(&mut [][..], |shared| unsafe { shared.slice(range.clone()) }));
            dispatch!(isa, update(self.0, variables, &gradient[range], settings));
        });
        Ok(())
    }
}

/// A running average that decays toward zero would end among the subnormals, which can be very slow.
#[inline(always)]
fn flushed<V: Vector>(value: V) -> V {
    V::select(value.abs().less(V::splat(1e-32)), V::zero(), value)
}

#[inline(always)]
fn update<V: Vector>(
    rule: Update,
    [weights, first, second]: [&mut [f32]; 3],
    gradient: &[f32],
    settings: &[f64],
) {
    let (mut values, mut complements) = ([V::zero(); 7], [V::zero(); 7]);
    for (index, &setting) in settings.iter().enumerate() {
        (values[index], complements[index]) = (V::splat(setting as f32), V::splat((1.0 - setting) as f32));
    }
    for at in stretches::<V>(gradient.len()) {
        let (g, weight) = (V::load(&gradient[at.clone()]), V::load(&weights[at.clone()]));
        let updated = match (rule, values) {
            (Update::Blend, [_, take, ..]) if settings[0] == 0.0 => take * g,
            (Update::Blend, [keep, take, ..]) => keep.mul_add(weight, take * g),
            (Update::Momentum, [rate, decay, momentum, take_gradient, take_velocity, ..]) => {
                let g = decay.mul_add(weight, g);
                let velocity = flushed(momentum.mul_add(V::load(&first[at.clone()]), g));
                velocity.store(&mut first[at.clone()]);
                weight - rate * take_gradient.mul_add(g, take_velocity * velocity)
            }
            (Update::Adam, [rate, decay, beta1, beta2, epsilon, square_scale, keep]) => {
                let g = decay.mul_add(weight, g);
                let mean = flushed(beta1.mul_add(V::load(&first[at.clone()]), complements[2] * g));
                let square = flushed(beta2.mul_add(V::load(&second[at.clone()]), complements[3] * g * g));
                mean.store(&mut first[at.clone()]);
                square.store(&mut second[at.clone()]);
                keep * weight - rate * mean / ((square * square_scale).sqrt() + epsilon)
            }
        };
        updated.store(&mut weights[at]);
    }
}
