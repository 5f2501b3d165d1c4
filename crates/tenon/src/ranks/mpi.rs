//! The collectives of the system's MPI. A failed one ends the job, as MPI has it.

use std::time::Duration;

use mpi::Threading;
use mpi::collective::SystemOperation;
use mpi::environment::Universe;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives, Root};
use tenon_tensor::{Result, ensure};

use super::{Ranks, Transport};

const PATIENCE: Duration = Duration::from_micros(200);

impl Ranks {
    /// Starts MPI, unless the program has. If it does, dropping the last clone ends it.
    pub fn world() -> Result<Self> {
        let started = mpi::initialize_with_threading(Threading::Serialized).map(|(universe, _)| universe);
        ensure!(!mpi::environment::is_finalized(), Input, "MPI has been ended, and can't start again"; "keep the first `Ranks`");
        ensure!(mpi::environment::threading_support() >= Threading::Serialized, Unsupported,
            "this MPI takes calls from its main thread only"; "start it with MPI_THREAD_SERIALIZED or more");
        let world = SimpleCommunicator::world();
        Self::over(World { rank: world.rank() as usize, size: world.size() as usize, _started: started })
    }
}

struct World {
    rank: usize,
    size: usize,
    _started: Option<Universe>,
}

/// Once every rank has come. MPI itself spins while it waits, on a core that the backward pass needs.
fn assembled() -> SimpleCommunicator {
    let mut barrier = SimpleCommunicator::world().immediate_barrier();
    while let Err(pending) = barrier.test() {
        std::thread::sleep(PATIENCE);
        barrier = pending;
    }
    SimpleCommunicator::world()
}

impl Transport for World {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.size
    }

    fn machine(&self) -> String {
        mpi::environment::processor_name().unwrap_or_default()
    }

    fn broadcast(&self, bytes: &mut [u8]) -> Result<()> {
        SimpleCommunicator::world().process_at_rank(0).broadcast_into(bytes);
        Ok(())
    }

    fn gather(&self, own: &[u8], all: &mut [u8]) -> Result<()> {
        SimpleCommunicator::world().all_gather_into(own, all);
        Ok(())
    }

    fn exchange(&self, parts: &[u8], received: &mut [u8]) -> Result<()> {
        assembled().all_to_all_into(parts, received);
        Ok(())
    }

    fn sum(&self, own: &[f32], total: &mut [f32]) -> Result<()> {
        assembled().all_reduce_into(own, total, SystemOperation::sum());
        Ok(())
    }
}
