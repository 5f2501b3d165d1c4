"""Open any ONNX model, cut it, train it, shrink it and ship it."""

from tenon import _native, backend
from tenon._errors import Error
from tenon._model import Model, load
from tenon._session import Session, gradients

__version__: str = _native.VERSION
__all__ = ["Error", "Model", "Session", "backend", "gradients", "load"]
