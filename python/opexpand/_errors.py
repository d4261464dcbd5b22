"""The exceptions of the package."""

from __future__ import annotations

import traceback
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from opexpand._reports import Verdict


class Error(Exception):
    """The base of all that opexpand raises."""


class UnsupportedError(Error):
    """A valid model can't be lowered, run or written. Raised inside a rule, it lets the next rule be tried."""

    _error_kind = 1


class InvalidError(Error):
    """A model, a file or an option is not valid."""

    _error_kind = 2


class VerificationError(Error):
    """A rewritten model differs from its original, or could not be compared with it. `verdict` has the details."""

    verdict: Verdict | None = None


class BackendError(Error):
    """The backend rejects the rewritten model, or computes it wrong."""


class CacheFullError(Error):
    """A decoder's cache has no room for the tokens. None of them was fed."""


class RuleError(Error):
    """Your rule, pattern, reference or file of rules raised `__cause__`. `node` is the node that it was at, if any."""

    node = ""

    def __str__(self) -> str:
        cause = self.__cause__
        # The first frame is the package's own.
        frames = cause.__traceback__.tb_next if cause and cause.__traceback__ else None
        lines = traceback.format_exception(type(cause), cause, frames) if cause else []
        return f"{self.args[0]} raised an exception{self.node and f' at {self.node}'}:\n{''.join(lines)}".rstrip()


def decline(reason: str) -> NoReturn:
    """Gives up on the rule or pattern that is running, so that the next is tried."""
    raise UnsupportedError(reason)
