//! The table of operators.

use std::collections::HashMap;
use std::sync::LazyLock;

use tenon_program::Value;
use tenon_tensor::Result;

use crate::Item;
use crate::node::Node;

/// One operator, across its opsets.
pub(crate) struct Operator {
    pub(crate) domain: &'static str,
    pub(crate) name: &'static str,
    pub(crate) lower: for<'g> fn(&Node<'g>) -> Result<Vec<Item<'g>>>,
}

/// Declares a family's `OPERATORS`: `"Name" => function,` or `"domain"."Name" => function,`.
///
/// The function takes a [`Node`] and gives anything that is [`Outputs`].
macro_rules! operators_of_family {
    ($($first:literal $(. $second:literal)? => $lower:expr,)+) => {
        pub(super) const OPERATORS: &[$crate::table::Operator] = &[$({
            let path = ["", $first $(, $second)?];
            $crate::table::Operator {
                domain: path[path.len() - 2],
                name: path[path.len() - 1],
                lower: |node| $crate::table::call(node, $lower),
            }
        }),+];
    };
}

pub(crate) use operators_of_family;

/// What an operator's function may give.
pub(crate) trait Outputs<'g> {
    fn into_items(self) -> Vec<Item<'g>>;
}

impl<'g> Outputs<'g> for Value<'g> {
    fn into_items(self) -> Vec<Item<'g>> {
        vec![self.into()]
    }
}

impl<'g> Outputs<'g> for Item<'g> {
    fn into_items(self) -> Vec<Item<'g>> {
        vec![self]
    }
}

impl<'g, T: Outputs<'g>> Outputs<'g> for Vec<T> {
    fn into_items(self) -> Vec<Item<'g>> {
        self.into_iter().flat_map(T::into_items).collect()
    }
}

pub(crate) fn call<'g, T: Outputs<'g>>(
    node: &Node<'g>,
    lower: impl FnOnce(&Node<'g>) -> Result<T>,
) -> Result<Vec<Item<'g>>> {
    lower(node).map(T::into_items)
}

static BY_NAME: LazyLock<HashMap<&str, Vec<&Operator>>> = LazyLock::new(|| {
    let mut table = HashMap::<_, Vec<_>>::new();
    crate::ops::all().for_each(|operator| table.entry(operator.name).or_default().push(operator));
    table
});

pub(crate) fn find(node: &tenon_model::Node) -> Option<&'static Operator> {
    let domain = if node.is_standard() { "" } else { &node.domain };
    BY_NAME.get(node.op_type.as_str())?.iter().copied().find(|operator| operator.domain == domain)
}

/// The domain and name of every operator that Tenon has, in order. The default domain is empty.
pub fn operators() -> Vec<(&'static str, &'static str)> {
    let mut names: Vec<_> = crate::ops::all().map(|operator| (operator.domain, operator.name)).collect();
    names.sort_unstable();
    names
}
