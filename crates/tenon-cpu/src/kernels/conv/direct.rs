//! Convolution as a matrix product of patches and weights. It takes every geometry.

use std::ops::Range;

use tenon_program::ops::{Epilogue, MatMulSizes};
use tenon_tensor::Result;

use super::pass::{Direction, Geometry, Pass};
use super::patches::{Patches, Transposed};
use crate::Isa;
use crate::call::Call;
use crate::kernels::finish::Finish;
use crate::kernels::gemm::{Gemm, Layout, Matrix, Right, Stack, Traits, pack};
use crate::kernels::{Choice, Kernel, Site, chosen};
use crate::workers::Workers;

pub(super) fn sweep(
    site: &mut Site<'_>,
    geometry: Geometry,
    direction: Direction,
    epilogue: Epilogue,
) -> Choice {
    let (read, written) = geometry.channels(direction);
    let plan = |pass: Pass| {
        let sizes =
            MatMulSizes { batch: geometry.groups, m: pass.pixels(), k: pass.taps() * read, n: written };
        let traits = Traits {
            gathers: !pass.is_pointwise(),
            right_is_transposed: direction == Direction::Backward,
            is_bare: false,
        };
        let form = (
            direction,
            pass.weight_tap([0; 3]),
            pass.tracks.map(|track| (track.sweep.kernel, track.tap_step)),
        );
        let gemm = Gemm::on_weights(site, sizes, traits, form, |data| {
            Box::new(Weights { geometry, direction, pass, data })
        })?;
        Ok((pass, gemm))
    };
    let passes = geometry.passes(direction).into_iter().map(plan).collect::<Result<_>>()?;
    Finish::offer_in_place(epilogue, site);
    chosen(Direct { geometry, direction, epilogue, passes })
}

/// The weights of one pass as a matrix, with a row for each tap and channel that is read.
struct Weights<'a> {
    geometry: Geometry,
    direction: Direction,
    pass: Pass,
    data: &'a [f32],
}

impl Right for Weights<'_> {
    fn pack(&self, isa: Isa, group: usize, depth: Range<usize>, columns: Range<usize>, to: &mut [f32]) {
        let Geometry { groups, inputs, outputs, .. } = self.geometry;
        let ([_, height, width], (read, _)) = (self.pass.sweeps(), self.geometry.channels(self.direction));
        for tap in depth.start / read..depth.end.div_ceil(read) {
            let own = self.pass.weight_tap([
                tap / width.kernel / height.kernel,
                tap / width.kernel % height.kernel,
                tap % width.kernel,
            ]);
            let stored = Matrix::rows(self.data, groups * outputs).from(own * inputs, group * outputs);
            let matrix = if self.direction == Direction::Forward { stored } else { stored.transposed() };
            let rows = depth.start.max(tap * read)..depth.end.min((tap + 1) * read);
            let from = matrix.from(rows.start - tap * read, columns.start);
            pack(isa, from, rows.start - depth.start..rows.end - depth.start, depth.len(), columns.len(), to);
        }
    }
}

struct Direct {
    geometry: Geometry,
    direction: Direction,
    epilogue: Epilogue,
    passes: Vec<(Pass, Gemm)>,
}

impl Kernel for Direct {
    fn name(&self) -> &'static str {
        if self.direction == Direction::Forward { "conv" } else { "conv data gradient" }
    }

    fn run(&self, call: &Call<'_>, workers: &mut Workers<'_>) -> Result<()> {
        let (Self { geometry, direction, .. }, out, scratch) = (self, call.output(0), call.scratch());
        for (pass, gemm) in &self.passes {
            let patches = Patches {
                pass,
                data: call.input(0),
                groups: geometry.groups,
                channels: geometry.channels(*direction).0,
            };
            let weights =
                Weights { geometry: *geometry, direction: *direction, pass: *pass, data: call.input(1) };
            let list = |pixels: Range<usize>, rows: &mut [usize]| {
                let targets =
                    pass.stretches(pixels).flat_map(|(line, xs)| xs.map(move |x| pass.target(line, x)));
                rows.iter_mut().zip(targets).for_each(|(row, target)| *row = target);
            };
            let layout = if pass.is_dense() { Layout::Grouped } else { Layout::Scattered(&list) };
            gemm.run(
                (&patches, &weights),
                (out, layout),
                Finish::of(self.epilogue, call, 2),
                scratch,
                workers,
            )?;
        }
        Ok(())
    }
}

pub(super) fn weight_gradient(site: &mut Site<'_>, geometry: Geometry) -> Choice {
    let pass = geometry.forward();
    let sizes = MatMulSizes {
        batch: geometry.groups,
        m: pass.taps() * geometry.inputs,
        k: pass.pixels(),
        n: geometry.outputs,
    };
    let traits = Traits { gathers: !pass.is_pointwise(), right_is_transposed: false, is_bare: true };
    chosen(WeightGradient { geometry, gemm: Gemm::new(site, sizes, traits) })
}

struct WeightGradient {
    geometry: Geometry,
    gemm: Gemm,
}

impl Kernel for WeightGradient {
    fn name(&self) -> &'static str {
        "conv weight gradient"
    }

    fn run(&self, call: &Call<'_>, workers: &mut Workers<'_>) -> Result<()> {
        let (Geometry { groups, inputs, outputs, .. }, pass) = (self.geometry, self.geometry.forward());
        let patches = Transposed(Patches { pass: &pass, data: call.input(0), groups, channels: inputs });
        let dy = Stack { first: Matrix::rows(call.input(1), groups * outputs), stride: outputs };
        self.gemm.run(
            (&patches, &dy),
            (call.output(0), Layout::Grouped),
            Finish::default(),
            call.scratch(),
            workers,
        )
    }
}
