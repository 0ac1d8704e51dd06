"""A model of FFmpeg's `h264_v4l2m2m` encoder, as PyAV drives it, on a Pi 4's bcm2835-codec device.

It follows libavcodec's v4l2_m2m_enc.c (`v4l2_receive_packet`), v4l2_context.c (`v4l2_dequeue_v4l2buf`) and
v4l2_buffers.c (`v4l2_buffer_swframe_to_buf`). x264 produces the bitstream, and the time is virtual. `poll`
reports the device as writable whenever an input buffer is free, which is the worst case for the lag.
"""

from collections import deque

import av
import numpy as np

from steadyedge.media.h264_encoder import SOFTWARE_CODEC, create_live_profile, open_encoder

_DEFAULT_INPUT_BUFFER_COUNT = 16
_CODING_TIME_S = 0.02


class V4l2EncoderModel:
    """Replaces the result of `open_encoder`. The caller advances `now_s`, and so does a wait in `poll`."""

    def __init__(self, profile, template, row_alignment_bytes):
        self.now_s = 0.0
        self._input_buffer_count = int(profile.options.get("num_output_buffers", _DEFAULT_INPUT_BUFFER_COUNT))
        self._width, self._height = template.size
        self._stride = -(-self._width // row_alignment_bytes) * row_alignment_bytes
        self._x264 = open_encoder(create_live_profile(SOFTWARE_CODEC, template, 30), template)
        self._frames = deque()
        """The frames that were passed to `encode` and are not yet in an input buffer."""
        self._jobs = deque()
        """The completion time and the packet of each frame in the device."""

    def encode(self, av_frame):
        """Send `av_frame`, then receive packets until EAGAIN. If `av_frame` is None, drain the device."""
        if av_frame is None:
            while self._frames:
                self._enqueue_frame(self._frames.popleft())
            return [self._dequeue_packet() for _ in range(len(self._jobs))]
        self._frames.append(av_frame)
        # Without a frame to enqueue, the wrapper returns EAGAIN before it looks for a packet.
        packets = []
        while self._frames:
            if self._has_free_buffer():
                self._enqueue_frame(self._frames.popleft())
            if self._jobs[0][0] > self.now_s and self._has_free_buffer():
                break
            packets.append(self._dequeue_packet())
        return packets

    def _has_free_buffer(self):
        return sum(completion_s > self.now_s for completion_s, _ in self._jobs) < self._input_buffer_count

    def _dequeue_packet(self):
        completion_s, packet = self._jobs.popleft()
        self.now_s = max(self.now_s, completion_s)
        return packet

    def _enqueue_frame(self, av_frame):
        """Queue `av_frame`. FFmpeg concatenates planes at their strides, but the device assumes `_stride`."""
        width, height, stride = self._width, self._height, self._stride
        plane_bytes = b"".join(bytes(plane)[: plane.line_size * plane.height] for plane in av_frame.planes)
        buffer_bytes = stride * height * 3 // 2
        buffer = np.frombuffer(plane_bytes[:buffer_bytes].ljust(buffer_bytes, b"\0"), np.uint8)
        y = buffer[: stride * height].reshape(height, stride)[:, :width]
        chroma = buffer[stride * height :].reshape(height, stride // 2)[:, : width // 2]
        device_frame = av.VideoFrame.from_ndarray(np.vstack([y, chroma.reshape(-1, width)]), "yuv420p")
        device_frame.pts = av_frame.pts
        (packet,) = self._x264.encode(device_frame)
        start_s = max(self.now_s, self._jobs[-1][0]) if self._jobs else self.now_s
        self._jobs.append((start_s + _CODING_TIME_S, packet))
