"""gitwitness daemon and store"""

import contextlib
import os
from argparse import Namespace
from functools import partial


def daemon(options: Namespace) -> int:
    from gitwitness.daemon.config import load_config

    # The daemon leaves its working directory, and reads these again on every reload.
    path, patterns = options.config and os.path.abspath(options.config), [os.path.abspath(p) for p in options.watch]
    load = partial(load_config, path, patterns, options.listen, options.forward)
    if options.check:
        load()
        print("The config is valid.")
        return 0
    from gitwitness.daemon.main import Daemon

    Daemon(load).serve()
    os._exit(0)  # all is flushed, and threads still hold what bcc's own clean-up would close


def store(options: Namespace) -> int:
    from gitwitness.journal.postgres import PostgresStore

    with contextlib.closing(PostgresStore(options.url, migrate=True)) as fleet:
        for privilege, roles in (("INSERT", options.writer), ("SELECT", options.reader)):
            for role in roles:
                fleet.grant(privilege, role)
    print("The store is ready.")
    return 0
