//! How a kernel spreads its work over threads.
//!
//! A kernel cuts its work into tasks by its shapes and the thread count alone, so results repeat bit for
//! bit whichever thread takes which task.

use std::marker::PhantomData;
use std::ops::Range;

use crate::Isa;
use crate::pool::Pool;

/// The threads of one run, each with working memory of its own.
pub(crate) struct Workers<'a> {
    pub(crate) isa: Isa,
    pool: &'a Pool,
    /// An equal part for each thread.
    scratch: &'a mut [f32],
}

impl<'a> Workers<'a> {
    pub(crate) fn new(isa: Isa, pool: &'a Pool, scratch: &'a mut [f32]) -> Self {
        Self { isa, pool, scratch }
    }

    /// Calls `work(task, the thread's scratch)` for each task.
    pub(crate) fn run(&mut self, tasks: usize, work: impl Fn(usize, &mut [f32]) + Sync) {
        let (each, scratch) = (self.scratch.len() / self.pool.threads(), Shared::new(self.scratch));
        self.pool.run(tasks, &|task, thread| {
            // SAFETY: the pool never runs two tasks with one thread number at once.
            work(task, unsafe { scratch.slice(thread * each..(thread + 1) * each) });
        });
    }

    /// Calls `work(task, its part of out, the thread's scratch)` for each part of `len` elements.
    pub(crate) fn chunks<T: Send>(
        &mut self,
        out: &mut [T],
        len: usize,
        work: impl Fn(usize, &mut [T], &mut [f32]) + Sync,
    ) {
        let (total, len, out) = (out.len(), len.max(1), Shared::new(out));
        self.run(total.div_ceil(len), |task, scratch| {
            // SAFETY: each task runs once, and their ranges don't overlap.
            work(task, unsafe { out.slice(task * len..total.min((task + 1) * len)) }, scratch);
        });
    }
}

/// An output whose parts several tasks write at once, where those parts are not plain chunks.
#[derive(Clone, Copy)]
pub(crate) struct Shared<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

// SAFETY: it stands for a `&mut [T]`, and whoever reaches through it vouches for having their part alone.
unsafe impl<T: Send> Sync for Shared<'_, T> {}

impl<'a, T> Shared<'a, T> {
    pub(crate) fn new(slice: &'a mut [T]) -> Self {
        Self { start: slice.as_mut_ptr(), len: slice.len(), borrow: PhantomData }
    }

    /// The address of `range`, which is checked to be in bounds.
    #[inline(always)]
    pub(crate) fn pointer(&self, range: Range<usize>) -> *mut T {
        assert!(range.start <= range.end && range.end <= self.len);
        self.start.wrapping_add(range.start)
    }

    /// # Safety
    /// Nothing else may use `range` while the result lives.
    #[inline(always)]
    pub(crate) unsafe fn slice(&self, range: Range<usize>) -> &'a mut [T] {
        // SAFETY: the range is in bounds, and the caller has it alone.
        unsafe { std::slice::from_raw_parts_mut(self.pointer(range.clone()), range.len()) }
    }
}

/// Part `index` of `0..len` cut into `parts` nearly equal ones, at multiples of `unit`.
#[inline]
pub(crate) fn share(len: usize, unit: usize, parts: usize, index: usize) -> Range<usize> {
    let edge = |index: usize| (len.div_ceil(unit) * index / parts * unit).min(len);
    edge(index)..edge(index + 1)
}

/// `range` in steps of `step`.
#[inline]
pub(crate) fn steps(range: Range<usize>, step: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(step).map(move |start| start..range.end.min(start + step))
}
