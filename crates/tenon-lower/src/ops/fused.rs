//! The layers that ONNX Runtime's optimiser joins with their activation.

use tenon_program::Value;
use tenon_program::ops::{Activation, Real, Unary};
use tenon_tensor::{Result, bail};

use super::conv::{convolve, with_bias};
use super::linear::gemm;
use super::window::in_stated_layout;
use crate::node::Node;
use crate::table::operators_of_family;

operators_of_family! {
    "com.microsoft"."FusedConv" => fused_conv,
    "com.microsoft"."FusedGemm" => |node| {
        activate(node, gemm(node)?, ["activation_alpha", "activation_beta", "activation_gamma"].map(|name| node.float(name)))
    },
    "com.microsoft"."NhwcFusedConv" => fused_conv,
}

/// Its fourth input is added before the activation.
fn fused_conv<'g>(node: &Node<'g>) -> Result<Value<'g>> {
    let layer = |x| with_bias(convolve(node, x, node.input(1)?)?, node.optional(2)?);
    let y = in_stated_layout(node, node.input(0)?, layer)?;
    let parameter = |at: usize| node.floats("activation_params")?.get(at).copied().map(f64::from);
    activate(node, node.optional(3)?.map_or(Ok(y), |residual| y.add(residual))?, [0, 1, 2].map(parameter))
}

fn activate<'g>(node: &Node<'g>, x: Value<'g>, [alpha, beta, gamma]: [Option<f64>; 3]) -> Result<Value<'g>> {
    let elu =
        |alpha: f64| x.clamp(f64::NEG_INFINITY, 0.0)?.exp()?.sub(1.0)?.mul(alpha)?.where_(x.less(0.0)?, x);
    match node.text("activation").unwrap_or_default().as_str() {
        "" => Ok(x),
        "Clip" => x.clamp(alpha.unwrap_or(f64::NEG_INFINITY), beta.unwrap_or(f64::INFINITY)),
        "Elu" => elu(alpha.unwrap_or(1.0)),
        "HardSigmoid" => x.mul(alpha.unwrap_or(0.2))?.add(beta.unwrap_or(0.5))?.clamp(0.0, 1.0),
        "HardSwish" => x.activate(Activation::HardSwish),
        "LeakyRelu" => x.activate(Activation::Leaky(Real(alpha.unwrap_or(0.01)))),
        "ParametricSoftplus" => x.mul(beta.unwrap_or(1.0))?.unary(Unary::Softplus)?.mul(alpha.unwrap_or(1.0)),
        "Relu" => x.activate(Activation::RELU),
        "ScaledTanh" => x.mul(beta.unwrap_or(1.0))?.tanh()?.mul(alpha.unwrap_or(1.0)),
        "Selu" => elu(alpha.unwrap_or(1.673_263_2))?.mul(gamma.unwrap_or(1.050_701)),
        "Sigmoid" => x.sigmoid(),
        "Softplus" => x.unary(Unary::Softplus),
        "Softsign" => x.div(x.abs()?.add(1.0)?),
        "Tanh" => x.tanh(),
        "ThresholdedRelu" => x.where_(x.greater(alpha.unwrap_or(1.0))?, 0.0),
        other => {
            bail!(Unsupported, "Tenon lacks its activation `{other}`"; "use the model as it was before optimising")
        }
    }
}
