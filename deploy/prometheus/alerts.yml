# For a scrape job named "gitwitness". Each alert has an entry in docs/runbook.md.
groups:
  - name: gitwitness
    rules:
      # increase() on a counter would miss a new repository's first violation, and one made before the first scrape.
      - alert: GitwitnessViolation
        expr: time() - max by (repo, test) (max_over_time(gitwitness_last_violation_timestamp_seconds[15m])) < 900
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.test }} changed the live repository of {{ $labels.repo }}"
          runbook: docs/runbook.md#gitwitnessviolation

      - alert: GitwitnessGaps
        expr: time() - max by (instance, repo, reason) (max_over_time(gitwitness_last_gap_timestamp_seconds[15m])) < 900
        labels:
          severity: warning
        annotations:
          summary: "A run of {{ $labels.repo }} on {{ $labels.instance }} could not see everything: {{ $labels.reason }}"
          runbook: docs/runbook.md#gitwitnessgaps

      - alert: GitwitnessSourceDown
        expr: gitwitness_source_up == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "gitwitness on {{ $labels.instance }} has lost its {{ $labels.source }}"
          runbook: docs/runbook.md#gitwitnesssourcedown

      - alert: GitwitnessDown
        expr: up{job="gitwitness"} == 0 or absent(up{job="gitwitness"})
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "gitwitness is not answering on {{ or $labels.instance \"any host\" }}"
          runbook: docs/runbook.md#gitwitnessdown

      - alert: GitwitnessBacklog
        expr: gitwitness_forward_backlog > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "gitwitness on {{ $labels.instance }} has records that have not reached the store"
          runbook: docs/runbook.md#gitwitnessbacklog
