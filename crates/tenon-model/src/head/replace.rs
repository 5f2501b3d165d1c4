//! A new head for another number of classes.

use tenon_tensor::shape::checked_len;
use tenon_tensor::{DType, Result, Rng, Tensor, ensure};

use super::{CLASSES_KEY, Site};
use crate::surgery::{Editor, LayerKind, Links, Size};
use crate::{Dim, Model};

/// Small enough that every class starts out about equally likely.
const DEVIATION: f64 = 0.01;

impl Model {
    /// The model with a head for `classes`, of small random weights and no bias yet.
    pub fn replace_head(&self, classes: usize, seed: u64) -> Result<Self> {
        ensure!(classes > 0, Input, "a head needs at least one class");
        let links = Links::new(self.graph());
        let site = Site::find(&links)?;
        let (shape, mut rng) = ([classes, site.inputs], Rng::new(&[seed]));
        let random = (0..checked_len(&shape)?).map(|_| rng.normal() * DEVIATION);
        let weight = Tensor::from_numbers(DType::F32, &shape, random)?;

        let mut editor = Editor::new(self, &links);
        site.write(&mut editor, &weight, &Tensor::zeros(DType::F32, &[classes])?)?;
        let affected = links.after([links.node(site.layer.node()).output(0)]);
        for (index, node) in links.graph.nodes.iter().enumerate() {
            if index != site.layer.node() && affected.contains(node.input(0))
                || affected.contains(node.input(1))
            {
                site.resize_sizes(&mut editor, index, classes)?;
                site.reset_constants(&mut editor, index, classes)?;
            }
        }
        for output in editor.graph.outputs.iter_mut().filter(|output| affected.contains(output.name.as_str()))
        {
            let Some(mut dims) = output.dims() else { continue };
            if let Some(axis) = site.class_axis(&dims, &Dim::Fixed(site.layer.channels)) {
                dims[axis] = Dim::Fixed(classes);
                output.set_dims(&dims);
            }
        }
        editor.forget_shapes(&affected);
        Ok(editor.finish()?.without_metadata(CLASSES_KEY))
    }
}

impl Site<'_> {
    /// Which of `sizes` is the number of classes, `old`. The batch may be of that size too.
    fn class_axis<T: PartialEq>(&self, sizes: &[T], old: &T) -> Option<usize> {
        if matches!(self.layer.kind, LayerKind::Conv | LayerKind::ConvTranspose) && sizes.get(1) == Some(old)
        {
            return Some(1);
        }
        sizes.iter().rposition(|size| size == old).filter(|&axis| axis > 0 || sizes.len() == 1)
    }

    /// Changes the number of classes where an exporter baked it into a list of sizes.
    fn resize_sizes(&self, editor: &mut Editor, index: usize, classes: usize) -> Result<()> {
        let sizes = match editor.links.node(index).standard_op() {
            "Reshape" => editor.links.sizes(index, 1),
            // Sizes that are partly computed begin with the batch and the classes.
            "Resize" => editor
                .links
                .sizes(index, 3)
                .filter(|sizes| matches!(sizes.pieces.first(), Some(Size::Known(_)))),
            _ => None,
        };
        let Some(mut sizes) = sizes else { return Ok(()) };
        let Some(axis) = self.class_axis(&sizes.pieces, &Size::Known(self.layer.channels as i64)) else {
            return Ok(());
        };
        sizes.pieces[axis] = Size::Known(classes as i64);
        sizes.write(editor)
    }

    /// Gives neutral values to the constants after the head that have an element for each class.
    fn reset_constants(&self, editor: &mut Editor, index: usize, classes: usize) -> Result<()> {
        let neutral: &[(usize, f64)] = match editor.links.node(index).standard_op() {
            "Add" | "Sub" => &[(0, 0.0), (1, 0.0)],
            "Mul" | "Div" => &[(0, 1.0), (1, 1.0)],
            "PRelu" => &[(1, 1.0)],
            "BatchNormalization" => &[(1, 1.0), (2, 0.0), (3, 0.0), (4, 1.0)],
            _ => &[],
        };
        let is_bias = self.bias.as_ref().is_some_and(|bias| bias.node == index);
        for &(slot, value) in neutral.iter().filter(|_| !is_bias) {
            let Some(old) = editor.links.operand(index, slot) else { continue };
            // One element is for all the classes, unless the operator takes one for each.
            if old.has_one_for_each(self.layer.channels) && (self.layer.channels > 1 || neutral.len() == 4) {
                let values = std::iter::repeat_n(value, classes);
                let new =
                    Tensor::from_numbers(old.constant.ty.dtype, &self.shape_for(&old, classes), values)?;
                editor.set_operand(index, slot, &new)?;
            }
        }
        Ok(())
    }
}
