//! Packs blocks with known lifetimes into as little memory as possible.

use std::collections::{BTreeMap, BTreeSet};

use super::ALIGNMENT;

/// Beyond this many blocks, the quadratic method would take longer than the memory is worth.
const MAX_FOR_LARGEST_FIRST: usize = 3000;

/// Memory that is in use from instruction `first` to `last`, inclusive.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub(super) size: usize,
    pub(super) first: usize,
    pub(super) last: usize,
}

/// The offset of each block and the total size, or `None` if that overflows.
pub(super) fn pack(blocks: &[Block]) -> Option<(Vec<usize>, usize)> {
    let aligned =
        |block: &Block| Some(Block { size: block.size.checked_next_multiple_of(ALIGNMENT)?, ..*block });
    let blocks = blocks.iter().map(aligned).collect::<Option<Vec<_>>>()?;
    blocks.iter().try_fold(0usize, |sum, block| sum.checked_add(block.size))?;
    let order: Vec<_> = (0..blocks.len()).filter(|&index| blocks[index].size > 0).collect();
    let method = if order.len() <= MAX_FOR_LARGEST_FIRST { largest_first } else { in_order_of_time };
    let offsets = method(&blocks, order);
    let total = blocks.iter().zip(&offsets).map(|(block, offset)| offset + block.size).max();
    Some((offsets, total.unwrap_or(0)))
}

/// Each block, largest first, takes the lowest gap among those that are alive with it.
fn largest_first(blocks: &[Block], mut order: Vec<usize>) -> Vec<usize> {
    order.sort_by_key(|&index| std::cmp::Reverse(blocks[index].size));
    let mut offsets = vec![0; blocks.len()];
    let mut placed: Vec<(usize, Block)> = Vec::new();
    for index in order {
        let (block, mut offset) = (blocks[index], 0);
        for (start, other) in
            placed.iter().filter(|(_, other)| other.first <= block.last && block.first <= other.last)
        {
            if offset + block.size <= *start {
                break;
            }
            offset = offset.max(start + other.size);
        }
        placed.insert(placed.partition_point(|&(start, _)| start < offset), (offset, block));
        offsets[index] = offset;
    }
    offsets
}

/// An allocator's way: best fit at the time that each block is born.
fn in_order_of_time(blocks: &[Block], order: Vec<usize>) -> Vec<usize> {
    let mut offsets = vec![0; blocks.len()];
    let (mut gaps, mut alive) = (Gaps::default(), BTreeSet::<(usize, usize)>::new());
    gaps.free(0, usize::MAX);
    for index in order {
        while let Some(&(last, dead)) = alive.first()
            && last < blocks[index].first
        {
            alive.pop_first();
            gaps.free(offsets[dead], blocks[dead].size);
        }
        offsets[index] = gaps.take(blocks[index].size);
        alive.insert((blocks[index].last, index));
    }
    offsets
}

/// Free memory, found by offset or by size.
#[derive(Default)]
struct Gaps {
    by_offset: BTreeMap<usize, usize>,
    by_size: BTreeSet<(usize, usize)>,
}

impl Gaps {
    fn remove(&mut self, offset: usize) -> usize {
        let size = self.by_offset.remove(&offset).unwrap_or(0);
        self.by_size.remove(&(size, offset));
        size
    }

    fn free(&mut self, mut offset: usize, mut size: usize) {
        size += self.remove(offset + size);
        if let Some((&before, &before_size)) = self.by_offset.range(..offset).next_back()
            && before + before_size == offset
        {
            (offset, size) = (before, size + self.remove(before));
        }
        self.by_offset.insert(offset, size);
        self.by_size.insert((size, offset));
    }

    fn take(&mut self, size: usize) -> usize {
        let offset = self.by_size.range((size, 0)..).next().map_or(0, |&(_, offset)| offset);
        let spare = self.remove(offset).saturating_sub(size);
        if spare > 0 {
            self.free(offset + size, spare);
        }
        offset
    }
}
