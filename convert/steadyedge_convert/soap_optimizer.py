"""SOAP (Vyas et al. 2024): Adam in the eigenbasis of each weight matrix's gradient covariance.

Neighbouring poses in a history are highly correlated, so Adam's diagonal preconditioner converges slowly.
"""

import numpy as np

from steadyedge.planning.learned.flow_features import Float32Array

_MOMENTUM, _SECOND_MOMENT_DECAY = 0.9, 0.99
_BASIS_REFRESH_STEP_COUNT = 10
_MAX_NORM_RATIO = 2.0


class SoapOptimizer:
    """SOAP, or Adam if `use_eigenbasis` is False. Checkpoints store `state`, so its keys must not change."""

    def __init__(self, state: dict[str, Float32Array], *, use_eigenbasis: bool) -> None:
        self.state, self._use_eigenbasis = state, use_eigenbasis

    def compute_updates(self, gradients: list[Float32Array]) -> list[Float32Array]:
        """Return the update to subtract from each weight, for a learning rate of 1."""
        # Clip by the running mean norm: a closed loop occasionally gives an exploding gradient.
        norm = np.sqrt(sum(np.square(gradient, dtype=np.float64).sum() for gradient in gradients))
        if not 0 < norm < np.inf:
            return [np.zeros_like(gradient) for gradient in gradients]
        clipped_norm = min(norm, _MAX_NORM_RATIO * self.state.get("norm", norm))
        self.state["norm"] = np.asarray(0.95 * self.state.get("norm", norm) + 0.05 * clipped_norm, np.float32)
        return [
            self._compute_update(
                str(index), (gradient * np.float32(clipped_norm / norm)).reshape(-1, gradient.shape[-1])
            ).reshape(gradient.shape)
            for index, gradient in enumerate(gradients)
        ]

    def _update_moving_average(self, key: str, value: Float32Array, decay: float) -> Float32Array:
        self.state[key] = decay * self.state.get(key, np.float32(0)) + (1 - decay) * value
        return self.state[key]

    def _compute_update(self, key: str, gradient: Float32Array) -> Float32Array:
        if not gradient.any():
            return gradient
        step_count = int(self.state.get(f"{key}.count", 0)) + 1
        self.state[f"{key}.count"] = np.asarray(step_count, np.float32)
        first_moment = self._update_moving_average(f"{key}.mean", gradient, _MOMENTUM) / (
            1 - _MOMENTUM**step_count
        )
        if self._use_eigenbasis:
            left_basis = self._update_basis(f"{key}.left", gradient @ gradient.T, step_count)
            right_basis = self._update_basis(f"{key}.right", gradient.T @ gradient, step_count)
            gradient, first_moment = (
                left_basis.T @ gradient @ right_basis,
                left_basis.T @ first_moment @ right_basis,
            )
        second_moment = self._update_moving_average(f"{key}.square", gradient**2, _SECOND_MOMENT_DECAY) / (
            1 - _SECOND_MOMENT_DECAY**step_count
        )
        update = np.clip(first_moment / (np.sqrt(second_moment) + 1e-12), -1, 1)
        return np.asarray(left_basis @ update @ right_basis.T if self._use_eigenbasis else update)

    def _update_basis(self, key: str, covariance: Float32Array, step_count: int) -> Float32Array:
        covariance = self._update_moving_average(key, covariance, _SECOND_MOMENT_DECAY)
        if step_count <= _BASIS_REFRESH_STEP_COUNT or step_count % _BASIS_REFRESH_STEP_COUNT == 0:
            self.state[f"{key}.basis"] = np.linalg.eigh(covariance)[1]
        return self.state[f"{key}.basis"]
