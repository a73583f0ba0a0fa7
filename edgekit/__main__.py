"""Where the command starts. It sees to Ctrl-C before it imports anything that takes time."""

import os
import sys


def main() -> None:
    try:
        from edgekit import cli

        cli.main()
    except (KeyboardInterrupt, RuntimeError) as error:
        # While a class is being made, Python 3.11 wraps the interrupt.
        if not isinstance(error.__cause__ or error, KeyboardInterrupt):
            raise
        os.write(2, b"error: interrupted; nothing was changed\n")
        if "--json" in sys.argv:
            os.write(1, b'{"error": "interrupted; nothing was changed", "hint": "", "exit_status": 130}\n')
        sys.exit(130)


if __name__ == "__main__":
    main()
