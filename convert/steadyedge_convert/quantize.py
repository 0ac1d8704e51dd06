"""Converts a network to single-step TensorFlow Lite models, and evaluates each in closed loop."""

import math
import tempfile
import time
import warnings
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from steadyedge.inference.interpreter import ModelInterpreter
from steadyedge.inference.model_file import ModelFile, decode_model_file
from steadyedge.planning.learned.model import pack_model
from steadyedge.planning.learned.planner import LearnedPlanner
from steadyedge.planning.optimizer import OptimizerPlanner
from steadyedge_bridge.records import Float32Array
from steadyedge_convert.network import Network
from steadyedge_convert.tensorflow_setup import suppress_stderr
from steadyedge_host.planner_scores.clips import measure_simulation
from steadyedge_host.planner_scores.evaluation import PlannerEvaluation, compute_geometric_mean
from steadyedge_host.sim import generate_motion
from steadyedge_host.sim.motion_profiles import MotionKind

ModelInputs = dict[str, Float32Array]
MAX_SHAKE_INCREASE = 0.02
_EVALUATION_CLIPS: tuple[tuple[MotionKind, float, int], ...] = (
    ("walk", 30, 10), ("walk", 30, 0), ("run", 60, 3), ("pan", 30, 3), ("vehicle", 24, 0), ("hold", 30, 10),
)  # fmt: skip
"""Each clip's motion, frame rate and look-ahead."""
_SHAKE_FLOOR = 0.05
"""An imperceptible shake, in thousandths of the width, added so that no static clip dominates the mean."""
_MAX_SAMPLE_COUNT, _MAX_SAMPLE_BYTES = 600, 60 << 20


@dataclass(frozen=True, eq=False)
class CandidateModel:
    quantization: str
    file_bytes: bytes
    latency_s: float
    shake: float
    """The mean shake over the evaluation clips, or infinity if any model output was not finite."""


def _compute_mean_shake(clip_shakes: list[float]) -> float:
    return compute_geometric_mean([shake + _SHAKE_FLOOR for shake in clip_shakes]) - _SHAKE_FLOOR


class _ProfilingInterpreter(ModelInterpreter):
    """Times each call, and stores the inputs of one call in every `sample_stride`."""

    def __init__(self, model: ModelFile, sample_stride: int) -> None:
        super().__init__(model)
        self._sample_stride = sample_stride
        self.durations_s: list[float] = []
        self.input_samples: list[ModelInputs] = []

    def __call__(
        self, flow: Float32Array, pose_features: Float32Array, recurrent_state: Float32Array
    ) -> dict[str, Float32Array]:
        if len(self.durations_s) % self._sample_stride == 0:
            self.input_samples.append({"flow": flow, "poses": pose_features, "memory": recurrent_state})
        start_s = time.thread_time()
        outputs = super().__call__(flow, pose_features, recurrent_state)
        self.durations_s.append(time.thread_time() - start_s)
        return outputs


class Quantizer:
    """Creates candidate models. float32 is first: its inputs are the representative dataset for `integer`."""

    def __init__(self, network: Network, preset: str, clip_duration_s: float) -> None:
        self._network, self._preset = network, preset
        self._evaluations = []
        for index, (kind, fps, lookahead) in enumerate(_EVALUATION_CLIPS):
            # Training seeds are below 2**31, so these clips are held out.
            motion = generate_motion(kind, clip_duration_s, 2**31 + index)
            clip = measure_simulation(motion, clip_duration_s, fps, index)
            self._evaluations.append((PlannerEvaluation(clip), lookahead))
        input_bytes = 4 * sum(math.prod(shape) for shape in network.get_input_shapes().values())
        frame_count = clip_duration_s * sum(fps for _, fps, _ in _EVALUATION_CLIPS)
        self._sample_stride = math.ceil(
            frame_count / min(_MAX_SAMPLE_COUNT, _MAX_SAMPLE_BYTES // input_bytes)
        )
        self._input_samples: list[ModelInputs] = []
        self.float32_candidate = self._evaluate_quantization("float32")

    def create_candidate(self, quantization: str) -> CandidateModel:
        return (
            self.float32_candidate if quantization == "float32" else self._evaluate_quantization(quantization)
        )

    def compute_shake_increase(self, candidate: CandidateModel) -> float:
        """Return the candidate's relative increase in shake over float32."""
        # Integer quantization hides NaN weights, so a failure of the float32 model rejects every candidate.
        if not math.isfinite(candidate.shake + self.float32_candidate.shake):
            return math.inf
        return candidate.shake / self.float32_candidate.shake - 1

    def measure_optimizer_shake(self) -> float:
        """Return the baseline: the optimizer's shake on the same clips."""
        return _compute_mean_shake(
            [
                evaluation.score_planner(OptimizerPlanner(), lookahead).shake
                for evaluation, lookahead in self._evaluations
            ]
        )

    def _evaluate_quantization(self, quantization: str) -> CandidateModel:
        file_bytes = pack_model(self._convert_network(quantization), self._preset, quantization)
        interpreter = _ProfilingInterpreter(decode_model_file(file_bytes, quantization), self._sample_stride)
        clip_shakes = []
        for evaluation, lookahead in self._evaluations:
            planner = LearnedPlanner.from_interpreter(interpreter)
            shake = evaluation.score_planner(planner, lookahead).shake
            clip_shakes.append(math.inf if planner.failure_count else shake)
        self._input_samples = self._input_samples or interpreter.input_samples
        latency_s = float(np.median(interpreter.durations_s))
        return CandidateModel(quantization, file_bytes, latency_s, _compute_mean_shake(clip_shakes))

    def _convert_network(self, quantization: str) -> bytes:
        input_specs = [
            tf.TensorSpec(shape, name=name) for name, shape in self._network.get_input_shapes().items()
        ]
        with tempfile.TemporaryDirectory() as directory, suppress_stderr(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            archive = keras.export.ExportArchive()
            archive.track(self._network)
            archive.add_endpoint(
                "step", lambda flow, poses, memory: self._network(flow, poses, memory), input_specs
            )
            archive.write_out(directory, verbose=False)
            converter = tf.lite.TFLiteConverter.from_saved_model(directory, signature_keys=["step"])
            converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
            # tflite-runtime 2.14 supports per-tensor scales for dense layers, but not per-channel scales.
            converter._experimental_disable_per_channel_quantization_for_dense_layers = True
            if quantization != "float32":
                converter.optimizations = [tf.lite.Optimize.DEFAULT]
            if quantization == "float16":
                converter.target_spec.supported_types = [tf.float16]
            if quantization == "integer":
                converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
                converter.representative_dataset = lambda: iter(self._input_samples)
            return bytes(converter.convert())
