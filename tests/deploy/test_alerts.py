import contextlib
import json
import re
import subprocess
import threading
import urllib.parse
from http.server import BaseHTTPRequestHandler, HTTPServer

from gitwitness.daemon.metrics import MAX_PROJECTS, MAX_RECENT, Metrics, Reading, reference
from support import samples
from support.daemon import fetch, free_port
from support.tools import PROJECT, need, wait_until
from support.world import PYTEST

RULES = PROJECT / "deploy/prometheus/alerts.yml"


@contextlib.contextmanager
def webhook():
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            received.extend(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"])
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port, received
        server.shutdown()


def test_a_webhook_names_the_guilty_test_and_the_dashboard_has_data(alice, daemon):
    prometheus, alertmanager = free_port(), free_port()
    with webhook() as (port, alerts):
        route = {"receiver": "hook", "group_by": ["..."], "group_wait": "0s"}
        receiver = {"name": "hook", "webhook_configs": [{"url": f"http://127.0.0.1:{port}/"}]}
        alice.write("alertmanager.yml", json.dumps({"route": route, "receivers": [receiver]}))
        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(alice.write("alerts.yml", RULES.read_text()))],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [f"127.0.0.1:{alertmanager}"]}]}]},
            "scrape_configs": [
                {"job_name": "gitwitness", "static_configs": [{"targets": [f"127.0.0.1:{daemon.port}"]}]}
            ],
        }
        alice.write("prometheus.yml", json.dumps(settings))
        alice.start(
            *(need("prometheus-alertmanager"), "--config.file=alertmanager.yml", "--storage.path=am"),
            *(f"--web.listen-address=127.0.0.1:{alertmanager}", "--cluster.listen-address="),
            at=".",
        )
        alice.start(
            *(need("prometheus"), "--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"),
            *(f"--web.listen-address=127.0.0.1:{prometheus}", "--rules.alert.resend-delay=1s"),
            at=".",
        )
        alice.sh(
            "git clone -q origin.git jobs/app/app; git -C jobs/app/app remote set-url origin git@git.example:o/app.git",
            at=".",
        )
        alice.suite(
            "def test_innocent(): sh('git status')\ndef test_guilty(): sh('git config core.bare true')", "jobs/app/app"
        )
        assert alice.start(*PYTEST, "-p", "no:gitwitness", at="jobs/app/app").wait().status == 0
        wait_until(lambda: alerts, 90)
    labels = {
        "alertname": "GitwitnessViolation",
        "repo": "o/app",
        "test": "tests/test_case.py::test_guilty",
        "severity": "warning",
    }
    assert [alert["labels"] for alert in alerts] == [labels]

    for panel in json.loads((PROJECT / "deploy/prometheus/dashboard.json").read_text())["panels"]:
        query = urllib.parse.urlencode({"query": re.sub(r"\$__\w+", "5m", panel["targets"][0]["expr"])})
        wait_until(
            lambda query=query: json.loads(fetch(f"http://127.0.0.1:{prometheus}/api/v1/query?{query}"))["data"][
                "result"
            ]
        )
    checked = subprocess.run(
        [need("promtool"), "check", "metrics"], input=daemon.scrape(), text=True, capture_output=True
    )
    assert checked.returncode == 0, checked.stderr


def test_the_rules():
    tested = subprocess.run(
        [need("promtool"), "test", "rules", RULES.with_suffix(".test.yml")], text=True, capture_output=True
    )
    assert tested.returncode == 0, tested.stdout + tested.stderr


def test_each_alert_has_a_runbook_entry():
    runbook = (PROJECT / "docs/runbook.md").read_text()
    assert re.findall(r"alert: (\w+)", RULES.read_text()) == re.findall(r"(?m)^## (Gitwitness\w+)", runbook)


def test_the_metrics_page_is_current():
    assert (PROJECT / "docs/metrics.md").read_text() == reference() + "\n"


def test_every_label_is_bounded():
    metrics = Metrics(Reading)
    for number in range(500):
        metrics.on_finding(samples.finding(samples.facts(project=f"p{number}"), f"t{number}" + "x" * 5000))
        metrics.on_git(["git", f"alias{number}"])
    series = {family.name: family.samples for family in metrics.registry.collect()}
    assert len({sample.labels["repo"] for sample in series["gitwitness_violations"]}) == MAX_PROJECTS + 1
    assert len(series["gitwitness_last_violation_timestamp_seconds"]) == MAX_RECENT
    assert {sample.labels["subcommand"] for sample in series["gitwitness_git_execs"]} == {"other"}
    assert max(len(value) for family in series.values() for sample in family for value in sample.labels.values()) <= 200
