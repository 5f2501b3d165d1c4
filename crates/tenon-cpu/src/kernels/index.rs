//! Gathering, scattering and random numbers.

use bytemuck::Pod;
use tenon_program::ops::{Gather, Random, Reduction, Scatter, resolve_index};
use tenon_tensor::shape::split_at_axis;
use tenon_tensor::{DType, Result};

use super::{Choice, Kernel, Site, TASK_LEN, chosen};
use crate::call::Call;
use crate::workers::Workers;

/// Data of `[_, size, inner]`, indexed along its middle axis.
#[derive(Clone, Copy)]
struct Indexed {
    size: usize,
    inner: usize,
}

impl Indexed {
    fn new(site: &Site<'_>, axis: usize) -> Option<Self> {
        let (_, size, inner) = split_at_axis(&site.inputs()[0].shape, axis);
        site.inputs().iter().all(|ty| !ty.is_empty()).then_some(Self { size, inner })
    }

    fn checked<'a>(&self, call: &Call<'a>) -> Result<&'a [i64]> {
        let indices = call.input::<i64>(1);
        indices.iter().try_for_each(|&index| resolve_index(index, self.size).map(drop)).map(|()| indices)
    }

    /// Where the row for a checked index starts, within its slab.
    #[inline]
    fn row(&self, index: i64) -> usize {
        (if index < 0 { index + self.size as i64 } else { index }) as usize * self.inner
    }
}

pub(super) fn gather(site: &mut Site<'_>, op: &Gather) -> Choice {
    let element = site.outputs()[0].dtype.size();
    Indexed::new(site, op.axis).map_or(Ok(None), |data| chosen(GatherKernel { data, element }))
}

struct GatherKernel {
    data: Indexed,
    element: usize,
}

impl Kernel for GatherKernel {
    fn name(&self) -> &'static str {
        "gather"
    }

    fn run(&self, call: &Call<'_>, workers: &mut Workers<'_>) -> Result<()> {
        if self.element.is_multiple_of(4) {
            self.gather::<u32>(call, workers)
        } else {
            self.gather::<u8>(call, workers)
        }
    }
}

impl GatherKernel {
    fn gather<T: Pod + Send + Sync>(&self, call: &Call<'_>, workers: &mut Workers<'_>) -> Result<()> {
        let layout = Indexed { inner: self.data.inner * self.element / size_of::<T>(), ..self.data };
        let (data, indices, rows) =
            (call.input::<T>(0), layout.checked(call)?, TASK_LEN.div_ceil(layout.inner));
        workers.chunks(call.output::<T>(0), rows * layout.inner, |task, out, _| {
            let (mut slab, mut next) = (task * rows / indices.len(), task * rows % indices.len());
            for out in out.chunks_exact_mut(layout.inner) {
                let from = &data[slab * layout.size * layout.inner + layout.row(indices[next])..];
                if let [one] = out {
                    *one = from[0]
                } else {
                    out.copy_from_slice(&from[..layout.inner])
                }
                (slab, next) = if next + 1 == indices.len() { (slab + 1, 0) } else { (slab, next + 1) };
            }
        });
        Ok(())
    }
}

pub(super) fn scatter(site: &mut Site<'_>, op: &Scatter) -> Choice {
    let is_usual =
        site.outputs()[0].dtype == DType::F32 && matches!(op.reduction, None | Some(Reduction::Sum));
    let Some(data) = Indexed::new(site, op.axis).filter(|_| is_usual) else { return Ok(None) };
    site.may_overwrite.push(0);
    chosen(ScatterKernel { data, adds: op.reduction.is_some() })
}

struct ScatterKernel {
    data: Indexed,
    adds: bool,
}

impl Kernel for ScatterKernel {
    fn name(&self) -> &'static str {
        "scatter"
    }

    fn run(&self, call: &Call<'_>, workers: &mut Workers<'_>) -> Result<()> {
        let (Indexed { size, inner }, indices) = (self.data, self.data.checked(call)?);
        let (out, updates) = (call.output::<f32>(0), call.input::<f32>(2));
        if let Some(data) = call.input_unless_in_place::<f32>(0) {
            workers.chunks(out, TASK_LEN, |task, out, _| {
                out.copy_from_slice(&data[task * TASK_LEN..][..out.len()])
            });
        }
        // One task takes all of a slab's updates, as their order matters.
        let slabs = TASK_LEN.div_ceil(indices.len() * inner);
        workers.chunks(out, slabs * size * inner, |task, out, _| {
            let mut updates = updates[task * slabs * indices.len() * inner..].chunks_exact(inner);
            for slab in out.chunks_exact_mut(size * inner) {
                for (&index, update) in indices.iter().zip(&mut updates) {
                    let pairs = slab[self.data.row(index)..].iter_mut().zip(update);
                    pairs.for_each(|(to, &from)| *to = if self.adds { *to + from } else { from });
                }
            }
        });
        Ok(())
    }
}

pub(super) fn random(op: &Random) -> Choice {
    chosen(RandomKernel(op.clone()))
}

struct RandomKernel(Random);

impl Kernel for RandomKernel {
    fn name(&self) -> &'static str {
        "random"
    }

    fn run(&self, call: &Call<'_>, workers: &mut Workers<'_>) -> Result<()> {
        let generator = self.0.generator(call.input(0));
        workers.chunks(call.output::<f32>(0), TASK_LEN, |task, out, _| {
            let mut generator = generator.skip((task * TASK_LEN) as u64);
            out.fill_with(|| generator.uniform() as f32);
        });
        Ok(())
    }
}
