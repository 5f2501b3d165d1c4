//! Operators that make a tensor from nothing, or only change its type.

use tenon_program::Value;
use tenon_tensor::{DType, Result, Tensor};

use crate::attributes::missing;
use crate::node::{Node, sizes};
use crate::table::operators_of_family;

operators_of_family! {
    "Cast" => |node| node.input(0)?.cast(node.dtype("to")?.ok_or_else(|| missing("to"))?),
    "Constant" => constant,
    "ConstantOfShape" => constant_of_shape,
    "Identity" => |node| node.item(0).cloned().ok_or_else(|| missing("input")),
}

fn constant<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let name = node.proto.attributes.first().map_or("value", |attribute| &attribute.name);
    let tensor =
        node.engine.lowerer.decode(node.attribute(name).ok_or_else(|| missing(name))?, |attribute| {
            // Inside a function, the attribute is the caller's and has the caller's name for it.
            tenon_model::Node::new("Constant", &[], &[]).with(name, attribute.clone()).constant_value()
        })?;
    Ok(node.builder().constant(tensor))
}

fn constant_of_shape<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let shape = sizes("shape", &node.known(node.input(0)?)?.to_vec()?)?;
    let value =
        node.tensor("value")?.map_or_else(|| Tensor::zeros(DType::F32, &[]), |value| value.reshape(&[]))?;
    node.builder().constant(value).broadcast(&shape)
}
