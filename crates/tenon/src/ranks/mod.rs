//! Several processes that train one model, each on its share of every batch.

#[cfg(feature = "mpi")]
mod mpi;
mod placement;

use std::fmt;
use std::sync::Arc;

use half::bf16;
use half::slice::HalfFloatSliceExt;
use tenon_data::Fingerprint;
use tenon_tensor::{Error, ErrorKind, Result, ensure, error};

use self::placement::Placement;
use crate::device::Compute;

/// MPI counts elements in 32 bits.
const MAX_MESSAGE: usize = 1 << 30;

/// Where launchers say how many processes they started: Open MPI, MPICH and its kin, and MVAPICH.
const SIZE_VARIABLES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE"];

/// MPI's collectives. Every rank makes the same calls in the same order, from one thread at a time.
pub trait Transport: Send + Sync {
    /// This process's number, from 0.
    fn rank(&self) -> usize;
    /// How many there are.
    fn size(&self) -> usize;
    /// A name that the ranks on one machine share.
    fn machine(&self) -> String;
    /// Overwrites `bytes` with rank 0's.
    fn broadcast(&self, bytes: &mut [u8]) -> Result<()>;
    /// Fills `all` with each rank's `own`, in order.
    fn gather(&self, own: &[u8], all: &mut [u8]) -> Result<()>;
    /// Sends each rank its equal part of `parts`, and fills `received` with what each has sent.
    fn exchange(&self, parts: &[u8], received: &mut [u8]) -> Result<()>;
    /// Fills `total` with the sum of each rank's `own`. Every rank gets the same bits.
    fn sum(&self, own: &[f32], total: &mut [f32]) -> Result<()>;
}

/// The processes that `mpirun` has started, for a [`Trainer`](crate::Trainer) or [`finetune`](crate::finetune).
///
/// With the feature `mpi`, `Ranks::world` gives them.
#[derive(Clone)]
pub struct Ranks {
    transport: Arc<dyn Transport>,
    placement: Placement,
    pub(crate) sends_halves: bool,
}

impl Ranks {
    /// Every rank must call it.
    #[doc(hidden)]
    pub fn over(transport: impl Transport + 'static) -> Result<Self> {
        Ok(Self {
            placement: Placement::of(&transport)?,
            transport: Arc::new(transport),
            sends_halves: false,
        })
    }

    /// How many processes a launcher says that it has started, if those are several.
    #[doc(hidden)]
    pub fn launched() -> Option<usize> {
        // Slurm's own count is also set for tasks that have nothing to do with each other.
        let slurm = std::env::var_os("PMIX_RANK").map(|_| "SLURM_STEP_NUM_TASKS");
        let mut sizes =
            SIZE_VARIABLES.into_iter().chain(slurm).filter_map(|name| std::env::var(name).ok()?.parse().ok());
        sizes.next().filter(|&size| size > 1)
    }

    /// The same, with gradients sent as `bfloat16` or not. That halves the traffic; sums are still in `float32`.
    #[must_use]
    pub fn with_half_gradients(self, sends_halves: bool) -> Self {
        Self { sends_halves, ..self }
    }

    /// This process's number, from 0.
    pub fn rank(&self) -> usize {
        self.transport.rank()
    }

    /// How many processes there are.
    pub fn size(&self) -> usize {
        self.transport.size()
    }

    /// This rank's part of its machine.
    pub(crate) fn share_of(&self, compute: Compute) -> Compute {
        self.placement.share_of(compute)
    }

    pub(crate) fn broadcast(&self, bytes: &mut [u8]) -> Result<()> {
        bytes.chunks_mut(MAX_MESSAGE).try_for_each(|chunk| self.transport.broadcast(chunk))
    }

    /// Rank 0's `bytes`, of whatever length.
    pub(crate) fn of_first(&self, mut bytes: Vec<u8>) -> Result<Vec<u8>> {
        let mut len = (bytes.len() as u64).to_le_bytes();
        self.broadcast(&mut len)?;
        bytes.resize(u64::from_le_bytes(len) as usize, 0);
        self.broadcast(&mut bytes).map(|()| bytes)
    }

    /// The sums of so many numbers over the ranks. If one has an error instead, all fail, and none is left waiting.
    pub(crate) fn total(&self, own: Result<Vec<f64>>, len: usize) -> Result<Vec<f64>> {
        const STOPPED: f64 = 1.0;
        const FAILED: f64 = 2.0;
        let mut row = own.as_ref().cloned().unwrap_or_default();
        row.resize(len, 0.0);
        row.push(match own.as_ref().map_err(Error::kind) {
            Ok(_) => 0.0,
            Err(ErrorKind::Interrupted) => STOPPED,
            Err(_) => FAILED,
        });
        let mut all = vec![0.0f64; row.len() * self.size()];
        self.transport.gather(bytemuck::cast_slice(&row), bytemuck::cast_slice_mut(&mut all))?;
        let first = |state: f64| all.chunks(row.len()).position(|row| row[len] == state);
        match (own, first(FAILED), first(STOPPED)) {
            (Err(error), ..) if error.kind() != ErrorKind::Interrupted => Err(error),
            (_, Some(rank), _) => Err(error!(Input, "rank {rank} has failed"; "see its own message")),
            (_, _, Some(rank)) => Err(error!(Interrupted, "rank {rank} was told to stop")),
            _ => Ok((0..len).map(|at| all.iter().skip(at).step_by(row.len()).sum()).collect()),
        }
    }

    /// Fails on every rank unless `what` reads the same on all.
    pub(crate) fn check_alike(&self, what: &str, description: &str) -> Result<()> {
        let mut fingerprint = Fingerprint::default();
        fingerprint.add(description.as_bytes());
        let all = gathered(&*self.transport, fingerprint.finish())?;
        let odd = all.iter().position(|own| *own != all[0]).unwrap_or(0);
        ensure!(odd == 0, Input, "rank {odd} has {what} than rank 0"; "give every rank the same");
        Ok(())
    }

    /// Sums in full precision.
    pub(crate) fn sum(&self, own: &[f32], total: &mut [f32]) -> Result<()> {
        let mut chunks = own.chunks(MAX_MESSAGE / 4).zip(total.chunks_mut(MAX_MESSAGE / 4));
        chunks.try_for_each(|(own, total)| self.transport.sum(own, total))
    }

    /// Sums in the precision that was chosen.
    pub(crate) fn sum_gradients(&self, own: &[f32], total: &mut [f32]) -> Result<()> {
        if !self.sends_halves {
            return self.sum(own, total);
        }
        let mut chunks = own.chunks(MAX_MESSAGE / 4).zip(total.chunks_mut(MAX_MESSAGE / 4));
        chunks.try_for_each(|(own, total)| self.sum_halves(own, total))
    }

    /// MPI has no type for halves. So each rank adds up one part of them all, and the parts are gathered.
    fn sum_halves(&self, own: &[f32], total: &mut [f32]) -> Result<()> {
        let part = own.len().div_ceil(self.size());
        let mut halves = vec![bf16::ZERO; part * self.size()];
        halves[..own.len()].convert_from_f32_slice(own);
        let mut received = halves.clone();
        self.transport.exchange(bytemuck::cast_slice(&halves), bytemuck::cast_slice_mut(&mut received))?;
        let mut sums = vec![0.0f32; part];
        for terms in received.chunks(part) {
            sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term.to_f32());
        }
        received[..part].convert_from_f32_slice(&sums);
        self.transport
            .gather(bytemuck::cast_slice(&received[..part]), bytemuck::cast_slice_mut(&mut halves))?;
        halves[..own.len()].convert_to_f32_slice(total);
        Ok(())
    }
}

/// `result`, unless that of another of the `ranks` is an error.
pub(crate) fn agreed<T>(ranks: Option<&Ranks>, result: Result<T>) -> Result<T> {
    let Some(ranks) = ranks else { return result };
    ranks.total(result.as_ref().map(|_| Vec::new()).map_err(Error::clone), 0).and(result)
}

/// Each rank's number.
fn gathered(transport: &dyn Transport, own: u32) -> Result<Vec<u32>> {
    let mut all = vec![0u32; transport.size()];
    transport.gather(&own.to_ne_bytes(), bytemuck::cast_slice_mut(&mut all)).map(|()| all)
}

impl fmt::Debug for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Ranks({} of {})", self.rank(), self.size())
    }
}
