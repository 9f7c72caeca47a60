"""The exceptions that modalcore raises."""


class InputError(ValueError):
    """An argument is invalid. The message names the argument, the expected value and the actual one."""


class FileFormatError(InputError):
    """A file cannot be read as its format. The message names the file and the cause."""


class MissingExtraError(ImportError):
    """An optional dependency is not installed. The message gives the command that installs it."""
