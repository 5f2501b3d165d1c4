//! Every gradient rule against central differences, in `f64`.

use tenon_program::ops::{
    Activation, BatchNorm, Binary, Conv, ConvDataGrad, ConvWeightGrad, Convolution, CumSum, Epilogue, MatMul,
    Pool, Pooling, Real, Reduction, Scatter, Span, Sweep, Unary, Window,
};
use tenon_program::{Builder, Value, reference};
use tenon_tensor::{DType, Result, Rng, Tensor};

/// Checks the gradient of every element of every input, where each is drawn from `0.1..0.9`.
fn check(
    name: impl std::fmt::Debug,
    shapes: &[&[usize]],
    build: impl for<'g> Fn(&[Value<'g>]) -> Result<Value<'g>>,
) {
    const STEP: f64 = 1e-6;
    let (builder, mut rng) = (Builder::new(), Rng::new(&[1]));
    let mut noise = |shape: &[usize]| {
        Tensor::from_numbers(
            DType::F64,
            shape,
            (0..shape.iter().product()).map(|_| 0.1 + 0.8 * rng.uniform()),
        )
        .unwrap()
    };
    let tensors: Vec<_> = shapes.iter().map(|shape| noise(shape)).collect();
    let inputs: Vec<_> =
        tensors.iter().enumerate().map(|(at, tensor)| builder.input(at, tensor.ty().clone())).collect();
    let output = build(&inputs).unwrap_or_else(|error| panic!("{name:?}: {error}"));
    let loss = output.mul(builder.constant(noise(&output.shape()))).unwrap().total().unwrap();
    let forward = builder.finish(&[loss]);
    let gradients =
        builder.gradients(&[(loss, builder.full(DType::F64, &[], 1.0).unwrap())], &inputs).unwrap();
    let gradients: Vec<_> = gradients
        .into_iter()
        .map(|found| found.unwrap_or_else(|| panic!("{name:?} has no gradient")))
        .collect();

    for (input, gradient) in
        reference::run(&builder.finish(&gradients), &tensors, &mut []).unwrap().iter().enumerate()
    {
        for (at, found) in gradient.to_vec::<f64>().unwrap().into_iter().enumerate() {
            let loss_at = |shift: f64| {
                let (mut moved, mut values) = (tensors.clone(), tensors[input].to_vec::<f64>().unwrap());
                values[at] += shift;
                moved[input] = Tensor::new(shapes[input], &values).unwrap();
                reference::run(&forward, &moved, &mut []).unwrap()[0].to_vec::<f64>().unwrap()[0]
            };
            let expected = (loss_at(STEP) - loss_at(-STEP)) / (2.0 * STEP);
            let agree = (found - expected).abs() <= 1e-6 * expected.abs().max(1.0);
            assert!(
                agree,
                "{name:?}: element {at} of input {input} has the gradient {found}, not {expected}"
            );
        }
    }
}

const ACTIVATIONS: [Activation; 7] = [
    Activation::clamp(-0.5, 2.0),
    Activation::Leaky(Real(0.1)),
    Activation::Leaky(Real(-0.5)),
    Activation::Silu,
    Activation::HardSwish,
    Activation::Gelu,
    Activation::GeluTanh,
];

/// Bias, residual and a clamp that some of the sums reach.
const FULL: Epilogue = Epilogue { bias: true, residual: true, activation: Some(Activation::clamp(1.0, 2.5)) };

#[test]
fn elementwise() {
    use Unary::*;
    for op in [
        Neg, Abs, Exp, Sigmoid, Softplus, Erf, Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh,
        Atanh,
    ] {
        check(op, &[&[9]], |x| x[0].mul(2.0)?.sub(1.0)?.unary(op));
    }
    for op in [Sqrt, Log, Acosh] {
        check(op, &[&[9]], |x| x[0].add(1.0)?.unary(op));
    }
    for op in [Sign, Floor, Ceil, Round] {
        check(op, &[&[9]], |x| x[0].mul(x[0].mul(5.0)?.unary(op)?));
    }
    for op in [
        Binary::Add,
        Binary::Sub,
        Binary::Mul,
        Binary::Div,
        Binary::Rem,
        Binary::Pow,
        Binary::Min,
        Binary::Max,
    ] {
        check(op, &[&[3, 1, 4], &[2, 1]], |x| x[0].binary(op, x[1]));
    }
    for activation in ACTIVATIONS {
        check(activation, &[&[30]], |x| x[0].sub(0.5)?.mul(10.0)?.activate(activation));
    }
    check("select", &[&[3, 4], &[4]], |x| x[0].where_(x[0].less(x[1])?, x[1].exp()?));
    check("a negative base", &[&[5]], |x| x[0].neg()?.pow(3.0));
}

#[test]
fn movement() {
    let spans = [Span { start: 3, step: -2, len: 2 }, Span { start: 1, step: 1, len: 2 }];
    check("reshape and transpose", &[&[2, 3, 4]], |x| x[0].transpose(&[2, 0, 1])?.reshape(&[8, 3]));
    check("slice", &[&[4, 3]], |x| x[0].slice(&spans));
    check("pad", &[&[2, 3]], |x| x[0].pad(&[(1, 0), (2, 1)]));
    check("concat", &[&[2, 3], &[2, 1]], |x| Value::concat(&[x[0], x[1], x[0]], 1));
}

#[test]
fn reductions() {
    for kind in [Reduction::Sum, Reduction::Product, Reduction::Min, Reduction::Max] {
        check(kind, &[&[2, 3, 4]], |x| x[0].reduce(kind, &[0, 2]));
    }
    check("a product with a zero", &[&[4]], |x| x[0].pad(&[(1, 0)])?.reduce(Reduction::Product, &[0]));
    for flag in [false, true] {
        check(("running sum", flag), &[&[2, 4, 3]], |x| {
            x[0].builder().apply(CumSum { axis: 1, reverse: flag }, x)
        });
        check(("softmax", flag), &[&[2, 4, 3]], |x| x[0].softmax(1, flag));
    }
}

#[test]
fn indexing() {
    fn indices(like: Value<'_>) -> Result<Value<'_>> {
        like.builder().numbers(DType::I64, &[3], [1i64, -1, 1])
    }
    check("gather", &[&[2, 4, 2]], |x| x[0].take(1, indices(x[0])?));
    for reduction in
        [None, Some(Reduction::Sum), Some(Reduction::Product), Some(Reduction::Min), Some(Reduction::Max)]
    {
        check(("scatter", reduction), &[&[2, 4, 2], &[2, 3, 2]], |x| {
            x[0].builder().apply(Scatter { axis: 1, reduction }, &[x[0], indices(x[0])?, x[1]])
        });
    }
}

#[test]
fn matrix_products() {
    for (transpose_a, transpose_b) in [(false, false), (false, true), (true, false), (true, true)] {
        let (a, b) = (
            if transpose_a { [2, 4, 3] } else { [2, 3, 4] },
            if transpose_b { [2, 5, 4] } else { [2, 4, 5] },
        );
        let op = MatMul { transpose_a, transpose_b, epilogue: FULL };
        check(&op, &[&a, &b, &[5], &[2, 3, 5]], |x| x[0].builder().apply(op.clone(), x));
    }
    check("one matrix for all", &[&[2, 3, 4], &[5, 4]], |x| {
        x[0].builder().apply(MatMul::new(false, true), x)
    });
    check("broadcast and vectors", &[&[2, 1, 3, 4], &[3, 4, 2], &[2]], |x| x[0].matmul(x[1])?.matmul(x[2]));
}

fn window() -> Window {
    Window(vec![
        Sweep { input: 5, output: 3, kernel: 3, stride: 2, dilation: 1, pad: 1 },
        Sweep { input: 4, output: 3, kernel: 2, stride: 1, dilation: 2, pad: 0 },
    ])
}

#[test]
fn convolutions_and_pools() {
    let conv = || Convolution { window: window(), groups: 2 };
    let (x, w, y): (&[usize], &[usize], &[usize]) = (&[2, 5, 4, 2], &[3, 2, 1, 4], &[2, 3, 3, 4]);
    check("conv", &[x, w, &[4], y], |x| x[0].builder().apply(Conv { conv: conv(), epilogue: FULL }, x));
    check("transposed", &[y, w, &[2], x], |x| {
        x[0].builder().apply(ConvDataGrad { conv: conv(), epilogue: FULL }, x)
    });
    check("weight gradient", &[x, y], |x| x[0].builder().apply(ConvWeightGrad { conv: conv() }, x));
    for kind in [Pooling::Sum, Pooling::Max] {
        check(kind, &[x], |x| x[0].builder().apply(Pool { kind, window: window() }, x));
    }
}

#[test]
fn batch_norm() {
    let op = |residual, activation| BatchNorm {
        epsilon: Real(1e-3),
        epilogue: Epilogue { bias: false, residual, activation },
    };
    let shapes: [&[usize]; 4] = [&[3, 2, 4], &[4], &[4], &[3, 2, 4]];
    for activation in ACTIVATIONS.map(Some).into_iter().chain([None]) {
        check(activation, &shapes[..3], |x| x[0].builder().apply(op(false, activation), x));
    }
    check("residual", &shapes, |x| x[0].builder().apply(op(true, FULL.activation), x));
    check("statistics", &shapes[..3], |x| {
        let outputs = x[0].builder().emit(op(false, None), x)?;
        outputs[0].mul(outputs[1])?.add(outputs[2])
    });
}

#[test]
fn a_blocked_gradient_names_its_node() -> Result<()> {
    let builder = Builder::new();
    let x = builder.input(0, tenon_tensor::TensorType::new(DType::F32, [3]));
    let doubled = x.mul(2.0)?;
    builder.set_origin(tenon_program::Origin { node: "the floor".into(), ..Default::default() });
    let floor = doubled.unary(Unary::Floor)?;
    builder.set_origin(Default::default());
    let y = floor.exp()?;
    assert!(builder.gradients(&[(y, y)], &[x])?[0].is_none());
    assert_eq!(builder.gradient_blocker(x, &[y]).as_deref(), Some("the floor"));
    Ok(())
}
