"""Loads a calibration file as nested dictionaries, and reports the errors of its fields."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from steadyedge.runtime.files import MAX_SETTINGS_BYTES, check_input_file, read_utf8
from steadyedge_bridge.errors import InputError

if TYPE_CHECKING:
    from xml.etree.ElementTree import Element

_FLAGS = {
    "true": True,
    "yes": True,
    "1": True,
    "false": False,
    "no": False,
    "0": False,
    "none": False,
    "": False,
}


def read_document(path: Path) -> Any:
    """Parse JSON, XML or YAML."""
    check_input_file(path, MAX_SETTINGS_BYTES)
    text = read_utf8(path).lstrip()
    if path.suffix.lower() == ".json" or text.startswith("{"):
        try:
            return json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}: invalid JSON: {error}.", code="lens.invalid_json") from error
    if text.startswith("<"):
        from xml.etree import ElementTree

        try:
            return _convert_xml_element(ElementTree.fromstring(text))
        except (ElementTree.ParseError, RecursionError) as error:
            raise InputError(f"{path}: invalid XML: {error}.", code="lens.invalid_xml") from error
    return read_yaml(path)


def read_yaml(path: Path) -> Any:
    """Parse a YAML file with all scalars as strings, because YAML 1.1 does not parse `1e-05` as a number."""
    import yaml

    check_input_file(path, MAX_SETTINGS_BYTES)
    # OpenCV's `%YAML:1.0` directive is invalid YAML.
    text = re.sub(r"^%YAML.*", "", read_utf8(path), flags=re.MULTILINE)
    try:
        # Nested aliases can expand to billions of values, and no calibration tool writes them.
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text, yaml.BaseLoader)):
            raise InputError(
                f"{path}: YAML aliases are not supported. Replace them with their values.",
                code="lens.yaml_alias",
            )
        # `ros2 topic echo` writes one document per message.
        return next(yaml.load_all(text, yaml.BaseLoader), None)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(
            f"{path}: invalid YAML: {' '.join(str(error).split())[:160]}", code="lens.invalid_yaml"
        ) from error


@contextmanager
def translate_parse_errors(path: Path, format_description: str) -> Iterator[None]:
    """Raise InputError if the block accesses a missing or wrongly typed field of a parsed document."""
    try:
        yield
    except KeyError as error:
        raise InputError(
            f"{path}: not {format_description}: the field {error} is missing.", code="lens.missing_field"
        ) from error
    except (TypeError, ValueError, IndexError, AttributeError, ArithmeticError) as error:
        raise InputError(
            f"{path}: not {format_description}: a field is malformed ({error}).", code="lens.malformed_field"
        ) from error


def parse_flag(value: object) -> bool:
    """Parse a Boolean that may be written as a string. None is False."""
    if (flag := _FLAGS.get(str(value).strip().lower())) is None:
        raise ValueError(f"{str(value)[:40]!r} must be true or false")
    return flag


def create_unsupported_model_error(path: Path, model: str, supported_models: str) -> InputError:
    return InputError(
        f"{path}: the lens model {str(model)[:40]!r} is not supported. Calibrate with {supported_models}.",
        code="lens.unsupported_model",
    )


def _convert_xml_element(element: "Element") -> Any:
    if len(element):
        return {child.tag: _convert_xml_element(child) for child in element}
    return (element.text or "").strip().strip('"')
