groups:
  - name: shotpick
    rules:
      - alert: ShotpickDown
        expr: absent(shotpick_selector_info)
        for: 2m
        labels: {severity: critical}
        annotations: {summary: No replica is being scraped.}
      - alert: ShotpickErrors
        expr: >-
          sum(rate(shotpick_errors_total{kind=~"internal|unavailable"}[5m]))
          > 0.01 * sum(rate(shotpick_requests_total[5m]))
        for: 5m
        labels: {severity: critical}
        annotations: {summary: Over 1% of requests fail. Look up their request ids in the log.}
      - alert: ShotpickOverloaded
        expr: sum(rate(shotpick_errors_total{kind="overloaded"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Requests keep getting 429. Add replicas or CPU.}
      - alert: ShotpickSlow
        expr: >-
          histogram_quantile(0.99,
          sum by (le) (rate(shotpick_request_seconds_bucket{route="/select"}[5m]))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations: {summary: The p99 of /select is over 250 ms.}
      - alert: ShotpickEditStoreDown
        expr: min by (selector) (shotpick_store_up) == 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "Edits to {{ $labels.selector }} get 503. Selection goes on."}
      - alert: ShotpickHistoryMismatch
        # The second part finds one that a replica met as it started, before any scrape.
        expr: >-
          sum by (selector, kind) (increase(shotpick_history_mismatches_total[1h]) > 0
          or (shotpick_history_mismatches_total > 0 unless shotpick_history_mismatches_total offset 1h))
        labels: {severity: critical}
        annotations:
          summary: "The edit store of {{ $labels.selector }} was wiped or restored. The log says what was lost."
      - alert: ShotpickReloadFailed
        expr: sum by (selector) (increase(shotpick_reloads_total{result="failed"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "The folder of {{ $labels.selector }} holds a bad bundle. A restart would fail."
      - alert: ShotpickVersionsDiffer
        expr: count by (selector) (count by (selector, version) (shotpick_selector_info)) > 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Replicas serve different bundles as {{ $labels.selector }}."}
      - alert: ShotpickReplicaLags
        expr: >-
          max by (selector) (shotpick_pool_revision offset 1m)
          > min by (selector) (shotpick_pool_revision)
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A replica is a minute behind the edits to {{ $labels.selector }}."}
      - alert: ShotpickDrift
        expr: >-
          sum by (selector) (rate(shotpick_pool_distance_sum[1h]))
          / sum by (selector) (rate(shotpick_pool_distance_count[1h]))
          > 1.5 * sum by (selector) (rate(shotpick_pool_distance_sum[1d] offset 1h))
          / sum by (selector) (rate(shotpick_pool_distance_count[1d] offset 1h))
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Queries to {{ $labels.selector }} have moved away from its pool. Add examples."
      - alert: ShotpickOutOfScope
        # One known query in fifty counts as out of scope.
        expr: >-
          sum by (selector) (increase(shotpick_out_of_scope_total[1h]))
          > 10 + 0.1 * sum by (selector) (increase(shotpick_confidence_count[1h]))
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Over a tenth of the queries to {{ $labels.selector }} are out of scope. Run shotpick label."
      - alert: ShotpickGatewayFailsOpen
        expr: >-
          sum(rate(shotpick_gateway_requests_total{result=~"failed|timed_out"}[5m]))
          > 0.05 * sum(rate(shotpick_gateway_requests_total[5m]))
        for: 10m
        labels: {severity: warning}
        annotations: {summary: Over 5% of the gateway's requests go on without examples. The log says why.}
      - alert: ShotpickGuardStopped
        expr: max by (selector, version) (shotpick_guard_stopped) == 1
        labels: {severity: warning}
        annotations:
          summary: "The guard took the traffic from version {{ $labels.version }} of {{ $labels.selector }}. Set a new split."
      - alert: ShotpickSkippingStopped
        expr: max by (selector) (shotpick_skipping_stopped) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.selector }} agreed with the LLM too seldom, and skips no more calls. Run shotpick learn again."
      - alert: ShotpickVersionMissing
        expr: max by (selector, version) (shotpick_version_missing) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A replica lacks version {{ $labels.version }} of {{ $labels.selector }}. Its default answers."
      - alert: ShotpickRecordsDropped
        expr: sum by (selector) (rate(shotpick_records_total{result="dropped"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Selections of {{ $labels.selector }} are not being recorded. Check the store."}
