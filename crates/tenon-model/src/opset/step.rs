//! The toolkit of a rule: one node, on its way across one change of its operator.

use tenon_tensor::{DType, Result, Tensor, ensure, error};

use super::{Scope, Upgrade};
use crate::proto::{Attribute, Graph, Node, TensorProto, attribute_kind};

/// A node being rewritten. The nodes put around it are written for the opset of the change.
pub(super) struct Step<'s, 'a> {
    pub(super) node: Node,
    pub(super) scope: &'s Scope<'s>,
    upgrade: &'s mut Upgrade<'a>,
    graph: &'s mut Graph,
    before: Vec<Node>,
    after: Vec<Node>,
}

impl<'s, 'a> Step<'s, 'a> {
    pub(super) fn new(
        node: Node,
        upgrade: &'s mut Upgrade<'a>,
        scope: &'s Scope<'s>,
        graph: &'s mut Graph,
    ) -> Self {
        Self { node, scope, upgrade, graph, before: Vec::new(), after: Vec::new() }
    }

    pub(super) fn finish(self) -> Vec<Node> {
        self.before.into_iter().chain([self.node]).chain(self.after).collect()
    }

    /// The opset at which the upgrade ends.
    pub(super) fn target(&self) -> i64 {
        self.upgrade.to
    }

    pub(super) fn input(&self, slot: usize) -> String {
        self.node.input(slot).into()
    }

    pub(super) fn is_used(&self, output: usize) -> bool {
        !self.node.output(output).is_empty() && self.upgrade.used.contains(self.node.output(output))
    }

    pub(super) fn rank(&self, slot: usize) -> Result<usize> {
        let name = self.node.input(slot);
        self.scope
            .dims(name)
            .map(|dims| dims.len())
            .ok_or_else(|| error!(Unsupported, "the rank of `{name}` is not known"))
    }

    pub(super) fn dtype(&self, slot: usize) -> Result<DType> {
        let name = self.node.input(slot);
        self.scope.dtype(name).ok_or_else(|| error!(Unsupported, "the type of `{name}` is not known"))
    }

    /// The numbers in an input that has to be stored.
    pub(super) fn stored_integers(&self, slot: usize) -> Result<Vec<i64>> {
        let name = self.node.input(slot);
        self.scope.constant(name).ok_or_else(|| error!(Unsupported, "`{name}` is not a constant"))?.to_vec()
    }

    /// Removes an attribute, which may stand for one of the calling node's.
    pub(super) fn remove(&mut self, name: &str) -> Option<Attribute> {
        self.node.attributes.extract_if(.., |attribute| attribute.name == name).last()
    }

    /// Removes an attribute whose value has to be at hand.
    pub(super) fn take(&mut self, name: &str) -> Result<Option<Attribute>> {
        let attribute = self.remove(name);
        ensure!(
            attribute.as_ref().is_none_or(|found| found.ref_attr_name.is_empty()),
            Unsupported,
            "its `{name}` comes from the function's caller"
        );
        Ok(attribute)
    }

    pub(super) fn take_int(&mut self, name: &str) -> Result<Option<i64>> {
        Ok(self.take(name)?.map(|attribute| attribute.i.unwrap_or_default()))
    }

    pub(super) fn take_float(&mut self, name: &str) -> Result<Option<f32>> {
        Ok(self.take(name)?.map(|attribute| attribute.f.unwrap_or_default()))
    }

    pub(super) fn take_text(&mut self, name: &str) -> Result<Option<String>> {
        Ok(self.take(name)?.and_then(|found| found.s).map(|text| String::from_utf8_lossy(&text).into_owned()))
    }

    pub(super) fn rename(&mut self, old: &str, new: &str) {
        self.node
            .attributes
            .iter_mut()
            .filter(|found| found.name == old)
            .for_each(|found| found.name = new.into());
    }

    /// Spells out what used to be the default.
    pub(super) fn default(&mut self, name: &str, value: impl Into<Attribute>) -> Result<()> {
        match self.node.attribute(name) {
            Some(attribute) => self.check_given(attribute),
            None => {
                self.node.set(name, value);
                Ok(())
            }
        }
    }

    /// Turns an attribute of numbers into the input at `slot`. Without one, the input stays absent.
    pub(super) fn move_to_input(&mut self, name: &str, slot: usize) -> Result<()> {
        if let Some(value) = self.take_as_value(name)? {
            self.node.set_input(slot, value);
        }
        Ok(())
    }

    /// As [`move_to_input`](Self::move_to_input), for a float that must have the first input's type.
    pub(super) fn move_to_input_like_data(&mut self, name: &str, slot: usize) -> Result<()> {
        let value = match self.node.attribute(name).map(|attribute| attribute.ref_attr_name.is_empty()) {
            None => return Ok(()),
            Some(true) => {
                let number = self.take_float(name)?.unwrap_or_default();
                self.floats_like_data(name, &[], &[number])?
            }
            Some(false) => {
                let value = self.take_as_value(name)?.unwrap_or_default();
                let cast = self.cast_like_data(&value)?;
                self.before(cast)
            }
        };
        self.node.set_input(slot, value);
        Ok(())
    }

    pub(super) fn take_as_value(&mut self, name: &str) -> Result<Option<String>> {
        let Some(attribute) = self.remove(name) else { return Ok(None) };
        self.check_given(&attribute)?;
        let field = match attribute.kind {
            attribute_kind::FLOAT => "value_float",
            attribute_kind::FLOATS => "value_floats",
            attribute_kind::INT => "value_int",
            _ => "value_ints",
        };
        let is_literal = attribute.ref_attr_name.is_empty();
        let constant = Node::new("Constant", &[], &[]).with(field, attribute);
        ensure!(is_literal || self.target() >= 12, Unsupported, "its `{name}` comes from the function's caller";
            "ask for opset 12 or later");
        Ok(Some(if is_literal {
            self.constant(name, &constant.constant_value()?)
        } else {
            self.before(constant)
        }))
    }

    fn check_given(&self, attribute: &Attribute) -> Result<()> {
        let Attribute { name, ref_attr_name, .. } = attribute;
        ensure!(
            ref_attr_name.is_empty() || self.upgrade.arguments.contains(ref_attr_name),
            Unsupported,
            "its `{name}` comes from the function's callers, and not all of them give it"
        );
        Ok(())
    }

    /// A new name that begins with that of the node's output.
    pub(super) fn fresh(&mut self, role: &str) -> String {
        self.upgrade.names.fresh(&format!("{}/{role}", self.node.made().next().unwrap_or_default()))
    }

    pub(super) fn constant(&mut self, role: &str, tensor: &Tensor) -> String {
        let name = self.fresh(role);
        self.graph.initializers.push(TensorProto::from_tensor(&name, tensor));
        name
    }

    pub(super) fn integers(&mut self, role: &str, values: &[i64]) -> Result<String> {
        Ok(self.constant(role, &Tensor::new(&[values.len()], values)?))
    }

    /// A constant of the first input's type.
    pub(super) fn floats_like_data(&mut self, role: &str, shape: &[usize], values: &[f32]) -> Result<String> {
        let tensor = Tensor::new(shape, values)?;
        if let Ok(dtype) = self.dtype(0) {
            return Ok(self.constant(role, &tensor.cast(dtype)?));
        }
        let name = self.constant(role, &tensor);
        let cast = self.cast_like_data(&name)?;
        Ok(self.before(cast))
    }

    /// A node, not yet placed, that gives `value` the first input's type.
    pub(super) fn cast_like_data(&self, value: &str) -> Result<Node> {
        match self.dtype(0) {
            Ok(dtype) => Ok(cast(value, dtype)),
            Err(_) if self.target() >= 15 => Ok(op("CastLike", &[value, self.node.input(0)])),
            Err(error) => Err(error.help("ask for opset 15 or later, which needs no type here")),
        }
    }

    /// Puts a node before this one, and names its output.
    pub(super) fn before(&mut self, mut node: Node) -> String {
        let name = self.fresh(&node.op_type);
        node.outputs = vec![name.clone()];
        self.before.push(node);
        name
    }

    /// Passes the input at `slot` through `node`, as that one's first input.
    pub(super) fn wrap_input(&mut self, slot: usize, mut node: Node) {
        node.set_input(0, self.input(slot));
        let name = self.before(node);
        self.node.set_input(slot, name);
    }

    /// Passes the output at `slot` through `node`, as that one's first input. The result keeps the name.
    pub(super) fn wrap_output(&mut self, slot: usize, mut node: Node) {
        let inner = self.fresh(&self.node.op_type.clone());
        let Some(output) = self.node.outputs.get_mut(slot) else { return };
        node.outputs = vec![std::mem::replace(output, inner.clone())];
        node.set_input(0, inner);
        self.after.insert(0, node);
    }

    /// Has the node work on its first input as a matrix, split where `flatten` says, and shapes the result back.
    pub(super) fn on_matrix(&mut self, flatten: Node) {
        let shape = self.before(op("Shape", &[&self.input(0)]));
        self.wrap_input(0, flatten);
        let reshape = op("Reshape", &["", &shape]);
        self.wrap_output(0, if self.target() >= 14 { reshape.with("allowzero", 1) } else { reshape });
    }

    /// Takes the operator, the inputs and the attributes of `other`.
    pub(super) fn turn_into(&mut self, other: Node) {
        (self.node.op_type, self.node.inputs, self.node.attributes) =
            (other.op_type, other.inputs, other.attributes);
    }
}

/// A node whose output is yet to be named.
pub(super) fn op(op_type: &str, inputs: &[&str]) -> Node {
    Node::new(op_type, inputs, &[])
}

pub(super) fn cast(value: &str, to: DType) -> Node {
    op("Cast", &[value]).with("to", i64::from(to.onnx_code()))
}
