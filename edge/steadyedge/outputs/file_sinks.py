"""Live sinks for files and pipes. A file is playable after any truncation, and never overwrites another."""

import errno
import os
import time
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

from steadyedge.media.metadata import get_movflags
from steadyedge.media.muxer import MemoryMuxer
from steadyedge.media.orientation import apply_orientation, get_oriented_sample_aspect
from steadyedge.media.packet import EncodedPacket
from steadyedge.media.recording import Presentation
from steadyedge.media.y4m import encode_y4m_frame, encode_y4m_header
from steadyedge.outputs.sink_worker import PipeClosedError
from steadyedge.runtime.disk import Disk, check_free_space
from steadyedge.runtime.files import iter_output_paths, reserve_numbered_path
from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.errors import ConfigError
from steadyedge_bridge.records import Frame

_SYNC_INTERVAL_S = 0.5
_FRAGMENTED_MOVFLAGS = "empty_moov+default_base_moof+frag_keyframe"
"""Each fragment has its own index, so the file needs no trailer. Each keyframe starts a fragment."""
_BOX_TYPE_SLICE = slice(4, 8)
_STDOUT_DESCRIPTOR, _STDERR_DESCRIPTOR = 1, 2


class FileSink:
    """Writes to `requested_path`, or to a numbered variant if that exists or reaches the file size limit.

    The file is created on the first write, so a run that ends before its first frame leaves no empty file.
    """

    def __init__(self, requested_path: Path, disk: Disk, rate_hz: float, presentation: Presentation) -> None:
        self.name = str(next(iter_output_paths(requested_path)))
        self.stored_frame_count = 0
        """The number of frames in all files of this output, excluding buffered frames."""
        self._requested_path, self._disk = requested_path, disk
        self._rate_hz, self._presentation = rate_hz, presentation
        self._descriptor: int | None = None
        self._file_bytes = 0
        """The size of the current file up to the end of its last complete frame."""

    def _open_file(self) -> int:
        """Return the descriptor of the current file, and create the next one if there is none."""
        if self._descriptor is None:
            candidates = iter_output_paths(self._requested_path)
            path, self._descriptor = reserve_numbered_path(candidates, self._disk.create_file)
            self.name = str(path)
            emit_diagnostic("output.file_created", f"Writing {path}.", level="ok", path=self.name)
        return self._descriptor

    def _close_file(self) -> None:
        """Remove any data after `_file_bytes`, and the file itself if it then contains no frame."""
        if self._descriptor is None:
            return
        descriptor, file_bytes = self._descriptor, self._file_bytes
        self._descriptor, self._file_bytes = None, 0
        try:
            if os.fstat(descriptor).st_size > file_bytes:
                os.ftruncate(descriptor, file_bytes)
            self._disk.sync_file(descriptor)
        finally:
            os.close(descriptor)
        if not file_bytes:
            Path(self.name).unlink()

    def _handle_write_error(self, error: OSError, restart_offset: int) -> None:
        """Close the file after `error`.

        At the file size limit, truncate the file to a nonzero `restart_offset`. Otherwise raise `error`.
        """
        if error.errno == errno.EFBIG and restart_offset:
            self._file_bytes = restart_offset
            self._close_file()
            text = f"{self.name}: reached the maximum file size, so the video continues in a new file."
            emit_diagnostic("output.file_size_limit", text, level="ok", path=self.name)
            return
        with suppress(OSError):  # Do not mask `error`.
            self._close_file()
        raise error


class Mp4Sink(FileSink):
    """Writes fragmented MP4.

    A file must start with a keyframe, so a rollover moves the frames since the last keyframe to the next
    file.
    """

    max_backlog_s = 10.0
    """SD cards can stall for several seconds."""

    def __init__(self, requested_path: Path, disk: Disk, rate_hz: float, presentation: Presentation) -> None:
        super().__init__(requested_path, disk, rate_hz, presentation)
        self._first_time_ns: int | None = None
        self._options = {
            "movflags": _FRAGMENTED_MOVFLAGS + get_movflags(presentation),
            "frag_duration": str(round(_SYNC_INTERVAL_S * 1e6)),
        }
        self._muxer: MemoryMuxer | None = None
        self._header = b""
        """Buffered until the first fragment, because a file with only the header would not be playable."""
        self._packets: list[EncodedPacket] = []
        """The packets since the keyframe at `_keyframe_offset`.

        The first `_stored_packet_count` of them are in the file.
        """
        self._keyframe_offset = self._stored_packet_count = 0

    def write(self, packet: EncodedPacket) -> None:
        if self._mux_packet(packet):
            check_free_space(self._requested_path, self._disk)

    def close(self) -> None:
        try:
            while self._muxer:  # A rollover opens another muxer.
                self._store_fragment(self._close_muxer(), len(self._packets))
        finally:
            self._close_file()

    def _mux_packet(self, packet: EncodedPacket) -> bool:
        """Mux `packet`, and return whether a fragment was completed."""
        is_first_packet = self._muxer is None
        if self._muxer is None:
            if self._first_time_ns is None:
                self._first_time_ns = packet.time_ns
            presentation = _shift_chapters(self._presentation, packet.time_ns - self._first_time_ns)
            self._muxer = MemoryMuxer("mp4", self._options, packet, self._rate_hz, presentation)
        self._muxer.write_packet(packet)
        self._packets.append(packet)
        data = self._muxer.drain_buffer()
        if is_first_packet:
            self._header = data
            return False
        if data:  # The muxer ends a fragment before the packet that starts the next one.
            self._store_fragment(data, len(self._packets) - 1)
        return bool(data)

    def _close_muxer(self) -> bytes:
        """Return the data that the muxer had buffered."""
        muxer, self._muxer = self._muxer, None
        if muxer is None:
            return b""
        muxer.close()
        return muxer.drain_buffer()

    def _store_fragment(self, data: bytes, stop_index: int) -> None:
        """Append `data`, which contains the unstored `_packets` before `stop_index`."""
        try:
            self._write_boxes(data)
        except OSError as error:
            self._close_muxer()
            self._handle_write_error(error, self._keyframe_offset)
            self.stored_frame_count -= self._stored_packet_count
            self._presentation = _remove_timecode(self._presentation)
            packets, self._packets = self._packets, []
            self._keyframe_offset = self._stored_packet_count = 0
            for packet in packets:
                self._mux_packet(packet)
            return
        self.stored_frame_count += stop_index - self._stored_packet_count
        self._stored_packet_count = stop_index
        if stop_index < len(self._packets) and self._packets[stop_index].is_keyframe:
            del self._packets[:stop_index]
            self._keyframe_offset, self._stored_packet_count = self._file_bytes, 0

    def _write_boxes(self, data: bytes) -> None:
        descriptor = self._open_file()
        if self._file_bytes:
            # FFmpeg rejects a file that ends inside a `moof` box, but skips a `free` box. So write the box as
            # `free`, and restore its type once the whole fragment is synced.
            free_box = data[: _BOX_TYPE_SLICE.start] + b"free" + data[_BOX_TYPE_SLICE.stop :]
            self._disk.append_bytes(descriptor, free_box)
            self._disk.sync_file(descriptor)
            os.pwrite(descriptor, data[_BOX_TYPE_SLICE], self._file_bytes + _BOX_TYPE_SLICE.start)
        else:
            data = self._header + data
            self._disk.append_bytes(descriptor, data)
        self._disk.sync_file(descriptor)
        self._file_bytes += len(data)


class Y4mFileSink(FileSink):
    max_backlog_s = 0.5

    def __init__(self, requested_path: Path, disk: Disk, rate_hz: float, presentation: Presentation) -> None:
        super().__init__(requested_path, disk, rate_hz, presentation)
        self._last_sync_s = time.monotonic()

    def write(self, frame: Frame) -> None:
        buffers = _encode_y4m_buffers(frame, self._rate_hz, self._presentation, not self._file_bytes)
        try:
            descriptor = self._open_file()
            for buffer in buffers:
                self._disk.append_bytes(descriptor, buffer)
        except OSError as error:
            self._handle_write_error(error, self._file_bytes)
            self.write(frame)
            return
        self._file_bytes += sum(map(len, buffers))
        self.stored_frame_count += 1
        if time.monotonic() - self._last_sync_s > _SYNC_INTERVAL_S:
            self._disk.sync_file(descriptor)
            self._last_sync_s = time.monotonic()
        check_free_space(self._requested_path, self._disk)

    def close(self) -> None:
        self._close_file()


class Y4mPipeSink:
    name = "standard output"
    max_backlog_s = 0.5

    def __init__(self, descriptor: int, rate_hz: float, presentation: Presentation) -> None:
        self._descriptor, self._rate_hz, self._needs_header = descriptor, rate_hz, True
        self._presentation, self.is_closed_by_reader = presentation, False

    def write(self, frame: Frame) -> None:
        try:
            for buffer in _encode_y4m_buffers(frame, self._rate_hz, self._presentation, self._needs_header):
                Disk().append_bytes(self._descriptor, buffer)
        except BrokenPipeError as error:
            self.is_closed_by_reader = True
            raise PipeClosedError("the reader closed the pipe.", code="output.pipe_closed") from error
        self._needs_header = False

    def close(self) -> None:
        os.close(self._descriptor)


def _shift_chapters(presentation: Presentation, start_ns: int) -> Presentation:
    """Return `presentation` for a file that starts `start_ns` into the recording."""
    chapters = tuple(
        chapter._replace(start_ns=max(chapter.start_ns - start_ns, 0), end_ns=chapter.end_ns - start_ns)
        for chapter in presentation.chapters
        if chapter.end_ns > start_ns
    )
    return replace(presentation, chapters=chapters)


def _remove_timecode(presentation: Presentation) -> Presentation:
    """Return `presentation` without its timecode tags, which are valid only for the first file."""
    metadata, video_metadata = (
        {key: value for key, value in tags.items() if key != "timecode"}
        for tags in (presentation.metadata, presentation.video_metadata)
    )
    return replace(presentation, metadata=metadata, video_metadata=video_metadata)


def _encode_y4m_buffers(
    frame: Frame, rate_hz: float, presentation: Presentation, needs_header: bool
) -> list[bytes | memoryview]:
    """Encode `frame` with the rotation of `presentation` applied, because Y4M has no rotation tag."""
    frame = apply_orientation(frame, presentation)
    if not needs_header:
        return encode_y4m_frame(frame)
    header = encode_y4m_header(frame, Fraction(rate_hz), get_oriented_sample_aspect(presentation))
    return [header, *encode_y4m_frame(frame)]


def detach_stdout() -> int:
    """Return a duplicate of stdout, and redirect later prints, such as a Jetson driver's, to stderr."""
    if os.isatty(_STDOUT_DESCRIPTOR):
        raise ConfigError(
            "Output '-': standard output is a terminal. Pipe it to a player, as in `| ffplay -`.",
            code="output.stdout_is_terminal",
        )
    descriptor = os.dup(_STDOUT_DESCRIPTOR)
    os.dup2(_STDERR_DESCRIPTOR, _STDOUT_DESCRIPTOR)
    return descriptor
