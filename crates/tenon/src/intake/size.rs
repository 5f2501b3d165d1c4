//! Which picture sizes a model can take.

use tenon_data::Preprocess;
use tenon_model::{Dim, Model, Node};
use tenon_tensor::{Error, Result, TensorType, ensure, error};

use super::pictures::Geometry;
use super::{blank_pictures, declared_batch, scores};
use crate::survey::Survey;

/// The sides that models are made for, the likeliest first.
const USUAL_SIDES: &[usize] = &[
    224, 256, 299, 240, 260, 288, 300, 320, 380, 384, 448, 512, 227, 192, 160, 128, 112, 96, 64, 48, 32, 28,
];

type Size = (usize, usize);

pub(super) struct Sizer<'a> {
    pub(super) model: &'a Model,
    pub(super) geometry: &'a Geometry,
    /// Its size is not used.
    pub(super) preprocess: Preprocess,
    pub(super) is_classifier: bool,
}

impl Sizer<'_> {
    /// A size for a model that doesn't fix one.
    pub(super) fn usual(&self) -> Size {
        self.working_size().unwrap_or(self.filled(USUAL_SIDES[0]))
    }

    /// The model declaring `size`, or a refusal that names the size that it needs.
    pub(super) fn at(&self, size: Size) -> Result<Model> {
        self.attempt(size).map_err(|error| match self.working_size() {
            Some(needed) => refusal(size, needed, &error),
            None => error,
        })
    }

    fn declared(&self) -> Option<Size> {
        self.geometry.height.zip(self.geometry.width)
    }

    fn filled(&self, side: usize) -> Size {
        (self.geometry.height.unwrap_or(side), self.geometry.width.unwrap_or(side))
    }

    fn working_size(&self) -> Option<Size> {
        let tries = if self.declared().is_some() { 1 } else { USUAL_SIDES.len() };
        USUAL_SIDES[..tries].iter().map(|&side| self.filled(side)).find(|&size| self.attempt(size).is_ok())
    }

    fn attempt(&self, size: Size) -> Result<Model> {
        let (model, batch) = (self.declaring(size)?, declared_batch(self.model));
        let survey =
            Survey::of(&model, &blank_pictures(&model, &Preprocess { size, ..self.preprocess }, batch)?)?;
        let (_, output) = scores(&model, &survey)?;
        let is_own_size = self.declared() == Some(size);
        // An exporter that fixed the batch at one may have squeezed it away.
        let is_a_row_each = |ty: &TensorType| {
            let sample = if batch == 1 && ty.shape.len() == 1 {
                Some(&ty.shape[..])
            } else {
                ty.shape.strip_prefix(&[batch])
            };
            sample.is_some_and(|sample| sample.iter().filter(|&&size| size != 1).count() <= 1)
        };
        let was_a_row_each = || {
            let own = Preprocess { size: self.declared()?, ..self.preprocess };
            let survey = Survey::of(self.model, &blank_pictures(self.model, &own, batch).ok()?).ok()?;
            Some(scores(self.model, &survey).ok()?.1).filter(is_a_row_each)
        };
        let before = if is_own_size { None } else { was_a_row_each() };
        ensure!(
            before.map_or(!self.is_classifier || is_a_row_each(&output), |before| before == output),
            Shape, "its output for a batch of {batch} is {output}, which is not one row of scores for each picture";
            "classes, tags and numbers need a classifier; a model that gives a map needs images/ and masks/"
        );
        if !is_own_size {
            model.graph().nodes.iter().try_for_each(|node| check_pool(node, &survey))?;
        }
        Ok(model)
    }

    /// The model with `size` in place of the sizes that it fixes.
    fn declaring(&self, size: Size) -> Result<Model> {
        let Geometry { name, height, width, axes, .. } = self.geometry;
        if (height.unwrap_or(size.0), width.unwrap_or(size.1)) == size {
            return Ok(self.model.clone());
        }
        let (mut dims, at) =
            axes.clone().ok_or_else(|| error!(Shape, "its input is a flat row of pixels"))?;
        for (dim, side) in
            dims[at..].iter_mut().zip([size.0, size.1]).filter(|(dim, _)| matches!(dim, Dim::Fixed(_)))
        {
            *dim = Dim::Fixed(side);
        }
        self.model.with_input_shape(&[(name.clone(), dims)])
    }
}

/// A pool of a fixed size that stands for a global one runs on a larger map too, but sees only its corner.
fn check_pool(node: &Node, survey: &Survey) -> Result<()> {
    let map = |names: &[String]| survey.types.get(names.first()?)?.shape.get(2..);
    let (Some(input), Some(output), Some(kernel), "AveragePool") =
        (map(&node.inputs), map(&node.outputs), node.attribute("kernel_shape"), &*node.op_type)
    else {
        return Ok(());
    };
    let window: Vec<usize> = kernel.ints.iter().map(|&side| side as usize).collect();
    let is_global = output.iter().all(|&side| side <= 1) && window.iter().any(|&side| side > 3);
    ensure!(
        !is_global || input == window,
        Shape,
        "{} averages a window of {window:?}, but its map is {input:?}",
        node.label()
    );
    Ok(())
}

fn refusal((height, width): Size, needed: Size, cause: &Error) -> Error {
    let flag = if needed.0 == needed.1 { needed.0.to_string() } else { format!("{}x{}", needed.0, needed.1) };
    error!(Shape, "the model can't take {height}x{width} pictures: {}", cause.message();
        "it needs {}x{}; use `--size {flag}`", needed.0, needed.1)
}
