"""A board that plays back a log or a recording in real time, with timestamps shifted to the board's clock."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from steadyedge.board import open_board
from steadyedge.board.hardware import SIMULATED_RIG_NAME, Board
from steadyedge.media.recording import Recording
from steadyedge.rig.schema import OFFSET_SEARCH_RADIUS_S, Rig
from steadyedge_bridge.cameras.driver import CameraInfo, CameraStalled, Exposure
from steadyedge_bridge.clock import Clock, MonotonicClock
from steadyedge_bridge.errors import DeviceError, InputError
from steadyedge_bridge.records import Frame, GyroSamples, OisSamples
from steadyedge_bridge.sensor import SensorHealth

_PREROLL_NS = 3_000_000_000
_DISCONNECT_TIMEOUT_NS = 200_000_000


class EndOfFrames(Exception):
    """Playback has reached the end of the recording."""


def is_recording_path(rig: Rig | str | Path | None) -> bool:
    """Return whether a `--rig` value names a log, a video or a clip directory."""
    if not isinstance(rig, str | Path) or str(rig) == SIMULATED_RIG_NAME:
        return False
    return Path(rig).is_dir() or Path(rig).suffix.lower() not in ("", ".toml")


def open_live_board(rig: Rig | str | Path | None, clock: Clock | None = None) -> Board:
    """Open devices as `open_board` does, or play back `rig` if it names a recording."""
    if is_recording_path(rig):
        from steadyedge.inputs.recording import open_recording

        return open_playback_board(open_recording(str(rig)), clock)
    return open_board(rig, clock=clock)


def open_playback_board(recording: Recording, clock: Clock | None = None) -> Board:
    """Return a board whose playback starts at the first `camera.read`."""
    camera = _PlaybackCamera(recording, clock or MonotonicClock())
    sensors = _PlaybackSensors(recording, camera) if recording.gyro else None
    return Board(
        recording.rig,
        None,
        camera.clock,
        camera,
        sensors,
        list(recording.diagnostics),
        presentation=recording.footage.presentation,
    )


class _PlaybackCamera:
    frames_dropped = 0
    shake_rad_s = 0.0

    def __init__(self, recording: Recording, clock: Clock) -> None:
        self.clock, self._frames = clock, recording.frames()
        self.exposure: Exposure | None = None
        self.time_shift_ns: int | None = None
        """The board's clock time minus the recording's clock time, or None until the first `read`."""
        self._pending_frame = first_frame = next(self._frames, None)
        if first_frame is None:
            raise InputError(f"{recording.footage.path}: has no frames to play.", code="playback.no_frames")
        self.first_frame_ns = first_frame.time_ns
        period_ns = round(10**9 / recording.footage.presentation.rate_hz)
        self.info = CameraInfo(
            str(recording.footage.path), first_frame.size, period_ns, readout_ns=first_frame.readout_ns
        )
        self._readout_ns = first_frame.readout_ns or round((recording.rig.calibration.readout_s or 0) * 1e9)

    def read(self, timeout_s: float = 1.0) -> Frame:
        frame = self._pending_frame = self._pending_frame or next(self._frames, None)
        if frame is None:
            raise EndOfFrames
        readout_end_ns = frame.time_ns + frame.exposure_ns + abs(self._readout_ns)
        if self.time_shift_ns is None:
            self.time_shift_ns = self.clock.now_ns() - readout_end_ns
        wait_ns, timeout_ns = (
            readout_end_ns + self.time_shift_ns - self.clock.now_ns(),
            round(timeout_s * 1e9),
        )
        self.clock.sleep_ns(min(wait_ns, timeout_ns))
        if wait_ns > timeout_ns:
            raise CameraStalled(
                f"{self.info.name}: the recording has a gap between frames.", code="playback.frame_gap"
            )
        self._pending_frame = None
        return replace(frame, time_ns=frame.time_ns + self.time_shift_ns)

    def feed_gyro(self, samples: GyroSamples) -> None:
        """Do nothing: a recording's exposure cannot be controlled."""

    def start_burst(self, exposures: Sequence[Exposure]) -> NoReturn:
        raise DeviceError(
            f"{self.info.name}: a recording cannot capture stills. Use a camera.", code="playback.no_stills"
        )

    capture_stills = start_burst

    def scan_focus(self) -> float | None:
        """Return None: a recording's focus cannot be controlled."""
        return None

    def reopen(self) -> None:
        """Do nothing: frames resume at the end of a gap."""


class _PlaybackSensors:
    """Releases each sample when playback reaches its timestamp."""

    def __init__(self, recording: Recording, camera: _PlaybackCamera) -> None:
        assert recording.gyro is not None
        self._gyro, self._ois, self._camera = recording.gyro, recording.ois, camera
        self._calibration = recording.rig.calibration
        offset_ns = round((self._calibration.offset_s or 0) * 1e9)
        self._released_until_ns = camera.first_frame_ns + offset_ns - _PREROLL_NS
        self._sample_count = 0
        self._newest_sample_ns: int | None = None

    def start(self) -> None:
        """Do nothing: playback starts with the camera's first `read`."""

    def wait_for(self, sample_ns: int, deadline_ns: int) -> bool:
        clock, shift_ns = self._camera.clock, self._camera.time_shift_ns or 0
        wait_ns = sample_ns - shift_ns - self._get_sensor_time_ns(shift_ns)
        clock.sleep_ns(min(wait_ns, deadline_ns - clock.now_ns()))
        return self._get_sensor_time_ns(shift_ns) >= sample_ns - shift_ns

    def take(self) -> tuple[GyroSamples | None, OisSamples | None]:
        if (shift_ns := self._camera.time_shift_ns) is None:
            return None, None
        bounds_ns = self._released_until_ns, self._get_sensor_time_ns(shift_ns)
        self._released_until_ns = bounds_ns[1]
        gyro = ois = None
        gyro_slice = slice(*self._gyro.time_ns.searchsorted(bounds_ns))
        if len(time_ns := self._gyro.time_ns[gyro_slice]):
            accel_m_s2 = None if self._gyro.accel_m_s2 is None else self._gyro.accel_m_s2[gyro_slice]
            gyro = GyroSamples(time_ns + shift_ns, self._gyro.rate_rad_s[gyro_slice], accel_m_s2)
            self._sample_count += len(time_ns)
            self._newest_sample_ns = int(time_ns[-1])
        if self._ois:
            ois_slice = slice(*self._ois.time_ns.searchsorted(bounds_ns))
            if len(time_ns := self._ois.time_ns[ois_slice]):
                ois = OisSamples(time_ns + shift_ns, self._ois.position[ois_slice])
        return gyro, ois

    def health(self) -> dict[str, SensorHealth]:
        time_ns, newest_ns = self._gyro.time_ns, self._newest_sample_ns
        rate_hz = (len(time_ns) - 1) * 1e9 / max(int(time_ns[-1] - time_ns[0]), 1)
        is_connected = newest_ns is None or bool(self._released_until_ns - newest_ns < _DISCONNECT_TIMEOUT_NS)
        return {"gyro": SensorHealth(self._sample_count, connected=is_connected, rate_hz=rate_hz)}

    def take_notices(self) -> list[str]:
        return []

    def _get_sensor_time_ns(self, shift_ns: int) -> int:
        """Return the playback position on the recorded sensors' clock."""
        camera_ns, offset_s = self._camera.clock.now_ns() - shift_ns, self._calibration.offset_s
        if offset_s is None:  # Assume the largest offset that calibration can find, so no sample is late.
            offset_s = OFFSET_SEARCH_RADIUS_S
        drift_ns = round((self._calibration.drift or 0) * (camera_ns - self._camera.first_frame_ns))
        return camera_ns + drift_ns + round(offset_s * 1e9)
