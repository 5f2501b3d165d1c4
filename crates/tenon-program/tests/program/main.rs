//! Gradient rules, passes and the memory plan.

mod gradients;
mod passes;
mod plan;
