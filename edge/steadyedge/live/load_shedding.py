"""Decides which work to skip when the board is overloaded."""

from dataclasses import dataclass
from math import inf
from statistics import fmean

from steadyedge_bridge.diagnostics import emit_diagnostic

_EVALUATION_WINDOW_S = 0.5
_MIN_BACKLOG_THRESHOLD_S, _BACKLOG_THRESHOLD_PERIODS = 0.08, 1.5
_OVERLOADED_FRACTION = 0.6
"""A window is overloaded if more than this fraction of its frames exceed the backlog threshold."""
_MAX_STABLE_FRACTION = 0.2
"""A window is stable if at most this fraction of its frames exceed the backlog threshold."""
_MIN_BACKLOG_DECREASE_S = 0.007
"""If the backlog decreases by this duration in the last third of a window, the level is not raised."""
_MIN_RECOVERY_DELAY_S, _MAX_RECOVERY_DELAY_S = 2.0, 32.0


@dataclass(frozen=True)
class SheddingLevel:
    name: str
    """The last kind of work that this level sheds. The name is a released value of the `shedding` stat."""
    has_preview: bool = False
    has_flow: bool = False
    output_stride: int = 1
    log_image_stride: int = 1

    @property
    def is_shedding(self) -> bool:
        return self is not SHEDDING_LEVELS[0]


SHEDDING_LEVELS = (
    SheddingLevel("nothing", has_preview=True, has_flow=True),
    SheddingLevel("preview", has_flow=True),
    SheddingLevel("flow"),
    SheddingLevel("output frames", output_stride=2),
    SheddingLevel("output frames", output_stride=4),
    SheddingLevel("logged frames", output_stride=4, log_image_stride=2),
    SheddingLevel("logged frames", output_stride=4, log_image_stride=4),
)


@dataclass(frozen=True)
class FramePlan:
    """The optional work to do for one frame."""

    use_flow: bool = True
    render_output: bool = True
    log_image: bool = True


class LoadShedder:
    """Raises the level after a window whose backlog does not drain, and lowers it after a recovery delay.

    The queues absorb transient delays. Returning to a level too soon doubles its recovery delay, so that a
    board that is slightly too slow does not oscillate between levels.
    """

    def __init__(self, rate_hz: float, lookahead: int, *, is_enabled: bool = True) -> None:
        self._rate_hz, self._lookahead, self._is_enabled = rate_hz, lookahead, is_enabled
        self._level_index = 0
        self._backlog_threshold_s = max(_MIN_BACKLOG_THRESHOLD_S, _BACKLOG_THRESHOLD_PERIODS / rate_hz)
        self._recovery_delays_s = [_MIN_RECOVERY_DELAY_S] * len(SHEDDING_LEVELS)
        self._exit_frame_by_level: dict[int, int] = {}
        self._backlogs_s: list[float] = []
        self._frame_count = self._stable_frame_count = self._holdoff_frame_count = 0

    @property
    def level(self) -> SheddingLevel:
        return SHEDDING_LEVELS[self._level_index]

    def plan_frame(self, backlog_s: float, *, needs_flow: bool) -> FramePlan:
        """Return the optional work to do for the next frame.

        `backlog_s` is the duration of queued video. `needs_flow` means that there is no usable gyro.
        """
        if not self._is_enabled:
            return FramePlan()
        self._frame_count += 1
        if self._holdoff_frame_count:
            self._holdoff_frame_count -= 1
        else:
            self._backlogs_s.append(backlog_s)
        if len(self._backlogs_s) >= max(_EVALUATION_WINDOW_S * self._rate_hz, 2):
            previous_level = self.level
            self._evaluate_window(self._backlogs_s)
            self._backlogs_s = []
            if self.level.name != previous_level.name:
                _report_level(self.level)
        level = self.level
        return FramePlan(
            use_flow=level.has_flow or needs_flow,
            render_output=self._frame_count % level.output_stride == 0,
            log_image=self._frame_count % level.log_image_stride == 0,
        )

    def _evaluate_window(self, backlogs_s: list[float]) -> None:
        window_length = len(backlogs_s)
        late_fraction = sum(backlog_s > self._backlog_threshold_s for backlog_s in backlogs_s) / window_length
        third_length = max(window_length // 3, 1)
        decrease_s = fmean(backlogs_s[-2 * third_length : -third_length]) - fmean(backlogs_s[-third_length:])
        is_stable = late_fraction <= _MAX_STABLE_FRACTION
        self._stable_frame_count = self._stable_frame_count + window_length if is_stable else 0
        is_overloaded = late_fraction > _OVERLOADED_FRACTION and decrease_s < _MIN_BACKLOG_DECREASE_S
        has_recovered = self._stable_frame_count >= self._recovery_delays_s[self._level_index] * self._rate_hz
        if is_overloaded and self._level_index < len(SHEDDING_LEVELS) - 1:
            self._increase_level()
        elif self._level_index and has_recovered:
            self._exit_frame_by_level[self._level_index] = self._frame_count
            self._level_index, self._stable_frame_count = self._level_index - 1, 0

    def _increase_level(self) -> None:
        self._level_index = level_index = self._level_index + 1
        frames_since_exit = self._frame_count - self._exit_frame_by_level.get(level_index, -inf)
        was_exit_premature = frames_since_exit < _MAX_RECOVERY_DELAY_S * self._rate_hz
        doubled_delay_s = min(2 * self._recovery_delays_s[level_index], _MAX_RECOVERY_DELAY_S)
        self._recovery_delays_s[level_index] = (
            doubled_delay_s if was_exit_premature else _MIN_RECOVERY_DELAY_S
        )
        if self.level.output_stride > 1:  # Skipping an output saves its warp only `lookahead` frames later.
            self._holdoff_frame_count = self._lookahead


def _report_level(level: SheddingLevel) -> None:
    if level.is_shedding:
        emit_diagnostic("load.shedding", f"CPU overloaded: shedding {level.name}.", shedding=level.name)
    else:
        emit_diagnostic("load.recovered", "Load shedding has ended.", level="ok")
