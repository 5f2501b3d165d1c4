//! Matrix products.

use tenon_program::ops::{Epilogue, MatMul, MatMulSizes};
use tenon_tensor::Result;

use super::finish::Finish;
use super::gemm::{Gemm, Layout, Matrix, Stack, Traits};
use super::{Choice, Kernel, Site, chosen};
use crate::call::Call;
use crate::workers::Workers;

pub(super) fn choose(site: &mut Site<'_>, op: &MatMul) -> Choice {
    let sizes = op.sizes(&site.inputs()[0].shape, &site.inputs()[1].shape);
    let MatMul { transpose_b, epilogue, .. } = *op;
    let traits =
        Traits { gathers: false, right_is_transposed: transpose_b, is_bare: epilogue == Epilogue::default() };
    let gemm = Gemm::on_weights(site, sizes, traits, transpose_b, |b| {
        Box::new(stack(b, sizes.k, sizes.n, transpose_b))
    })?;
    Finish::offer_in_place(epilogue, site);
    chosen(MatMulKernel { op: op.clone(), sizes, gemm })
}

fn stack(data: &[f32], rows: usize, columns: usize, transposed: bool) -> Stack<'_> {
    let first = if transposed { Matrix::rows(data, rows).transposed() } else { Matrix::rows(data, columns) };
    Stack { first, stride: rows * columns }
}

struct MatMulKernel {
    op: MatMul,
    sizes: MatMulSizes,
    gemm: Gemm,
}

impl Kernel for MatMulKernel {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn run(&self, call: &Call<'_>, workers: &mut Workers<'_>) -> Result<()> {
        let (MatMulSizes { m, k, n, .. }, MatMul { transpose_a, transpose_b, epilogue }) =
            (self.sizes, self.op.clone());
        let (a, b) = (stack(call.input(0), m, k, transpose_a), stack(call.input(1), k, n, transpose_b));
        self.gemm.run(
            (&a, &b),
            (call.output(0), Layout::Stacked),
            Finish::of(epilogue, call, 2),
            call.scratch(),
            workers,
        )
    }
}
