//! Running a model.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use tenon_program::{Builder, reference};
use tenon_tensor::{Data, Nested, Result, Tensor, error};

use crate::Model;
use crate::backend::Executable;
use crate::cache::Cache;
use crate::device::compute;
use crate::feeds::{self, Feeds, NamedFeeds, Signature, unknown_name};
use crate::runtime::{Runtime, Tracing, lock, program_inputs};

/// How a [`Session`] runs.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SessionOptions {
    /// How many threads to compute on; by default, one for each core.
    pub threads: Option<usize>,
    /// Where to compute.
    pub device: crate::Device,
    /// Runs each primitive's plain implementation, with no passes and no tuned kernels. It is very slow,
    /// and is there to check the fast path against.
    #[doc(hidden)]
    pub reference: bool,
}

/// A model that is ready to run, from any number of threads at once.
///
/// It compiles a program for each new set of input shapes, and keeps the latest ones.
pub struct Session {
    pub(crate) runtime: Runtime,
    programs: Mutex<Cache<(Signature, Vec<String>), Compiled>>,
    runs: AtomicU64,
    reference: bool,
}

pub(crate) struct Compiled {
    pub(crate) executable: Executable,
    /// The containers that the program's outputs go into.
    containers: Vec<Nested<()>>,
}

/// What lowering leaves to do.
pub(crate) enum Prepared {
    /// To run this program.
    Program(Arc<Compiled>),
    /// Nothing: the data steered the graph, so it ran in segments as it was lowered.
    Done(Vec<Data>),
}

impl Session {
    /// A session with the default options.
    pub fn new(model: &Model) -> Result<Self> {
        Self::with_options(model, &SessionOptions::default())
    }

    /// Fails if the model has operators that Tenon lacks, and lists them all.
    pub fn with_options(model: &Model, options: &SessionOptions) -> Result<Self> {
        let runtime = Runtime::new(model.0.clone(), compute!(options))?;
        runtime.lowerer.check_supported()?;
        Ok(Self {
            runtime,
            programs: Mutex::default(),
            runs: AtomicU64::new(0),
            reference: options.reference,
        })
    }

    /// The model's outputs, in order.
    pub fn run(&self, feeds: impl Into<Feeds>) -> Result<Vec<Data>> {
        self.run_for(&self.runtime.output_names(), feeds)
    }

    /// The values with these names, which may be any in the main graph. Only what they need is computed.
    pub fn run_for(&self, names: &[impl AsRef<str>], feeds: impl Into<Feeds>) -> Result<Vec<Data>> {
        let feeds = feeds.into().named(self.runtime.model())?;
        let inputs = program_inputs(&feeds, 0, self.runs.fetch_add(1, Ordering::Relaxed))?;
        match self.prepare(names.iter().map(|name| name.as_ref().into()).collect(), &feeds, &inputs)? {
            Prepared::Done(outputs) => Ok(outputs),
            Prepared::Program(compiled) => fill(
                &compiled.containers,
                self.runtime.with_arena(|arena| compiled.executable.run(arena, &inputs))?,
            ),
        }
    }

    /// Makes the next run draw the random numbers of the first.
    pub(crate) fn rewind(&self) {
        self.runs.store(0, Ordering::Relaxed);
    }

    pub(crate) fn prepare(
        &self,
        names: Vec<String>,
        feeds: &NamedFeeds,
        inputs: &[Tensor],
    ) -> Result<Prepared> {
        let key = (feeds::signature(feeds)?, names);
        if let Some(compiled) = lock(&self.programs).find(&key, inputs) {
            return Ok(Prepared::Program(compiled));
        }
        self.check_names(&key.1)?;
        feeds::check(self.runtime.model(), feeds)?;
        let tracing = Tracing::new(&self.runtime, feeds, inputs);
        let builder = Builder::with_oracle(&tracing);
        let items = self.runtime.lowerer.lower(&builder, tracing.request(&builder, key.1.clone())?)?.values;
        let containers = containers(&items)?;
        let values: Vec<_> = items.iter().flat_map(Nested::leaves).copied().collect();
        if self.reference {
            return fill(&containers, reference::run(&builder.finish(&values), inputs, &mut [])?)
                .map(Prepared::Done);
        }
        let Some(conditions) = tracing.conditions(&builder) else {
            return fill(&containers, builder.evaluate(&values, Vec::new)?).map(Prepared::Done);
        };
        let compiled =
            Arc::new(Compiled { executable: self.runtime.compile(&builder.finish(&values))?, containers });
        lock(&self.programs).insert(key, conditions, compiled.clone());
        Ok(Prepared::Program(compiled))
    }

    fn check_names(&self, names: &[String]) -> Result<()> {
        let model = self.runtime.model();
        let outputs = model.outputs().iter().map(|output| output.name.as_str());
        let known: std::collections::BTreeSet<_> = outputs.chain(model.value_names()).collect();
        let stranger = names.iter().find(|name| !known.contains(name.as_str()));
        stranger.map_or(Ok(()), |name| Err(unknown_name("output or value", name, known)))
    }
}

/// The containers of `items`, without what is in them.
pub(crate) fn containers<T>(items: &[Nested<T>]) -> Result<Vec<Nested<()>>> {
    items.iter().map(|item| item.try_map(&mut |_| Ok(()))).collect()
}

/// Puts `tensors` into `containers`, in order.
pub(crate) fn fill(containers: &[Nested<()>], tensors: Vec<Tensor>) -> Result<Vec<Data>> {
    let mut tensors = tensors.into_iter();
    let mut next = |_: &()| tensors.next().ok_or_else(|| error!(Internal, "an output is missing"));
    containers.iter().map(|container| container.try_map(&mut next)).collect()
}
