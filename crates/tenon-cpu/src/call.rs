//! A kernel's view of its operands.

use std::cell::Cell;
use std::marker::PhantomData;

use bytemuck::Pod;

/// Where a value lies during a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Location {
    pub(crate) start: *mut u8,
    pub(crate) len: usize,
}

/// The operands of one instruction.
pub(crate) struct Call<'a> {
    locate: &'a dyn Fn(usize) -> Location,
    inputs: &'a [usize],
    outputs: &'a [usize],
    scratch: Location,
    /// A bit for the scratch, and one for each output, once it has been handed out.
    taken: Cell<u64>,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> Call<'a> {
    /// # Safety
    /// For `'a`, the inputs must be readable, and the outputs and the scratch writable, by this call alone.
    /// What is written must overlap nothing else, except that an input may be exactly an output.
    pub(crate) unsafe fn new(
        locate: &'a dyn Fn(usize) -> Location,
        inputs: &'a [usize],
        outputs: &'a [usize],
        scratch: Location,
    ) -> Self {
        Self { locate, inputs, outputs, scratch, taken: Cell::new(0), borrow: PhantomData }
    }

    /// An input, or `None` if it lies in an output: the instruction works in place.
    pub(crate) fn input_unless_in_place<T: Pod>(&self, index: usize) -> Option<&'a [T]> {
        let at = (self.locate)(self.inputs[index]);
        if at.len == 0 {
            return Some(&[]);
        }
        let is_in_place = self.outputs.iter().any(|&output| (self.locate)(output) == at);
        // SAFETY: it is readable, and is none of the outputs, so nothing writes it.
        (!is_in_place).then(|| bytemuck::cast_slice(unsafe { std::slice::from_raw_parts(at.start, at.len) }))
    }

    /// An input that the kernel has not offered to overwrite.
    pub(crate) fn input<T: Pod>(&self, index: usize) -> &'a [T] {
        self.input_unless_in_place(index).unwrap_or_else(|| unreachable!("the plan overwrote input {index}"))
    }

    /// An output, which can be had once. What it holds at first is undefined, unless it is in place.
    pub(crate) fn output<T: Pod>(&self, index: usize) -> &'a mut [T] {
        self.take((self.locate)(self.outputs[index]), index + 1)
    }

    /// The working memory that the kernel asked for, which can be had once.
    pub(crate) fn scratch(&self) -> &'a mut [f32] {
        self.take(self.scratch, 0)
    }

    fn take<T: Pod>(&self, at: Location, bit: usize) -> &'a mut [T] {
        assert!(bit < 64 && self.taken.replace(self.taken.get() | 1 << bit) & 1 << bit == 0);
        if at.len == 0 {
            return &mut [];
        }
        // SAFETY: it is writable, is handed out once, and no input that overlaps it is ever handed out.
        bytemuck::cast_slice_mut(unsafe { std::slice::from_raw_parts_mut(at.start, at.len) })
    }
}
