"""Simulated camera, IMU and OIS with known ground truth. See docs/simulator.md."""

from steadyedge_host.sim.camera import SimCamera
from steadyedge_host.sim.flow import GeometricFlow, geometric_flow
from steadyedge_host.sim.motion import MOTION_KINDS, Motion, generate_motion
from steadyedge_host.sim.optics import create_preset_lens
from steadyedge_host.sim.scene import Scene, Subject, photo_scene, street_scene
from steadyedge_host.sim.sensors import START_NS, GyroModel, OisModel
from steadyedge_host.sim.simulation import SimulatedRecording, simulate

__all__ = [
    "MOTION_KINDS",
    "START_NS",
    "GeometricFlow",
    "GyroModel",
    "Motion",
    "OisModel",
    "Scene",
    "SimCamera",
    "SimulatedRecording",
    "Subject",
    "create_preset_lens",
    "generate_motion",
    "geometric_flow",
    "photo_scene",
    "simulate",
    "street_scene",
]
