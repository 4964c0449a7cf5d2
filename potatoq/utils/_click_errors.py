"""The one member of `potatoq.exceptions` that needs click."""

from click import ClickException


class CeleryCommandException(ClickException):
    """A command failed, and the process should end with `exit_code`."""

    __module__ = "potatoq.exceptions"

    def __init__(self, message: str, exit_code: int) -> None:
        super().__init__(message)
        vars(self)["exit_code"] = exit_code
