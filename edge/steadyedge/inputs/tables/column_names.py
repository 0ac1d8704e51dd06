"""Parses a column name into its words, its axis and its unit."""

import math
import re

TIME_UNITS_NS = {"ns": 1.0, "µs": 1e3, "ms": 1e6, "s": 1e9}
RATE_UNITS_RAD_S = {
    "rad/s": 1.0,
    "mrad/s": 1e-3,
    "deg/s": math.pi / 180,
    "mdeg/s": math.pi / 180e3,
    "rpm": math.pi / 30,
}
TIME_PATTERNS = (
    r"t|ts|pts|time(stamp|code)?s?|stamp",
    r"\w*time\w*|elapsed|[mun]s|sec(ond)?s?|millis|micros",
)
"""Words that name a time column, in order of preference."""
GYRO_PATTERN = r"g[yi]ro?\w*"
OTHER_SENSOR_PATTERN = r"acc\w*|mag\w*|grav\w*|linear|quat\w*|orientation|attitude|euler"

_TIME_UNIT_PATTERNS = {
    "ns": r"ns|nsecs?|nanos|nanosec(ond)?s?",
    "µs": r"us|usecs?|micros|microsec(ond)?s?",
    "ms": r"ms|msecs?|millis|millisec(ond)?s?",
    "s": r"s|secs?|seconds?",
}
_RATE_UNIT_PATTERNS = {
    "mdeg/s": r"mdps|(m|milli)deg(rees?|s)?",
    "mrad/s": r"(m|milli)rad(ian)?s?",
    "deg/s": r"deg(rees?|s|ps)?|dps",
    "rad/s": r"rad(ian)?s?|radps",
    "rpm": r"rpm",
}
RATE_UNIT_WORD_PATTERN = "|".join([*_RATE_UNIT_PATTERNS.values(), "per", _TIME_UNIT_PATTERNS["s"]])
_PER_SECOND_PATTERN = rf"m?dps|degps|radps|rpm|degs|rads|{_TIME_UNIT_PATTERNS['s']}"
_SENSOR_PREFIX = r"gyro?|gyroscope|omega|rate|acc|accel|mag|ois|hall|pos"
_COMPOUND_WORDS = (
    re.compile(rf"([gwamq]|{_SENSOR_PREFIX})([xyz]|roll|pitch|yaw)"),
    re.compile(rf"([xyz]|roll|pitch|yaw)(speed|{_SENSOR_PREFIX})"),
)
_AXIS_PATTERNS = (r"[xyz]", r"roll|pitch|yaw", r"\d+", r"[pqr]")


def split_words(name: str) -> list[str]:
    """Split `gyroX (°/s)` into gyro, x, deg, s, and `xgyro` into x, gyro."""
    name = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    name = re.sub(r"\^-?2|²|(?<=/s)2", " squared ", re.sub(r"(?<=s)\^?-1|⁻¹", "", name))
    name = re.sub("[µμ]", "u", name).replace("°", " deg ").replace("ω", " omega ")
    words: list[str] = []
    for word in re.findall(r"[^\W\d_]+|\d+", name):
        match = next(filter(None, (pattern.fullmatch(word) for pattern in _COMPOUND_WORDS)), None)
        words += match.groups() if match else [word]
    return words


def has_word(name: str, pattern: str) -> bool:
    return any(re.fullmatch(pattern, word) for word in split_words(name))


def split_axis(name: str) -> tuple[list[str], str, list[str]] | None:
    """Return the words before the name's axis, the axis and the words after it, or None if it has no axis."""
    words = split_words(name)
    for pattern in _AXIS_PATTERNS:
        for index in reversed(range(len(words))):
            if re.fullmatch(pattern, words[index]):
                return words[:index], words[index], words[index + 1 :]
    return None


def parse_time_unit(name: str) -> str | None:
    """Return the key of `TIME_UNITS_NS` that `name` contains, if any."""
    return next((unit for unit, pattern in _TIME_UNIT_PATTERNS.items() if has_word(name, pattern)), None)


def parse_rate_unit(name: str) -> str | None:
    """Return the key of `RATE_UNITS_RAD_S` that `name` contains, if any. `deg` is read as deg/s."""
    if has_word(name, "h|hr|hour|min|ms"):
        return None
    return next((unit for unit, pattern in _RATE_UNIT_PATTERNS.items() if has_word(name, pattern)), None)


def has_explicit_rate_unit(name: str) -> bool:
    """Return whether `name` has an angle per second, as opposed to an angle."""
    return parse_rate_unit(name) is not None and has_word(name, _PER_SECOND_PATTERN)
