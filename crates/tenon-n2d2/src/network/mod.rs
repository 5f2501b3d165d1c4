//! The network: native layers and ONNX sections, joined into one model.

mod activation;
mod filler;
mod layers;
mod mapping;
mod onnx;
mod target;

use std::collections::{HashMap, HashSet};

use tenon::nn::{self, Symbol};
use tenon::{DType, Dim, Loss, Model, Result, Tensor};
use tenon_tensor::{Context, Rng, bail, ensure, error};

use self::filler::Filler;
pub(crate) use self::target::Target;
use crate::data::{self, Stream};
use crate::ini::{Ini, Section};
use crate::solver::Solver;

const TYPES: &str = "ONNX Conv Pool Fc BatchNorm ElemWise Softmax Dropout LRN Transpose Padding Activation";

/// Keys that would change what a layer computes.
const NOT_COVERED: [&str; 7] =
    ["QWeight", "QAct", "Quantizer", "SubSample", "WeightsSharing", "BiasesSharing", "DropConnect"];

pub(crate) struct Network {
    /// It has an output of `[batch, scores]` for each layer with a target.
    pub(crate) model: Model,
    pub(crate) weights: Vec<Weight>,
    pub(crate) targets: Vec<Target>,
}

/// A stored tensor of a layer.
pub(crate) struct Weight {
    /// Its name in the model.
    pub(crate) name: String,
    pub(crate) layer: String,
    /// What N2D2's files call it: `weights`, `biases`, `scales`, `means` or `variances`.
    pub(crate) role: &'static str,
    /// Running statistics have none.
    pub(crate) solver: Option<Solver>,
    /// Whether it is `[inputs, outputs]`, where N2D2 has the outputs first.
    pub(crate) is_transposed: bool,
    /// For each output and each channel, whether they are connected. Empty if all are.
    pub(crate) connected: Vec<bool>,
    /// Whether its layer passes no gradient to its input.
    pub(crate) stops_gradient: bool,
    /// Whether it is a running statistic that stays as it is.
    pub(crate) is_frozen: bool,
    /// What gives its first values, unless an ONNX file does.
    filler: Option<Filler>,
}

impl Weight {
    /// Reads what the layer's `section` says about it.
    fn new(section: &Section, layer: &str, name: &str, role: &'static str) -> Result<Self> {
        let solver = match role {
            "weights" => Some(Solver::read(section, "WeightsSolver")?),
            "biases" => Some(Solver::read(section, "BiasSolver")?),
            "scales" => Some(Solver::read(section, "ScaleSolver")?),
            _ => None,
        };
        Ok(Self {
            name: name.into(),
            layer: layer.into(),
            role,
            is_transposed: false,
            connected: Vec::new(),
            stops_gradient: !section.or("BackPropagate", true)?,
            is_frozen: solver.is_none() && section.get::<f64>("MovingAverageMomentum")? == Some(0.0),
            solver,
            filler: None,
        })
    }

    /// Whether it starts from a filler, and not from a file's values.
    pub(crate) fn is_new(&self) -> bool {
        self.filler.is_some()
    }

    /// Whether an element, of `len` in all, joins an output to a channel that it is connected to.
    pub(crate) fn is_connected(&self, at: usize, len: usize) -> bool {
        self.connected.is_empty() || self.connected[at / (len / self.connected.len())]
    }

    /// `values` as this weight, with zeros where nothing is connected.
    pub(crate) fn masked(&self, shape: &[usize], mut values: Vec<f32>) -> Result<Tensor> {
        let len = values.len();
        (0..len).filter(|&at| !self.is_connected(at, len)).for_each(|at| values[at] = 0.0);
        Tensor::new(shape, &values)
    }
}

/// A layer's output.
#[derive(Clone)]
struct Cell {
    symbol: Symbol,
    /// What a target on it minimises.
    loss: Loss,
    /// What a Transpose layer was given.
    untransposed: Option<Symbol>,
}

impl From<Symbol> for Cell {
    fn from(symbol: Symbol) -> Self {
        Self { symbol, loss: Loss::Mse, untransposed: None }
    }
}

/// A symbol's channels, height and width.
fn sizes(symbol: &Symbol) -> Result<[usize; 3]> {
    let fixed = symbol
        .shape()
        .into_iter()
        .skip(1)
        .map(|dim| if let Dim::Fixed(size) = dim { Some(size) } else { None });
    match fixed.collect::<Option<Vec<_>>>().as_deref() {
        Some([]) => Ok([1; 3]),
        Some(&[channels]) => Ok([channels, 1, 1]),
        Some(&[channels, width]) => Ok([channels, 1, width]),
        Some(&[channels, height, width]) => Ok([channels, height, width]),
        _ => bail!(Shape, "{symbol} is not a batch of maps of one size"),
    }
}

/// A symbol as `[batch, channels, height, width]`.
fn maps(symbol: &Symbol) -> Result<Symbol> {
    let [channels, height, width] = sizes(symbol)?.map(|size| size as i64);
    if symbol.shape().len() == 4 { Ok(symbol.clone()) } else { symbol.reshape(&[0, channels, height, width]) }
}

/// A symbol as `[batch, features]`.
fn flat(symbol: &Symbol) -> Result<Symbol> {
    if symbol.shape().len() == 2 { Ok(symbol.clone()) } else { symbol.flatten() }
}

struct Builder<'a> {
    ini: &'a Ini,
    cells: HashMap<String, Cell>,
    weights: Vec<Weight>,
    /// What layers and targets read, other than native layers: an ONNX section, or a name inside one.
    wanted: Vec<String>,
    /// The values of the ONNX files, for a message about a name that is none of them.
    known: Vec<String>,
}

impl Builder<'_> {
    fn add(&mut self, name: &str, cell: Cell) {
        if let Ok([channels, height, width]) = sizes(&cell.symbol) {
            for (key, size) in
                [("_NbOutputs", channels), ("_OutputsHeight", height), ("_OutputsWidth", width)]
            {
                self.ini.set_computed(name, key, size);
            }
        }
        self.cells.insert(name.into(), cell);
    }

    fn unknown(&self, name: &str) -> tenon::Error {
        let known = self.cells.keys().chain(&self.known).map(String::as_str);
        let error = error!(Input, "no layer `{name}` comes before this");
        match tenon_model::nearest_names(name, known)[..] {
            [] => error,
            ref nearest => error.help(format!("the nearest names are `{}`", nearest.join("`, `"))),
        }
    }
}

/// A layer that is yet to be built.
struct Pending<'a> {
    section: Section<'a>,
    kind: &'static str,
    inputs: Vec<String>,
}

fn pending_layers(ini: &Ini) -> Result<Vec<Pending<'_>>> {
    let mut layers = Vec::new();
    for own in ini.sections_with("Input") {
        let is_setting =
            |key: &&str| key.contains("Solver") || ["Dropout", "NoBias", "BackPropagate"].contains(key);
        if let Some(key) = own.keys().find(is_setting) {
            ini.remark(format!(
                "note: {} counts here; N2D2 reads it only in a ConfigSection",
                own.place(key)
            ));
        }
        let section = own.with_config()?;
        let kind = section.need_choice("Type", TYPES)?;
        check_model(&section, "")?;
        if let Some(key) = section.keys().find(|key| NOT_COVERED.iter().any(|start| key.starts_with(start))) {
            bail!(Unsupported, "{} is not covered", section.place(key); "remove it; `-nbbits 8` quantises after learning");
        }
        layers.push(Pending { inputs: section.names("Input")?, section, kind });
    }
    // In `Input=onnx,NAME`, the section only says where NAME is.
    let kinds: HashMap<_, _> = layers.iter().map(|layer| (layer.section.name(), layer.kind)).collect();
    for Pending { inputs, section, .. } in &mut layers {
        ensure!(!inputs.is_empty(), Input, "{} is empty", section.place("Input"));
        if inputs.iter().any(|name| !kinds.contains_key(&**name) && name != "sp" && name != "env") {
            inputs.retain(|name| kinds.get(&**name) != Some(&"ONNX"));
        }
    }
    Ok(layers)
}

/// Refuses spiking models. Whatever type is asked for, Tenon computes in `float32`.
fn check_model(section: &Section, prefix: &str) -> Result<()> {
    section.choice(&format!("{prefix}Model"), "Frame Frame_CUDA")?;
    let key = format!("{prefix}DataType");
    if section.choice(&key, "Float32 Float16 Float64")?.is_some_and(|given| given != "Float32") {
        section.ini.remark(format!("note: {}: Tenon computes in Float32", section.place(&key)));
    }
    Ok(())
}

impl Network {
    pub(crate) fn read(ini: &Ini, seed: u64) -> Result<Self> {
        check_model(&ini.top(), "Default")?;
        let (environment, shape) = data::environment(ini)?;
        let dims: Vec<_> = [Dim::Named("batch".into())].into_iter().chain(shape.map(Dim::Fixed)).collect();
        let input = Symbol::input(environment.name(), DType::F32, &dims).at(|| environment.header())?;

        let mut pending = pending_layers(ini)?;
        let scored = ini.names().filter_map(target::layer_of).map(String::from);
        let mut wanted: Vec<_> =
            pending.iter().flat_map(|layer| layer.inputs.clone()).chain(scored).collect();
        wanted
            .retain(|name| !pending.iter().any(|layer| layer.kind != "ONNX" && layer.section.name() == name));
        let mut builder =
            Builder { ini, cells: HashMap::new(), weights: Vec::new(), wanted, known: Vec::new() };
        ["sp", "env"].into_iter().for_each(|name| builder.add(name, input.clone().into()));
        while !pending.is_empty() {
            let is_ready = |layer: &Pending| layer.inputs.iter().all(|name| builder.cells.contains_key(name));
            let Pending { section, kind, inputs } =
                pending.remove(pending.iter().position(is_ready).unwrap_or(0));
            let cell = |name: &String| builder.cells.get(name).cloned().ok_or_else(|| builder.unknown(name));
            let cells = inputs.iter().map(cell).collect::<Result<Vec<_>>>().at(|| section.place("Input"))?;
            if kind == "ONNX" {
                builder.add_onnx(&section, &cells)?;
            } else {
                builder.add_layer(
                    &section,
                    kind,
                    inputs.into_iter().zip(cells.into_iter().map(|cell| cell.symbol)).collect(),
                )?;
            }
        }

        let (targets, outputs) = builder.targets()?;
        let outputs: Vec<_> = outputs.iter().map(|(name, symbol)| (*name, symbol)).collect();
        let model = nn::model(&[&input], &outputs, seed).at(|| ini.file())?;
        Self::filled(&model, builder.weights, targets, ini, seed)
    }

    /// Gives new weights their first values, and leaves out those that no target needs.
    fn filled(
        model: &Model,
        mut weights: Vec<Weight>,
        targets: Vec<Target>,
        ini: &Ini,
        seed: u64,
    ) -> Result<Self> {
        let (stored, mut listed): (HashMap<_, _>, _) =
            (model.constants()?.into_iter().collect(), HashSet::new());
        weights.retain(|weight| stored.contains_key(&weight.name) && listed.insert(weight.name.clone()));
        for (name, _) in
            model.parameters()?.iter().filter(|(name, _)| !listed.contains(name) && stored.contains_key(name))
        {
            weights.push(Weight::new(&ini.top(), name, name, "weights")?);
        }
        let mut values = Vec::new();
        for (weight, index) in weights.iter().zip(0..) {
            let Some(filler) = &weight.filler else { continue };
            let (old, mut rng) = (&stored[&weight.name], Rng::new(&[Stream::Filler as u64, seed, index]));
            let drawn = filler
                .draw(old.shape(), weight.is_transposed, &mut rng)
                .at(|| format!("`{}`", weight.layer))?;
            values.push((weight.name.clone(), weight.masked(old.shape(), drawn)?.cast(old.dtype())?));
        }
        Ok(Self { model: model.with_parameters(values)?, weights, targets })
    }
}
