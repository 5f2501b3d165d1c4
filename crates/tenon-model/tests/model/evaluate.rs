//! A few operators written straight from the standard, to tell whether an edit kept a model's meaning.

use std::collections::HashMap;

use tenon_model::{Model, Node};
use tenon_tensor::shape::{broadcast, for_each_index, invert, permute, strides};
use tenon_tensor::{DType, Tensor};

#[derive(Clone, Debug)]
pub struct Array {
    pub shape: Vec<usize>,
    pub values: Vec<f64>,
}

impl From<&Tensor> for Array {
    fn from(tensor: &Tensor) -> Self {
        Self { shape: tensor.shape().into(), values: tensor.to_vec().unwrap() }
    }
}

impl Array {
    fn new(shape: &[usize], element: impl Fn(&[usize]) -> f64) -> Self {
        let mut values = Vec::new();
        for_each_index(shape, |index| values.push(element(index)));
        Self { shape: shape.into(), values }
    }

    /// The element at `index`, repeating the array as far as that needs.
    pub fn at(&self, index: &[usize]) -> f64 {
        let index = &index[index.len() - self.shape.len()..];
        let offsets = index.iter().zip(&self.shape).zip(strides(&self.shape));
        self.values[offsets.map(|((at, size), stride)| at % size * stride).sum::<usize>()]
    }

    fn sizes(&self) -> Vec<usize> {
        self.values.iter().map(|&size| size as usize).collect()
    }

    fn reshaped(&self, shape: Vec<usize>) -> Self {
        assert_eq!(shape.iter().product::<usize>(), self.values.len(), "{:?} as {shape:?}", self.shape);
        Self { shape, values: self.values.clone() }
    }

    fn transposed(&self, order: &[usize]) -> Self {
        Self::new(&permute(&self.shape, order), |index| self.at(&permute(index, &invert(order))))
    }

    fn zip(&self, other: &Self, combine: impl Fn(f64, f64) -> f64) -> Self {
        Self::new(&broadcast(&self.shape, &other.shape).unwrap(), |index| {
            combine(self.at(index), other.at(index))
        })
    }

    fn times(&self, matrix: &Self) -> Self {
        let (last, rows) = self.shape.split_last().unwrap();
        assert_eq!(*last, matrix.shape[0]);
        Self::new(&[rows, &matrix.shape[1..]].concat(), |index| {
            let (&column, row) = index.split_last().unwrap();
            (0..*last).map(|k| self.at(&[row, &[k]].concat()) * matrix.at(&[k, column])).sum()
        })
    }

    pub fn assert_close(&self, other: &Self, tolerance: f64, case: &str) {
        assert_eq!(self.shape, other.shape, "{case}");
        let close = |(a, b): (&f64, &f64)| (a - b).abs() <= tolerance * a.abs().max(1.0);
        assert!(self.values.iter().zip(&other.values).all(close), "{case}: {self:?} is not {other:?}");
    }

    pub fn tensor(&self) -> Tensor {
        Tensor::from_numbers(DType::F32, &self.shape, self.values.iter().copied()).unwrap()
    }
}

/// Every value of `model`, when its input `x` is given.
pub fn evaluate(model: &Model, x: &Tensor) -> HashMap<String, Array> {
    let weights = model.weights().unwrap();
    let mut values: HashMap<String, Array> =
        weights.iter().map(|(name, tensor)| (name.clone(), tensor.into())).collect();
    values.insert("x".into(), x.into());
    for node in model.graph().nodes.iter().filter(|node| node.op_type != "Constant") {
        let inputs: Vec<&Array> = node.inputs.iter().map(|name| &values[name]).collect();
        let output = run(node, &inputs);
        values.insert(node.outputs[0].clone(), output);
    }
    values
}

/// The output `y` of `model`.
pub fn output(model: &Model, x: &Tensor) -> Array {
    evaluate(model, x).remove("y").unwrap()
}

fn run(node: &Node, inputs: &[&Array]) -> Array {
    let int = |name, default| node.attribute(name).map_or(default, |found| found.i.unwrap() as usize);
    let float = |name, default| node.attribute(name).map_or(default, |found| f64::from(found.f.unwrap()));
    let (x, axis) = (inputs[0], int("axis", 0));
    match node.op_type.as_str() {
        "Identity" | "Cast" => x.clone(),
        "Relu" => x.zip(x, |a, _| a.max(0.0)),
        "Add" => x.zip(inputs[1], |a, b| a + b),
        "Mul" => x.zip(inputs[1], |a, b| a * b),
        "Div" => x.zip(inputs[1], |a, b| a / b),
        "MatMul" => x.times(inputs[1]),
        "Gemm" => {
            let product =
                x.times(&inputs[1].transposed(if int("transB", 0) == 1 { &[1, 0] } else { &[0, 1] }));
            let bias = |index: &[usize]| inputs.get(2).map_or(0.0, |bias| bias.at(index));
            Array::new(&product.shape, |index| {
                float("alpha", 1.0) * product.at(index) + float("beta", 1.0) * bias(index)
            })
        }
        "Conv" | "ConvTranspose" => pointwise(inputs, int("group", 1), node.op_type != "Conv"),
        "BatchNormalization" => Array::new(&x.shape, |index| {
            let [scale, bias, mean, variance] = [1, 2, 3, 4].map(|slot| inputs[slot].values[index[1]]);
            (x.at(index) - mean) / (variance + float("epsilon", 1e-5)).sqrt() * scale + bias
        }),
        "Transpose" => {
            x.transposed(&Vec::from_iter(node.attribute("perm").unwrap().ints.iter().map(|&at| at as usize)))
        }
        "Reshape" => {
            let size =
                |(axis, &size): (usize, &f64)| if size == 0.0 { x.shape[axis] } else { size.abs() as usize };
            let mut shape: Vec<usize> = inputs[1].values.iter().enumerate().map(size).collect();
            if let Some(free) = inputs[1].values.iter().position(|&size| size < 0.0) {
                shape[free] = x.values.len() / shape.iter().product::<usize>();
            }
            x.reshaped(shape)
        }
        "Squeeze" => {
            let goes =
                |axis: usize| inputs.get(1).map_or(x.shape[axis] == 1, |axes| axes.sizes().contains(&axis));
            x.reshaped((0..x.shape.len()).filter(|&axis| !goes(axis)).map(|axis| x.shape[axis]).collect())
        }
        "Shape" => Array::new(&[x.shape.len()], |index| x.shape[index[0]] as f64),
        "Expand" => x.zip(&Array::new(&inputs[1].sizes(), |_| 0.0), |a, _| a),
        "Tile" => {
            Array::new(&Vec::from_iter(x.shape.iter().zip(inputs[1].sizes()).map(|(a, b)| a * b)), |index| {
                x.at(index)
            })
        }
        "Gather" => Array::new(&with(&x.shape, axis, inputs[1].values.len()), |index| {
            x.at(&with(index, axis, inputs[1].sizes()[index[axis]]))
        }),
        "Concat" => {
            assert!(inputs.iter().all(|part| with(&part.shape, axis, 0) == with(&x.shape, axis, 0)));
            let slices: Vec<_> =
                inputs.iter().flat_map(|part| (0..part.shape[axis]).map(move |at| (part, at))).collect();
            Array::new(&with(&x.shape, axis, slices.len()), |index| {
                let (part, at) = slices[index[axis]];
                part.at(&with(index, axis, at))
            })
        }
        other => panic!("no rule for {other}"),
    }
}

fn with(list: &[usize], axis: usize, value: usize) -> Vec<usize> {
    [&list[..axis], &[value], &list[axis + 1..]].concat()
}

/// A convolution with a 1×1 kernel.
fn pointwise(inputs: &[&Array], groups: usize, is_transposed: bool) -> Array {
    let (x, weight) = (inputs[0], inputs[1]);
    let channels = if is_transposed { weight.shape[1] * groups } else { weight.shape[0] };
    let (ins, outs) = (x.shape[1] / groups, channels / groups);
    Array::new(&with(&x.shape, 1, channels), |index| {
        let (out, first) = (index[1], index[1] / outs * ins);
        let factor =
            |k| weight.at(&if is_transposed { [first + k, out % outs, 0, 0] } else { [out, k, 0, 0] });
        let sum: f64 = (0..ins).map(|k| x.at(&with(index, 1, first + k)) * factor(k)).sum();
        sum + inputs.get(2).map_or(0.0, |bias| bias.values[out])
    })
}
