"""The network of Shi et al. in two sizes: a flow encoder, pose histories, two LSTMs and soft-shrink."""

from dataclasses import dataclass
from typing import Any

import keras
from keras import layers, ops

from steadyedge.planning.learned import edge_features, paper_features
from steadyedge.planning.learned.flow_features import GRID_SHAPES

Tensor = Any
_MAX_CELL_STATE = 4.0
"""The LSTM cell state's bound. Unclipped, the state would leave its training range within an hour."""


@dataclass(frozen=True)
class NetworkPreset:
    flow_shape: tuple[int, int]
    convolutions: tuple[tuple[int, int], ...]
    """The channel count of each 3×3 convolution, and the size of the max-pooling after it."""
    latent_size: int
    row_count: int
    """The number of feature rows that the LSTMs process in parallel, with shared weights."""
    feature_count: int
    lstm_size: int
    dense_size: int
    """The width of the dense layers before and after the LSTMs; 0 for none."""
    shrink_threshold: float


PRESETS = {
    "paper": NetworkPreset(
        flow_shape=paper_features.FLOW_SIZE[::-1], convolutions=((8, 1), (16, 4), (32, 4), (64, 4), (128, 4)),
        latent_size=64, row_count=1, feature_count=paper_features.FEATURE_COUNT, lstm_size=512, dense_size=0,
        shrink_threshold=0.0006,
    ),
    "edge": NetworkPreset(
        flow_shape=GRID_SHAPES["edge"], convolutions=((8, 2),), latent_size=8,
        row_count=edge_features.DIRECTION_COUNT, feature_count=edge_features.FEATURE_COUNT, lstm_size=16,
        dense_size=64, shrink_threshold=0.01,
    ),
}  # fmt: skip


class Network(keras.Model):  # type: ignore[misc]
    """One step of the planner. Row r of clip b has the index r × batch_size + b."""

    def __init__(self, preset: NetworkPreset) -> None:
        super().__init__()
        self.preset = preset
        self.encoder = keras.Sequential([keras.Input((*preset.flow_shape, 4))])
        for channel_count, pool_size in preset.convolutions:
            self.encoder.add(layers.Conv2D(channel_count, 3, padding="same", activation="relu"))
            if pool_size > 1:
                self.encoder.add(layers.MaxPool2D(pool_size))
        self.encoder.add(layers.Flatten())
        # Flow is enabled in the last training stage. Zero weights leave the outputs unchanged at that point.
        self.encoder.add(
            layers.Dense(preset.latent_size, kernel_initializer="zeros", use_bias=not preset.dense_size)
        )
        self.cells = [layers.LSTMCell(preset.lstm_size) for _ in range(2)]
        self.output_layer = layers.Dense(4, kernel_initializer=keras.initializers.RandomNormal(stddev=0.01))
        if preset.dense_size:
            self.input_layer, self.shared_layer = (
                layers.Dense(preset.dense_size),
                layers.Dense(preset.dense_size, use_bias=False),
            )
            self.hidden_layer = layers.Dense(preset.dense_size * 3 // 4, activation="relu")
        self(*(ops.zeros(shape) for shape in self.get_input_shapes().values()))
        if preset.dense_size:
            self.output_layer.bias.assign([0.0, -1.0, -3.0, -1.5])

    def get_input_shapes(self) -> dict[str, tuple[int, ...]]:
        row_count, flow_shape = self.preset.row_count, (1, *self.preset.flow_shape, 4)
        return {
            "flow": flow_shape,
            "poses": (row_count, self.preset.feature_count),
            "memory": (row_count, 4 * self.preset.lstm_size),
        }

    def call(self, flow: Tensor, poses: Tensor, memory: Tensor) -> dict[str, Tensor]:
        """Run one step. The parameter names and output keys are the tensor names of the model format."""
        outputs, states = self.run_recurrent_layers(self.encoder(flow), poses, ops.split(memory, 4, axis=1))
        return outputs | {"memory": ops.concatenate(states, axis=1)}

    def run_recurrent_layers(
        self, latent: Tensor, poses: Tensor, states: list[Tensor]
    ) -> tuple[dict[str, Tensor], list[Tensor]]:
        """Run every layer but the encoder. `states` holds each LSTM's hidden state and cell state."""
        if not self.preset.dense_size:
            states = self._run_lstm_cells(ops.concatenate([latent, poses], axis=1), states)
            return {"turn": self._apply_soft_shrink(self.output_layer(states[2]))}, states
        row_count, width = self.preset.row_count, self.preset.dense_size
        # Every row receives the flow encoding and the mean hidden state of all rows at the previous frame.
        mean_hidden_state = ops.mean(ops.reshape(states[2], (row_count, -1, self.preset.lstm_size)), axis=0)
        shared_embedding = self.shared_layer(ops.concatenate([latent, mean_hidden_state], axis=1))
        embedding = ops.reshape(
            ops.relu(ops.reshape(self.input_layer(poses), (row_count, -1, width)) + shared_embedding),
            (-1, width),
        )
        states = self._run_lstm_cells(embedding, states)
        outputs = self.output_layer(self.hidden_layer(ops.concatenate([embedding, states[2]], axis=1)))
        # Subtracting opposite directions makes the output exactly antisymmetric under a mirrored motion.
        positive, negative = ops.split(outputs[:, :1], 2, axis=0)
        return {
            "push": self._apply_soft_shrink(positive - negative),
            "gates": ops.sigmoid(outputs[:, 1:]),
        }, states

    def _run_lstm_cells(self, inputs: Tensor, states: list[Tensor]) -> list[Tensor]:
        next_states = []
        for index, cell in enumerate(self.cells):
            inputs, (_, cell_state) = cell(inputs, states[2 * index : 2 * index + 2])
            next_states += [
                inputs,
                ops.clip(cell_state, -_MAX_CELL_STATE, _MAX_CELL_STATE)
                if self.preset.dense_size
                else cell_state,
            ]
        return next_states

    def _apply_soft_shrink(self, value: Tensor) -> Tensor:
        return ops.relu(value - self.preset.shrink_threshold) - ops.relu(
            -value - self.preset.shrink_threshold
        )
