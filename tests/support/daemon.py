"""A real daemon, on a socket and a port of its own."""

import json
import signal
import socket
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from support.tools import wait_until


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as response:
        return response.read().decode()


class Daemon:
    def __init__(self, world, *arguments, config="", prefix=()):
        self.world, self.arguments, self.prefix = world, arguments, prefix
        self.home = world.root.parent / f"daemon-{world.root.name}"
        self.home.mkdir()
        self.socket, self.state, self.config = (self.home / name for name in ("agent.sock", "state", "config.toml"))
        self.config.write_text(config)
        self.port = free_port()
        world.env["GITWITNESS_SOCKET"] = self.socket
        self.start()

    def start(self):
        command = ["gitwitness", "daemon", "--config", self.config, "--listen", f"127.0.0.1:{self.port}"]
        env = {"GITWITNESS_STATE_DIR": self.state}
        self.job = self.world.start(*self.prefix, *command, *self.arguments, at=".", env=env, user=0)
        self.logged("ready at")

    def logged(self, text, times=1):
        wait_until(lambda: self.log.count(text) >= times or self.job.process.poll() is not None)
        assert self.log.count(text) >= times, self.log

    @property
    def log(self):
        return self.job.output(1)

    def findings(self):
        return [json.loads(line) for line in self.job.output(0).splitlines()]

    def scrape(self):
        return fetch(f"http://127.0.0.1:{self.port}/metrics")

    def metric(self, name, **labels):
        samples = (sample for family in text_string_to_metric_families(self.scrape()) for sample in family.samples)
        return sum(s.value for s in samples if s.name == f"gitwitness_{name}" and labels.items() <= s.labels.items())

    def send(self, number):
        self.job.process.send_signal(number)

    def stop(self, number=signal.SIGTERM):
        self.send(number)
        return self.job.wait()
