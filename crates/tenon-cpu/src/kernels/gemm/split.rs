//! Decides how a batch of products is cut into tasks and blocks.

use tenon_program::ops::MatMulSizes;

use super::{TILE_ROWS, Traits, packed_len};
use crate::isa::l2_floats;
use crate::kernels::Site;

/// No task has more rows.
pub(super) const MAX_ROWS: usize = 64 * TILE_ROWS;

/// Enough rows to hide the streaming of the right operand from memory behind arithmetic.
const STREAMING_ROWS: usize = 16 * TILE_ROWS;

/// Fewer multiplications than this are not worth handing to another thread.
const LEAST_TASK: usize = 1 << 17;

/// When the right operands are packed.
#[derive(Clone, Copy)]
pub(super) enum Packing {
    /// All at once, before the tasks start.
    Whole,
    /// By each task, into its own cache, in blocks of this size.
    InBlocks { depth: usize, columns: usize },
}

#[derive(Clone, Copy)]
pub(super) struct Split {
    pub(super) row_parts: usize,
    pub(super) column_parts: usize,
    pub(super) depth_parts: usize,
    pub(super) packing: Packing,
}

impl Split {
    /// Also asks `site` for the working memory that the split needs.
    pub(super) fn new(site: &mut Site<'_>, sizes: MatMulSizes, traits: Traits, is_packed: bool) -> Self {
        let (MatMulSizes { batch, m, k, n }, isa, cache) = (sizes, site.isa(), l2_floats());
        // Packing everything first costs a trip through memory, which only many rows repay.
        let packing = match () {
            _ if is_packed || k == 0 || (m > MAX_ROWS && k <= 2 * m) => Packing::Whole,
            _ if traits.right_is_transposed && m < STREAMING_ROWS => {
                Packing::InBlocks { depth: k.min(1024), columns: 64 }
            }
            _ => Packing::InBlocks { depth: k.min(128), columns: 256 },
        };
        let (most_rows, most_columns) = match packing {
            // With little depth, the stores are the work, and they stream best from few rows at a time.
            Packing::Whole => (k.clamp(4 * TILE_ROWS, STREAMING_ROWS).min(cache / k.max(1)), n),
            Packing::InBlocks { .. } => (MAX_ROWS, cache / 3 / m.min(MAX_ROWS)),
        };
        let (tiles, panels) = (m.div_ceil(TILE_ROWS), n.div_ceil(isa.panel()));
        let row_parts = tiles.div_ceil((most_rows / TILE_ROWS).max(1));
        let mut split =
            Self { row_parts, column_parts: n.div_ceil(most_columns).min(panels), depth_parts: 1, packing };
        let threads = site.threads().min((batch * m * n).saturating_mul(k.max(8)) / LEAST_TASK);
        split.spread(sizes, traits, threads, [tiles, panels]);

        let rows = tiles.div_ceil(split.row_parts) * TILE_ROWS;
        let gathered = |depth: usize| if traits.gathers { rows * depth } else { 0 };
        let (shared, each) = match packing {
            Packing::Whole => (if is_packed { 0 } else { batch * packed_len(isa, k, n) }, gathered(k)),
            Packing::InBlocks { depth, columns } => {
                let partial = if split.depth_parts > 1 { split.depth_parts * batch * m * n } else { 0 };
                (partial, packed_len(isa, depth, columns) + gathered(depth))
            }
        };
        (site.scratch, site.thread_scratch) = (site.scratch.max(shared), site.thread_scratch.max(each));
        split
    }

    /// Cuts further, until the threads have equal work or so many tasks that it hardly matters.
    fn spread(
        &mut self,
        MatMulSizes { batch, m, k, n }: MatMulSizes,
        traits: Traits,
        threads: usize,
        [tiles, panels]: [usize; 2],
    ) {
        let in_blocks = matches!(self.packing, Packing::InBlocks { .. });
        // Partial results must stay small beside the operands.
        let most_depth_parts =
            if traits.is_bare && in_blocks { (k / (8 * m.min(n))).min(k / 128) } else { 1 };
        loop {
            let tasks = batch * self.row_parts * self.column_parts * self.depth_parts;
            let efficiency =
                |parts: usize, units: usize| units as f64 / (units.div_ceil(parts) * parts) as f64;
            let evenness = efficiency(self.row_parts, tiles) * efficiency(self.column_parts, panels);
            if threads <= 1 || tasks >= 8 * threads || efficiency(threads, tasks) * evenness > 0.93 {
                return;
            }
            // Each cut repeats the reading of one operand, so cut across the larger one.
            let is_wide = n / self.column_parts > m / self.row_parts || in_blocks;
            let columns_divide =
                (self.column_parts + 1..=panels).find(|&parts| efficiency(parts, panels) > 0.85);
            match columns_divide {
                _ if self.depth_parts < most_depth_parts => self.depth_parts += 1,
                Some(parts) if is_wide || self.row_parts == tiles => self.column_parts = parts,
                _ if self.row_parts < tiles => self.row_parts += 1,
                _ => return,
            }
        }
    }
}
