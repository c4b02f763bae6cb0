"""GitHub Actions: annotations on standard output, and Markdown for the job summary."""

import os
import re

from gitwitness.model.diagnostic import diagnostic, headline
from gitwitness.model.findings import Envelope, Finding, subject
from gitwitness.model.outcome import counted
from gitwitness.model.text import printable

MAX_SHOWN = 50  # GitHub shows no more annotations for a job, and refuses a summary over 1 MB
_DATA = {ord(character): f"%{ord(character):02X}" for character in "%\r\n"}
_PROPERTY = _DATA | {ord(character): f"%{ord(character):02X}" for character in ":,"}


def _command(level: str, message: str, **properties: str) -> str:
    listed = ",".join(f"{name}={printable(value).translate(_PROPERTY)}" for name, value in properties.items())
    return f"::{level} {listed}::{message.translate(_DATA)}"


def _location(finding: Finding) -> dict[str, str]:
    if finding["call_site"]:
        file, _, line = finding["call_site"].rpartition(":")
        return {"file": file, "line": line}
    file, separator, _ = (subject(finding) or "").partition("::")
    return {"file": file} if separator and "." in file else {}


def annotations(found: Envelope) -> list[str]:
    lines = [
        _command("error", diagnostic(finding), **_location(finding), title=headline(finding))
        for finding in found["violations"][:MAX_SHOWN]
    ]
    gaps = [printable(f"{gap['reason']}: {gap['detail']}") for gap in found["gaps"]]
    gaps += ["nothing that matches was observed"] if found["verdict"] == "unknown" else []
    return lines + [_command("warning", gap, title="gitwitness could not see everything") for gap in gaps]


def _fenced(text: str) -> str:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}text\n{text}\n{fence}"


def job_summary(found: Envelope) -> str:
    parts = [f"## gitwitness: {found['verdict']} ({counted(len(found['violations']), 'violation')})"]
    for number, finding in enumerate(found["violations"][:MAX_SHOWN]):
        parts += ["### First cause"] if number == 0 else ["### Later"] if number == 1 else []
        parts.append(_fenced(diagnostic(finding)[:16_000]))
    if found["gaps"]:
        gaps = "\n".join(printable(f"{gap['reason']}: {gap['detail']}") for gap in found["gaps"])
        parts += ["### Not everything could be seen", _fenced(gaps)]
    return "\n\n".join(parts) + "\n"


def publish_to_github(found: Envelope) -> None:
    for line in annotations(found):
        print(line)
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with open(path, "a", encoding="utf-8") as summary:
                summary.write(job_summary(found))
        except OSError as error:
            print(_command("warning", printable(f"the job summary could not be written: {error}"), title="gitwitness"))
