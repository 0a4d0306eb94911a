"""The `shotpick` command. Commands import what they need when they run, so that it starts fast."""

import io
import os
import sys


def main() -> None:
    """Run the command line. An error that Shotpick raised on purpose shows no traceback."""
    # OpenMP reads it as it loads. Its threads otherwise spin a hundred times as long while they
    # wait, which on a busy machine takes the core that they are waiting for.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    from shotpick import ShotpickError
    from shotpick_cli.app import app

    if isinstance(sys.stdout, io.TextIOWrapper):  # The locale's may lack the user's letters.
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app(prog_name="shotpick")
    except ShotpickError as error:
        from shotpick_cli.console import printable

        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(1)
