//! What a GPU would leave to the host.

use std::sync::Mutex;

use tenon_program::{Builder, Oracle, Program};
use tenon_tensor::{Result, Tensor};

use crate::backend::Executable;
use crate::bench::BenchOptions;
use crate::bench::training_on_noise;
use crate::device::Compute;
use crate::feeds::NamedFeeds;
use crate::runtime::{Runtime, Tracing, lock, program_inputs};
use crate::survey::{Contents, Probe};
use crate::{Device, Feeds, Model, Trainer};

/// A primitive that a GPU has no kernel for. Its operands go to the host and its results come back, at every run.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HostPrimitive {
    /// The model's node.
    pub node: String,
    /// The primitive's name.
    pub primitive: String,
    /// Whether a plain run has it, and not training alone.
    pub in_inference: bool,
}

impl Model {
    /// The primitives that `device` would leave to the host, in a run and in a step of training on noise.
    #[doc(hidden)]
    pub fn host_primitives(&self, device: Device) -> Result<Vec<HostPrimitive>> {
        let runtime = Runtime::new(self.0.clone(), Compute { device, threads: None })?;
        let (probe, survey) = Probe::runnable(&self.0, 2)?;
        let (feeds, found) = (probe.feeds(Contents::Noise(0))?, Found::default());
        found.in_run(&runtime, &feeds)?;
        // Why a model can't be trained is for its summary to say.
        let options = BenchOptions { device, ..BenchOptions::default() };
        let step = training_on_noise(self, &survey, &options).and_then(|(settings, targets)| {
            Trainer::new(self, &settings)?
                .prepare_step(feeds.iter().cloned().collect::<Feeds>(), &targets.into())
        });
        step.iter().for_each(|step| found.add(&step.compiled.executable, false));
        Ok(std::mem::take(&mut lock(&found.0)))
    }
}

#[derive(Default)]
struct Found(Mutex<Vec<HostPrimitive>>);

impl Found {
    fn add(&self, executable: &Executable, in_inference: bool) {
        let mut found = lock(&self.0);
        for instruction in executable.on_host() {
            let (node, primitive) = (instruction.origin.node.to_string(), instruction.op.name().to_string());
            if !found.iter().any(|known| known.node == node && known.primitive == primitive) {
                found.push(HostPrimitive { node, primitive, in_inference });
            }
        }
    }

    fn in_run(&self, runtime: &Runtime, feeds: &NamedFeeds) -> Result<()> {
        let inputs = program_inputs(feeds, 0, 0)?;
        let watcher = Watcher(Tracing::new(runtime, feeds, &inputs), self);
        let builder = Builder::with_oracle(&watcher);
        let items =
            runtime.lowerer.lower(&builder, watcher.0.request(&builder, runtime.output_names())?)?.values;
        let values: Vec<_> = items.iter().flat_map(|item| item.leaves()).copied().collect();
        self.add(&runtime.compile(&builder.finish(&values))?, true);
        Ok(())
    }
}

/// Also sees the segments that run while a model that its data steers is lowered.
struct Watcher<'a>(Tracing<'a>, &'a Found);

impl Oracle for Watcher<'_> {
    fn leaf(&self, leaf: tenon_program::Leaf) -> Result<Tensor> {
        self.0.leaf(leaf)
    }

    fn run(&self, program: Program, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let executable = self.0.runtime.compile(&program)?;
        self.1.add(&executable, true);
        self.0.runtime.with_arena(|arena| executable.run(arena, inputs))
    }
}
