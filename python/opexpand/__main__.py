"""The command `opexpand`."""

import signal
import sys

from opexpand import _native
from opexpand._errors import InvalidError, RuleError
from opexpand._toolkit import Toolkit


def main() -> int:
    # As for any other program. The extension removes its temporary files before such a signal ends it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # They own the functions that the command's toolkit calls.
    toolkits: list[Toolkit] = []

    def load_script(handle: object, path: str) -> None:
        toolkits.append(Toolkit._around(handle))
        try:
            toolkits[-1].load_rules(path)
        except RuleError as error:
            raise InvalidError(str(error)) from None

    try:
        return _native.main(["opexpand", *sys.argv[1:]], sys.executable, load_script)
    except (RuleError, TypeError, RuntimeError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1


if __name__ == "__main__":
    sys.exit(main())
