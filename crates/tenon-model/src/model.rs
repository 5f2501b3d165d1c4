//! A checked, immutable model.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use tenon_tensor::{Result, ensure, error};

use crate::node::is_standard;
use crate::order;
use crate::proto::{Entry, Function, Graph, ModelProto, Opset, ValueInfo};

/// An ONNX model whose values are each made once, and whose nodes are in running order.
///
/// It never changes: clones are cheap, and an edit returns a new model that shares the weights.
#[derive(Clone, PartialEq)]
pub struct Model(Arc<ModelProto>);

impl Model {
    /// Checks the structure of `proto` and sorts its nodes.
    pub fn from_proto(mut proto: ModelProto) -> Result<Self> {
        let graph = proto.graph.as_mut().ok_or_else(|| error!(Model, "the model has no graph"))?;
        order::arrange(graph, &mut proto.functions)?;
        ensure!(proto.ir_version < 3 || !proto.opsets.is_empty(), Model, "the model names no operator set";
            "the file may be cut off; download or export it again");
        Ok(Self(Arc::new(proto)))
    }

    /// A new model of standard operators, in the oldest file format that is sure to allow `opset`.
    pub fn from_graph(mut graph: Graph, opset: i64) -> Result<Self> {
        if graph.name.is_empty() {
            graph.name = "main".into();
        }
        let ir_version = crate::opset::ir_version(opset).max(8);
        let opsets = vec![Opset { domain: String::new(), version: opset }];
        let producer_name = "tenon".into();
        Self::from_proto(ModelProto {
            ir_version,
            producer_name,
            graph: Some(graph),
            opsets,
            ..ModelProto::default()
        })
    }

    /// Everything that the file holds.
    pub fn proto(&self) -> &ModelProto {
        &self.0
    }

    /// The main graph.
    pub fn graph(&self) -> &Graph {
        static EMPTY: std::sync::LazyLock<Graph> = std::sync::LazyLock::new(Graph::default);
        self.0.graph.as_ref().unwrap_or_else(|| &EMPTY)
    }

    /// The operator sets that it names.
    pub fn opsets(&self) -> &[Opset] {
        &self.0.opsets
    }

    /// The version of a domain's operators. `""` and `"ai.onnx"` are the same domain.
    pub fn opset(&self, domain: &str) -> Option<i64> {
        let matches =
            |opset: &&Opset| opset.domain == domain || is_standard(&opset.domain) && is_standard(domain);
        let implied = (self.0.ir_version < 3 && is_standard(domain)).then_some(1);
        self.opsets().iter().rfind(matches).map(|opset| opset.version).or(implied)
    }

    /// The operators that it defines itself. None of them calls itself, even through others.
    pub fn functions(&self) -> &[Function] {
        &self.0.functions
    }

    /// The inputs that must be fed: those that are not also initializers.
    pub fn inputs(&self) -> Vec<&ValueInfo> {
        let stored: HashSet<&str> = self.graph().initializer_names().collect();
        self.graph().inputs.iter().filter(|input| !stored.contains(input.name.as_str())).collect()
    }

    /// The outputs.
    pub fn outputs(&self) -> &[ValueInfo] {
        &self.graph().outputs
    }

    /// The metadata stored under `key`.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.metadata_entries().rfind(|&(own, _)| own == key).map(|(_, value)| value)
    }

    /// Every key and value of the metadata, in the file's order.
    pub fn metadata_entries(&self) -> impl DoubleEndedIterator<Item = (&str, &str)> {
        self.0.metadata.iter().map(|entry| (entry.key.as_str(), entry.value.as_str()))
    }

    /// The model with these keys added to its metadata, or given new values.
    #[must_use]
    pub fn with_metadata(
        &self,
        entries: impl IntoIterator<Item = (impl Into<String>, impl Into<String>)>,
    ) -> Self {
        let mut proto = self.proto().clone();
        for (key, value) in entries {
            let entry = Entry { key: key.into(), value: value.into() };
            match proto.metadata.iter_mut().rfind(|old| old.key == entry.key) {
                Some(old) => *old = entry,
                None => proto.metadata.push(entry),
            }
        }
        Self(Arc::new(proto))
    }

    /// The model with `key` removed from its metadata.
    #[must_use]
    pub fn without_metadata(&self, key: &str) -> Self {
        let mut proto = self.proto().clone();
        proto.metadata.retain(|entry| entry.key != key);
        Self(Arc::new(proto))
    }

    /// The model with its main graph changed by `edit`, checked and sorted again.
    pub(crate) fn edited(&self, edit: impl FnOnce(&mut Graph) -> Result<()>) -> Result<Self> {
        let mut proto = self.proto().clone();
        edit(proto.graph.get_or_insert_default())?;
        Self::from_proto(proto)
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let graph = self.graph();
        write!(
            f,
            "Model(`{}`, {} nodes, {} initializers)",
            graph.name,
            graph.nodes.len(),
            graph.initializers.len()
        )
    }
}
