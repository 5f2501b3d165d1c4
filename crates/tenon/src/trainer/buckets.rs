//! Gradients on their way to the other ranks, in buckets that leave while the backward pass goes on.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::mpsc;
use std::thread;

use tenon_tensor::{Result, error};

use crate::Ranks;

/// A bucket closes at so many numbers: enough to hide a network's latency, and few enough to start early.
const BUCKET_LEN: usize = 1 << 20;

struct Bucket {
    own: Vec<f32>,
    total: Vec<f32>,
}

/// They hold the parameters from the last to the first, which is about the order of their gradients.
pub(super) struct Buckets {
    buckets: Vec<Bucket>,
    /// Each parameter's bucket, and its place in that.
    places: Vec<(usize, Range<usize>)>,
}

/// Takes a parameter's index and its gradient.
pub(super) type Offer<'a> = &'a mut dyn FnMut(usize, &[f32]);

impl Buckets {
    /// For parameters of these lengths.
    pub(super) fn new(lens: impl DoubleEndedIterator<Item = usize>) -> Self {
        let (mut sizes, mut places) = (Vec::<usize>::new(), Vec::new());
        for len in lens.rev() {
            let start = sizes.pop_if(|size| *size < BUCKET_LEN).unwrap_or(0);
            places.push((sizes.len(), start..start + len));
            sizes.push(start + len);
        }
        places.reverse();
        let bucket = |len| Bucket { own: vec![0.0; len], total: vec![0.0; len] };
        Self { buckets: sizes.into_iter().map(bucket).collect(), places }
    }

    pub(super) fn bytes(&self) -> usize {
        self.buckets.iter().map(|bucket| 2 * size_of_val(&bucket.own[..])).sum()
    }

    /// Sums what `produce` offers on each rank: one gradient for each of the `expected` parameters, in any order.
    ///
    /// Buckets leave in one order, and all of them even after a failure, so the ranks stay in step.
    pub(super) fn sum(
        &mut self,
        ranks: &Ranks,
        expected: &[usize],
        produce: impl FnOnce(Offer) -> Result<()>,
    ) -> Result<()> {
        let Self { buckets, places } = self;
        let (mut awaited, mut is_expected) = (vec![0; buckets.len()], vec![false; places.len()]);
        expected.iter().for_each(|&index| is_expected[index] = true);
        for ((bucket, place), is_expected) in places.iter().zip(is_expected) {
            awaited[*bucket] += usize::from(is_expected);
            if !is_expected {
                buckets[*bucket].own[place.clone()].fill(0.0);
            }
        }
        thread::scope(|scope| {
            let (sender, leaving) = mpsc::channel::<&mut Bucket>();
            let send = move || {
                leaving.into_iter().try_for_each(|Bucket { own, total }| ranks.sum_gradients(own, total))
            };
            let courier = thread::Builder::new().name("tenon-ranks".into()).spawn_scoped(scope, send);
            let courier =
                courier.map_err(|cause| error!(Memory, "can't start a thread to send gradients: {cause}"))?;
            let mut filling = VecDeque::from_iter(buckets);
            let produced = produce(&mut |index, gradient| {
                let (bucket, place) = &places[index];
                let gone = awaited.len() - filling.len();
                filling[bucket - gone].own[place.clone()].copy_from_slice(gradient);
                awaited[*bucket] -= 1;
                let full = awaited[gone..].iter().take_while(|&&count| count == 0).count();
                // A courier that has failed says so when it is joined.
                filling.drain(..full).for_each(|bucket| drop(sender.send(bucket)));
            });
            filling.into_iter().for_each(|bucket| drop(sender.send(bucket)));
            drop(sender);
            courier
                .join()
                .unwrap_or_else(|_| Err(error!(Internal, "sending gradients stopped unexpectedly")))
                .and(produced)
        })
    }

    /// A parameter's gradient, after [`sum`](Self::sum).
    pub(super) fn total(&self, index: usize) -> &[f32] {
        let (bucket, place) = &self.places[index];
        &self.buckets[*bucket].total[place.clone()]
    }
}
