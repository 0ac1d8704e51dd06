"""Repairs discontinuities in packet timestamps, with one offset for all streams so that they stay in sync."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import islice
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition

_AVFMT_TS_DISCONT = 0x200
_MAX_GAP_S = 10
"""A longer gap in all streams of a transport stream is a discontinuity. This is also ffmpeg's threshold."""
_MAX_STEP_PERIODS = 2
"""A timestamp that decreases by at most this many packet durations is jitter, not a discontinuity."""
_DEFAULT_PERIOD_S = Fraction(1, 30)
_MAX_AUDIO_PACKET_S = 1
"""The duration assumed for a first audio packet that declares none."""
_MAX_GLITCH_PACKET_COUNT = 64
"""An audio timestamp in a transport stream applies to many packets."""
_SPLICE_WINDOW_PACKET_COUNT = 256
"""The maximum distance, in packets, between two streams' occurrences of the same discontinuity."""


def allows_discontinuities(container: InputContainer) -> bool:
    """Return whether the format's timestamps are a clock that may be reset, as in MPEG-TS."""
    return bool(int(container.format.flags) & _AVFMT_TS_DISCONT)


@dataclass
class _StreamClock:
    """The position of one audio or video stream. Times are in seconds and include `offset_s`."""

    offset_s: Fraction
    last_s: Fraction
    end_s: Fraction
    period_s: Fraction = _DEFAULT_PERIOD_S


class Timeline:
    """Repairs the timestamps of one demuxing pass. The result is deterministic for a given file."""

    def __init__(self, container: InputContainer) -> None:
        self.is_truncated = False
        self.declared_end_s = 0.0
        """The latest end of an audio or video packet, before repair."""
        self.splice_count = 0
        self.has_retimed_packets = False
        """Whether a timestamp was corrupt. FFmpeg's start times and durations may then be wrong."""
        self.start_times_s: dict[int, Fraction] = {}
        """The repaired presentation time of each audio or video stream's first packet, by stream index."""
        self.removed_gaps_ns: list[tuple[int, int]] = []
        """The repaired time and the duration of each forward jump that was removed."""
        self._container, self._is_transport_stream = container, allows_discontinuities(container)
        self._continuous_indices = {
            stream.index
            for stream in (*container.streams.video, *container.streams.audio)
            if not stream.disposition & Disposition.attached_pic
        }
        self._clocks: dict[int, _StreamClock] = {}
        self._offset_s = Fraction(0)
        """The offset of the latest splice, which applies to sparse and late-starting streams."""
        self._source = self._demux_packets()
        self._window: deque[av.Packet[Any]] = deque()
        self._planned_offsets_s: dict[int, Fraction] = {}
        """Pending offsets, keyed by the `id` of the packet in `_window` at which each takes effect."""

    def iter_packets(self) -> Iterator["av.Packet[Any]"]:
        """Yield the packets of all streams in file order, with repaired timestamps."""
        while (packet := self._window.popleft() if self._window else next(self._source, None)) is not None:
            if self._is_transport_stream and packet.stream_index not in self._clocks:
                self._repair_stream_start(packet)
            is_planned = id(packet) in self._planned_offsets_s or self._plan_glitch_repair(packet)
            if not is_planned and self._is_discontinuous(packet, self._clocks):
                self._plan_splice(packet)
            clock = self._clocks.get(packet.stream_index)
            if clock and id(packet) in self._planned_offsets_s:
                clock.offset_s = self._planned_offsets_s.pop(id(packet))
            self._advance_clock(packet, self._clocks)
            if offset_s := clock.offset_s if clock else self._offset_s:
                shift_packet(packet, offset_s)
            if clock is None and packet.stream_index in self._clocks:
                self.start_times_s[packet.stream_index] = _get_presentation_time_s(packet)
            yield packet

    def _demux_packets(self) -> Iterator["av.Packet[Any]"]:
        try:
            for packet in self._container.demux():
                if not packet.size:
                    continue
                if self._is_transport_stream and packet.dts is not None:
                    delay_s = _get_presentation_time_s(packet) - _seconds_from_ticks(packet.dts, packet)
                    if abs(delay_s) > _MAX_GAP_S:  # One of the two timestamps is corrupt.
                        packet.pts, self.has_retimed_packets = packet.dts, True
                yield packet
        except (av.FFmpegError, IndexError):  # PyAV raises IndexError for a stream that starts mid-file.
            self.is_truncated = True

    def _get_time_s(self, packet: "av.Packet[Any]") -> Fraction | None:
        """Return the DTS of `packet` in a transport stream, and otherwise its PTS.

        In other formats, the DTS may be FFmpeg's estimate.
        """
        ticks = packet.dts if self._is_transport_stream else packet.pts
        if ticks is None or packet.is_discard or packet.stream_index not in self._continuous_indices:
            return None
        return _seconds_from_ticks(ticks, packet)

    def _is_discontinuous(self, packet: "av.Packet[Any]", clocks: dict[int, _StreamClock]) -> bool:
        clock, time_s = clocks.get(packet.stream_index), self._get_time_s(packet)
        # In presentation order, only a keyframe is certain to follow all earlier packets.
        if clock is None or time_s is None or not (self._is_transport_stream or packet.is_keyframe):
            return False
        time_s += clock.offset_s
        if time_s < clock.last_s - _MAX_STEP_PERIODS * clock.period_s:
            return True
        return self._is_transport_stream and time_s > max(c.end_s for c in clocks.values()) + _MAX_GAP_S

    def _advance_clock(self, packet: "av.Packet[Any]", clocks: dict[int, _StreamClock]) -> None:
        if (time_s := self._get_time_s(packet)) is None:
            return
        if (clock := clocks.get(packet.stream_index)) is None:
            start_s = time_s + self._offset_s
            clock = clocks[packet.stream_index] = _StreamClock(self._offset_s, start_s, start_s)
        time_s += clock.offset_s
        if packet.duration:
            clock.period_s = _seconds_from_ticks(packet.duration, packet)
        elif time_s > clock.last_s:  # Some demuxers give no duration, as for WavPack in Matroska.
            clock.period_s = time_s - clock.last_s
        elif packet.stream is not None and packet.stream.type == "audio":
            latest_end_s = float(_get_presentation_time_s(packet)) + _MAX_AUDIO_PACKET_S
            self.declared_end_s = max(self.declared_end_s, latest_end_s)
        declared_end_s = _get_presentation_time_s(packet) + clock.period_s
        self.declared_end_s = max(self.declared_end_s, float(declared_end_s))
        clock.last_s, clock.end_s = time_s, max(clock.end_s, declared_end_s + clock.offset_s)

    def _fill_window(self) -> None:
        self._window.extend(islice(self._source, _SPLICE_WINDOW_PACKET_COUNT - len(self._window)))

    def _repair_stream_start(self, first_packet: "av.Packet[Any]") -> None:
        """Retime the packets that use the timestamp of `first_packet` if the next two are inconsistent."""
        if self._get_time_s(first_packet) is None:
            return
        self._fill_window()
        packets = [first_packet, *(p for p in self._window if p.stream_index == first_packet.stream_index)]
        times_s = [time_s for packet in packets if (time_s := self._get_time_s(packet)) is not None]
        # FFmpeg extrapolates the timestamp of a packet that has no file position.
        declared_indices = [index for index, packet in enumerate(packets) if index and packet.pos is not None]
        if len(declared_indices) < 2 or len(times_s) < len(packets):
            return
        second_index, third_index = declared_indices[:2]
        period_s = _seconds_from_ticks(first_packet.duration or 0, first_packet) or _DEFAULT_PERIOD_S
        min_step_s = -_MAX_STEP_PERIODS * period_s
        first_s, second_s, third_s = times_s[0], times_s[second_index], times_s[third_index]
        if not 0 <= third_s - second_s <= _MAX_GAP_S or any(
            min_step_s <= later_s - first_s <= _MAX_GAP_S for later_s in (second_s, third_s)
        ):
            return
        for packet in packets[:second_index]:
            shift_packet(packet, second_s - period_s - times_s[second_index - 1])
        self.has_retimed_packets = True

    def _plan_glitch_repair(self, first_packet: "av.Packet[Any]") -> bool:
        """Plan offsets for a transient timestamp error at `first_packet`, and return whether there is one."""
        clock, time_s = self._clocks.get(first_packet.stream_index), self._get_time_s(first_packet)
        if clock is None or time_s is None or not self._is_transport_stream:
            return False
        expected_s, tolerance_s = clock.last_s + clock.period_s, _MAX_STEP_PERIODS * clock.period_s
        if abs(time_s + clock.offset_s - expected_s) <= tolerance_s:
            return False
        self._fill_window()
        later_packets = (
            packet for packet in self._window if packet.stream_index == first_packet.stream_index
        )
        for packet_count, packet in enumerate(islice(later_packets, _MAX_GLITCH_PACKET_COUNT), 1):
            if (later_s := self._get_time_s(packet)) is None:
                continue
            if (
                abs(later_s + clock.offset_s - expected_s - packet_count * clock.period_s)
                <= clock.period_s / 2
            ):
                self._planned_offsets_s[id(first_packet)] = expected_s - time_s
                self._planned_offsets_s.setdefault(id(packet), clock.offset_s)
                self.has_retimed_packets = True
                return True
            if abs(later_s - time_s - packet_count * clock.period_s) > tolerance_s:
                break
        return False

    def _plan_splice(self, first_packet: "av.Packet[Any]") -> None:
        """Choose the offset of each stream that is discontinuous at or shortly after `first_packet`."""
        clock, time_s = self._clocks[first_packet.stream_index], self._get_time_s(first_packet)
        assert time_s is not None
        end_s = max(other.end_s for other in self._clocks.values())
        # The stream had no packets at the last splice.
        if clock.last_s < time_s + self._offset_s <= end_s + _MAX_GAP_S:
            self._planned_offsets_s[id(first_packet)] = self._offset_s
            return
        first_packets, end_s, start_s = self._measure_splice(first_packet)
        self._offset_s = end_s - start_s
        self._planned_offsets_s.update((id(packet), self._offset_s) for packet in first_packets)
        self.splice_count += 1
        if self._offset_s < clock.offset_s:
            gap_s = clock.offset_s - self._offset_s
            self.removed_gaps_ns.append((round((end_s - clock.period_s / 2) * 10**9), round(gap_s * 10**9)))

    def _measure_splice(
        self, first_packet: "av.Packet[Any]"
    ) -> tuple[list["av.Packet[Any]"], Fraction, Fraction]:
        """Return each stream's first packet after the splice, and two times in seconds.

        The times are the repaired end before the splice and the unrepaired start after it.
        """
        self._fill_window()
        clocks_before = {index: replace(clock) for index, clock in self._clocks.items()}
        clocks_after: dict[int, _StreamClock] = {}
        first_packets, start_s = [], _get_presentation_time_s(first_packet)
        for packet in (first_packet, *self._window):
            if packet.stream_index in clocks_after:
                if id(packet) in self._planned_offsets_s or self._is_discontinuous(packet, clocks_after):
                    break
            elif id(packet) in self._planned_offsets_s:
                clocks_before[packet.stream_index].offset_s = self._planned_offsets_s[id(packet)]
            elif self._is_discontinuous(packet, clocks_before):
                if abs(_get_presentation_time_s(packet) - start_s) > _MAX_GAP_S:
                    continue  # `packet` belongs to another discontinuity.
                first_packets.append(packet)
            if any(packet.stream_index == other.stream_index for other in first_packets):
                self._advance_clock(packet, clocks_after)
                if self._get_time_s(packet) is not None:
                    start_s = min(start_s, _get_presentation_time_s(packet))
            else:
                self._advance_clock(packet, clocks_before)
        return first_packets, max(clocks_before[index].end_s for index in clocks_after), start_s


def shift_packet(packet: "av.Packet[Any]", offset_s: Fraction) -> None:
    offset_ticks = round(offset_s / _seconds_from_ticks(1, packet))
    if packet.pts is not None:
        packet.pts += offset_ticks
    if packet.dts is not None:
        packet.dts += offset_ticks


def _get_presentation_time_s(packet: "av.Packet[Any]") -> Fraction:
    return _seconds_from_ticks((packet.dts or 0) if packet.pts is None else packet.pts, packet)


def _seconds_from_ticks(tick_count: int, packet: "av.Packet[Any]") -> Fraction:
    return Fraction(tick_count * packet.time_base.numerator, packet.time_base.denominator)
