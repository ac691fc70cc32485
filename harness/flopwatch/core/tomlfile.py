"""Reads and validates users' TOML files, with errors that name the key and the fix."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from flopwatch.core.errors import InputError, suggest
from flopwatch.core.text import encoding_of

M = TypeVar("M", bound=BaseModel)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        data = path.read_bytes()
        return tomllib.loads(data.decode(encoding_of(data)))
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not text: save the file as UTF-8") from error
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(
            f'{path}: not valid TOML: {error}. Write key = "text", with straight quotes'
        ) from error


def validate(model: type[M], table: dict[str, Any], where: str, also_known: Iterable[str] = ()) -> M:
    """`table` as a `model`, or an error that names the key and the fix."""
    try:
        return model.model_validate(table)
    except ValidationError as error:
        # A misspelt key also shows as a missing one: the misspelling is the cause.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    key = str(first["loc"][0]) if first["loc"] else ""
    if first["type"] == "extra_forbidden":
        raise InputError(f"{where}: unknown key '{key}': {suggest(key, [*model.model_fields, *also_known])}")
    field = model.model_fields.get(key)
    example = f", such as {key} = {field.examples[0]}" if field and field.examples else ""
    if first["type"] == "missing":
        raise InputError(f"{where}: the key '{key}' is missing: add it{example}")
    message = (first["msg"][0].lower() + first["msg"][1:]).removeprefix("value error, ")
    raise InputError(f"{where}: key '{key}': {message}{example}" if key else f"{where}: {message}")
