"""Read TOML configuration files, and limit the nesting depth of TOML and JSON settings."""

import re
import tomllib
from pathlib import Path
from typing import Any

from pbrl.errors import InputError

MAX_DEPTH = 32
MAX_FILE_BYTES = 200_000

# tomllib needs quadratic memory for a dotted key, so a long one is rejected before parsing.
_KEY_PART = r"""[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'"""
_LONG_DOTTED_KEY = re.compile(rf"(?:\.[ \t]*+(?:{_KEY_PART})[ \t]*+){{{MAX_DEPTH}}}")


def read_toml(path: Path, file_kind: str) -> dict[str, Any]:
    """Parse the TOML file at `path`. `file_kind`, such as "study file", names it in error messages."""
    try:
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise InputError(f"{path} is too large for a {file_kind}: {size:,} bytes; the limit is {MAX_FILE_BYTES:,}.")
        text = path.read_text(encoding="utf-8-sig")
        if _LONG_DOTTED_KEY.search(text):
            raise make_nesting_error(str(path))
        values = tomllib.loads(text)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8, which TOML requires. Save the file as UTF-8.") from None
    except RecursionError:
        raise make_nesting_error(str(path)) from None
    except InputError:
        raise
    except ValueError as error:  # Invalid syntax, or an integer with thousands of digits.
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    check_nesting(values, str(path))
    return values


def check_nesting(value: object, source: str) -> None:
    """Raise `InputError` if the dictionaries and lists of `value` are nested more than `MAX_DEPTH` deep."""
    nodes = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = [node for node in nodes if isinstance(node, dict | list)]
        nodes = [child for node in containers for child in (node.values() if isinstance(node, dict) else node)]
    if nodes:
        raise make_nesting_error(source)


def make_nesting_error(source: str) -> InputError:
    """Return the error for a file or option, named by `source`, that exceeds `MAX_DEPTH`."""
    return InputError(f"{source} is nested more than {MAX_DEPTH} levels deep, which is the limit.")
