//! Checking that every value is made once, and putting nodes in an order in which they can run.

use std::collections::{HashMap, HashSet};

use tenon_tensor::{Context, Result, ensure, error};

use crate::proto::{Function, Graph, Node};

/// Protobuf's parsers stop at a hundred nested messages, and a subgraph takes three.
const MAX_NESTING: usize = 31;

const INVALID: &str = "the graph is not valid ONNX; export it again";

/// The values of one graph, and of those around it.
struct Scope<'a> {
    /// The node that makes each value; `None` for inputs and initializers.
    makers: HashMap<String, Option<usize>>,
    outer: Option<&'a Scope<'a>>,
    depth: usize,
}

impl Scope<'_> {
    fn has(&self, name: &str) -> bool {
        std::iter::successors(Some(self), |scope| scope.outer).any(|scope| scope.makers.contains_key(name))
    }
}

/// Checks and sorts the main graph and the functions.
pub(crate) fn arrange(graph: &mut Graph, functions: &mut [Function]) -> Result<()> {
    arrange_graph(graph, None)?;
    for Function { name, nodes, inputs, outputs, .. } in functions.iter_mut() {
        arrange_nodes(nodes, inputs.clone(), outputs, None).at(|| format!("function `{name}`"))?;
    }
    refuse_recursion(functions)
}

fn arrange_graph(graph: &mut Graph, outer: Option<&Scope>) -> Result<()> {
    // Of two initializers with one name, runtimes use the later.
    let mut seen = HashSet::new();
    graph.initializers.reverse();
    graph.initializers.retain(|tensor| seen.insert(tensor.name.clone()));
    graph.initializers.reverse();

    let mut seen = HashSet::new();
    for name in graph.inputs.iter().map(|input| input.name.as_str()) {
        ensure!(seen.insert(name), Model, "two inputs are called `{name}`"; "{INVALID}");
    }
    let given = seen.into_iter().chain(graph.initializer_names()).map(String::from).collect();
    let outputs: Vec<String> = graph.outputs.iter().map(|output| output.name.clone()).collect();
    arrange_nodes(&mut graph.nodes, given, &outputs, outer)
}

fn arrange_nodes(
    nodes: &mut Vec<Node>,
    given: Vec<String>,
    outputs: &[String],
    outer: Option<&Scope>,
) -> Result<()> {
    let depth = outer.map_or(0, |scope| scope.depth + 1);
    ensure!(depth <= MAX_NESTING, Unsupported, "graphs are nested more than {MAX_NESTING} deep");
    let scope = Scope { makers: makers(nodes, given)?, outer, depth };
    for node in nodes.iter_mut() {
        if let Some(name) = node.inputs.iter().find(|name| !name.is_empty() && !scope.has(name)) {
            return Err(error!(Model, "it reads `{name}`, which nothing makes"; "{INVALID}").at(node.label()));
        }
        let arranged = node.subgraphs_mut().try_for_each(|graph| arrange_graph(graph, Some(&scope)));
        arranged.at(|| node.label())?;
    }
    for name in outputs {
        ensure!(name.is_empty() || scope.has(name), Model, "nothing makes the output `{name}`"; "{INVALID}");
    }
    let needs: Vec<Vec<usize>> = nodes
        .iter()
        .map(|node| node.reads().into_iter().filter_map(|name| *scope.makers.get(name)?).collect())
        .collect();
    let order = dependency_order(&needs).map_err(|index| {
        error!(Model, "it depends on its own output: the graph has a cycle"; "{INVALID}")
            .at(nodes[index].label())
    })?;
    if !order.is_sorted() {
        *nodes = order.into_iter().map(|index| std::mem::take(&mut nodes[index])).collect();
    }
    Ok(())
}

fn makers(nodes: &[Node], given: Vec<String>) -> Result<HashMap<String, Option<usize>>> {
    let mut makers: HashMap<_, _> = given.into_iter().map(|name| (name, None)).collect();
    for (index, node) in nodes.iter().enumerate() {
        for name in node.made() {
            if let Some(earlier) = makers.insert(name.into(), Some(index)) {
                let earlier = earlier.map_or("an input or initializer".into(), |at: usize| nodes[at].label());
                return Err(
                    error!(Model, "it makes `{name}`, and so does {earlier}"; "{INVALID}").at(node.label())
                );
            }
        }
    }
    Ok(makers)
}

fn refuse_recursion(functions: &[Function]) -> Result<()> {
    match callees_first(functions) {
        Ok(_) => Ok(()),
        Err(index) => {
            Err(error!(Model, "the function `{}` calls itself", functions[index].name; "{INVALID}"))
        }
    }
}

/// The functions' indices, each after those that it calls; or one that calls itself.
fn callees_first(functions: &[Function]) -> Result<Vec<usize>, usize> {
    let indices: HashMap<_, _> =
        functions.iter().enumerate().map(|(index, function)| (function.id(), index)).collect();
    let calls = |function: &Function| {
        let nested = function.nodes.iter().flat_map(Node::subgraphs).flat_map(Graph::with_nested);
        let nodes = function.nodes.iter().chain(nested.flat_map(|graph| &graph.nodes));
        nodes.filter_map(|node| indices.get(&node.callee()).copied()).collect()
    };
    dependency_order(&functions.iter().map(calls).collect::<Vec<_>>())
}

/// Every index, after those that it needs and otherwise in order; or one that is on a cycle.
fn dependency_order(needs: &[Vec<usize>]) -> Result<Vec<usize>, usize> {
    let (mut entered, mut placed) = (vec![false; needs.len()], vec![false; needs.len()]);
    let mut order = Vec::with_capacity(needs.len());
    let mut path = Vec::new();
    for start in 0..needs.len() {
        if !std::mem::replace(&mut entered[start], true) {
            path.push((start, needs[start].iter()));
        }
        while let Some((index, waiting)) = path.last_mut() {
            match waiting.find(|&&needed| !placed[needed]) {
                Some(&needed) if entered[needed] => return Err(needed),
                Some(&needed) => {
                    entered[needed] = true;
                    path.push((needed, needs[needed].iter()));
                }
                None => {
                    placed[*index] = true;
                    order.push(*index);
                    path.pop();
                }
            }
        }
    }
    Ok(order)
}
