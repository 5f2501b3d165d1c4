//! A compiled program and a run of it, on either back end.

use std::time::Duration;

use tenon_program::plan::Recompute;
use tenon_program::{Instruction, Phase, Program};
use tenon_tensor::{Result, Tensor};

use super::Slots;

/// Working memory, on the device of the programs that run in it.
#[derive(Default)]
pub(crate) struct Arena {
    cpu: tenon_cpu::Arena,
    #[cfg(feature = "gpu")]
    gpu: tenon_gpu::Arena,
}

impl Arena {
    pub(crate) const SMALL: usize = tenon_cpu::Arena::SMALL;

    pub(crate) fn bytes(&self) -> usize {
        #[cfg(feature = "gpu")]
        return self.cpu.bytes() + self.gpu.bytes();
        #[cfg(not(feature = "gpu"))]
        self.cpu.bytes()
    }
}

pub(crate) enum Executable {
    Cpu(tenon_cpu::Executable),
    #[cfg(feature = "gpu")]
    Gpu(tenon_gpu::Executable),
}

impl Executable {
    pub(crate) fn program(&self) -> &Program {
        either!(self, inner => inner.program())
    }

    pub(crate) fn arena_bytes(&self) -> usize {
        either!(self, inner => inner.arena_bytes())
    }

    /// The bytes of constants on its device, if those of the model itself are `model_bytes`.
    pub(crate) fn constant_bytes(&self, model_bytes: usize) -> usize {
        match self {
            Self::Cpu(inner) => model_bytes + inner.derived_bytes(),
            #[cfg(feature = "gpu")]
            Self::Gpu(inner) => inner.constant_bytes(),
        }
    }

    pub(crate) fn recomputing(&self, level: Recompute) -> Result<Self> {
        match self {
            Self::Cpu(inner) => inner.recomputing(level).map(Self::Cpu),
            #[cfg(feature = "gpu")]
            Self::Gpu(inner) => inner.recomputing(level).map(Self::Gpu),
        }
    }

    /// The position of each instruction that runs, and the name of its kernel.
    pub(crate) fn kernels(&self) -> Vec<(usize, &'static str)> {
        either!(self, inner => inner.kernels().collect())
    }

    /// The instructions that a GPU leaves to the host.
    pub(crate) fn on_host(&self) -> Vec<&Instruction> {
        match self {
            Self::Cpu(_) => Vec::new(),
            #[cfg(feature = "gpu")]
            Self::Gpu(inner) => {
                let left = inner.kernels().filter(|&(_, name)| name == tenon_gpu::ON_HOST);
                left.map(|(position, _)| &inner.program().instructions[position]).collect()
            }
        }
    }

    /// Runs a program that has no variables, and gives its outputs.
    pub(crate) fn run(&self, arena: &mut Arena, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        match self {
            Self::Cpu(inner) => inner.run(&mut arena.cpu, inputs),
            #[cfg(feature = "gpu")]
            Self::Gpu(inner) => inner.run(&mut arena.gpu, inputs),
        }
    }

    /// Begins a run, or goes on with the one that `arena` holds.
    pub(crate) fn bind<'a>(
        &'a self,
        arena: &'a mut Arena,
        inputs: &'a [Tensor],
        slots: &'a mut Slots,
    ) -> Result<Run<'a>> {
        match (self, slots) {
            (Self::Cpu(inner), Slots::Cpu(slots)) => inner.bind(&mut arena.cpu, inputs, slots).map(Run::Cpu),
            #[cfg(feature = "gpu")]
            (Self::Gpu(inner), Slots::Gpu(_, slots)) => {
                inner.bind(&mut arena.gpu, inputs, slots).map(Run::Gpu)
            }
            #[cfg(feature = "gpu")]
            _ => Err(tenon_tensor::error!(Internal, "the variables are on another device")),
        }
    }
}

pub(crate) enum Run<'a> {
    Cpu(tenon_cpu::Run<'a>),
    #[cfg(feature = "gpu")]
    Gpu(tenon_gpu::Run<'a>),
}

impl<'a> Run<'a> {
    pub(crate) fn time_into(&mut self, times: &'a mut [Duration]) {
        either!(self, inner => inner.time_into(times))
    }

    pub(crate) fn phase(&mut self, phase: Phase) -> Result<()> {
        either!(self, inner => inner.phase(phase))
    }

    /// On the CPU, `updated` sees each variable by its slot as soon as it has been written.
    pub(crate) fn watched_phase(
        &mut self,
        phase: Phase,
        updated: &mut dyn FnMut(usize, &[u8]),
    ) -> Result<()> {
        match self {
            Self::Cpu(inner) => inner.watched_phase(phase, updated),
            #[cfg(feature = "gpu")]
            Self::Gpu(inner) => inner.phase(phase),
        }
    }

    pub(crate) fn output(&self, index: usize) -> Result<Tensor> {
        either!(self, inner => inner.output(index))
    }
}
