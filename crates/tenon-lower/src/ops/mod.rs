//! The operators, a family to a file. Each is one function, for all of its opsets.

mod activation;
mod arithmetic;
mod constant;
mod conv;
mod dropout;
mod layer_norm;
mod linear;
mod movement;
mod norm;
mod pad;
mod pool;
mod recurrent;
mod reduce;
mod shape;
mod window;

pub use conv::conv_weight_order;

use crate::table::Operator;

const FAMILIES: &[&[Operator]] = &[
    activation::OPERATORS,
    arithmetic::OPERATORS,
    constant::OPERATORS,
    conv::OPERATORS,
    dropout::OPERATORS,
    layer_norm::OPERATORS,
    linear::OPERATORS,
    movement::OPERATORS,
    norm::OPERATORS,
    pad::OPERATORS,
    pool::OPERATORS,
    recurrent::OPERATORS,
    reduce::OPERATORS,
    shape::OPERATORS,
];

pub(crate) fn all() -> impl Iterator<Item = &'static Operator> {
    FAMILIES.iter().copied().flatten()
}
