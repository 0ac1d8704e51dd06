"""Lets `steadyedge snap` request a burst from the run that has the camera open.

The transport is an abstract Unix socket, which needs no file and no network. A connection is a request. The
response is a status byte, the body's length, and the body: the burst as a log, or an error code and message.
"""

import hashlib
import os
import socket
import struct
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from steadyedge.rig.schema import Rig
from steadyedge.runtime.threads import start_daemon_thread
from steadyedge_bridge.errors import DeviceError, SteadyEdgeError

if TYPE_CHECKING:
    from steadyedge.bursts.burst_data import BurstData

_STATUS_OK, _STATUS_ERROR = b"+", b"-"
_TIMEOUT_S = 60.0
_BODY_LENGTH = struct.Struct("<Q")
_PEER_CREDENTIALS = struct.Struct("iII")


def compute_socket_address(rig: Rig, rig_path: Path | None) -> str:
    """Return the socket address of `rig`'s camera.

    Rig files for the same camera share an address, and each simulated rig has a distinct one.
    """
    camera_id: object = rig.camera.pipeline or rig.camera.device or 0
    if rig.simulation is not None:
        camera_id = "sim", rig_path and rig_path.resolve()
    return f"\0steadyedge-{os.getuid()}-{hashlib.sha256(repr(camera_id).encode()).hexdigest()[:16]}"


def request_burst_log(address: str) -> bytes | None:
    """Return the result of `BurstData.encode_log`, or None if no run of this user listens at `address`."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(2 * _TIMEOUT_S)
        if connection.connect_ex(address) or not _is_same_user(connection):
            return None
        response = b""
        with suppress(OSError), connection.makefile("rb") as stream:
            response = stream.read()
    body_offset = 1 + _BODY_LENGTH.size
    status, encoded_length, body = response[:1], response[1:body_offset], response[body_offset:]
    if encoded_length != _BODY_LENGTH.pack(len(body)):
        raise DeviceError(
            "The run that is using the camera exited or timed out before it responded. Try again.",
            code="burst.no_response",
        )
    if status != _STATUS_OK:
        code, _, message = body.decode().partition(" ")
        raise DeviceError(message, code=code)
    return body


@contextmanager
def serve_burst_requests(
    address: str, request_burst: Callable[[], "futures.Future[BurstData]"]
) -> Iterator[None]:
    """Serve burst requests sequentially on a thread, unless another run has bound `address`."""
    with socket.socket(socket.AF_UNIX) as listener:

        def accept_connections() -> None:
            with suppress(OSError):  # `accept` fails once the listener is shut down.
                while True:
                    with listener.accept()[0] as connection, suppress(OSError):
                        if _is_same_user(connection):
                            _send_response(connection, request_burst)

        with suppress(OSError):
            listener.bind(address)
            listener.listen()
            start_daemon_thread("snap", accept_connections)
        try:
            yield
        finally:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)


def _send_response(
    connection: socket.socket, request_burst: Callable[[], "futures.Future[BurstData]"]
) -> None:
    try:
        status, body = _STATUS_OK, request_burst().result(_TIMEOUT_S).encode_log()
    except SteadyEdgeError as error:
        status, body = _STATUS_ERROR, f"{error.code} {error}".encode()
    except futures.TimeoutError:
        return
    connection.settimeout(_TIMEOUT_S)
    connection.sendall(status + _BODY_LENGTH.pack(len(body)))
    connection.sendall(body)


def _is_same_user(connection: socket.socket) -> bool:
    """Return whether the peer has this process's user ID. An abstract socket has no file permissions."""
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _PEER_CREDENTIALS.size)
    return bool(_PEER_CREDENTIALS.unpack(credentials)[1] == os.getuid())
