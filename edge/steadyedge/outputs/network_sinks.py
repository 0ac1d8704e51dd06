"""Live video over a network: MPEG-TS in UDP datagrams, or published to an RTSP server."""

import socket
from contextlib import suppress
from typing import Any
from urllib.parse import SplitResult, parse_qsl, urlsplit

import av

from steadyedge.media.muxer import MemoryMuxer, Muxer
from steadyedge.media.packet import EncodedPacket
from steadyedge.outputs.sink_worker import TransientSinkError
from steadyedge.runtime.worker_process import WorkerProcess, WorkerProcessError
from steadyedge_bridge.errors import ConfigError

_TS_PACKET_BYTES = 188
_DEFAULT_DATAGRAM_BYTES = 1316
_UDP_OPTION_RANGES = {"pkt_size": range(_TS_PACKET_BYTES, 65_001), "ttl": range(1, 256)}
_RTSP_OPTIONS = {"rtsp_transport": "tcp", "timeout": "3000000"}
_WRITE_TIMEOUT_S, _TEARDOWN_TIMEOUT_S = 30.0, 1.0


def redact_url(url: str) -> str:
    """Return `url` without its credentials and query, either of which may contain a secret."""
    scheme, _, remainder = url.partition("://")
    return f"{scheme}://{remainder.rpartition('@')[2].partition('?')[0]}"


def parse_output_url(url: str) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.hostname and parts.hostname.encode("idna") and (parts.port or parts.scheme != "udp"):
            udp_options = parse_qsl(parts.query, keep_blank_values=True) if parts.scheme == "udp" else []
            for name, value in udp_options:
                if not value.isdecimal() or int(value) not in _UDP_OPTION_RANGES.get(name, ()):
                    raise ConfigError(
                        f"{redact_url(url)}: invalid option {name}={value}. "
                        "The options are pkt_size (188 to 65000) and ttl (1 to 255).",
                        code="output.invalid_url_option",
                    )
            return parts
    raise ConfigError(
        f"{redact_url(url)}: invalid URL. Use udp://HOST:PORT or rtsp://HOST:PORT/PATH.",
        code="output.invalid_url",
    )


class UdpSink:
    max_backlog_s = 0.5

    def __init__(self, url: str, rate_hz: float) -> None:
        self.name, self._url, self._rate_hz = redact_url(url), parse_output_url(url), rate_hz
        options = {name: int(value) for name, value in parse_qsl(self._url.query)}
        max_datagram_bytes = options.get("pkt_size", _DEFAULT_DATAGRAM_BYTES)
        self._datagram_bytes = max_datagram_bytes // _TS_PACKET_BYTES * _TS_PACKET_BYTES
        self._multicast_ttl = options.get("ttl", 1)
        self._muxer: MemoryMuxer | None = None
        self._socket: socket.socket | None = None
        self._address: Any = None

    def write(self, packet: EncodedPacket) -> None:
        self._muxer = self._muxer or MemoryMuxer("mpegts", {}, packet, self._rate_hz)
        self._muxer.write_packet(packet)
        data = memoryview(self._muxer.drain_buffer())
        try:
            self._socket = self._socket or self._open_socket()
            for offset in range(0, len(data), self._datagram_bytes):
                self._socket.sendto(data[offset : offset + self._datagram_bytes], self._address)
        except OSError as error:
            raise TransientSinkError(
                f"{error.strerror}. Check the network.", code="output.send_failed"
            ) from error

    def close(self) -> None:
        if self._socket:
            self._socket.close()
        if self._muxer:
            self._muxer.close()

    def _open_socket(self) -> socket.socket:
        """Resolve the host on the first write, because at boot the network may start after the camera."""
        addresses = socket.getaddrinfo(self._url.hostname, self._url.port, type=socket.SOCK_DGRAM)
        family, _, _, _, self._address = min(addresses, key=lambda address: address[0] != socket.AF_INET)
        udp_socket = socket.socket(family, socket.SOCK_DGRAM)
        if family == socket.AF_INET:
            udp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, True)
            udp_socket.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_TTL, self._multicast_ttl)
        else:
            udp_socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, self._multicast_ttl)
        return udp_socket


class RtspSink:
    """Publishes from a child process, because PyAV holds the GIL while it waits for a server to connect."""

    max_backlog_s = 0.5

    def __init__(self, url: str, rate_hz: float) -> None:
        self.name, self._url, self._rate_hz = redact_url(url), parse_output_url(url).geturl(), rate_hz
        self._worker: WorkerProcess | None = WorkerProcess(RtspPublisher)

    def write(self, packet: EncodedPacket) -> None:
        self._worker = self._worker or WorkerProcess(RtspPublisher)
        try:
            self._worker.call(self._url, self._rate_hz, packet, timeout_s=_WRITE_TIMEOUT_S)
        except WorkerProcessError as error:
            self._worker = None
            raise TransientSinkError("the server does not respond.", code="output.server_timeout") from error

    def close(self) -> None:
        if self._worker:
            with suppress(WorkerProcessError):
                self._worker.call(self._url, self._rate_hz, None, timeout_s=_TEARDOWN_TIMEOUT_S)
            self._worker.close()


class RtspPublisher:
    """Runs in the child process of an `RtspSink`. `packet=None` ends the session."""

    _muxer: Muxer | None = None

    def __call__(self, url: str, rate_hz: float, packet: EncodedPacket | None) -> None:
        if packet is None:
            self._close_session()
            return
        try:
            self._muxer = self._muxer or Muxer(url, "rtsp", _RTSP_OPTIONS, packet, rate_hz)
            self._muxer.write_packet(packet)
        except av.FFmpegError as error:
            self._close_session()
            raise TransientSinkError(
                f"{error.strerror}. Check the server and the URL.", code="output.publish_failed"
            ) from None

    def _close_session(self) -> None:
        if self._muxer:
            with suppress(av.FFmpegError):  # Only a broken connection fails here, and the write reported it.
                self._muxer.close()
        self._muxer = None
