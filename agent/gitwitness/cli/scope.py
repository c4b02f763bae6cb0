"""gitwitness scope"""

import os
import signal
from argparse import Namespace

from gitwitness.cli.command import cannot_start
from gitwitness.model.errors import UsageError
from gitwitness.model.labels import SOURCE_VARIABLE, TEST_VARIABLE


def scope(options: Namespace) -> int:
    if not options.name:
        raise UsageError("the test's name is empty", "Give one: gitwitness scope NAME -- CMD")
    os.environ[TEST_VARIABLE] = options.name
    os.environ.pop(SOURCE_VARIABLE, None)
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec would keep that
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(options.command[0], options.command)
    except OSError as error:
        raise cannot_start(options.command[0], error) from None
