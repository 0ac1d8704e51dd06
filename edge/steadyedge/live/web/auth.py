"""The web UI's listen address and access control."""

import hmac
import ipaddress
import os
import re
import secrets
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

from steadyedge.rig.file import get_default_rig_path
from steadyedge.runtime.files import read_utf8, write_durably
from steadyedge_bridge.diagnostics import emit_diagnostic
from steadyedge_bridge.errors import ConfigError, InputError, OutputError

DEFAULT_PORT = 8080
TOKEN_VARIABLE = "STEADYEDGE_TOKEN"
ACTION_HEADER = "X-Steadyedge"
_TOKEN_PATTERN = re.compile(r"[\w.~-]{12,200}", re.ASCII)


def parse_address(text: str) -> tuple[str, int]:
    """Parse `text` as PORT, HOST or HOST:PORT. The default host is the loopback address."""
    with suppress(ValueError):
        url_parts = urlsplit(f"//:{text}" if text.isdecimal() else f"//{text}")
        if not (url_parts.path or url_parts.query or url_parts.username):
            return (
                url_parts.hostname or "127.0.0.1",
                DEFAULT_PORT if url_parts.port is None else url_parts.port,
            )
    raise ConfigError(
        f"--listen {text}: invalid address. Specify PORT or HOST:PORT, such as 0.0.0.0:8080.",
        code="web.invalid_address",
    )


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    return False


def load_token(host: str) -> tuple[str | None, str]:
    """Return the token that `host` requires, if any, and its source. Creates the token file if needed."""
    token, source = os.environ.get(TOKEN_VARIABLE), f"${TOKEN_VARIABLE}"
    if not token:
        if is_loopback(host):
            return None, source
        path = get_default_rig_path().with_name("page-token")
        return _read_token(path) or _create_token(path), str(path)
    if not _TOKEN_PATTERN.fullmatch(token):
        raise ConfigError(
            f"{source}: invalid token. Use 12 or more letters, digits, - or _.", code="web.invalid_token"
        )
    return token, source


def _read_token(path: Path) -> str | None:
    """Return the token in `path`, or None if the file is missing, empty or corrupt (as after power loss)."""
    with suppress(OSError, InputError):
        if _TOKEN_PATTERN.fullmatch(token := read_utf8(path).strip()):
            return token
    if os.path.lexists(path):
        emit_diagnostic(
            "web.token_replaced",
            f"{path}: contains no token of 12 or more letters, digits, - or _, so a new one replaces it.",
            path=str(path),
        )
    return None


def _create_token(path: Path) -> str:
    """Generate a token and write it to `path`.

    The token is returned even if the write fails, because a full or read-only disk must not stop the run.
    """
    token = secrets.token_urlsafe(16)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)
        write_durably(path, f"{token}\n".encode())
    except (OSError, OutputError) as error:
        cause = f"{path}: {error.strerror}." if isinstance(error, OSError) else error
        emit_diagnostic(
            "web.token_not_saved",
            f"{cause} The web UI's token is valid for this run only. Set ${TOKEN_VARIABLE} to choose one.",
            path=str(path),
        )
    return token


def is_valid_token(provided_token: str | None, expected_token: str) -> bool:
    if provided_token is None or not provided_token.isascii():
        return False
    return hmac.compare_digest(provided_token, expected_token)


def has_loopback_host_header(headers: Mapping[str, str]) -> bool:
    """Check that the Host header is loopback, which prevents DNS rebinding when no token is required."""
    with suppress(ValueError):
        return is_loopback(urlsplit(f"//{headers.get('Host', '')}").hostname)
    return False


def is_same_origin_action(headers: Mapping[str, str]) -> bool:
    """Return whether `headers` identify a same-origin action, to prevent CSRF.

    Another origin needs a CORS preflight to set `ACTION_HEADER`, and the server grants no preflight.
    """
    origin = headers.get("Origin")
    return ACTION_HEADER in headers and (origin is None or origin.partition("://")[2] == headers.get("Host"))
