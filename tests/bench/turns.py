"""Fine interleaving. A machine's speed drifts by more in a second than the overheads to be measured.

So each contender keeps one pytest running, and they take turns of a few tens of milliseconds.

    python -m bench.turns ARGUMENTS      the real daemon, whose probes SIGUSR1 attaches and SIGUSR2 detaches
"""

import contextlib
import os
import select
import shutil
import signal
import sys
import threading
import time

from support.daemon import Daemon
from support.world import PYTEST

CONFTEST = """
import os
go, done = (os.open(os.environ["TURN"] + end, flags) for end, flags in ((".go", os.O_RDONLY), (".done", os.O_WRONLY)))
count = 0

def pytest_runtest_logfinish():
    global count
    count += 1
    if count % int(os.environ["TESTS_A_TURN"]) == 0:
        os.write(done, b"."); os.read(go, 1)
"""


class Worker:
    def __init__(self, world, prefix=(), arguments=(), tests_a_turn=1):
        fifo = f"{world.root}/turn-{len(world.jobs)}"
        for end in (".go", ".done"):
            os.mkfifo(fifo + end)
            os.chmod(fifo + end, 0o666)
        env = {"TURN": fifo, "TESTS_A_TURN": tests_a_turn}
        self._temporary = f"{world.root}/tmp/{len(world.jobs)}"
        self.job = world.start(*prefix, *PYTEST, f"--basetemp={self._temporary}", *arguments, env=env, user=0)
        self._go, self._done = os.open(fifo + ".go", os.O_RDWR), os.open(fifo + ".done", os.O_RDWR)
        self._await_turn()

    def _await_turn(self):
        while not select.select([self._done], [], [], 1)[0]:
            assert self.job.process.poll() is None, self.job.wait().text
        os.read(self._done, 1)

    def turn(self, context=contextlib.nullcontext, steps=1):
        """Seconds for each step. With several, one more goes first, to warm what switching a tool on has cooled."""
        with context():
            times = [time.perf_counter()]
            for _ in range(steps + (steps > 1)):
                os.write(self._go, b".")
                self._await_turn()
                times.append(time.perf_counter())
        return (times[-1] - times[-1 - steps]) / steps

    def finish(self):
        os.close(self._go)
        result = self.job.wait()
        os.close(self._done)
        assert result.status == 0, result.text
        shutil.rmtree(self._temporary, ignore_errors=True)


class SwitchedDaemon(Daemon):
    """Its probes are attached only in its own turns, so that the others do not pay for them."""

    def __init__(self, world):
        switch = world.write(
            "bin/switched", f'#!/bin/sh\nshift; PYTHONPATH={sys.path[0]} exec {sys.executable} -m bench.turns "$@"'
        )
        switch.chmod(0o755)
        os.mkfifo(world.root / "switched")
        self._switched = os.open(world.root / "switched", os.O_RDWR)
        super().__init__(world, "--watch", world.live, prefix=[switch])

    def switch(self, on):
        self.send(signal.SIGUSR1 if on else signal.SIGUSR2)
        os.read(self._switched, 1)

    @contextlib.contextmanager
    def attached(self):
        self.switch(True)
        try:
            yield
        finally:
            self.switch(False)


if __name__ == "__main__":
    from gitwitness.cli.main import main
    from gitwitness.kernel.probes import Probes

    attach, answer = Probes.attach, os.open(os.environ["WORLD"] + "/switched", os.O_WRONLY)

    def obey(probes):
        while True:
            on = signal.sigwait([signal.SIGUSR1, signal.SIGUSR2]) == signal.SIGUSR1
            while probes.links:
                os.close(probes.links.pop())
            if on:
                attach(probes)
            os.write(answer, b".")

    def attach_and_obey(probes):
        attach(probes)
        threading.Thread(target=obey, args=[probes], daemon=True).start()

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGUSR2])
    Probes.attach = attach_and_obey
    main()
