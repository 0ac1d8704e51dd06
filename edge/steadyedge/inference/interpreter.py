"""Runs one step of a recurrent model with LiteRT."""

import warnings

import numpy as np

from steadyedge.inference.model_file import ModelFile
from steadyedge_bridge.errors import InputError
from steadyedge_bridge.records import Float32Array


class ModelInterpreter:
    """A stateless model runner. The LSTM state is passed in the input and output tensors named "memory"."""

    def __init__(self, model: ModelFile) -> None:
        # JetPack 6 has only Python 3.10, so its users cannot act on LiteRT's Python version warning.
        warnings.filterwarnings("ignore", "ai-edge-litert support for Python", FutureWarning)
        try:
            from ai_edge_litert.interpreter import Interpreter, OpResolverType
        except ModuleNotFoundError:
            from tflite_runtime.interpreter import Interpreter, OpResolverType

        # XNNPACK is faster only for the `paper` preset's convolutions, and it prints a banner to stderr.
        resolver_type = (
            OpResolverType.AUTO
            if model.preset == "paper"
            else OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        )
        try:
            self._interpreter = Interpreter(
                model_content=model.content, num_threads=1, experimental_op_resolver_type=resolver_type
            )
            self._interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"{model.source}: LiteRT cannot load the model: {cause}\n"
                "Create it with `steadyedge convert --quantize float32`.",
                code="model.unsupported_by_runtime",
            ) from error
        self.model = model
        signature = self._interpreter.get_signature_runner()
        inputs, outputs = signature.get_input_details(), signature.get_output_details()
        self._input_indices = [inputs[name]["index"] for name in ("flow", "poses", "memory")]
        self._output_indices = {name: details["index"] for name, details in outputs.items()}
        self.initial_recurrent_state: Float32Array = np.zeros(inputs["memory"]["shape"], np.float32)

    def __call__(
        self, flow: Float32Array, pose_features: Float32Array, recurrent_state: Float32Array
    ) -> dict[str, Float32Array]:
        for index, tensor in zip(self._input_indices, (flow, pose_features, recurrent_state), strict=True):
            self._interpreter.set_tensor(index, tensor)
        self._interpreter.invoke()
        return {name: self._interpreter.get_tensor(index) for name, index in self._output_indices.items()}
