"""Layers, to build a model or to graft onto a loaded one.

A layer is called on symbols and gives new ones; a mistake in the shapes is raised by that call. `model` then
writes what lies between some inputs and outputs as plain ONNX nodes::

    x = nn.input("x", ["batch", 784])
    logits = nn.Dense(10)(nn.relu(nn.Dense(128)(x)))
    model = nn.model(x, {"logits": logits})
"""

from tenon.nn._decoder import Decoder, shift_right
from tenon.nn._functions import (
    average_pool,
    clip,
    concat,
    constant,
    dropout,
    gelu,
    global_average_pool,
    global_max_pool,
    input,
    leaky_relu,
    log_softmax,
    max_pool,
    model,
    op,
    relu,
    sigmoid,
    silu,
    softmax,
    tanh,
    upsample,
)
from tenon.nn._layers import (
    GRU,
    LSTM,
    RNN,
    Attention,
    BatchNorm,
    Conv,
    ConvTranspose,
    Dense,
    Embedding,
    GroupNorm,
    LayerNorm,
    Normal,
    Uniform,
)
from tenon.nn._symbol import Symbol

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "Attention",
    "BatchNorm",
    "Conv",
    "ConvTranspose",
    "Decoder",
    "Dense",
    "Embedding",
    "GroupNorm",
    "LayerNorm",
    "Normal",
    "Symbol",
    "Uniform",
    "average_pool",
    "clip",
    "concat",
    "constant",
    "dropout",
    "gelu",
    "global_average_pool",
    "global_max_pool",
    "input",
    "leaky_relu",
    "log_softmax",
    "max_pool",
    "model",
    "op",
    "relu",
    "shift_right",
    "sigmoid",
    "silu",
    "softmax",
    "tanh",
    "upsample",
]
