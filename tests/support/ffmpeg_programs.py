"""Runs ffmpeg and ffprobe, which write and read video independently of the product."""

import json
import shlex
import shutil
import subprocess

import pytest

from steadyedge.inputs.recording import open_recording
from steadyedge.outputs.video_file import write_video
from tests.support.assertions import collect_diagnostics

FFMPEG_MARKS = [
    pytest.mark.slow,
    pytest.mark.skipif(not (shutil.which("ffmpeg") and shutil.which("ffprobe")), reason="needs ffmpeg"),
]


def run_ffmpeg(directory, arguments):
    """Run ffmpeg in `directory`, and return its standard output."""
    command = ["ffmpeg", "-v", "error", "-nostdin", *shlex.split(arguments)]
    return subprocess.run(command, cwd=directory, check=True, stdout=subprocess.PIPE).stdout


def run_ffprobe(path, arguments="-show_format -show_streams -show_chapters"):
    command = ["ffprobe", "-v", "error", "-of", "json", *shlex.split(arguments), str(path)]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def copy_video(source_path, output_name):
    """Transcode `source_path` to `output_name`. Return the output path and a `DiagnosticCollector`."""
    output_path = source_path.with_name(output_name)
    with collect_diagnostics() as collector:
        recording = open_recording(source_path)
        write_video(output_path, recording.shown_frames(), recording.footage.presentation)
    return output_path, collector
