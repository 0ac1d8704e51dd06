"""Frames for the simulated board's camera, from a pre-rendered loop or rendered on demand."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import cv2
import numpy as np

from steadyedge.geometry.lens import Lens
from steadyedge.kernels.source_digest import compute_source_digest
from steadyedge.rig.schema import Simulation
from steadyedge_bridge.cameras.exposure import differs_by_factor
from steadyedge_bridge.clock import Clock
from steadyedge_bridge.records import Colour, Frame, Plane
from steadyedge_host.sim.board.cameras.common import Size, convert_colour_space
from steadyedge_host.sim.board.frame_cache import load_or_render_frames
from steadyedge_host.sim.board.timeline import LOOP_S, MotionTimeline
from steadyedge_host.sim.camera import DAYLIGHT_EXPOSURE_S, SimCamera
from steadyedge_host.sim.scene import Subject, select_texture_detail, street_scene

OpticsProvider = Callable[[Size], tuple[Lens, int]]
"""Returns the ground-truth lens and readout time (ns) of the camera's current mode, for a frame size."""
_GAMMA = 2.2
_MAX_VIDEO_EXPOSURE_RATIO = 1.1
"""A burst frame uses the pre-rendered loop if its exposure is within this ratio of the video exposure."""
_PHASE_CORRECTION_THRESHOLD_S, _REPROJECTION_THRESHOLD_S = 20e-6, 150e-6
_PHASE_CORRECTION_PERIOD_COUNT = 3
_STATIC_SUBJECTS = (Subject((-2.5, 0, 9)), Subject((3, 0, 15), height_m=1.7))


class SceneFrameSource:
    """A `FrameSource` for the street scene. Until `prepare_video`, auto-exposure gets a thumbnail."""

    def __init__(
        self, settings: Simulation, timeline: MotionTimeline, clock: Clock, get_optics: OpticsProvider
    ) -> None:
        self.exposure_history: deque[tuple[int, int, float]] = deque(maxlen=10_000)
        """Ground-truth (exposure start ns, exposure ns, gain) of the most recent frames."""
        self._settings, self._timeline, self._clock, self._get_optics = settings, timeline, clock, get_optics
        self._cameras: dict[tuple[Lens, int], SimCamera] = {}
        self.video_camera: SimCamera | None = None
        self._is_bursting: Callable[[], bool] = bool
        self._video_exposure_ns = self._correction_end_ns = 0

    def __call__(self, start_ns: int, exposure_ns: int, gain: float, size: Size) -> Frame:
        self.exposure_history.append((start_ns, exposure_ns, gain))
        brightness = self._settings.light * exposure_ns / 1e9 * gain / DAYLIGHT_EXPOSURE_S
        if self.video_camera is None:
            plane_sizes = [size, *[(size[0] // 2, size[1] // 2)] * 2]
            planes = map(cv2.resize, _scale_brightness(self._thumbnail, brightness), plane_sizes)
            return Frame(*planes, start_ns)  # type: ignore[call-arg, arg-type]
        camera = self._get_camera(*self._get_optics(size))
        is_video = camera is self.video_camera and not self._is_bursting()
        if is_video:
            self._video_exposure_ns = exposure_ns
        has_video_exposure = camera is self.video_camera and not differs_by_factor(
            exposure_ns, self._video_exposure_ns, _MAX_VIDEO_EXPOSURE_RATIO
        )
        if not (self._timeline.is_looping and has_video_exposure):
            return camera.frame(
                float(self._timeline.motion_s_from_clock_ns(start_ns)), exposure_ns / 1e9, gain
            )
        y, u, v = _scale_brightness(self._get_loop_frame(camera, start_ns + exposure_ns // 2), brightness)
        return Frame(y, u, v, start_ns, colour=self._colour)

    def prepare_video(
        self, size: Size, period_ns: float, exposure_s: float, colour: Colour, is_bursting: Callable[[], bool]
    ) -> None:
        """Prepare the video mode. A loop is rendered at `exposure_s`, and scaled in brightness per frame."""
        camera = self._get_camera(*self._get_optics(size))
        self._colour, self._is_bursting, self._period_ns = colour, is_bursting, period_ns
        if self._timeline.is_looping:
            frame_count = round(LOOP_S * 1e9 / period_ns)
            self._loop_step_s = LOOP_S / frame_count
            gain = DAYLIGHT_EXPOSURE_S / self._settings.light / exposure_s

            def render_planes(index: int) -> list[Plane]:
                return convert_colour_space(
                    camera.frame(index * self._loop_step_s - exposure_s / 2, exposure_s, gain), colour
                )

            scene_settings = self._settings.model_dump(include={"motion", "intensity", "light", "seed"})
            render_parameters = (
                scene_settings,
                camera.ois_shift is None,
                camera.lens,
                camera.readout_s,
                exposure_s,
                colour,
            )
            # The digest covers this module and its imports, so a change to the renderer is a cache miss.
            cache_key = f"{compute_source_digest(__name__)} {render_parameters!r}"
            self._loop_frames = load_or_render_frames(render_planes, frame_count, size, cache_key)
            self._correct_phase(0.0)
        self.video_camera = camera

    @cached_property
    def _thumbnail(self) -> list[Plane]:
        camera = replace(self._get_camera(Lens.create_pinhole((160, 90)), 0), light=1.0)
        frame = camera.frame(0.0, gain=1.0)
        return [frame.y, frame.u, frame.v]

    def _get_camera(self, lens: Lens, readout_ns: int) -> SimCamera:
        if (lens, readout_ns) not in self._cameras:
            settings, timeline = self._settings, self._timeline
            subjects = _STATIC_SUBJECTS if timeline.is_looping else 4
            scene = street_scene(settings.seed, subjects, detail=select_texture_detail(lens.width))
            self._cameras[lens, readout_ns] = SimCamera(
                scene,
                timeline.motion,
                lens,
                readout_ns / 1e9,
                ois_shift=timeline.ois_shift,
                light=settings.light,
            )
        return self._cameras[lens, readout_ns]

    def _get_loop_frame(self, camera: SimCamera, mid_exposure_ns: int) -> list[Plane]:
        target_s = float(self._timeline.motion_s_from_clock_ns(mid_exposure_ns))
        index = round(target_s / self._loop_step_s)
        rendered_s = index * self._loop_step_s
        planes = self._loop_frames[index % len(self._loop_frames)]
        if (
            abs(rendered_s - target_s) > _PHASE_CORRECTION_THRESHOLD_S
            and mid_exposure_ns > self._correction_end_ns
        ):
            self._correct_phase(rendered_s - target_s)
        if abs(rendered_s - target_s) > _REPROJECTION_THRESHOLD_S:
            return _reproject_planes(planes, camera, rendered_s, target_s)
        return planes

    def _correct_phase(self, correction_s: float) -> None:
        now_ns, duration_ns = self._clock.now_ns(), round(_PHASE_CORRECTION_PERIOD_COUNT * self._period_ns)
        self._timeline.slew_time(now_ns, correction_s, duration_ns, self._loop_step_s * 1e9 / self._period_ns)
        self._correction_end_ns = now_ns + duration_ns


def _scale_brightness(planes: list[Plane], brightness: float) -> list[Plane]:
    scale = brightness ** (1 / _GAMMA)
    return [
        cv2.convertScaleAbs(plane, alpha=scale, beta=zero_level * (1 - scale))
        for plane, zero_level in zip(planes, (16, 128, 128), strict=True)
    ]


def _reproject_planes(
    planes: list[Plane], camera: SimCamera, rendered_s: float, target_s: float
) -> list[Plane]:
    """Warp `planes` from time `rendered_s` to `target_s`, while the phase is being corrected."""
    middle_row_times_s = np.array([rendered_s, target_s]) + abs(camera.readout_s) / 2
    world_from_rendered, world_from_target = camera.motion.world_from_camera(middle_row_times_s).as_matrix()
    camera_matrices = np.array([camera.lens.matrix] * 2)
    camera_matrices[:, :2, 2] += camera.compute_ois_shift_px(middle_row_times_s)
    luma_homography = (
        camera_matrices[0] @ world_from_rendered.T @ world_from_target @ np.linalg.inv(camera_matrices[1])
    )
    chroma_homography = np.diag([0.5, 0.5, 1]) @ luma_homography @ np.diag([2, 2, 1])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return [
        cv2.warpPerspective(plane, matrix, plane.shape[::-1], flags=flags, borderMode=cv2.BORDER_REFLECT)
        for plane, matrix in zip(planes, (luma_homography, chroma_homography, chroma_homography), strict=True)
    ]
