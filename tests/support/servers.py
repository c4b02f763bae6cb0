"""PostgreSQL, on loopback, for one test."""

import contextlib
import os
import signal
import subprocess

import psutil
import psycopg

from support.daemon import free_port
from support.tools import need, wait_until

PASSWORD = "pa55-w0rd"


class Postgres:
    def __init__(self, directory):
        self.directory, self.port = directory, free_port()
        self.user = {"user": "postgres", "group": "postgres", "extra_groups": []} if os.geteuid() == 0 else {}
        directory.mkdir(0o777)
        directory.chmod(0o777)
        (directory / "password").write_text(PASSWORD)
        options = ["--no-sync", "-U", "owner", "-E", "UTF8", "-A", "scram-sha-256", f"--pwfile={directory}/password"]
        subprocess.run(
            [need("initdb"), *options, directory / "data"], check=True, capture_output=True, cwd="/", **self.user
        )
        self.start()

    def url(self, role="owner", password=PASSWORD):
        return f"postgresql://{role}:{password}@127.0.0.1:{self.port}/postgres"

    def start(self):
        command = [need("postgres"), "-D", self.directory / "data", "-p", str(self.port), "-h", "127.0.0.1", "-k", ""]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}

        def ready():
            if self.process is None or self.process.poll() is not None:  # a killed server's children may linger
                self.process = subprocess.Popen(command, cwd="/", start_new_session=True, **quiet, **self.user)
            with contextlib.suppress(psycopg.OperationalError):
                return self.sql("SELECT 1")

        self.process = None
        wait_until(ready, 60)

    def sql(self, statement):
        with psycopg.connect(self.url(), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def kill(self):
        """As a crash would: each backend has a session of its own."""
        for process in [*psutil.Process(self.process.pid).children(), psutil.Process(self.process.pid)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()

    def stop(self):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()
