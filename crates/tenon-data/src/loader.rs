//! The batches of an epoch, made ahead of time on other threads.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::thread::{self, JoinHandle};

use tenon_tensor::{Result, Rng, Tensor, bail, ensure, error};

use crate::dataset::Stream;
use crate::parallel::{decoding_threads, no_thread};
use crate::{Augment, Broken, Dataset, Preprocess, TextFormat, mask};

/// How a [`Loader`] makes batches. The default is batches of 32, in order and unchanged.
#[derive(Clone, Copy, Debug)]
pub struct LoaderOptions {
    /// The samples in a batch. The last batch may have fewer, and so may one with a broken picture.
    pub batch_size: usize,
    /// Needed for pictures, and ignored for arrays.
    pub preprocess: Option<Preprocess>,
    /// Whether each epoch has an order of its own.
    pub shuffle: bool,
    /// Ignored for arrays.
    pub augment: Augment,
    /// Whether to leave out a last, smaller batch, unless it is the only one.
    pub drop_last: bool,
    /// Decides the order and the augmentation.
    pub seed: u64,
    /// How many threads make batches. It never changes the result.
    pub threads: usize,
}

impl Default for LoaderOptions {
    fn default() -> Self {
        let (augment, threads) = (Augment::default(), decoding_threads());
        Self { batch_size: 32, preprocess: None, shuffle: false, augment, drop_last: false, seed: 0, threads }
    }
}

/// At least one sample, stacked along the first axis.
#[derive(Clone, Debug, PartialEq)]
pub struct Batch {
    /// Pictures are one float32 tensor with no name. Arrays keep their names and types.
    pub inputs: Vec<(Option<String>, Tensor)>,
    /// Classes and other integers as int64, and labels and real numbers as float32. Masks are `[batch, height,
    /// width]`, with -100 for a pixel that counts for nothing.
    pub targets: Tensor,
    /// Each sample's position in the dataset.
    pub indices: Vec<usize>,
}

/// Makes the batches of any epoch. They depend only on the data, the options and the epoch's number.
#[derive(Clone, Debug)]
pub struct Loader {
    dataset: Dataset,
    options: LoaderOptions,
    /// With whether an epoch that isn't shuffled may go by length too.
    text: Option<(Arc<TextFormat>, bool)>,
    share: (usize, usize),
}

/// A batch, unless all its pictures are broken, and those that are.
type Made = Result<(Option<Batch>, Vec<Broken>)>;

impl Loader {
    /// Checks the options against the data.
    pub fn new(dataset: Dataset, mut options: LoaderOptions) -> Result<Self> {
        ensure!(options.batch_size > 0, Input, "the batch size is 0"; "give at least 1");
        ensure!(!dataset.has_texts(), Input, "texts need a tokenizer"; "take their batches from `Tokenizer::loader`");
        match (dataset.has_pictures(), options.preprocess) {
            (true, Some(preprocess)) => preprocess.check()?,
            (true, None) => bail!(Input, "pictures need preprocessing"; "give their size and a preset"),
            (false, _) => options.preprocess = None,
        }
        Ok(Self { dataset, options, text: None, share: (0, 1) })
    }

    /// For texts. Batches bring like lengths together if they are shuffled, or if their order doesn't matter.
    #[doc(hidden)]
    pub fn for_texts(
        dataset: Dataset,
        options: LoaderOptions,
        format: Arc<TextFormat>,
        any_order: bool,
    ) -> Result<Self> {
        ensure!(options.batch_size > 0, Input, "the batch size is 0"; "give at least 1");
        ensure!(dataset.has_texts(), Input, "the data holds no texts"; "give a CSV with a column `text`");
        let options = LoaderOptions { preprocess: None, ..options };
        Ok(Self { dataset, options, text: Some((format, any_order)), share: (0, 1) })
    }

    /// The same, for the first of these numbers among so many ranks, which take turns at each batch's samples.
    #[doc(hidden)]
    #[must_use]
    pub fn dealt(self, share: (usize, usize)) -> Self {
        Self { share, ..self }
    }

    /// The data that it reads.
    pub fn dataset(&self) -> &Dataset {
        &self.dataset
    }

    /// The number of batches in an epoch.
    pub fn batches_per_epoch(&self) -> usize {
        let (samples, size) = (self.dataset.len(), self.options.batch_size);
        if self.options.drop_last && samples > size { samples / size } else { samples.div_ceil(size) }
    }

    /// Starts making the batches of an epoch.
    pub fn epoch(&self, epoch: u64) -> Result<Batches> {
        self.epoch_from(epoch, 0)
    }

    /// Like [`epoch`](Self::epoch), without the batches before `first`.
    pub fn epoch_from(&self, epoch: u64, first: usize) -> Result<Batches> {
        let mut order: Vec<usize> = (0..self.dataset.len()).collect();
        let mut rng =
            self.options.shuffle.then(|| Rng::new(&[Stream::Shuffle as u64, self.options.seed, epoch]));
        rng.iter_mut().for_each(|rng| rng.shuffle(&mut order));
        if let Some((format, _)) = self.text.as_ref().filter(|(_, any_order)| *any_order || rng.is_some()) {
            format.arrange(&mut order, &self.dataset.texts(), self.options.batch_size, rng)?;
        }
        let job = Arc::new(Job { loader: self.clone(), epoch, order, stop: AtomicBool::new(false) });
        let numbers = first..self.batches_per_epoch();
        let threads = self.options.threads.max(1).min(numbers.len());
        let mut batches = Batches { job, turns: 0..numbers.len(), workers: Vec::new(), skipped: Vec::new() };
        for worker in 0..threads {
            // With no buffer, a worker makes one batch and then sleeps until it is taken.
            let (sender, receiver) = mpsc::sync_channel(0);
            let (job, mut own) = (batches.job.clone(), numbers.clone().skip(worker).step_by(threads));
            let work = move || own.try_for_each(|number| sender.send(job.make(number)).ok()).unwrap_or(());
            let handle = thread::Builder::new().name("tenon-data".into()).spawn(work).map_err(no_thread)?;
            batches.workers.push((receiver, handle));
        }
        Ok(batches)
    }
}

/// What the workers of one epoch share.
struct Job {
    loader: Loader,
    epoch: u64,
    order: Vec<usize>,
    stop: AtomicBool,
}

impl Job {
    fn make(&self, number: usize) -> Made {
        let Loader { dataset, options, text, share: (rank, ranks) } = &self.loader;
        let batch = self.order.chunks(options.batch_size).nth(number).unwrap_or_default();
        let indices = &Vec::from_iter(batch.iter().copied().skip(*rank).step_by(*ranks));
        if indices.is_empty() {
            return Ok((None, Vec::new()));
        }
        if let Some(preprocess) = &options.preprocess {
            return self.make_pictures(indices, preprocess);
        }
        let inputs = match text {
            Some((format, _)) => {
                format.batch(&Vec::from_iter(indices.iter().filter_map(|&at| dataset.text(at))))?
            }
            None => dataset.arrays(indices)?,
        };
        let targets = dataset.targets(indices)?;
        Ok((Some(Batch { inputs, targets, indices: indices.to_vec() }), Vec::new()))
    }

    fn make_pictures(&self, wanted: &[usize], preprocess: &Preprocess) -> Made {
        let Loader { dataset, options, .. } = &self.loader;
        let (mut indices, mut pictures, mut broken) = (Vec::new(), Vec::new(), Vec::new());
        for &index in wanted {
            ensure!(!self.stop.load(Ordering::Relaxed), Interrupted, "the epoch was abandoned");
            match dataset.decoded(index, preprocess.frame()) {
                Ok(picture) => {
                    indices.push(index);
                    pictures.push(picture);
                }
                Err(error) => broken.push(dataset.broken(index, error)),
            }
        }
        if indices.is_empty() {
            return Ok((None, broken));
        }
        let view = |&index: &usize| {
            let rng = Rng::new(&[Stream::Augment as u64, options.seed, self.epoch, dataset.id(index) as u64]);
            options.augment.draw(preprocess.size, rng)
        };
        let (mut views, mut masks) = (Vec::new(), Vec::new());
        for ((picture, mask), view) in pictures.iter().zip(indices.iter().map(view)) {
            views.push((&**picture, view));
            masks.extend(mask.as_deref().map(|mask| (mask, view)));
        }
        let targets =
            if masks.is_empty() { dataset.targets(&indices)? } else { mask::batch(&masks, preprocess.size)? };
        let inputs = vec![(None, preprocess.batch(&views)?)];
        Ok((Some(Batch { inputs, targets, indices }), broken))
    }
}

/// The batches of one epoch. Dropping it ends its threads.
pub struct Batches {
    job: Arc<Job>,
    turns: Range<usize>,
    workers: Vec<(Receiver<Made>, JoinHandle<()>)>,
    skipped: Vec<Broken>,
}

impl Batches {
    /// The pictures that were left out since the last call, because they could not be read.
    pub fn take_skipped(&mut self) -> Vec<Broken> {
        std::mem::take(&mut self.skipped)
    }

    fn receive(&mut self, turn: usize) -> Result<Option<Batch>> {
        let made = self.workers[turn % self.workers.len()].0.recv();
        let (batch, broken) =
            made.map_err(|_| error!(Internal, "a thread that reads the data has stopped"))??;
        self.skipped.extend(broken);
        Ok(batch)
    }
}

impl Iterator for Batches {
    type Item = Result<Batch>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            let turn = self.turns.next()?;
            if let Some(batch) = self.receive(turn).transpose() {
                return Some(batch);
            }
        }
    }
}

impl Drop for Batches {
    fn drop(&mut self) {
        self.job.stop.store(true, Ordering::Relaxed);
        for (receiver, handle) in self.workers.drain(..) {
            drop(receiver);
            // A worker's failure matters only to a batch that is asked for.
            let _ = handle.join();
        }
    }
}
