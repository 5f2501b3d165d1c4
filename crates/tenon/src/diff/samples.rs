//! A few samples of a dataset, as feeds to compare models on.

use tenon_tensor::Result;

use crate::data::Source;
use crate::event::{Event, Stage};
use crate::intake::{Intake, Reader, declared_batch};
use crate::{Feeds, ImageOptions, Model};

impl Source {
    /// About `count` samples, drawn evenly across the classes, in batches that `model` takes as it is.
    #[doc(hidden)]
    pub fn feeds_for(
        &self,
        model: &Model,
        count: usize,
        image: &ImageOptions,
        mut watch: impl FnMut(Event<'_>) -> Result<()>,
    ) -> Result<Vec<Feeds>> {
        let (samples, batch) = (self.for_evaluation()?, declared_batch(&model.0));
        let intake = Intake::for_batches_of(batch, &model.0, &samples, image, &mut watch)?;
        let reader = Reader::new(&intake, &samples, batch);
        let mut batches = Vec::new();
        reader.evenly(count, 0).for_each(Stage::Reading, &mut watch, |step| {
            batches.push(step.feeds.into_iter().collect());
            Ok(())
        })?;
        Ok(batches)
    }
}
