//! Layer norm, attention and recurrent layers: their gradients, and finding them where they are spelled out.

use tenon_program::ops::{Attention, Cell, LayerNorm, Real, Recurrent, Reduction};
use tenon_program::{Builder, Op, Program, Value, passes, reference};
use tenon_tensor::{DType, Result, Rng, Tensor};

fn noise(dtype: DType, shapes: &[&[usize]], rng: &mut Rng) -> Result<Vec<Tensor>> {
    let tensor = |shape: &&[usize]| {
        Tensor::from_numbers(dtype, shape, (0..shape.iter().product()).map(|_| 0.7 * rng.normal()))
    };
    shapes.iter().map(tensor).collect()
}

fn inputs<'g>(builder: &'g Builder<'g>, feeds: &[Tensor]) -> Vec<Value<'g>> {
    feeds.iter().enumerate().map(|(position, feed)| builder.input(position, feed.ty().clone())).collect()
}

/// Compares the gradient of every element of every input with a central difference.
fn check_gradients(
    name: &str,
    shapes: &[&[usize]],
    function: impl for<'g> Fn(&[Value<'g>]) -> Result<Value<'g>>,
) -> Result<()> {
    const STEP: f64 = 1e-6;
    let (builder, mut rng) = (Builder::new(), Rng::new(&[1]));
    let feeds = noise(DType::F64, shapes, &mut rng)?;
    let x = inputs(&builder, &feeds);
    let y = function(&x)?;
    let seed = builder.constant(noise(DType::F64, &[&y.shape()], &mut rng)?.remove(0));
    let loss = builder.finish(&[y.mul(seed)?.total()?]);
    for (input, gradient) in builder.gradients(&[(y, seed)], &x)?.into_iter().enumerate() {
        let gradient = gradient.unwrap_or(builder.full(DType::F64, shapes[input], 0.0)?);
        let claims = reference::run(&builder.finish(&[gradient]), &feeds, &mut [])?[0].to_vec::<f64>()?;
        for (element, claimed) in claims.into_iter().enumerate() {
            let loss_at = |step: f64| -> Result<f64> {
                let (mut moved, mut numbers) = (feeds.clone(), feeds[input].to_vec::<f64>()?);
                numbers[element] += step;
                moved[input] = Tensor::new(shapes[input], &numbers)?;
                Ok(reference::run(&loss, &moved, &mut [])?[0].to_vec::<f64>()?[0])
            };
            let measured = (loss_at(STEP)? - loss_at(-STEP)?) / (2.0 * STEP);
            assert!(
                (claimed - measured).abs() < 1e-7,
                "{name}: {input}[{element}]: {claimed} for {measured}"
            );
        }
    }
    Ok(())
}

#[test]
fn layer_norm_has_the_gradients_that_differences_show() -> Result<()> {
    [true, false].into_iter().try_for_each(|centre| {
        let op = LayerNorm { epsilon: Real(0.01), centre };
        check_gradients(&format!("{op:?}"), &[&[2, 3, 5], &[5], &[5]], |x| x[0].builder().apply(op, x))
    })
}

#[test]
fn attention_has_the_gradients_that_differences_show() -> Result<()> {
    let op = Attention { scale: Real(0.6), zero_if_blind: true };
    let cases: [(&str, &[&[usize]]); 3] = [
        ("bare", &[&[2, 3, 2, 4], &[2, 5, 2, 4], &[2, 5, 2, 3]]),
        ("shared heads", &[&[1, 3, 4, 2], &[1, 2, 2, 2], &[1, 2, 2, 3], &[1, 4, 3, 2]]),
        ("broadcast mask", &[&[2, 3, 2, 2], &[2, 4, 2, 2], &[2, 4, 2, 2], &[2, 1, 1, 4]]),
    ];
    for (name, shapes) in cases {
        check_gradients(name, shapes, |x| x[0].builder().apply(op, x))?;
    }
    [f64::NEG_INFINITY, f32::MIN.into()].into_iter().try_for_each(|low| {
        check_gradients("masked rows", &[&[1, 2, 1, 3][..]; 3], |x| {
            let mask = x[0].builder().numbers(DType::F64, &[1, 1, 2, 2], [low, low, 0.0, 0.5])?;
            x[0].builder().apply(op, &[x, &[mask]].concat())
        })
    })
}

#[test]
fn recurrent_layers_have_the_gradients_that_differences_show() -> Result<()> {
    for cell in [Cell::Tanh, Cell::Relu, Cell::Gru, Cell::GruResetAfter, Cell::Lstm] {
        for op in [false, true].map(|reverse| Recurrent { cell, reverse }) {
            let width = cell.gates() * 2;
            check_gradients(&format!("{op:?}"), &[&[4, 3, width], &[width, 2], &[3, 2], &[3, 2]], |x| {
                let lengths = x[0].builder().numbers(DType::I64, &[3], [4i64, 2, 0])?;
                let results = x[0].builder().emit(op, &[x, &[lengths]].concat())?;
                Value::concat(&results[..if cell == Cell::Lstm { 2 } else { 1 }], 0)
            })?;
        }
    }
    Ok(())
}

type Spelling = for<'g> fn(&[Value<'g>]) -> Result<Value<'g>>;

/// The primitives that `spelling` simplifies to, views and constants aside. Its result must stay the same.
fn simplified(name: &str, shapes: &[&[usize]], spelling: Spelling) -> Result<Vec<&'static str>> {
    let (builder, feeds) = (Builder::new(), noise(DType::F32, shapes, &mut Rng::new(&[2]))?);
    let before = builder.finish(&[spelling(&inputs(&builder, &feeds))?]);
    let after = passes::simplify(&before)?;
    let run = |program: &Program| reference::run(program, &feeds, &mut [])?[0].to_vec::<f64>();
    for (expected, got) in run(&before)?.into_iter().zip(run(&after)?) {
        assert!(
            (expected - got).abs() < 1e-5 || (expected.is_nan() && got.is_nan()),
            "{name}: {got} for {expected}"
        );
    }
    let work =
        after.instructions.iter().filter(|step| !after.is_fixed(step) && !matches!(step.op, Op::Reshape(_)));
    Ok(work.map(|step| step.op.name()).collect())
}

fn centred(x: Value<'_>) -> Result<Value<'_>> {
    x.sub(x.mean(&[2])?)
}

fn spread(x: Value<'_>) -> Result<Value<'_>> {
    x.pow(2.0)?.mean(&[2])?.add(1e-3)
}

#[test]
fn norms_are_recognised() -> Result<()> {
    let cases: [(&str, &str, Spelling); 7] = [
        ("PyTorch", "LayerNorm", |x| {
            centred(x[0])?.div(spread(centred(x[0])?)?.sqrt()?)?.mul(x[1])?.add(x[2])
        }),
        ("power", "LayerNorm", |x| x[1].mul(spread(centred(x[0])?)?.pow(-0.5)?.mul(centred(x[0])?)?)),
        ("TensorFlow", "LayerNorm", |x| {
            let gain = centred(x[0])?.square()?.mean(&[2])?.add(1e-3)?.sqrt()?.recip()?.mul(x[1])?;
            x[0].mul(gain)?.add(x[2].sub(x[0].mean(&[2])?.mul(gain)?)?)
        }),
        ("Llama", "LayerNorm", |x| x[1].mul(x[0].mul(spread(x[0])?.sqrt()?.recip()?)?)),
        ("RMS by division", "LayerNorm", |x| x[0].div(spread(x[0])?.sqrt()?)),
        ("channels first", "LayerNorm", |x| {
            let x = x[0].move_axis(2, 1)?;
            let centred = x.sub(x.mean(&[1])?)?;
            centred.div(centred.pow(2.0)?.mean(&[1])?.add(1e-6)?.sqrt()?)?.move_axis(1, 2)
        }),
        ("softmax", "Softmax", |x| {
            let powers = x[0].sub(x[0].reduce(Reduction::Max, &[2])?)?.exp()?;
            powers.div(powers.sum(&[2])?)
        }),
    ];
    for (name, expected, spelling) in cases {
        assert_eq!(simplified(name, &[&[2, 3, 5], &[5], &[5]], spelling)?, [expected], "{name}");
    }
    let uncentred: Spelling = |x| x[0].div(spread(centred(x[0])?)?.sqrt()?);
    assert!(!simplified("uncentred", &[&[2, 3, 5]], uncentred)?.contains(&"LayerNorm"));
    Ok(())
}

/// Attention on `[batch, tokens, heads, width]`, with the transposes that exporters write.
fn attend<'g>(
    x: &[Value<'g>],
    weights: impl Fn(Value<'g>, Value<'g>) -> Result<Value<'g>>,
) -> Result<Value<'g>> {
    let weights = weights(x[0].transpose(&[0, 2, 1, 3])?, x[1].transpose(&[0, 2, 3, 1])?)?;
    weights.matmul(x[2].transpose(&[0, 2, 1, 3])?)?.transpose(&[0, 2, 1, 3])
}

/// Which keys each query sees. The first sees none.
fn seen(beside: Value<'_>) -> Result<Value<'_>> {
    beside.builder().numbers(DType::Bool, &[3, 3], [0i64, 0, 0, 1, 0, 0, 1, 0, 1])
}

fn penalty(beside: Value<'_>, low: f64) -> Result<Value<'_>> {
    beside.builder().full(DType::F32, &[], 0.0)?.where_(seen(beside)?, low)
}

#[test]
fn attention_is_recognised_and_its_transposes_cancel() -> Result<()> {
    const LOWEST: f64 = f32::MIN as f64;
    let cases: [(&str, Spelling); 10] = [
        ("scaled queries", |x| attend(x, |q, k| q.mul(0.5)?.matmul(k)?.softmax(3, false))),
        ("scaled keys", |x| attend(x, |q, k| q.matmul(k.div(2.0)?)?.softmax(3, false))),
        ("BERT", |x| attend(x, |q, k| q.matmul(k)?.div(2.0)?.add(penalty(q, LOWEST)?)?.softmax(3, false))),
        ("large penalty", |x| attend(x, |q, k| penalty(q, -1e9)?.add(q.matmul(k)?)?.softmax(3, false))),
        ("NaN rows", |x| {
            attend(x, |q, k| q.matmul(k)?.where_(seen(q)?, f64::NEG_INFINITY)?.softmax(3, false))
        }),
        ("masked_fill", |x| {
            attend(x, |q, k| {
                q.builder()
                    .full(DType::F32, &[], -1e9)?
                    .where_(seen(q)?.not()?, q.matmul(k)?)?
                    .softmax(3, false)
            })
        }),
        ("GPT-2", |x| {
            attend(x, |q, k| q.matmul(k)?.where_(seen(q)?, LOWEST)?.add(penalty(q, -1e4)?)?.softmax(3, false))
        }),
        ("SDPA", |x| {
            attend(x, |q, k| {
                let scores = q.mul(0.7)?.matmul(k.mul(0.7)?)?.add(penalty(q, f64::NEG_INFINITY)?)?;
                let weights = scores.softmax(3, false)?;
                q.builder().full(DType::F32, &[], 0.0)?.where_(weights.equal(weights)?.not()?, weights)
            })
        }),
        ("keys swapped with merged heads", |x| {
            let merged = x[1].transpose(&[0, 2, 1, 3])?.reshape(&[4, 3, 4])?;
            attend(x, |q, _| q.matmul(merged.move_axis(2, 1)?.reshape(&[2, 2, 4, 3])?)?.softmax(3, false))
        }),
        ("tokens first", |x| {
            let heads = |index: usize| x[index].reshape(&[3, 4, 4])?.move_axis(0, 1);
            heads(0)?
                .matmul(heads(1)?.move_axis(2, 1)?)?
                .softmax(2, false)?
                .matmul(heads(2)?)?
                .move_axis(1, 0)
        }),
    ];
    let shapes = [&[2, 3, 2, 4][..]; 3];
    for (name, spelling) in cases {
        assert_eq!(simplified(name, &shapes, spelling)?, ["Attention"], "{name}");
    }
    let mild_fill: Spelling = |x| attend(x, |q, k| q.matmul(k)?.where_(seen(q)?, -2.0)?.softmax(3, false));
    assert!(!simplified("a mild fill", &shapes, mild_fill)?.contains(&"Attention"));
    Ok(())
}
