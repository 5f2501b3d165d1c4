//! Masks: a class for each pixel of a picture.

mod decode;
mod legend;
mod paint;
mod survey;

use std::path::Path;
use std::sync::Arc;

use tenon_tensor::{DType, Result, Tensor, ensure, error};

use self::decode::Stored;
pub use self::legend::Legend;
pub(crate) use self::legend::{parse_value, show_value};
pub use self::paint::Mask;
use self::survey::{Entry, sharpened};
use crate::augment::View;
use crate::names::listed;
use crate::picture::{Fitted, Frame, Picture, nearest_sources};

/// The target of a pixel that counts for nothing. It is the one that PyTorch's losses ignore.
pub const IGNORED: i64 = -100;

/// The same among decoded masks, which have a byte a pixel.
const NO_CLASS: u8 = u8::MAX;
const MAX_CLASSES: usize = NO_CLASS as usize;

/// A class keeps to one side if it lies this share of the width off the middle, on average.
const OFF_CENTRE: f64 = 0.07;

/// The masks of a dataset, by id.
#[derive(Clone)]
pub(crate) struct Masks {
    entries: Arc<[Entry]>,
    pub names: Vec<String>,
    pub legend: Legend,
    /// The legend's ignored value, and the data's own if the legend is a model's.
    ignored: Vec<u32>,
    is_blurred: bool,
}

impl Masks {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn path(&self, id: usize) -> &Path {
        &self.entries[id].path
    }

    fn class_of(&self, value: u32) -> Option<usize> {
        self.legend.class_of(value).filter(|_| !self.ignored.contains(&value))
    }

    pub fn classes_in(&self, id: usize) -> Vec<usize> {
        let mut classes: Vec<_> =
            self.entries[id].patches.iter().filter_map(|patch| self.class_of(patch.value)).collect();
        classes.dedup();
        classes
    }

    /// Gives the classes these names, one for each. Numbered classes may be more than the masks show.
    pub fn rename(&mut self, names: Vec<String>) -> Result<()> {
        if self.legend.is_numbered() && (self.names.len()..=MAX_CLASSES).contains(&names.len()) {
            self.legend.values = (0..names.len() as u32).collect();
        }
        ensure!(names.len() == self.legend.classes(), Input, "it names {} classes, but the masks hold {}", names.len(), listed(&self.names);
            "write a name on each line, in that order, beginning with the background's");
        self.names = names;
        Ok(())
    }

    /// For a model that has learnt `legend`. Each of the masks at `ids` must hold only what it knows.
    pub fn recoded(&self, ids: &[usize], legend: &Legend, names: &[String]) -> Result<Self> {
        let is_binary = |legend: &Legend| matches!(legend.values[..], [0, 1 | 255]);
        let is_alike = is_binary(legend) && is_binary(&self.legend) && legend.ignored.is_none();
        let (legend, mut ignored) = (if is_alike { &self.legend } else { legend }, self.ignored.clone());
        ignored.extend(legend.ignored);
        ensure!(legend.classes() <= MAX_CLASSES, Unsupported, "masks can tell at most {MAX_CLASSES} classes apart, not {}", legend.classes();
            "give the targets as an array, in an .npz file");
        for Entry { path, patches, .. } in ids.iter().map(|&id| &self.entries[id]) {
            let mut values = patches.iter().map(|patch| patch.value);
            if let Some(value) =
                values.find(|value| !legend.values.contains(value) && !ignored.contains(value))
            {
                let error = error!(Input, "the mask holds the value {}, for which the model has no class", show_value(value);
                    "it knows {}; correct the mask, pass over the value with `--ignore`, or train the model on it", listed(legend.names()));
                return Err(error.at(path.display()));
            }
        }
        Ok(Self { legend: legend.clone(), names: names.to_vec(), ignored, ..self.clone() })
    }

    pub fn median_size(&self, ids: &[usize]) -> Option<(usize, usize)> {
        let mut sizes: Vec<_> =
            ids.iter().map(|&id| self.entries[id].size).filter(|size| size.0 > 0).collect();
        sizes.sort_by_key(|&(height, width)| (height * width, height));
        sizes.get(sizes.len() / 2).copied()
    }

    pub fn one_sided_class(&self, ids: &[usize]) -> Option<usize> {
        // For each class: the masks that have it, and the sums of its offsets and of their squares.
        let mut sums = vec![(0.0, 0.0, 0.0); self.legend.classes()];
        for patch in ids.iter().flat_map(|&id| &self.entries[id].patches) {
            let Some(class) = self.class_of(patch.value) else { continue };
            let ((count, sum, squares), offset) = (sums[class], f64::from(patch.offset));
            sums[class] = (count + 1.0, sum + offset, squares + offset * offset);
        }
        // Chance alone moves the mean of a few masks, by a standard error or two.
        sums.iter().position(|&(count, sum, squares)| {
            sum.abs() > OFF_CENTRE * count && sum.abs() > 2.5 * f64::sqrt(squares)
        })
    }

    /// A mask as class numbers, placed as `frame` places its picture.
    pub fn load(&self, id: usize, frame: Frame) -> Result<Fitted> {
        let Entry { path, size, .. } = &self.entries[id];
        let Stored { height, width, values, .. } = Stored::open(path)?;
        let changed = || error!(Input, "the mask has changed since the data was opened").at(path.display());
        let mut pixels = Vec::with_capacity(values.len());
        for run in values.chunk_by(u32::eq) {
            let value = if self.is_blurred { sharpened(run[0]) } else { run[0] };
            let class = self
                .class_of(value)
                .map(|class| class as u8)
                .or(self.ignored.contains(&value).then_some(NO_CLASS));
            pixels.resize(
                pixels.len() + run.len(),
                class.filter(|_| (height, width) == *size).ok_or_else(changed)?,
            );
        }
        Ok(frame.fit_classes(&Picture { height, width, channels: 1, pixels }, NO_CLASS))
    }
}

/// Stacks a view of each mask, as `[batch, height, width]`.
pub(crate) fn batch(masks: &[(&Fitted, View)], size: (usize, usize)) -> Result<Tensor> {
    Tensor::build(DType::I64, &[masks.len(), size.0, size.1], |out: &mut [i64]| {
        for (out, (fitted, view)) in out.chunks_exact_mut(size.0 * size.1).zip(masks) {
            let (rows, columns) = view.sources(fitted, size);
            for (line, row) in out.chunks_exact_mut(size.1).zip(rows) {
                let classes = columns.iter().map(|&column| fitted.picture.row(row)[column]);
                line.iter_mut()
                    .zip(classes)
                    .for_each(|(to, class)| *to = if class == NO_CLASS { IGNORED } else { class.into() });
            }
        }
        Ok(())
    })
}

/// A batch of masks at another height and width, by the nearest neighbour.
#[doc(hidden)]
pub fn resize_masks(masks: &Tensor, (height, width): (usize, usize)) -> Result<Tensor> {
    let &[count, own_height, own_width] = masks.shape() else { return Ok(masks.clone()) };
    if (own_height, own_width) == (height, width) {
        return Ok(masks.clone());
    }
    let (classes, rows) = (masks.as_slice::<i64>()?, &nearest_sources(own_height, height, 0..height));
    let (lines, columns) = (
        (0..count).flat_map(|mask| rows.iter().map(move |row| mask * own_height + row)),
        &nearest_sources(own_width, width, 0..width),
    );
    let picked = lines.flat_map(|line| columns.iter().map(move |column| classes[line * own_width + column]));
    Tensor::from_numbers(DType::I64, &[count, height, width], picked)
}
