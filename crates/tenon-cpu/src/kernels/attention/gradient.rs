//! The gradients of attention. A task has all queries that read one head of the keys, so sums need no lock.

use tenon_program::ops::{Attention, AttentionSizes};
use tenon_tensor::Result;

use super::{Head, Packed, Plan, Scores, carve, room};
use crate::Isa;
use crate::call::Call;
use crate::kernels::finish::{Addend, Finish};
use crate::kernels::gemm::{Matrix, packed_len};
use crate::kernels::{Choice, Kernel, Site, chosen};
use crate::workers::{Shared, Workers, steps};

pub(in crate::kernels) fn gradient(site: &mut Site<'_>, op: Attention) -> Choice {
    // A block's queries are the depth of two products, so it is larger than on the way forward.
    let (plan, isa) = (Plan::new(op, &site.inputs()[1..], 12), site.isa());
    let AttentionSizes { keys, width, value_width, .. } = plan.sizes;
    let packed =
        [[width, keys], [value_width, keys], [keys, width], [plan.block, width], [plan.block, value_width]];
    let kernel = Gradient(plan);
    site.thread_scratch =
        room(&packed.map(|[depth, columns]| packed_len(isa, depth, columns))) + room(&kernel.buffers());
    chosen(kernel)
}

struct Gradient(Plan);

/// The tensors of one call.
#[derive(Clone, Copy)]
struct Operands<'a> {
    /// `dy`, `q`, `k` and `v`.
    inputs: [&'a [f32]; 4],
    mask: Option<&'a [f32]>,
    outputs: [Shared<'a, f32>; 3],
}

impl Kernel for Gradient {
    fn name(&self) -> &'static str {
        "attention gradient"
    }

    fn run(&self, call: &Call<'_>, workers: &mut Workers<'_>) -> Result<()> {
        let (AttentionSizes { batch, key_heads, .. }, isa) = (self.0.sizes, workers.isa);
        let operands = Operands {
            inputs: [0, 1, 2, 3].map(|input| call.input(input)),
            mask: self.0.mask_strides.is_some().then(|| call.input(4)),
            outputs: [0, 1, 2].map(|output| Shared::new(call.output(output))),
        };
        workers.run(batch * key_heads, |task, scratch| {
            // SAFETY: each task is another sample or head.
            unsafe { self.pass_back(isa, operands, (task / key_heads, task % key_heads), scratch) }
        });
        Ok(())
    }
}

impl Gradient {
    /// The lengths of a block's weights, their gradient, its notes and its `dq`, and of a head's `dk` and `dv`.
    fn buffers(&self) -> [usize; 6] {
        let Plan { block, stride, sizes: AttentionSizes { keys, width, value_width, .. }, .. } = self.0;
        [block * stride, block * stride, 3 * block, block * width, keys * width, keys * value_width]
    }

    /// # Safety
    /// Nothing else may use the outputs' rows for this sample and head of the keys.
    unsafe fn pass_back(
        &self,
        isa: Isa,
        operands: Operands<'_>,
        (sample, key_head): (usize, usize),
        mut scratch: &mut [f32],
    ) {
        let (plan, Operands { inputs: [dy, q, k, v], mask, outputs }) = (&self.0, operands);
        let AttentionSizes { queries, keys, heads, key_heads, width, value_width, .. } = plan.sizes;
        let (k_rows, v_rows) =
            (plan.by_key(sample, key_head, width), plan.by_key(sample, key_head, value_width));
        let k_across = Packed::new(isa, k_rows.of(k).transposed(), [width, keys], &mut scratch);
        let v_across = Packed::new(isa, v_rows.of(v).transposed(), [value_width, keys], &mut scratch);
        let k_down = Packed::new(isa, k_rows.of(k), [keys, width], &mut scratch);
        let [weights, dscores, notes, dq, dk, dv] = self.buffers().map(|len| carve(&mut scratch, len));
        let put = |output: usize, head: Head, tokens: std::ops::Range<usize>, rows: &[f32]| {
            for (token, row) in tokens.zip(rows.chunks(head.width)) {
                // SAFETY: the caller has these rows alone.
                unsafe { outputs[output].slice(head.row(token)) }.copy_from_slice(row);
            }
        };
        let (fresh, onto) = (Finish::default(), Finish { addend: Addend::Output, ..Finish::default() });
        dk.fill(0.0);
        dv.fill(0.0);
        for head in key_head * (heads / key_heads)..(key_head + 1) * (heads / key_heads) {
            let (q_rows, y_rows) =
                (plan.by_query(sample, head, width), plan.by_query(sample, head, value_width));
            for block in steps(0..queries, plan.block) {
                let (rows, mask) = (block.len(), plan.mask(mask, sample, head, block.start));
                let (q, dy) = (q_rows.of(q).from(block.start, 0), y_rows.of(dy).from(block.start, 0));
                let seen = plan.visible_keys(isa, mask, rows);
                k_across.multiply(q, [rows, width, seen], (weights, plan.stride), fresh);
                v_across.multiply(dy, [rows, value_width, seen], (dscores, plan.stride), fresh);
                Scores { plan, rows, seen, mask }.pass_back(isa, [weights, dscores], notes);

                let [weights, dscores] = [&*weights, &*dscores].map(|data| Matrix::rows(data, plan.stride));
                k_down.multiply(dscores, [rows, seen, width], (dq, width), fresh);
                put(0, q_rows, block, dq);
                let spare = &mut &mut *scratch;
                let (q, dy) = (
                    Packed::new(isa, q, [rows, width], spare),
                    Packed::new(isa, dy, [rows, value_width], spare),
                );
                q.multiply(dscores.transposed(), [seen, rows, width], (dk, width), onto);
                dy.multiply(weights.transposed(), [seen, rows, value_width], (dv, value_width), onto);
            }
        }
        put(1, k_rows, 0..keys, dk);
        put(2, v_rows, 0..keys, dv);
    }
}
