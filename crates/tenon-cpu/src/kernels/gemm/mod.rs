//! Batches of matrix products, cut into blocks that fit the caches and shared among threads.
//!
//! Matrix products and all three passes of a dense convolution come through here. They differ only in where
//! a block of each operand comes from.

mod pack;
mod split;
mod tile;

use std::ops::Range;

pub(super) use pack::{Matrix, pack, packed_len};
use tenon_program::ops::MatMulSizes;
use tenon_tensor::{Result, Tensor};
pub(super) use tile::{Product, TILE_ROWS};

use self::split::{MAX_ROWS, Packing, Split};
use self::tile::Rows;
use super::Site;
use super::finish::{Addend, Finish};
use super::reduce::sum_parts;
use crate::Isa;
use crate::workers::{Shared, Workers, share, steps};

/// The left operands, `[m, k]` each.
pub(super) trait Left: Sync {
    /// A block of one of them. `scratch` has room for it if the product was planned as [`Traits::gathers`].
    fn block<'s>(
        &'s self,
        isa: Isa,
        batch: usize,
        rows: Range<usize>,
        depth: Range<usize>,
        scratch: &'s mut [f32],
    ) -> Matrix<'s>;
}

/// The right operands, `[k, n]` each.
pub(super) trait Right: Sync {
    /// Packs a block of one of them.
    fn pack(&self, isa: Isa, batch: usize, depth: Range<usize>, columns: Range<usize>, to: &mut [f32]);
}

/// Matrices that lie a fixed distance apart.
#[derive(Clone, Copy)]
pub(super) struct Stack<'a> {
    pub(super) first: Matrix<'a>,
    pub(super) stride: usize,
}

impl Stack<'_> {
    fn at(&self, batch: usize, row: usize, column: usize) -> Matrix<'_> {
        Matrix { data: &self.first.data[batch * self.stride..], ..self.first }.from(row, column)
    }
}

impl Left for Stack<'_> {
    fn block<'s>(
        &'s self,
        _: Isa,
        batch: usize,
        rows: Range<usize>,
        depth: Range<usize>,
        _: &'s mut [f32],
    ) -> Matrix<'s> {
        self.at(batch, rows.start, depth.start)
    }
}

impl Right for Stack<'_> {
    fn pack(&self, isa: Isa, batch: usize, depth: Range<usize>, columns: Range<usize>, to: &mut [f32]) {
        pack(isa, self.at(batch, depth.start, columns.start), 0..depth.len(), depth.len(), columns.len(), to);
    }
}

/// What planning needs to know beside the sizes.
#[derive(Clone, Copy, Default)]
pub(super) struct Traits {
    /// Blocks of the left operand have to be put together.
    pub(super) gathers: bool,
    /// The right operand is contiguous along its depth.
    pub(super) right_is_transposed: bool,
    /// The results fill their tensor and have no epilogue, so they can be summed from partial ones.
    pub(super) is_bare: bool,
}

/// Where the results go. No two of their rows overlap.
#[derive(Clone, Copy)]
pub(super) enum Layout<'a> {
    /// One whole matrix after another.
    Stacked,
    /// Side by side, as the groups of a convolution are. The bias runs along all of them.
    Grouped,
    /// As `Grouped`, but in only some rows: the function lists those for a range, in rising order.
    Scattered(&'a (dyn Fn(Range<usize>, &mut [usize]) + Sync)),
}

/// A planned batch of products.
pub(super) struct Gemm {
    sizes: MatMulSizes,
    split: Split,
    /// The right operands, where they never change.
    fixed: Option<Tensor>,
}

impl Gemm {
    /// Plans products whose right operands are given to each run.
    pub(super) fn new(site: &mut Site<'_>, sizes: MatMulSizes, traits: Traits) -> Self {
        Self { sizes, split: Split::new(site, sizes, traits, false), fixed: None }
    }

    /// Plans products whose right operands `view` finds in input 1, and packs them now if that is fixed.
    /// `form` must tell this view from any other of the same tensor.
    pub(super) fn on_weights(
        site: &mut Site<'_>,
        sizes: MatMulSizes,
        traits: Traits,
        form: impl std::hash::Hash,
        view: impl for<'w> FnOnce(&'w [f32]) -> Box<dyn Right + 'w>,
    ) -> Result<Self> {
        if !site.is_fixed(1) {
            return Ok(Self::new(site, sizes, traits));
        }
        let len = sizes.batch * packed_len(site.isa(), sizes.k, sizes.n);
        let form = ("panels", form, sizes.batch, sizes.k, sizes.n);
        let fixed =
            site.pack(1, form, len, |weights, to, workers| pack_all(sizes, &*view(weights), to, workers))?;
        Ok(Self { sizes, split: Split::new(site, sizes, traits, true), fixed: Some(fixed) })
    }

    pub(super) fn run(
        &self,
        (left, right): (&dyn Left, &dyn Right),
        (out, layout): (&mut [f32], Layout<'_>),
        finish: Finish<'_>,
        scratch: &mut [f32],
        workers: &mut Workers<'_>,
    ) -> Result<()> {
        let (MatMulSizes { batch, k, n, .. }, parts) = (self.sizes, self.split.depth_parts);
        let job = |packed, out| Job { gemm: self, left, right, packed, out, layout, finish };
        match (&self.fixed, self.split.packing) {
            (Some(fixed), _) => job(fixed.as_slice()?, Shared::new(out)).run(workers),
            (None, Packing::Whole) => {
                let packed = &mut scratch[..batch * packed_len(workers.isa, k, n)];
                pack_all(self.sizes, right, packed, workers);
                job(packed, Shared::new(out)).run(workers);
            }
            (None, Packing::InBlocks { .. }) if parts == 1 => job(&[], Shared::new(out)).run(workers),
            (None, Packing::InBlocks { .. }) => {
                let partial = &mut scratch[..parts * out.len()];
                let job =
                    Job { gemm: self, left, right, packed: &[], out: Shared::new(partial), layout, finish };
                job.run(workers);
                sum_parts(partial, out, workers);
            }
        }
        Ok(())
    }
}

fn pack_all(
    MatMulSizes { batch, k, n, .. }: MatMulSizes,
    right: &dyn Right,
    to: &mut [f32],
    workers: &mut Workers<'_>,
) {
    let (isa, to) = (workers.isa, Shared::new(to));
    let (each, panels) = (packed_len(isa, k, n), n.div_ceil(isa.panel()));
    let parts = (each / super::TASK_LEN).clamp(1, panels);
    workers.run(batch * parts, |task, _| {
        let columns = share(n, isa.panel(), parts, task % parts);
        let start = task / parts * each + columns.start * k;
        // SAFETY: each task has whole panels of its own.
        let to = unsafe { to.slice(start..start + packed_len(isa, k, columns.len())) };
        right.pack(isa, task / parts, 0..k, columns, to);
    });
}

/// One run of a [`Gemm`].
struct Job<'a> {
    gemm: &'a Gemm,
    left: &'a dyn Left,
    right: &'a dyn Right,
    /// The right operands, unless they are packed a block at a time.
    packed: &'a [f32],
    /// One result for each part of the depth.
    out: Shared<'a, f32>,
    layout: Layout<'a>,
    finish: Finish<'a>,
}

impl Job<'_> {
    fn run(&self, workers: &mut Workers<'_>) {
        let (isa, MatMulSizes { batch, m, k, n }) = (workers.isa, self.gemm.sizes);
        let Split { row_parts, column_parts, depth_parts, .. } = self.gemm.split;
        workers.run(depth_parts * batch * column_parts * row_parts, |task, scratch| {
            let (rows, task) = (share(m, TILE_ROWS, row_parts, task % row_parts), task / row_parts);
            let (columns, task) =
                (share(n, isa.panel(), column_parts, task % column_parts), task / column_parts);
            let (index, part) = (task % batch, task / batch);
            self.compute(
                isa,
                index,
                [rows, share(k, 1, depth_parts, part), columns],
                part * batch * m * n,
                scratch,
            );
        });
    }

    fn compute(
        &self,
        isa: Isa,
        index: usize,
        [rows, depth, columns]: [Range<usize>; 3],
        base: usize,
        scratch: &mut [f32],
    ) {
        let MatMulSizes { batch, m, k, n } = self.gemm.sizes;
        let mut listed;
        let (first_bias, start, offsets) = match self.layout {
            Layout::Stacked => (0, base + (index * m + rows.start) * n, Rows::Strided(n)),
            Layout::Grouped => (index * n, base + (rows.start * batch + index) * n, Rows::Strided(batch * n)),
            Layout::Scattered(list) => {
                listed = [0; MAX_ROWS];
                list(rows.clone(), &mut listed[..rows.len()]);
                listed[..rows.len()].iter_mut().for_each(|row| *row *= batch * n);
                (index * n, index * n, Rows::Listed(&listed[..rows.len()]))
            }
        };
        let write = |a: Matrix<'_>, b: &[f32], block: &Range<usize>, columns: &Range<usize>| {
            let (is_first, is_last) = (block.start == depth.start, block.end == depth.end);
            let finish = Finish {
                bias: self.finish.bias.filter(|_| is_first).map(|bias| &bias[first_bias + columns.start..]),
                addend: if is_first { self.finish.addend } else { Addend::Output },
                activation: self.finish.activation.filter(|_| is_last),
            };
            let product = Product { a, b, rows: rows.len(), depth: block.len(), columns: columns.len() };
            // SAFETY: tasks differ in their product, rows, columns or part of the depth, and every layout
            // gives each such combination elements of its own.
            unsafe { product.write_shared(isa, self.out, start + columns.start, offsets, finish) }
        };
        let Packing::InBlocks { depth: block_depth, columns: block_columns } = self.gemm.split.packing else {
            let b = &self.packed[index * packed_len(isa, k, n) + columns.start * k..];
            return write(
                self.left.block(isa, index, rows.clone(), depth.clone(), scratch),
                b,
                &depth,
                &columns,
            );
        };
        let (packed, gathered) = scratch.split_at_mut(packed_len(isa, block_depth, block_columns));
        for block in steps(depth.clone(), block_depth) {
            let a = self.left.block(isa, index, rows.clone(), block.clone(), gathered);
            for columns in steps(columns.clone(), block_columns) {
                self.right.pack(isa, index, block.clone(), columns.clone(), packed);
                write(a, packed, &block, &columns);
            }
        }
    }
}
