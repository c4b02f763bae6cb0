"""One self-contained page. It is built as a tree, so no text can become markup, and it has no script."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, tostring

from gitwitness.model.diagnostic import advice, change_cells, headline, origin, process_chain
from gitwitness.model.findings import OUTSIDER, Envelope, Finding, SeenTest, subject
from gitwitness.model.outcome import brief, counted
from gitwitness.model.text import printable

MAX_LANES, MAX_BARS, MAX_CARDS = 16, 3000, 500
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def _add(parent: Element, tag: str, text: str | None = None, css: str | None = None, **attributes: str) -> Element:
    element = SubElement(parent, tag, {name: printable(value) for name, value in attributes.items()})
    if css:
        element.set("class", css)
    element.text = text and printable(text)
    return element


def _seconds(time: str) -> float:
    return datetime.fromisoformat(time).timestamp()


def _lanes(tests: Sequence[SeenTest]) -> list[list[SeenTest]]:
    """Tests that overlap go in different lanes."""
    lanes: list[list[SeenTest]] = []
    for test in sorted(tests, key=lambda test: (test["start"], test["end"])):
        lane = next((lane for lane in lanes if lane[-1]["end"] <= test["start"]), None)
        if lane is None and len(lanes) < MAX_LANES:
            lanes.append(lane := [])
        (lanes[-1] if lane is None else lane).append(test)
    return lanes


def _timeline(page: Element, findings: Sequence[Finding], tests: Sequence[SeenTest]) -> None:
    times = [finding["time"] for finding in findings] + [t for test in tests for t in (test["start"], test["end"])]
    if not times:
        return
    start = _seconds(min(times))
    span = max(_seconds(max(times)) - start, 0.001)

    def place(time: str) -> float:
        return (_seconds(time) - start) / span * 100

    def track(label: str) -> Element:
        row = _add(chart, "div", css="lane")
        _add(row, "span", label)
        return _add(row, "div", css="track")

    _add(page, "h2", "Timeline")
    chart = _add(page, "div", css="timeline", id="timeline")
    guilty = {subject(finding) for finding in findings if finding["status"] == "violation"}
    step = len(tests) // MAX_BARS + 1
    shown = [test for number, test in enumerate(tests) if number % step == 0 or test["test"] in guilty]
    for number, lane in enumerate(_lanes(shown)):
        row = track("" if number else "Tests")
        for test in lane:
            style = f"left:{place(test['start']):.2f}%;width:{place(test['end']) - place(test['start']):.2f}%"
            css = "bar guilty" if test["test"] in guilty else "bar"
            _add(row, "div", test["test"].rpartition("::")[2], css, style=style, title=test["test"])
    for label, outsiders in (("Their writes", False), ("Outsiders", True)):
        row = track(label)
        for finding in findings:
            if (finding["status"] == OUTSIDER) == outsiders:
                where = {"href": f"#{finding['id']}", "style": f"left:{place(finding['time']):.2f}%"}
                _add(row, "a", None, f"write {finding['status']}", **where, title=brief(finding))
    axis = _add(track(""), "div", css="axis")
    _add(axis, "span", min(times))
    _add(axis, "span", f"+{span:.2f} s")


def _card(page: Element, finding: Finding, first: bool) -> None:
    card = _add(page, "details", css=f"card {finding['status']}{' first' if first else ''}", id=finding["id"])
    if finding["status"] == "violation":
        card.set("open", "")
    _add(card, "summary", headline(finding))
    _add(card, "p", origin(finding), "origin")
    table = _add(card, "table")
    for change in finding["changes"]:
        row = _add(table, "tr")
        for cell in change_cells(change):
            _add(row, "td", cell)
    if finding["omitted_changes"]:
        _add(card, "p", f"… and {finding['omitted_changes']} more")
    if chain := process_chain(finding):
        SubElement(card, "pre").text = "\n".join(map(printable, chain))
    notes = _add(card, "dl")
    for label, text in advice(finding):
        _add(notes, "dt", label)
        _add(notes, "dd", text)


def render_html(found: Envelope, tests: Sequence[SeenTest]) -> str:
    root = Element("html", lang="en")
    head = _add(root, "head")
    _add(head, "meta", charset="utf-8")
    _add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    SubElement(head, "meta", {"http-equiv": "Content-Security-Policy", "content": _POLICY})
    _add(head, "title", f"gitwitness: {found['verdict']}")
    SubElement(head, "style").text = Path(__file__).with_name("report.css").read_text()
    page = _add(_add(root, "body"), "main")
    _add(_add(page, "h1", "gitwitness "), "span", found["verdict"], f"verdict {found['verdict']}")
    violations, allowed, outsiders = (found[key][:MAX_CARDS] for key in ("violations", "allowed", "outsiders"))
    counts = [counted(len(found["violations"]), "violation"), f"{len(found['allowed'])} allowed"]
    counts += [f"{len(found['outsiders'])} by outsiders", *([counted(len(tests), "test")] if tests else [])]
    _add(page, "p", " · ".join(counts), "origin")
    if found["gaps"]:
        _add(page, "h2", "Not everything could be seen")
        gaps = _add(page, "ul", css="gaps")
        for gap in found["gaps"]:
            _add(gaps, "li", f"{gap['reason']}: {gap['detail']}")
    _timeline(page, [*violations, *allowed, *outsiders], tests)
    sections = {"First cause": violations[:1], "Later": violations[1:], "Allowed": allowed, "Outsiders": outsiders}
    for title, findings in sections.items():
        if findings:
            _add(page, "h2", title)
        for finding in findings:
            _card(page, finding, first=title == "First cause")
    if len(found["violations"]) > MAX_CARDS:
        _add(page, "p", f"Only the first {MAX_CARDS} are shown. The JSON report has them all.")
    # The XML serialiser, since the HTML one leaves < as it is in attributes.
    markup = tostring(root, "unicode", short_empty_elements=False).replace("</meta>", "")
    return f"<!doctype html>\n{markup}\n"
