"""Sends service state notifications to systemd through the sd_notify protocol."""

import os
import socket
from contextlib import suppress


def notify_systemd(message: str) -> None:
    """Send `message` without blocking, if this process runs as a systemd service of `Type=notify`."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        if address.startswith("@"):  # A leading "@" denotes an abstract socket.
            address = "\0" + address[1:]
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as notify_socket, suppress(OSError):
            notify_socket.sendto(message.encode(), socket.MSG_DONTWAIT, address)
