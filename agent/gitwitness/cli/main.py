"""The entry point: the one place that renders errors and turns them into exit statuses."""

import gc
import importlib
import io
import os
import signal
import sys

from gitwitness.cli.parser import COMMANDS, build_parser
from gitwitness.model.errors import GitwitnessError
from gitwitness.model.text import printable


def main() -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    parser = build_parser(sys.argv[1] if len(sys.argv) > 1 else None)
    options = parser.parse_args()
    if "command" in options:
        options.command = options.command[options.command[:1] == ["--"] :]
        if not options.command:
            parser.error(f"{options.action} needs a command after --")
    try:
        module = importlib.import_module(f"gitwitness.cli.{COMMANDS[options.action][0]}")
        status: int = getattr(module, options.action)(options)
        sys.stdout.flush()
    except GitwitnessError as error:
        print(f"gitwitness: {printable(error.message)}", file=sys.stderr)
        if error.remedy:
            print(f"  {printable(error.remedy)}", file=sys.stderr)
        return error.exit_status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python complains again as it exits
        return 128 + signal.SIGPIPE
    gc.freeze()  # Python would otherwise spend milliseconds collecting on its way out
    return status
