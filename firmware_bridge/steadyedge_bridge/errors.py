"""Exceptions for errors that the user can fix. The command line prints them without a traceback."""


class SteadyEdgeError(Exception):
    """Base class. The message names the file or device, the cause and the fix.

    `code` identifies the cause, as in "file.empty". Compare it instead of the message, which may change.
    """

    def __init__(self, message: str = "", *, code: str = "error") -> None:
        super().__init__(message)
        self.code = code


class ConfigError(SteadyEdgeError):
    """A rig file, an option or an API argument is invalid, or a required extra is not installed."""


class InputError(SteadyEdgeError):
    """An input file or frame is missing, corrupt, unsupported or over a limit."""


class OutputError(SteadyEdgeError):
    """An output file or stream cannot be written."""


class DeviceError(SteadyEdgeError):
    """A camera, sensor, bus or GPIO line is missing or has failed."""
