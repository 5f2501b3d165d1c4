//! Changes that leave an ONNX file readable: attributes, sizes, types, edges, operators and opsets.

use prost::Message;
use tenon_model::proto::ModelProto;
use tenon_model::{Attribute, Dim, Graph, Node, TensorProto, ValueInfo, ValueType};
use tenon_tensor::{Rng, Tensor};

use super::{float, integer, list, pick, pick_mut, tensor};

pub(crate) fn model(input: &[u8], donor: &[u8], rng: &mut Rng) -> Vec<u8> {
    let [mut model, donor] = [input, donor].map(|bytes| ModelProto::decode(bytes).unwrap_or_default());
    let (graph, donor) = (model.graph.get_or_insert_default(), donor.graph.unwrap_or_default());
    let before = graph.initializers.clone();
    match rng.below(22) {
        0 => model.opsets.iter_mut().for_each(|opset| opset.version = rng.below(30) as i64),
        1 => _ = declare_otherwise(graph, rng),
        2 => _ = append(graph, donor, rng),
        3..6 => _ = change_alike(&mut graph.initializers, rng),
        6..12 => _ = pick_mut(&mut graph.initializers, rng).map(|stored| tensor::mutate(stored, rng)),
        12 | 13 => _ = inflate(graph, rng),
        _ => _ = change_node(graph, &donor, rng),
    }
    // An input's default is what it is fed, so its declaration follows.
    for stored in graph.initializers.iter().filter(|stored| !before.contains(stored)) {
        let input = graph.inputs.iter_mut().find(|input| input.name == stored.name);
        if let (Some(input), Some(dtype), Ok(shape)) = (input, stored.dtype(), stored.shape()) {
            *input = ValueInfo::new(&stored.name, &ValueType::fixed(dtype, &shape));
        }
    }
    model.encode_to_vec()
}

/// Changes one size or one type wherever it is, so that the tensors still fit together.
fn change_alike(tensors: &mut [TensorProto], rng: &mut Rng) -> Option<()> {
    let model = pick(tensors, rng)?.to_tensor().ok()?;
    let (old, size, dtype) = (pick(model.shape(), rng).copied(), tensor::size(rng), tensor::dtype(rng));
    let changes_type = rng.below(3) == 0;
    for stored in tensors {
        tensor::edit(stored, |own| {
            let shape = own.shape().iter().map(|&own| if Some(own) == old { size } else { own });
            match own.dtype() == model.dtype() {
                false => None,
                true if changes_type => tensor::retyped(&own, dtype),
                true => tensor::resized(&own, &shape.collect::<Vec<_>>()),
            }
        });
    }
    Some(())
}

/// Makes one size absurd wherever it is, by having nodes make the tensors that no file could hold.
fn inflate(graph: &mut Graph, rng: &mut Rng) -> Option<()> {
    let old = *pick(&pick(&graph.initializers, rng)?.dims, rng)?;
    let (new, first) = (*pick(&[i32::MAX.into(), 1 << 30, 1 << 31, 1 << 34], rng)?, rng.below(2));
    let inflated: Vec<_> = graph.initializers.extract_if(.., |stored| stored.dims.contains(&old)).collect();
    for stored in inflated {
        let (mut dims, shape) = (stored.dims.clone(), format!("{}.shape", stored.name));
        let mut alike = dims.iter_mut().filter(|size| **size == old);
        *if first == 0 { alike.next() } else { alike.next_back() }? = new;
        let value = tensor::resized(&stored.to_tensor().ok()?, &[1])?;
        graph.inputs.retain(|input| input.name != stored.name);
        graph.initializers.push(TensorProto::from_tensor(&shape, &Tensor::new(&[dims.len()], &dims).ok()?));
        graph.nodes.insert(0, Node::new("ConstantOfShape", &[&shape], &[&stored.name]).with("value", &value));
    }
    Some(())
}

/// Frees a size of an input, or makes it absurd.
fn declare_otherwise(graph: &mut Graph, rng: &mut Rng) -> Option<()> {
    let input = pick_mut(&mut graph.inputs, rng)?;
    let ValueType::Tensor { dtype, shape: Some(mut dims) } = input.ty() else { return None };
    list(&mut dims, rng, |_, rng| match rng.below(4) {
        0 => Dim::Named("batch".into()),
        1 => Dim::Unknown,
        _ => Dim::Fixed(integer(0, rng).unsigned_abs() as usize),
    });
    *input = ValueInfo::new(&input.name, &ValueType::Tensor { dtype, shape: Some(dims) });
    Some(())
}

/// Feeds the first output to another graph, so that passes meet pairs of operators.
fn append(graph: &mut Graph, donor: Graph, rng: &mut Rng) -> Option<()> {
    let (joint, entry) = (graph.outputs.first()?.name.clone(), &donor.inputs.first()?.name);
    let prefix = rng.bits() as u16;
    let rename = |name: &mut String| match name.as_str() {
        "" => {}
        _ if name == entry => name.clone_from(&joint),
        _ => *name = format!("{prefix}.{name}"),
    };
    let Graph { mut nodes, mut initializers, mut outputs, .. } = donor.clone();
    initializers.retain(|stored| stored.name != *entry);
    nodes.iter_mut().flat_map(|node| node.inputs.iter_mut().chain(&mut node.outputs)).for_each(rename);
    initializers.iter_mut().map(|stored| &mut stored.name).for_each(rename);
    outputs.iter_mut().map(|output| &mut output.name).for_each(rename);
    graph.nodes.extend(nodes);
    graph.initializers.extend(initializers);
    graph.outputs = outputs;
    Some(())
}

fn change_node(graph: &mut Graph, donor: &Graph, rng: &mut Rng) -> Option<()> {
    let at = rng.below(graph.nodes.len());
    let made = graph.nodes.iter().take(at).flat_map(|node| &node.outputs);
    let given = graph.inputs.iter().map(|input| &input.name);
    let stored = graph.initializers.iter().map(|stored| &stored.name);
    let names: Vec<_> = made.chain(given).chain(stored).cloned().chain([String::new()]).collect();
    let node = graph.nodes.get_mut(at)?;
    match rng.below(16) {
        0 | 1 => list(&mut node.inputs, rng, |_, rng| names[rng.below(names.len())].clone()),
        2 => {
            let extra = format!("extra{}", rng.bits() as u16);
            list(&mut node.outputs, rng, |old, _| if old.is_some() { String::new() } else { extra.clone() });
            graph.outputs.retain(|output| graph.nodes.iter().any(|node| node.outputs.contains(&output.name)));
            let added = graph.nodes[at].outputs.iter().filter(|name| **name == extra).take(1);
            graph.outputs.extend(added.map(|name| ValueInfo::new(name, &ValueType::Unknown)));
        }
        3 => {
            let (domain, name) = *pick(&tenon::internal::operators(), rng)?;
            (node.domain, node.op_type) = (domain.into(), name.into());
        }
        4 => {
            let other = pick(&donor.nodes, rng)?.clone();
            *node = Node { inputs: node.inputs.clone(), outputs: node.outputs.clone(), ..other };
        }
        5 => node.attributes.retain(|_| rng.below(2) == 0),
        6..9 => {
            let borrowed = pick(&pick(&donor.nodes, rng)?.attributes, rng)?;
            node.set(&borrowed.name, borrowed.clone());
        }
        _ => change_attribute(pick_mut(&mut node.attributes, rng)?, donor, rng)?,
    }
    Some(())
}

fn change_attribute(attribute: &mut Attribute, donor: &Graph, rng: &mut Rng) -> Option<()> {
    match attribute {
        _ if rng.below(16) == 0 => {
            let other = pick(&pick(&donor.nodes, rng)?.attributes, rng)?.clone();
            *attribute = Attribute { name: attribute.name.clone(), ..other };
        }
        Attribute { g: Some(graph), .. } => match rng.below(6) {
            0 => list(&mut graph.inputs, rng, |_, _| ValueInfo::new("added", &ValueType::Unknown)),
            1 => {
                let other = pick(&graph.inputs, rng).or(graph.outputs.first())?.clone();
                list(&mut graph.outputs, rng, |_, _| other.clone());
            }
            _ => change_node(graph, donor, rng)?,
        },
        Attribute { t: Some(stored), .. } => tensor::mutate(stored, rng),
        Attribute { i: Some(int), .. } => *int = integer(*int, rng),
        Attribute { f: Some(number), .. } => *number = float(rng),
        Attribute { s: Some(text), .. } => *text = super::bytes(text, text, rng).into(),
        Attribute { floats, .. } if !floats.is_empty() => list(floats, rng, |_, rng| float(rng)),
        Attribute { strings, .. } if !strings.is_empty() => list(strings, rng, |_, _| Default::default()),
        Attribute { ints, .. } => list(ints, rng, |old, rng| integer(old.copied().unwrap_or(0), rng)),
    }
    Some(())
}
