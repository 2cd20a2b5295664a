"""Models in the ONNX format: as a `Graph`, through ONNX Runtime's interface, or as a backend for ONNX's test runner."""

from ranvier.onnx import backend as backend
from ranvier.onnx._model import load as load
from ranvier.onnx._model import supported_ops as supported_ops
from ranvier.onnx._session import InferenceSession as InferenceSession
from ranvier.onnx._session import ModelMetadata as ModelMetadata
from ranvier.onnx._session import NodeArg as NodeArg
