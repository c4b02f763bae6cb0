# promtool test rules deploy/prometheus/alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - name: a first violation fires, survives a restart, and clears
    interval: 1m
    input_series:
      - series: gitwitness_last_violation_timestamp_seconds{instance="ci-1", repo="o/app", test="t.py::test_a"}
        values: _ _ 90 90 stale _ _ 90x20
    alert_rule_test:
      - {eval_time: 1m, alertname: GitwitnessViolation}
      - eval_time: 2m
        alertname: GitwitnessViolation
        exp_alerts: &violation
          - exp_labels: {severity: warning, repo: o/app, test: "t.py::test_a"}
            exp_annotations:
              summary: t.py::test_a changed the live repository of o/app
              runbook: docs/runbook.md#gitwitnessviolation
      - {eval_time: 6m, alertname: GitwitnessViolation, exp_alerts: *violation}
      - {eval_time: 17m, alertname: GitwitnessViolation}

  - name: gaps, sources, the daemon and the backlog
    interval: 1m
    input_series:
      - {series: 'gitwitness_last_gap_timestamp_seconds{instance="ci-1", repo="o/app", reason="overflow"}', values: 30x20}
      - {series: 'gitwitness_source_up{instance="ci-1", source="journal"}', values: 1 0 1 0x10}
      - {series: 'up{instance="ci-1", job="gitwitness"}', values: 1 0 1 0x10}
      - {series: 'gitwitness_forward_backlog{instance="ci-1"}', values: 3 0 5x20}
    alert_rule_test:
      - eval_time: 1m
        alertname: GitwitnessGaps
        exp_alerts:
          - exp_labels: {severity: warning, instance: ci-1, repo: o/app, reason: overflow}
            exp_annotations:
              summary: "A run of o/app on ci-1 could not see everything: overflow"
              runbook: docs/runbook.md#gitwitnessgaps
      - {eval_time: 4m, alertname: GitwitnessSourceDown}
      - eval_time: 5m
        alertname: GitwitnessSourceDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: ci-1, source: journal}
            exp_annotations:
              summary: gitwitness on ci-1 has lost its journal
              runbook: docs/runbook.md#gitwitnesssourcedown
      - {eval_time: 4m, alertname: GitwitnessDown}
      - eval_time: 5m
        alertname: GitwitnessDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: ci-1, job: gitwitness}
            exp_annotations:
              summary: gitwitness is not answering on ci-1
              runbook: docs/runbook.md#gitwitnessdown
      - {eval_time: 16m, alertname: GitwitnessBacklog}
      - eval_time: 17m
        alertname: GitwitnessBacklog
        exp_alerts:
          - exp_labels: {severity: warning, instance: ci-1}
            exp_annotations:
              summary: gitwitness on ci-1 has records that have not reached the store
              runbook: docs/runbook.md#gitwitnessbacklog
