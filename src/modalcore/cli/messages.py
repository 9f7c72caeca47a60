"""Errors and warnings as one line, with the library's argument names replaced by the command's flags."""

import re
from collections.abc import Mapping

import typer

from modalcore.errors import InputError, MissingExtraError

# Quoted text is the user's own, so it is matched first and left unchanged.
_ARGUMENT = re.compile(
    r"""(?<!\w)'[^']*'(?!\w)|(?<![\w/.-])(?P<name>[a-z_]+)=(?P<value>'[^']*'|"[^"]*"|[\w.+-]*\w)?"""
)
_LEADING_ARGUMENT = re.compile(r"^[a-z_]+(?= must )")


def replace_arguments(message: str, flags: Mapping[str, str]) -> str:
    """Rewrite `name=value`, and a leading `name must`, for each parameter name in `flags`."""

    def replace_keyword(match: re.Match[str]) -> str:
        flag = flags.get(match["name"])
        if flag is None or match["value"] in ("False", "None"):
            return match[0]
        return flag if match["value"] in (None, "True") else f"{flag} {match['value']}"

    message = _LEADING_ARGUMENT.sub(lambda match: flags.get(match[0], match[0]), message)
    return _ARGUMENT.sub(replace_keyword, message)


def describe_error(error: BaseException) -> str:
    """Return the cause of a failure, without a traceback."""
    if isinstance(error, typer.Abort):  # Typer wraps an EOFError in it
        return describe_error(error.__cause__) if error.__cause__ else "aborted"
    if hasattr(error, "format_message"):
        command_path = getattr(getattr(error, "ctx", None), "command_path", "modalcore")
        return f"{error.format_message()} See '{command_path} --help'."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, (InputError, MissingExtraError, OSError)):
        return str(error)
    if isinstance(error, MemoryError):
        return f"out of memory: {error}"
    return f"{type(error).__name__}: {str(error)[:300]} (set MODALCORE_TRACEBACK=1 for the traceback)"
