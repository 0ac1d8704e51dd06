"""Trains a network in closed loop on its own virtual poses."""

from functools import partial

import keras
import numpy as np
import tensorflow as tf

from steadyedge_bridge.errors import InputError
from steadyedge_bridge.records import Float32Array
from steadyedge_convert import losses, rollout
from steadyedge_convert.checkpoint import CHECKPOINT_FILENAME, Checkpoint
from steadyedge_convert.dataset import Dataset
from steadyedge_convert.network import PRESETS, Network, Tensor
from steadyedge_convert.recipes import TrainingRecipe
from steadyedge_convert.rollout import RolloutState, TensorDict
from steadyedge_convert.soap_optimizer import SoapOptimizer

_WARM_UP_STEP_COUNT, _DECAY_FRACTION = 40, 0.7
_UNNORMALIZED_TERMS = ("distortion", "follow")
"""The loss terms that are measured in crop margins, and so are not divided by the clip's shake."""
_SHAKE_FLOOR = 0.1


def load_network(checkpoint: Checkpoint) -> Network:
    """Return the network with the checkpoint's weights, or with seeded initial weights if it has none."""
    keras.utils.set_random_seed(checkpoint.config.seed)
    network = Network(PRESETS[checkpoint.config.preset])
    if checkpoint.weights:
        if [weight.shape for weight in checkpoint.weights] != [
            weight.shape for weight in network.get_weights()
        ]:
            raise InputError(
                f"{CHECKPOINT_FILENAME}: the weight shapes do not match preset {checkpoint.config.preset!r}. "
                "Train again, with --force.",
                code="checkpoint.shape_mismatch",
            )
        network.set_weights(checkpoint.weights)
    return network


class Trainer:
    def __init__(self, checkpoint: Checkpoint, recipe: TrainingRecipe, dataset: Dataset) -> None:
        self._checkpoint, self._recipe, self._dataset = checkpoint, recipe, dataset
        self._is_edge, self._network = checkpoint.config.preset == "edge", load_network(checkpoint)
        self._optimizer = SoapOptimizer(checkpoint.optimizer_state, use_eigenbasis=self._is_edge)
        # XLA makes the recurrent loop several times faster, but convolution gradients many times slower.
        self._run_window = tf.function(self._compute_gradients, jit_compile=True, autograph=False)
        self._encode_flow = tf.function(partial(rollout.encode_flow, self._network), autograph=False)
        self._encoder_weights = self._network.encoder.trainable_weights
        encoder_weight_ids = set(map(id, self._encoder_weights))
        self._recurrent_weights = [
            weight for weight in self._network.trainable_weights if id(weight) not in encoder_weight_ids
        ]

    def train_batch(self) -> None:
        """Train on one batch of clips, one step per window, and update the checkpoint.

        The clips depend only on the seed and the step, so a run resumed between batches is reproducible.
        """
        checkpoint, recipe = self._checkpoint, self._recipe
        stage_index = recipe.get_stage_index(checkpoint.completed_step_count)
        stage_weights = recipe.stages[stage_index].loss_weights
        loss_weights = {
            name: tf.constant(stage_weights.get(name, 0.0))
            for stage in recipe.stages
            for name in stage.loss_weights
        }
        with_flow = "flow" in stage_weights
        constants, clip_inputs = self._sample_batch(with_flow=with_flow)
        state = rollout.create_initial_state(self._network, recipe.batch_size)
        mean_shake = tf.zeros(recipe.batch_size)
        for index in range(min(recipe.windows_per_clip, recipe.step_count - checkpoint.completed_step_count)):
            frame_range = slice(index * recipe.window_length, (index + 1) * recipe.window_length)
            window = {
                name: np.stack([inputs[name][frame_range] for inputs in clip_inputs])
                for name in clip_inputs[0]
            }
            latent = tf.zeros((recipe.window_length, recipe.batch_size, self._network.preset.latent_size))
            with tf.GradientTape() as tape:
                if with_flow:
                    latent = self._encode_flow(window.pop("flow"))
            step_losses, (*gradients, latent_gradient), state, mean_shake = self._run_window(
                constants, window, latent, state, mean_shake, tf.constant(1 / (index + 1)), loss_weights
            )
            if with_flow:
                gradients += tape.gradient(latent, self._encoder_weights, latent_gradient)
            self._apply_gradients(gradients)
            checkpoint.loss_history.append(
                {"stage": stage_index + 1} | {name: float(loss) for name, loss in step_losses.items()}
            )
        checkpoint.weights = self._network.get_weights()

    def _sample_batch(
        self, *, with_flow: bool
    ) -> tuple[dict[str, Float32Array], list[dict[str, Float32Array]]]:
        config, recipe = self._checkpoint.config, self._recipe
        rng = np.random.default_rng([config.seed, 3, self._checkpoint.completed_step_count])
        frame_count = recipe.window_length * recipe.windows_per_clip
        clips = (
            self._dataset.sample_clip(rng, frame_count, with_flow=with_flow) for _ in range(recipe.batch_size)
        )
        clip_constants, clip_inputs = zip(
            *(rollout.prepare_inputs(clip, config.preset, with_flow=with_flow) for clip in clips), strict=True
        )
        stacked_constants = {
            name: np.stack([constants[name] for constants in clip_constants]) for name in clip_constants[0]
        }
        return stacked_constants, list(clip_inputs)

    def _apply_gradients(self, gradients: list[Tensor]) -> None:
        step, recipe = self._checkpoint.completed_step_count, self._recipe
        rate_scale = min(
            (step + 1) / _WARM_UP_STEP_COUNT, 1, (1 - step / recipe.step_count) / _DECAY_FRACTION
        )
        updates = self._optimizer.compute_updates([gradient.numpy() for gradient in gradients])
        # Without flow there are no gradients for the encoder's weights, which are last.
        for variable, update in zip(
            [*self._recurrent_weights, *self._encoder_weights], updates, strict=False
        ):
            variable.value.assign_sub(recipe.learning_rate * rate_scale * update)

    def _compute_gradients(
        self, constants: TensorDict, frames: TensorDict, latent: Tensor, state: RolloutState,
        mean_shake: Tensor, window_weight: Tensor, loss_weights: TensorDict,
    ) -> tuple[TensorDict, list[Tensor], RolloutState, Tensor]:  # fmt: skip
        """Return one window's losses, gradients, final state and updated `mean_shake`.

        `mean_shake` is each clip's running mean, in which this window has the weight `window_weight`.
        """
        constants, frames = rollout.move_batch_axis_last(constants), rollout.move_batch_axis_last(frames)
        planner_inputs = {name: tensor for name, tensor in frames.items() if name != "parallax"}
        with tf.GradientTape() as tape:
            tape.watch(latent)
            path, final_state = rollout.run_rollout(
                self._network, constants, planner_inputs | {"latent": latent}, state
            )
            compute_terms = losses.compute_edge_terms if self._is_edge else losses.compute_paper_terms
            terms = compute_terms(constants, frames, path, state.deltas_rad[0])
            mean_shake += window_weight * (tf.stop_gradient(terms["c1"]) - mean_shake)
            # Normalize by each clip's shake, or the clips with the most shake would dominate the gradient.
            scale = 1 / (mean_shake + _SHAKE_FLOOR) if self._is_edge else 1.0
            normalized_terms = {
                name: term if name in _UNNORMALIZED_TERMS else scale * term for name, term in terms.items()
            }
            loss = tf.reduce_mean(sum(loss_weights[name] * term for name, term in normalized_terms.items()))
        gradients = tape.gradient(loss, [*self._recurrent_weights, latent])
        terms["loss"] = sum(loss_weights[name] * term for name, term in terms.items())
        step_losses = {name: _compute_power_mean(term) for name, term in terms.items()}
        return (
            step_losses,
            [tf.convert_to_tensor(gradient) for gradient in gradients],
            final_state,
            mean_shake,
        )


def _compute_power_mean(values: Tensor) -> Tensor:
    """Return the power mean of `values` with exponent 1/4.

    It is robust to one large value, unlike the arithmetic mean, and to 0, unlike the geometric mean.
    """
    return tf.reduce_mean(values**0.25) ** 4
