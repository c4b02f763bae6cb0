"""JUnit XML: one case for each test, failed if it is guilty."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from gitwitness.model.diagnostic import diagnostic, headline
from gitwitness.model.findings import Envelope, Finding, SeenTest, culprit
from gitwitness.model.text import printable


def render_junit(found: Envelope, tests: Sequence[SeenTest]) -> str:
    guilty: dict[str, list[Finding]] = {}
    for finding in found["violations"]:
        guilty.setdefault(culprit(finding).rstrip(","), []).append(finding)
    problems = [printable(f"{gap['reason']}: {gap['detail']}") for gap in found["gaps"]]
    problems += ["nothing that matches was observed"] if found["verdict"] == "unknown" else []
    names = dict.fromkeys([*guilty, *(test["test"] for test in tests)])
    counts = {"tests": str(len(names) + 1), "failures": str(len(guilty)), "errors": str(int(bool(problems)))}
    suites = Element("testsuites", counts)
    suite = SubElement(suites, "testsuite", counts, name="gitwitness")
    for name in names:
        file, _, rest = printable(name).partition("::")
        case = SubElement(suite, "testcase", classname=file if rest else "gitwitness", name=rest or file)
        if findings := guilty.get(name):
            failure = SubElement(case, "failure", type="violation", message=printable(headline(findings[0])))
            failure.text = "\n\n".join(map(diagnostic, findings))
    observation = SubElement(suite, "testcase", classname="gitwitness", name="everything was seen")
    if problems:
        SubElement(observation, "error", type="gap", message=problems[0]).text = "\n".join(problems)
    indent(suites)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(suites, "unicode")}\n'
