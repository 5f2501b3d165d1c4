//! Runs programs on the CPU.
//!
//! [`Cpu::compile`] gives each instruction a kernel, packs the weights and plans the memory. An instruction
//! with no tuned kernel for its types runs its reference implementation.

mod call;
mod denormals;
mod executable;
mod fixed;
mod isa;
mod kernels;
mod memory;
mod pool;
mod simd;
mod workers;

pub use executable::{Cpu, Executable, Run};
pub use fixed::FixedValues;
pub use isa::Isa;
pub use memory::{Arena, allocate};
pub use tenon_tensor::Headroom;
