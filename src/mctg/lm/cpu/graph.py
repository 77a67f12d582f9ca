"""Build a graph for ONNX Runtime, and run it on torch's own tensors."""

import ctypes
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mctg.core.memory import release_freed_memory

_CONTRIB = "com.microsoft"
_SMALL = 4
_SOFT_PAUSE = 1
_TYPES = {torch.float32: np.float32, torch.int64: np.int64, torch.int32: np.int32}

Value = str | Tensor | None
"""The name of an input or of a node's output, a constant, or an optional input left out."""


class Graph:
    def __init__(self) -> None:
        # Unless this is set before its import, ONNX Runtime reports its use to Microsoft.
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnx

        self._onnx, self._numbers = onnx, count()
        self._nodes: list[Any] = []
        self._inputs: list[Any] = []
        self._constants: dict[str, Any] = {}

    def input(self, name: str, dtype: torch.dtype = torch.float32) -> str:
        self._inputs.append(self._described(name, dtype))
        return name

    def op(self, kind: str, *inputs: Value, **attributes: Any) -> str:
        """Add a node, and return its output. `kind` may start with `ms.` for a contrib operator."""
        [output] = self.node(kind, inputs, [self.name()], **attributes)
        return output

    def node(
        self, kind: str, inputs: Sequence[Value], outputs: Sequence[str], **attributes: Any
    ) -> Sequence[str]:
        names = [self._constant(v) if isinstance(v, Tensor) else v or "" for v in inputs]
        domain = _CONTRIB if kind.startswith("ms.") else ""
        make = self._onnx.helper.make_node
        self._nodes.append(
            make(kind.removeprefix("ms."), names, outputs, domain=domain, **attributes)
        )
        return outputs

    def name(self) -> str:
        return f"v{next(self._numbers)}"

    def program(self, outputs: Sequence[str]) -> "Program":
        """It has its own packed copy of the constants, and as many threads as torch."""
        import onnxruntime

        helper, options = self._onnx.helper, onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        # Between runs the cores are torch's.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        # A plan of memory would be made anew for each length of the texts.
        options.enable_mem_pattern = False
        large = {name: array for name, array in self._constants.items() if array.size > _SMALL}
        values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in large.values()]
        options.add_external_initializers(list(large), values)
        graph = helper.make_graph(
            self._nodes,
            "mctg",
            self._inputs,
            [self._described(name, torch.float32) for name in outputs],
            [self._placeholder(*pair) for pair in self._constants.items()],
        )
        versions = [helper.make_opsetid("", 21), helper.make_opsetid(_CONTRIB, 1)]
        model = helper.make_model(graph, opset_imports=versions, ir_version=10).SerializeToString()
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        del large, values
        self._constants.clear()
        release_freed_memory()
        return Program(session)

    def _constant(self, tensor: Tensor) -> str:
        self._constants[name := self.name()] = tensor.detach().contiguous().numpy()
        return name

    def _placeholder(self, name: str, array: Any) -> Any:
        """The weights stay out of the graph's message, which can hold no more than 2 GB."""
        onnx = self._onnx
        if array.size <= _SMALL:  # Shapes and axes are read before external data is.
            return onnx.numpy_helper.from_array(array, name)
        kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = onnx.TensorProto(name=name, data_type=kind, dims=array.shape)
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=name)
        return tensor

    def _described(self, name: str, dtype: torch.dtype) -> Any:
        kind = self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(_TYPES[dtype]))
        return self._onnx.helper.make_tensor_value_info(name, kind, None)


class Program:
    def __init__(self, session: Any) -> None:
        self._session = session

    def __call__(self, inputs: Mapping[str, Tensor], outputs: Mapping[str, Tensor]) -> None:
        """Read `inputs` and write `outputs` where they lie. All must be contiguous."""
        binding = self._session.io_binding()
        for bind, tensors in ((binding.bind_input, inputs), (binding.bind_output, outputs)):
            for name, tensor in tensors.items():
                assert tensor.is_contiguous()
                bind(name, "cpu", 0, _TYPES[tensor.dtype], tensor.shape, tensor.data_ptr())
        if pause := _openmp_pause():
            pause(_SOFT_PAUSE)
        self._session.run_with_iobinding(binding)


@cache
def _openmp_pause() -> Callable[[int], int] | None:
    """Torch's idle threads would otherwise spin for some 9 ms, on the cores that a run needs."""
    if os.name != "posix":
        return None
    return getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)
