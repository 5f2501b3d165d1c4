//! A picture's preprocessing as nodes, step for step what `tenon-data` does to a file.

use tenon_data::{Layout, Preprocess, Preset, Resize};
use tenon_model::{Dim, Node, ValueInfo, ValueType};
use tenon_tensor::{Context, DType, Result, Tensor, bail, ensure};

use crate::splice::Splice;
use crate::{Event, ImageOptions, Model};

/// Marks a model that prepares its own pictures. Cutting its front off drops this with the other image keys.
const EMBEDDED: &str = "tenon.image.embedded";

/// The first with an antialiased Resize.
const OPSET: i64 = 18;

/// ITU-R 601, in the 65,536ths that Pillow uses. As integers, they are never taken for weights to train.
const LUMA: [i64; 3] = [19595, 38470, 7471];

impl Model {
    /// The model with its preprocessing in the graph, so that another runtime needs no code for it.
    ///
    /// It takes `picture`: uint8 RGB, `[batch, height, width, 3]`, of any height and width. A model of grey
    /// pictures takes one channel too. `image` overrides the metadata, and `watch` hears what is assumed.
    pub fn embed_preprocessing(
        &self,
        image: &ImageOptions,
        watch: impl FnMut(Event<'_>) -> Result<()>,
    ) -> Result<Self> {
        ensure!(self.0.metadata(EMBEDDED).is_none(), Input, "its preprocessing is in the graph already";
            "use it as it is, or start from the model that it was made from");
        let preprocess = image.for_model(self, watch)?;
        let mut model = self.sized_for(&preprocess)?;
        if model.0.opset("") < Some(OPSET) {
            model = model.with_opset(OPSET).at(|| format!("resizing pictures needs opset {OPSET}"))?;
        }
        // Tenon's own commands bring a picture to this size, at which the graph's resizing changes nothing.
        let outside = Preprocess { layout: Layout::Nhwc, normalization: Preset::Raw.into(), ..preprocess };
        let metadata = outside.to_metadata().into_iter().chain([(EMBEDDED.into(), "1".into())]);
        Ok(Self(with_front(&model.0, &preprocess)?.with_metadata(metadata)))
    }

    /// The model declaring the one size that it gets from now on, and the outputs that follow.
    fn sized_for(&self, preprocess: &Preprocess) -> Result<Self> {
        let (input, _, old) = only_input(&self.0)?;
        let sample = match (old.len(), preprocess.size) {
            (2, (height, width)) => vec![height * width],
            (3, (height, width)) => vec![height, width],
            _ => preprocess.shape(1)[1..].to_vec(),
        };
        let batch = old.first().cloned().unwrap_or(Dim::Unknown);
        let new: Vec<_> = [batch].into_iter().chain(sample.into_iter().map(Dim::Fixed)).collect();
        if new == old { Ok(self.clone()) } else { self.with_input_shape(&[(input.name.clone(), new)]) }
    }
}

fn only_input(model: &tenon_model::Model) -> Result<(&ValueInfo, DType, Vec<Dim>)> {
    match model.inputs().first().map(|&input| (input, input.ty())) {
        Some((input, ValueType::Tensor { dtype, shape })) => Ok((input, dtype, shape.unwrap_or_default())),
        _ => bail!(Internal, "a model of pictures has no tensor as its input"),
    }
}

/// `model`, with its input made from a new one.
fn with_front(model: &tenon_model::Model, preprocess: &Preprocess) -> Result<tenon_model::Model> {
    let (old, dtype, dims) = only_input(model)?;
    let mut front = Front(Splice::new(model, "preprocess"));
    let picture = front.0.fresh("picture");

    let x = front.0.add(Node::new("Transpose", &[&picture], &[]).with("perm", [0, 3, 1, 2]));
    let x = front.0.cast(&x, DType::F32);
    let x = if preprocess.channels == 1 { front.grey(&x)? } else { x };
    let x = front.fitted(&x, preprocess)?;
    let mut x = front.normalised(x, preprocess)?;
    if preprocess.layout == Layout::Nhwc {
        x = front.0.add(Node::new("Transpose", &[&x], &[]).with("perm", [0, 2, 3, 1]));
    }
    let Front(mut splice) = front;
    if dtype != DType::F32 {
        x = splice.cast(&x, dtype);
    }
    // This flattens for a model that wants it, and tells any runtime that the size is fixed from here on.
    let sizes = dims.iter().skip(1).map(|dim| if let Dim::Fixed(size) = dim { *size as i64 } else { 0 });
    splice.with_ints("Reshape", &x, &[0].into_iter().chain(sizes).collect::<Vec<_>>())?;
    splice.name_last(&old.name);

    let free = |axis: &str| Dim::Named(format!("picture_{axis}"));
    let channels = if preprocess.channels == 1 { free("channels") } else { Dim::Fixed(3) };
    let batch = dims.first().cloned().unwrap_or(Dim::Unknown);
    let shape = Some(vec![batch, free("height"), free("width"), channels]);
    let declared = ValueInfo::new(picture, &ValueType::Tensor { dtype: DType::U8, shape });
    splice.graph.inputs.retain(|input| input.name != old.name);
    splice.graph.inputs.insert(0, declared);
    splice.finish()
}

/// The steps, each on whole levels in `float32`, channels first. A size is a list of one int64.
struct Front<'a>(Splice<'a>);

impl Front<'_> {
    /// With fewer than three channels, the first stands for all.
    fn grey(&mut self, x: &str) -> Result<String> {
        let channels = self.sizes(x, 1, 2);
        let has_colour = self.0.with_ints("Greater", &channels, &[2])?;
        let step = self.0.cast(&has_colour, DType::I64);
        let picks = self.0.with_ints("Mul", &step, &[0, 1, 2])?;
        let rgb = self.0.add(Node::new("Gather", &[x, &picks], &[]).with("axis", 1));
        let (rgb, shares) =
            (self.0.cast(&rgb, DType::I64), self.0.constant("luma", &Tensor::new(&[3, 1, 1], &LUMA)?));
        let parts = self.0.op("Mul", &[&rgb, &shares]);
        let sum = self.0.with_ints("ReduceSum", &parts, &[1])?;
        let raised = self.0.with_ints("Add", &sum, &[1 << 15])?;
        let luma = self.0.with_ints("Div", &raised, &[1 << 16])?;
        Ok(self.0.cast(&luma, DType::F32))
    }

    fn fitted(&mut self, x: &str, preprocess: &Preprocess) -> Result<String> {
        let own = [self.sizes(x, 2, 3), self.sizes(x, 3, 4)];
        let frame = [preprocess.size.0, preprocess.size.1].map(|side| side as i64);
        let height = self.scaled_side(preprocess.resize, [&own[0], &own[1]], frame)?;
        let width = self.scaled_side(preprocess.resize, [&own[1], &own[0]], [frame[1], frame[0]])?;
        // Pillow resizes the rows first, and rounds after each pass.
        let narrow = self.resized(x, [&own[0], &width])?;
        let x = self.resized(&narrow, [&height, &width])?;
        if preprocess.resize == Resize::Stretch {
            return Ok(x);
        }
        let (scaled, frame) = (self.joined(&[&height, &width]), self.0.ints(&frame)?);
        let crops = preprocess.resize == Resize::Crop;
        let spare = self.0.op("Sub", &if crops { [&*scaled, &frame] } else { [&*frame, &scaled] });
        let two = self.0.ints(&[2])?;
        let before = self.quotient_to_even(&spare, &two);
        if crops {
            let (ends, axes) = (self.0.op("Add", &[&before, &frame]), self.0.ints(&[2, 3])?);
            return Ok(self.0.op("Slice", &[&x, &before, &ends, &axes]));
        }
        let (none, after) = (self.0.ints(&[0, 0])?, self.0.op("Sub", &[&spare, &before]));
        let pads = self.joined(&[&none, &before, &none, &after]);
        Ok(self.0.op("Pad", &[&x, &pads]))
    }

    /// What the first of the picture's sides is resized to, given the frame's in the same order.
    fn scaled_side(&mut self, resize: Resize, [own, other]: [&str; 2], frame: [i64; 2]) -> Result<String> {
        if resize == Resize::Stretch {
            return self.0.ints(&frame[..1]);
        }
        let area = self.0.with_ints("Mul", own, &frame[1..])?;
        if resize == Resize::Crop {
            let side = self.0.op("Div", &[&area, other]);
            return self.0.with_ints("Max", &side, &frame[..1]);
        }
        let side = self.quotient_to_even(&area, other);
        let side = self.0.with_ints("Min", &side, &frame[..1])?;
        self.0.with_ints("Max", &side, &[1])
    }

    /// `a / b` to the nearest, with ties to even. Floats would be a pixel off for some large pictures.
    fn quotient_to_even(&mut self, a: &str, b: &str) -> String {
        let [twice_a, twice_b] = [a, b].map(|value| self.0.op("Add", &[value, value]));
        let period = self.0.op("Add", &[&twice_b, &twice_b]);
        let phase = self.0.op("Mod", &[&twice_a, &period]);
        let falls_to_even = self.0.op("Equal", &[&phase, b]);
        let nudge = self.0.cast(&falls_to_even, DType::I64);
        let raised = self.0.op("Add", &[&twice_a, b]);
        let raised = self.0.op("Sub", &[&raised, &nudge]);
        self.0.op("Div", &[&raised, &twice_b])
    }

    fn resized(&mut self, x: &str, [height, width]: [&str; 2]) -> Result<String> {
        let leading = self.sizes(x, 0, 2);
        let sizes = self.joined(&[&leading, height, width]);
        let resize = Node::new("Resize", &[x, "", "", &sizes], &[]).with("mode", "linear");
        let blended = self.0.add(resize.with("antialias", 1).with("exclude_outside", 1));
        self.rounded(&blended)
    }

    /// Halves go up, as in Pillow; ONNX's Round would take them to even.
    fn rounded(&mut self, x: &str) -> Result<String> {
        let half = self.0.constant("half", &Tensor::new(&[], &[0.5f32])?);
        let raised = self.0.op("Add", &[x, &half]);
        Ok(self.0.op("Floor", &[&raised]))
    }

    fn normalised(&mut self, mut x: String, preprocess: &Preprocess) -> Result<String> {
        if preprocess.normalization.bgr && preprocess.channels == 3 {
            let reversed = self.0.ints(&[2, 1, 0])?;
            x = self.0.add(Node::new("Gather", &[&x, &reversed], &[]).with("axis", 1));
        }
        let (mean, std) = preprocess.normalization.for_channels(preprocess.channels);
        for (op, name, values, neutral) in [("Sub", "mean", mean, 0.0), ("Div", "std", std, 1.0)] {
            if values.iter().any(|&value| value != neutral) {
                x = self.by_channel(op, &x, name, &values)?;
            }
        }
        Ok(x)
    }

    fn by_channel(&mut self, op: &str, x: &str, name: &str, values: &[f32]) -> Result<String> {
        let values = self.0.constant(name, &Tensor::new(&[values.len(), 1, 1], values)?);
        Ok(self.0.op(op, &[x, &values]))
    }

    fn sizes(&mut self, x: &str, start: i64, end: i64) -> String {
        self.0.add(Node::new("Shape", &[x], &[]).with("start", start).with("end", end))
    }

    fn joined(&mut self, lists: &[&str]) -> String {
        self.0.add(Node::new("Concat", lists, &[]).with("axis", 0))
    }
}
