"""Runs the production camera drivers against camera models, on a virtual clock."""

from steadyedge_bridge.cameras.discovery import open_camera
from steadyedge_bridge.cameras.settings import CameraSettings
from steadyedge_host.sim.board.cameras import GradientFrameSource, SimJetsonCamera, SimPiCamera, SimUsbCamera
from steadyedge_host.sim.board.clock import VirtualClock

CAMERA_MODELS = {"pi": SimPiCamera, "jetson": SimJetsonCamera, "yuyv": SimUsbCamera, "mjpeg": SimUsbCamera}


class CameraTestbed:
    """A camera model with a gradient as its scene. `camera_type` is a key of `CAMERA_MODELS`."""

    def __init__(self, camera_type, mid_grey_exposure_ns=10e6, **model_options):
        self.camera_type = camera_type
        self.timestamp_delay_ns = {"pi": 0, "jetson": 45e6}.get(camera_type, 5e6)
        self.clock = VirtualClock()
        self.scene = GradientFrameSource(mid_grey_exposure_ns)
        self.model = CAMERA_MODELS[camera_type](self.scene, self.clock, **model_options)
        self.camera = None

    def open_camera(self, **settings):
        defaults = {"size": (320, 180), "pixel_format": "mjpeg" if self.camera_type == "mjpeg" else None}
        self.camera = open_camera(CameraSettings(**defaults | settings), self.clock, self.model.system)
        return self.camera

    def read_frames(self, frame_count):
        return [self.camera.read() for _ in range(frame_count)]

    def find_true_exposure(self, frame):
        """Return the ground-truth (start_ns, exposure_ns, gain) of `frame`."""
        readout_ns = frame.time_ns + frame.exposure_ns - self.timestamp_delay_ns
        return min(self.scene.exposure_history, key=lambda event: abs(event[0] + event[1] - readout_ns))


def list_diagnostic_codes(camera):
    return [diagnostic.code for diagnostic in camera.diagnostics]
