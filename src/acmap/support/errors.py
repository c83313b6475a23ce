"""The error for mistakes that a user can mend."""

from collections.abc import Sequence


class UserError(Exception):
    """Bad input. The message names the cause and the way out."""


class DeviceError(UserError):
    """The device cannot do the work, though another might."""


def bullet_list(lines: Sequence[str]) -> str:
    return "".join(f"\n  - {line}" for line in lines)


def describe(error: BaseException) -> str:
    """One line for an error of any kind."""
    first_line = next(iter(str(error).strip().splitlines()), "")
    if isinstance(error, UserError):
        return first_line
    return f"{type(error).__name__}: {first_line}" if first_line else type(error).__name__
