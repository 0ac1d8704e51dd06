"""`Live`: the public interface of a live run, used by programs, the commands and the web UI."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from steadyedge.board.hardware import Board
from steadyedge.bursts.burst_data import BurstData
from steadyedge.live.builder import LiveOptions, build_components
from steadyedge.live.status import LiveStatus, encode_stats
from steadyedge.log.entries import LogQuality
from steadyedge.log.writer import LogWriter
from steadyedge.rig.schema import Rig
from steadyedge.runtime.disk import Disk
from steadyedge_bridge.clock import Clock
from steadyedge_bridge.diagnostics import Diagnostic
from steadyedge_bridge.errors import ConfigError
from steadyedge_bridge.records import Frame

if TYPE_CHECKING:
    from steadyedge.stabilizer import SteadyFrame


class Live:
    """Opens a board and starts the run. Iterate over it for stabilized frames, or `wait`; then `close` it.

    `rig` is a value of `--rig`, a `Rig`, or an open `Board`, which is then closed with the run. `outputs` are
    values of `-o`. `log` starts a field log in that directory. Stills are written to the directory `stills`,
    at each `snap` and every `snap_every_s`. `settings` are fields of the rig's `[stabilization]` table, such
    as `lookahead`; None keeps the rig's value.

    On a clock other than the monotonic one, the run advances only while the caller iterates or waits, full
    output queues block, and no load is shed. Only iteration, `wait` and `close` are limited to one thread.
    """

    def __init__(
        self,
        rig: Board | Rig | str | Path | None = None,
        outputs: Sequence[str | PathLike[str]] = (),
        *,
        log: str | PathLike[str] | None = None,
        seconds: float | None = None,
        stabilize: bool = True,
        bit_rate: float | None = None,
        quality: LogQuality = "standard",
        stills: str | PathLike[str] = "stills",
        snap_every_s: float | None = None,
        clock: Clock | None = None,
        disk: Disk | None = None,
        **settings: Any,
    ) -> None:
        output_names = [outputs] if isinstance(outputs, str | PathLike) else outputs
        options = LiveOptions(
            output_names=[fspath(name) for name in output_names],
            log_directory=Path(log or "logs"),
            is_log_requested=log is not None,
            log_quality=quality,
            duration_s=seconds,
            is_stabilized=stabilize,
            bit_rate=bit_rate,
            stills_directory=Path(stills),
            still_interval_s=snap_every_s,
            clock=clock,
            disk=disk or Disk(),
            stabilization_settings=settings,
        )
        with ExitStack() as cleanup:
            self._components = build_components(rig, options, cleanup)
            self._cleanup = cleanup.pop_all()
        self.board = self._components.board

    def __enter__(self) -> "Live":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator["SteadyFrame"]:
        """Yield stabilized frames until the run ends.

        A slow consumer misses the oldest frames and never blocks the run.
        """
        while True:
            with self.observe_diagnostics():
                steady_frame = self._components.scheduler.get_frame()
            if steady_frame is None:
                break
            yield steady_frame
        self.wait()

    @property
    def log(self) -> LogWriter | None:
        """The current field log. Its `add_values` and `add_ros` record a program's own channels."""
        return self._components.log_controller.writer

    @property
    def is_responsive(self) -> bool:
        """Whether the camera driver and the stabilizer respond. A disconnected camera is not a hang."""
        return self._components.scheduler.is_responsive

    def wait(self, timeout_s: float | None = None) -> bool:
        """Wait until the run ends or `timeout_s` elapses on the board's clock. Return whether it ended."""
        with self.observe_diagnostics():
            return self._components.scheduler.wait_for_end(timeout_s)

    def stop(self) -> None:
        """Request the end of the run, which flushes the look-ahead. Safe to call from a signal handler."""
        self._components.scheduler.request_stop()

    def close(self) -> None:
        """End the run and finalize its files."""
        with self.observe_diagnostics():
            self._cleanup.close()

    def start_recording(self) -> Path:
        """Start a new field log, unless one is being written, and return its directory."""
        if self._components.scheduler.has_ended:
            raise ConfigError("Cannot start a log, because the run has ended.", code="run.ended")
        with self.observe_diagnostics():
            return self._components.start_log().directory

    def stop_recording(self) -> None:
        with self.observe_diagnostics():
            self._components.log_controller.stop_log()

    def mark(self, text: str = "") -> None:
        """Add a marker with `text` to the field log at the current time."""
        with self.observe_diagnostics():
            self._components.log_controller.add_marker(text)

    def snap(self) -> "Future[Path]":
        """Request a still without blocking. The future resolves to the still's path after restoration."""
        with self.observe_diagnostics():
            return self._components.still_controller.request_still()

    def request_burst(self) -> "Future[BurstData]":
        """Request a burst for the caller to restore. It is not written to the stills directory."""
        return self._components.burst_scheduler.request_burst()

    def stats(self) -> dict[str, Any]:
        """Return the counters and the current state as JSON-compatible values."""
        return encode_stats(self.get_status())

    def get_status(self) -> LiveStatus:
        """Return the typed statistics of each component, from which `stats` is derived."""
        return self._components.get_status()

    def take_notices(self) -> list[Diagnostic]:
        """Return the diagnostics that this run has emitted since the last call."""
        return self._components.diagnostic_feed.drain_unread_diagnostics()

    def get_recent_diagnostics(self) -> list[Diagnostic]:
        """Return the most recent diagnostics, whether or not `take_notices` has returned them."""
        return self._components.diagnostic_feed.get_recent_diagnostics()

    def get_summary_diagnostics(self) -> list[Diagnostic]:
        """Return the stabilizer's summary of gyro problems, if the run started with a calibrated gyro."""
        stabilizer = self._components.stabilizer
        return stabilizer.diagnostics if stabilizer and self.board.rig.calibration.camera_from_gyro else []

    def observe_diagnostics(self) -> AbstractContextManager[None]:
        """Return a context manager that routes the diagnostics emitted in its block to this run."""
        return self._components.diagnostic_feed.observe_diagnostics()

    def get_preview_frames(self) -> list[Frame]:
        """Return the latest input frame and its output frame, if any, or [] while the preview is shed."""
        return self._components.pipeline.get_preview_frames()

    def get_gyro_trace(self) -> list[list[float]]:
        """Return recent gyro samples as rows of [time relative to now in s, x, y, z in degrees/s]."""
        return self._components.pipeline.get_gyro_trace()
