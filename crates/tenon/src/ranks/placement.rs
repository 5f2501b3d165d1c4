//! Dividing a machine's cores and GPUs among the ranks on it.

use tenon_data::Fingerprint;
use tenon_tensor::Result;

use super::{Transport, gathered};
use crate::device::Compute;
use crate::{Device, DeviceInfo};

#[derive(Clone, Copy)]
pub(super) struct Placement {
    /// This rank's number among those on its machine.
    local: usize,
    /// How many ranks may run on the same cores as this one, itself among them.
    sharing: usize,
}

impl Placement {
    pub(super) fn of(transport: &dyn Transport) -> Result<Self> {
        let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
        let cores = status.lines().find(|line| line.starts_with("Cpus_allowed:")).unwrap_or_default();
        let (rank, mut place) = (transport.rank(), Fingerprint::default());
        place.add(transport.machine().as_bytes());
        let machines = gathered(transport, place.finish())?;
        place.add(cores.as_bytes());
        let places = gathered(transport, place.finish())?;
        Ok(Self {
            local: machines[..rank].iter().filter(|&&own| own == machines[rank]).count(),
            sharing: places.iter().filter(|&&own| own == places[rank]).count(),
        })
    }

    pub(super) fn share_of(self, Compute { device, threads }: Compute) -> Compute {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let device = if device == Device::Cpu { device } else { self.gpu(device, &crate::backend::gpus()) };
        Compute { device, threads: threads.or(Some((cores / self.sharing).max(1))) }
    }

    /// The ranks take turns at `first` and the GPUs of its kind after it.
    fn gpu(self, first: Device, gpus: &[DeviceInfo]) -> Device {
        let later = Vec::from_iter(gpus.iter().skip_while(|gpu| gpu.device != first));
        let alike = later.iter().filter(|gpu| (&gpu.api, &gpu.kind) == (&later[0].api, &later[0].kind));
        alike.cycle().nth(self.local).map_or(first, |gpu| gpu.device)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rank_on_a_machine_takes_a_gpu_of_its_own_while_there_are_any() {
        let gpu = |(index, api): (usize, &str)| DeviceInfo {
            device: Device::Gpu(index),
            name: String::new(),
            api: api.into(),
            kind: "discrete".into(),
            memory: None,
            note: None,
        };
        let gpus = Vec::from_iter(["CUDA", "CUDA", "CUDA", "Vulkan"].into_iter().enumerate().map(gpu));
        let taken =
            |first| [0, 1, 2, 3].map(|local| Placement { local, sharing: 1 }.gpu(Device::Gpu(first), &gpus));
        assert_eq!(taken(0), [0, 1, 2, 0].map(Device::Gpu));
        assert_eq!(taken(1), [1, 2, 1, 2].map(Device::Gpu));
        assert_eq!(taken(7), [Device::Gpu(7); 4]);
    }
}
