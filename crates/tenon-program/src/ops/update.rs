//! The primitive that changes variables: optimisers, running statistics and accumulated gradients.

use tenon_tensor::{DType, Result, Tensor, TensorType, ensure};

use super::{Primitive, reals, rounded};

/// Overwrites variables, in one pass. Its inputs are the variables, a tensor `g` of their shape, and a
/// vector of settings, which may change from step to step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Update {
    /// `v = keep * v + take * g`, with the settings `[keep, take]`. At `keep = 0`, `v` is not read.
    Blend,
    /// SGD on `[weight, velocity]`, with `[rate, decay, momentum, take_gradient, take_velocity]`.
    ///
    /// The step is `take_gradient * g + take_velocity * velocity`, which covers Nesterov's form.
    Momentum,
    /// Adam on `[weight, mean, square]`, with `[rate, decay, beta1, beta2, epsilon, square_scale, keep]`.
    ///
    /// `rate` and `square_scale` carry the bias corrections. `decay` joins the gradient; `keep` scales the
    /// weight, as AdamW does.
    Adam,
}

impl Update {
    /// How many variables it overwrites.
    pub fn variables(self) -> usize {
        match self {
            Self::Blend => 1,
            Self::Momentum => 2,
            Self::Adam => 3,
        }
    }

    /// How many settings it takes.
    pub fn settings(self) -> usize {
        match self {
            Self::Blend => 2,
            Self::Momentum => 5,
            Self::Adam => 7,
        }
    }

    fn apply(self, variables: &mut [f64], g: f64, settings: &[f64]) {
        match (variables, settings) {
            ([v], &[keep, take]) => *v = take * g + if keep == 0.0 { 0.0 } else { keep * *v },
            ([weight, velocity], &[rate, decay, momentum, take_gradient, take_velocity]) => {
                let g = g + decay * *weight;
                *velocity = momentum * *velocity + g;
                *weight -= rate * (take_gradient * g + take_velocity * *velocity);
            }
            ([weight, mean, square], &[rate, decay, beta1, beta2, epsilon, square_scale, keep]) => {
                let g = g + decay * *weight;
                *mean = beta1 * *mean + (1.0 - beta1) * g;
                *square = beta2 * *square + (1.0 - beta2) * g * g;
                *weight = keep * *weight - rate * *mean / ((*square * square_scale).sqrt() + epsilon);
            }
            _ => {}
        }
    }
}

impl Primitive for Update {
    fn infer(&self, inputs: &[&TensorType]) -> Result<Vec<TensorType>> {
        let count = self.variables();
        let fits = inputs.len() == count + 2
            && inputs[..=count].iter().all(|&ty| ty == inputs[0])
            && *inputs[count + 1] == TensorType::new(DType::F64, [self.settings()]);
        ensure!(fits, Internal, "{self:?} got the inputs {inputs:?}");
        Ok(vec![inputs[0].clone(); count])
    }

    fn reference(&self, inputs: &[Tensor], outputs: &[TensorType]) -> Result<Vec<Tensor>> {
        let mut data = reals(inputs)?;
        let (variables, rest) = data.split_at_mut(self.variables());
        for (at, &g) in rest[0].iter().enumerate() {
            let mut element: Vec<_> = variables.iter().map(|variable| variable[at]).collect();
            self.apply(&mut element, g, &rest[1]);
            variables.iter_mut().zip(element).for_each(|(variable, value)| variable[at] = value);
        }
        rounded(outputs, data)
    }
}
