"""Distributes each stabilized frame to all live outputs. The H.264 outputs share one encoder."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import av
import numpy as np

from steadyedge.media.packet import EncodedPacket
from steadyedge.media.recording import Presentation
from steadyedge.outputs.file_sinks import FileSink, Mp4Sink, Y4mFileSink, Y4mPipeSink, detach_stdout
from steadyedge.outputs.live_encoder import X264, Codec, LiveEncoder, select_codec
from steadyedge.outputs.network_sinks import RtspSink, UdpSink, parse_output_url, redact_url
from steadyedge.outputs.omitted_content import report_live_omissions
from steadyedge.outputs.sink_worker import Sink, SinkWorker
from steadyedge.runtime.disk import Disk, check_free_space
from steadyedge.runtime.files import check_output_file
from steadyedge_bridge.diagnostics import Diagnostic
from steadyedge_bridge.errors import ConfigError, OutputError
from steadyedge_bridge.records import Frame

_CLOSE_TIMEOUT_S = 5.0


class OutputTargets:
    """Validated output names. Create this before opening any device, since it may redirect stdout."""

    def __init__(self, names: Sequence[str], disk: Disk) -> None:
        self.names, self.disk = list(dict.fromkeys(names)), disk
        for name in self.names:
            self._validate_name(name)
        self.stdout_descriptor = detach_stdout() if "-" in self.names else None
        self.file_paths = [Path(name) for name in self.names if _get_output_type(name).startswith(".")]

    def _validate_name(self, name: str) -> None:
        output_type = _get_output_type(name)
        if output_type in ("udp", "rtsp", "rtsps"):
            parse_output_url(name)
        elif output_type in (".mp4", ".y4m"):
            check_output_file(Path(name), force=True)  # If the file exists, the sink appends a number.
            try:
                check_free_space(Path(name), self.disk)
            except OutputError as error:
                # A service must start on a full disk if it has other outputs, such as network streams.
                if len(self.names) == 1:
                    raise OutputError(f"{name}: {error}", code=error.code) from error
        elif output_type != "-":
            raise ConfigError(
                f"{redact_url(name) if '://' in name else name}: unsupported live output. "
                "Use an .mp4 or .y4m file, rtsp://HOST/PATH, udp://HOST:PORT, or - for standard output.",
                code="output.unsupported_target",
            )


@dataclass(frozen=True)
class SinkStats:
    name: str
    written_frame_count: int
    missed_frame_count: int
    """The number of `FanOut.put_frame` frames that this output lost, including those lost at the encoder."""
    is_file: bool
    """Whether the output is a file. Stdout counts as a file until its reader closes it."""


class FanOut:
    """With `blocking`, `put_frame` and `close` wait for slow outputs, and no frame is dropped.

    `presentation` is that of a played recording, and None for a camera.
    """

    def __init__(
        self,
        targets: OutputTargets,
        size: tuple[int, int],
        rate_hz: float,
        *,
        bit_rate: float | None = None,
        blocking: bool = False,
        presentation: Presentation | None = None,
    ) -> None:
        is_camera, presentation = presentation is None, presentation or Presentation()
        frame_sinks: list[Sink[Frame]] = []
        packet_sinks: list[Sink[EncodedPacket]] = []
        for name in targets.names:
            output_type = _get_output_type(name)
            if output_type == "-" and targets.stdout_descriptor is not None:
                frame_sinks.append(Y4mPipeSink(targets.stdout_descriptor, rate_hz, presentation))
            elif output_type == ".y4m":
                frame_sinks.append(Y4mFileSink(Path(name), targets.disk, rate_hz, presentation))
            elif output_type == ".mp4":
                packet_sinks.append(Mp4Sink(Path(name), targets.disk, rate_hz, presentation))
            else:
                packet_sinks.append(
                    UdpSink(name, rate_hz) if output_type == "udp" else RtspSink(name, rate_hz)
                )
        for frame_sink in frame_sinks:
            report_live_omissions(frame_sink.name, "y4m", presentation)
        for sink in packet_sinks:
            report_live_omissions(sink.name, "mp4" if isinstance(sink, Mp4Sink) else "stream", presentation)
        codec = None
        if packet_sinks:  # A recording's 10-bit pixels, colour tags and HDR metadata need x264.
            codec = select_codec(size, rate_hz) if is_camera else X264
        self.codec = codec.name if codec else None
        self._blocking = blocking
        self._frame_workers = [SinkWorker(sink, rate_hz, blocking=blocking) for sink in frame_sinks]
        packet_workers = [SinkWorker(sink, rate_hz, blocking=blocking) for sink in packet_sinks]
        self.sink_workers: list[SinkWorker[Any]] = [*self._frame_workers, *packet_workers]
        """One worker per output."""
        self._encoder_sink: _EncoderSink | None = None
        self.encoder_worker: SinkWorker[Frame] | None = None
        if codec:
            self._encoder_sink = _EncoderSink(codec, size, rate_hz, bit_rate, presentation, packet_workers)
            self.encoder_worker = SinkWorker(self._encoder_sink, rate_hz, blocking=blocking)
        self._encoder_workers = [self.encoder_worker] if self.encoder_worker else []

    @property
    def encoder_rejected_frame_count(self) -> int:
        """The number of frames lost to an encoder queue overflow or an encoder failure."""
        worker, sink = self.encoder_worker, self._encoder_sink
        if worker is None or sink is None:
            return 0
        if worker.has_ended:
            return worker.submitted_frame_count - sink.packet_count - sink.skipped_frame_count
        return worker.missed_frame_count

    @property
    def encoder_lag_frame_count(self) -> int:
        """The encoder's input frame count minus its output packet count, as of the last frame."""
        return self._encoder_sink.lag_frame_count if self._encoder_sink else 0

    def get_sink_stats(self) -> list[SinkStats]:
        skipped_count = self._encoder_sink.skipped_frame_count if self._encoder_sink else 0
        unencoded_count, sink_stats = self.encoder_rejected_frame_count + skipped_count, []
        for worker in self.sink_workers:
            sink, written_count, missed_count = (
                worker.sink,
                worker.written_frame_count,
                worker.missed_frame_count,
            )
            if worker.has_ended and isinstance(sink, FileSink):  # The sink's buffered frames may be lost.
                written_count = sink.stored_frame_count
                missed_count = worker.submitted_frame_count - written_count
            if worker not in self._frame_workers:
                missed_count += unencoded_count
            sink_stats.append(SinkStats(sink.name, written_count, missed_count, _is_file_output(worker)))
        return sink_stats

    @property
    def failures(self) -> list[Diagnostic]:
        """The current failures of the encoder and the outputs."""
        return [
            failure for worker in self._encoder_workers + self.sink_workers if (failure := worker.failure)
        ]

    @property
    def has_file_failure(self) -> bool:
        file_workers = [worker for worker in self.sink_workers if _is_file_output(worker)]
        return any(worker.failure for worker in self._encoder_workers + file_workers)

    @property
    def is_only_pipe_closed(self) -> bool:
        """Whether stdout is the only output and has ended, as when a piped player exits."""
        workers = self.sink_workers
        return len(workers) == 1 and isinstance(workers[0].sink, Y4mPipeSink) and workers[0].has_ended

    def open_encoder(self, frame: Frame) -> None:
        """Open the encoder for the format of `frame`.

        Call this before the sensors start, because it holds the GIL long enough to fill an IMU's FIFO.
        """
        if self._encoder_sink:
            self._encoder_sink.get_encoder(frame)

    def put_frame(self, frame: Frame) -> None:
        for worker in self._encoder_workers + self._frame_workers:
            worker.put(frame)

    def increase_capacity(self, frame_count: int) -> None:
        """Extend every queue by `frame_count`, such as before the look-ahead is flushed."""
        for worker in self._encoder_workers + self.sink_workers:
            worker.increase_capacity(frame_count)

    def close(self) -> None:
        for workers in (self._encoder_workers, self.sink_workers):
            for worker in workers:
                worker.request_close()
            for worker in workers:
                worker.join(None if self._blocking else _CLOSE_TIMEOUT_S)


class _EncoderSink:
    name = "H.264 encoder"
    max_backlog_s = 0.5

    def __init__(
        self,
        codec: Codec,
        size: tuple[int, int],
        rate_hz: float,
        bit_rate: float | None,
        presentation: Presentation,
        packet_workers: list[SinkWorker[EncodedPacket]],
    ) -> None:
        self.packet_count = self.lag_frame_count = 0
        self.skipped_frame_count = 0
        """The number of frames that were not encoded because all H.264 outputs had ended."""
        self._codec, self._size, self._rate_hz, self._bit_rate = codec, size, rate_hz, bit_rate
        self._presentation, self._packet_workers = presentation, packet_workers
        self._encoder: LiveEncoder | None = None

    def get_encoder(self, frame: Frame) -> LiveEncoder:
        """Open the encoder on the first call, for the output size and the format of `frame`."""
        if self._encoder is None:
            template = replace(frame, y=np.empty(self._size[::-1], frame.y.dtype))
            with self._translate_errors():
                self._encoder = LiveEncoder(
                    self._codec, template, self._rate_hz, self._bit_rate, self._presentation
                )
        return self._encoder

    def write(self, frame: Frame) -> None:
        if all(worker.has_ended for worker in self._packet_workers):
            self.skipped_frame_count += 1
            return
        encoder = self.get_encoder(frame)
        self._encode_frame(encoder, frame)
        self.lag_frame_count = encoder.buffered_frame_count

    def close(self) -> None:
        if self._encoder:
            self._encode_frame(self._encoder, None)

    def _encode_frame(self, encoder: LiveEncoder, frame: Frame | None) -> None:
        with self._translate_errors():
            packets = encoder.encode_frame(frame)
        for packet in packets:
            self.packet_count += 1
            for worker in self._packet_workers:
                worker.put(packet)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except av.FFmpegError as error:
            width, height = self._size
            raise OutputError(
                f"{self._codec.name} failed at size {width}x{height}: {error.strerror}. "
                "Try another output size.",
                code="output.encoder_failed",
            ) from error


def has_h264_output(names: Sequence[str]) -> bool:
    return any(_get_output_type(name) not in ("-", ".y4m") for name in names)


def _is_file_output(worker: SinkWorker[Any]) -> bool:
    """Return whether `worker` writes to a file or to stdout, which may be redirected to a file.

    Stdout is excluded once its reader has closed it.
    """
    if isinstance(worker.sink, Y4mPipeSink):
        return not worker.sink.is_closed_by_reader
    return isinstance(worker.sink, FileSink)


def _get_output_type(name: str) -> str:
    """Return a URL's scheme, a file's suffix, or "-"."""
    scheme, separator, _ = name.partition("://")
    return scheme.lower() if separator or name == "-" else Path(name).suffix.lower()
