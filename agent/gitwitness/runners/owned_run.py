"""A run as the process that opened it sees it."""

import contextlib
import os
import socket
import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol

from gitwitness.git.discovery import Repository
from gitwitness.git.layout import CONFIG_VARIABLES
from gitwitness.model.errors import AgentUnreachable, GitwitnessError
from gitwitness.model.findings import Finding, Gap, Report, RunSummary, SeenTest, report_of, timestamp
from gitwitness.model.policy import Policy
from gitwitness.model.policy_file import policy_from_json, policy_to_json
from gitwitness.model.protocol import RUN_VARIABLE, Message, socket_path
from gitwitness.runners.client import ANSWER_SECONDS, AgentSilent, Client

OPEN_SECONDS, CLOSE_SECONDS = 60, 20  # both walk the whole git dir
PASSED_VARIABLES = (*CONFIG_VARIABLES, "GIT_DIR", "GIT_INDEX_FILE")

# Given a finding in a test binary, the tests that it could be, and whether the only one is certain.
Identifier = Callable[[Finding], tuple[list[str], bool]]


class OwnedRun(Protocol):
    policy: Policy
    summary: RunSummary
    variables: dict[str, str]  # for the tests' environment

    def poll(self, seconds: float | None = None) -> list[Finding]:
        """Keep in touch. Returns the findings that have changed."""

    def finish(self, exit_status: int | None, identify: Identifier | None = None) -> Report: ...

    def seen_tests(self) -> list[SeenTest]:
        """Those that no agent has put in a journal."""
        return []


def git_environment() -> dict[str, str]:
    return {name: os.environ[name] for name in PASSED_VARIABLES if name in os.environ}


class AgentRun(OwnedRun):
    """Watched by the daemon, or else by an agent of its own."""

    def __init__(self, repository: Repository, policy: Policy, command: Sequence[str], **manner: bool) -> None:
        """`manner` is any of spares_root, blocked and decoy, as in the protocol."""
        self._request = {
            **repository._asdict(),
            "environment": git_environment(),
            "policy": policy_to_json(policy),
            "command": list(command)[:100],
            **manner,
        }
        self._common_dir = repository.common_dir
        self._findings: dict[str, Finding] = {}
        self._lock = threading.Lock()
        self._agent = None
        try:
            client = Client(socket_path())
        except AgentUnreachable:
            from gitwitness.runners.launch import EmbeddedAgent

            self._agent = EmbeddedAgent()
            client = Client(self._agent.address)
        self._address = client.address if self._agent else os.path.abspath(client.address)
        try:
            reply = self._open(client)
        except BaseException:
            if self._agent:
                self._agent.kill()
            raise
        self.summary: RunSummary = reply["summary"]
        self.policy = policy_from_json(reply["policy"])
        self.variables = {RUN_VARIABLE: self._address}

    def _open(self, client: Client, resumes: str | None = None) -> Message:
        with contextlib.ExitStack() as cleanup:
            descriptors = [os.open(path, os.O_PATH) for path in ("/", self._common_dir)]
            for fd in descriptors:
                cleanup.callback(os.close, fd)
            try:
                reply = client.ask("open", descriptors, OPEN_SECONDS, resumes=resumes, **self._request)
            except GitwitnessError:
                client.close()
                raise
        self._client: Client | None = client
        return reply

    def _ask(self, op: str, seconds: float | None, **fields: Any) -> Message:
        """If the daemon has restarted, take the run up again there."""
        if self._client is not None:
            try:
                return self._client.ask(op, seconds=seconds, **fields)
            except AgentSilent:
                raise
            except GitwitnessError:
                self._client.close()
                self._client = None
        if self._agent:
            raise AgentUnreachable("the agent has gone")
        client = Client(self._address)
        self._open(client, self.summary["run"])
        return client.ask(op, seconds=seconds, **fields)

    def _note(self, reply: Message) -> list[Finding]:
        findings: list[Finding] = reply["findings"]
        self._findings |= {finding["id"]: finding for finding in findings}
        return findings

    def poll(self, seconds: float | None = None) -> list[Finding]:
        with self._lock, contextlib.suppress(GitwitnessError, OSError):
            return self._note(self._ask("news", seconds))
        return []

    def finish(self, exit_status: int | None, identify: Identifier | None = None) -> Report:
        try:
            if not self._lock.acquire(timeout=ANSWER_SECONDS):  # kept for good, so that polling stops
                raise AgentSilent(f"the agent did not answer within {ANSWER_SECONDS} s")
            self._note(self._ask("wait", CLOSE_SECONDS))
            for finding in list(self._findings.values()):
                if identify and finding["suite"] and not finding["test"]:
                    candidates, certain = identify(finding)
                    self._ask("identify", ANSWER_SECONDS, finding=finding["id"], candidates=candidates, certain=certain)
            report: Report = self._ask("close", CLOSE_SECONDS, exit_status=exit_status)["report"]
        except (GitwitnessError, OSError) as error:
            reason = "timeout" if isinstance(error, AgentSilent) else "agent lost"
            self.summary["gaps"].append(Gap(reason=reason, detail=getattr(error, "message", str(error))))
            self.summary["ended"], self.summary["exit_status"] = timestamp(), exit_status
            report = report_of(self.summary, self._findings.values())
        if self._client:
            with contextlib.suppress(OSError):
                self._client.channel.socket.shutdown(socket.SHUT_RDWR)  # a poll may still be waiting on it
            self._client.close()
        if self._agent:
            self._agent.wait()
        return report
