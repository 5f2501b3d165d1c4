//! The layers that have weights.

use pyo3::prelude::*;
use pyo3::types::PyDict;
use tenon::nn::{
    Attention, BatchNorm, Conv, Dense, Embedding, GroupNorm, Init, LayerNorm, Padding, Recurrent,
};
use tenon_tensor::error;

use super::symbol::{Symbol, wrap};
use crate::arrays::to_tensor;
use crate::failure::Result;
use crate::options::Keywords;

#[pyclass(frozen, module = "tenon._native")]
pub(crate) struct Layer(Kind);

enum Kind {
    Dense(Dense),
    Embedding(Embedding),
    Conv(Conv),
    BatchNorm(BatchNorm),
    LayerNorm(LayerNorm),
    GroupNorm(GroupNorm),
    Attention(Attention),
    Recurrent(Recurrent),
}

/// `None` stands for "same".
pub(super) fn to_padding(amounts: Option<Vec<usize>>) -> Padding {
    amounts.map_or(Padding::Same, Padding::Each)
}

/// A name with two numbers, which most ignore, or the values themselves.
fn to_init(init: &Bound<'_, PyAny>) -> Result<Init> {
    let Ok((name, first, second)) = init.extract::<(String, f64, f64)>() else {
        return Ok(Init::Values(to_tensor(init, None)?));
    };
    Ok(match name.as_str() {
        "constant" => Init::Constant(first),
        "uniform" => Init::Uniform(first, second),
        "normal" => Init::Normal(first, second),
        "glorot_uniform" => Init::GlorotUniform,
        "glorot_normal" => Init::GlorotNormal,
        "he_uniform" => Init::HeUniform,
        "he_normal" => Init::HeNormal,
        _ => Err(
            error!(Input, "there is no initialiser `{name}`"; "use glorot_uniform, glorot_normal, he_uniform or he_normal"),
        )?,
    })
}

#[pymethods]
impl Layer {
    #[new]
    fn new(kind: &str, options: Bound<'_, PyDict>) -> Result<Self> {
        let (init, options) = (options.get_item("init")?.filter(|init| !init.is_none()), Keywords(options));
        let (init, name) =
            (init.as_ref().map(to_init).transpose()?, options.get::<String>("name")?.unwrap_or_default());
        // Applies each of these options that was given, and then the name.
        macro_rules! with {
            ($layer:expr $(, $option:ident)* $(; $init:ident)?) => {{
                let layer = $layer;
                $(let layer = match options.get(stringify!($option))? { Some(value) => layer.$option(value), None => layer };)*
                $(let layer = match $init { Some(init) => layer.init(init), None => layer };)?
                layer.named(&name)
            }};
        }
        let (size, sizes) =
            (|| options.required::<usize>("size"), |name| options.required::<Vec<usize>>(name));
        Ok(Self(match kind {
            "Dense" => Kind::Dense(with!(Dense::new(size()?), bias; init)),
            "Embedding" => {
                Kind::Embedding(with!(Embedding::new(size()?, options.required("width")?), padding; init))
            }
            "Conv" | "ConvTranspose" => {
                let conv =
                    if kind == "Conv" { Conv::new } else { Conv::transposed }(size()?, &sizes("kernel")?);
                let conv = conv
                    .stride(&sizes("stride")?)
                    .dilation(&sizes("dilation")?)
                    .padding(to_padding(options.get("padding")?));
                Kind::Conv(with!(conv, groups, bias; init))
            }
            "BatchNorm" => Kind::BatchNorm(with!(BatchNorm::default(), momentum, epsilon)),
            "LayerNorm" => Kind::LayerNorm(with!(LayerNorm::default(), epsilon)),
            "GroupNorm" => Kind::GroupNorm(with!(GroupNorm::new(size()?), epsilon)),
            "Attention" => Kind::Attention(with!(Attention::new(size()?), width, causal; init)),
            _ => {
                let new = match kind {
                    "RNN" => Recurrent::rnn,
                    "GRU" => Recurrent::gru,
                    _ => Recurrent::lstm,
                };
                Kind::Recurrent(with!(new(size()?), layers, bidirectional; init))
            }
        }))
    }

    /// `others` are a recurrent layer's states, or attention's memory.
    fn call(&self, x: &Symbol, others: Vec<Symbol>, mask: Option<&Symbol>) -> Result<Vec<Symbol>> {
        let (x, mask, others) =
            (&x.0, mask.map(|mask| &mask.0), others.into_iter().map(|other| other.0).collect::<Vec<_>>());
        let output = match &self.0 {
            Kind::Dense(layer) => layer.call(x),
            Kind::Embedding(layer) => layer.call(x),
            Kind::Conv(layer) => layer.call(x),
            Kind::BatchNorm(layer) => layer.call(x),
            Kind::LayerNorm(layer) => layer.call(x),
            Kind::GroupNorm(layer) => layer.call(x),
            Kind::Attention(layer) => layer.call(x, others.first(), mask),
            Kind::Recurrent(layer) => {
                let (output, state) = layer.call(x, &others, mask)?;
                return Ok(wrap([vec![output], state].concat()));
            }
        };
        Ok(wrap(vec![output?]))
    }
}
