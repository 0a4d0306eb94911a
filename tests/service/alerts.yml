rule_files: [../../docker/monitoring/alerts.yml]
tests:
  - name: a failed reload alerts, and an idle server does not
    interval: 1m
    input_series:
      - series: 'shotpick_reloads_total{selector="a",result="failed"}'
        values: 0x10 1x10
    promql_expr_test:
      - expr: count(ALERTS{alertname="ShotpickReloadFailed"})
        eval_time: 5m
        exp_samples: []
      - expr: count(ALERTS{alertname="ShotpickReloadFailed",alertstate="firing"})
        eval_time: 13m
        exp_samples: [{labels: "{}", value: 1}]
  - name: replicas on different versions alert once the rollout should be over
    interval: 1m
    input_series:
      - series: 'shotpick_selector_info{selector="a",version="1",instance="x"}'
        values: 1x30
      - series: 'shotpick_selector_info{selector="a",version="2",instance="y"}'
        values: 1x30
    promql_expr_test:
      - expr: count(ALERTS{alertname="ShotpickVersionsDiffer",alertstate="firing"})
        eval_time: 5m
        exp_samples: []
      - expr: count(ALERTS{alertname="ShotpickVersionsDiffer",alertstate="firing"})
        eval_time: 20m
        exp_samples: [{labels: "{}", value: 1}]
  - name: a mismatch alerts even if the first scrape already saw it, and so does the guard
    interval: 1m
    input_series:
      - series: 'shotpick_history_mismatches_total{selector="a",kind="bundle"}'
        values: 1x90
      - series: 'shotpick_guard_stopped{selector="a",version="2"}'
        values: 0x10 1x80
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertname=~".*(Mismatch|Stopped)"})
        eval_time: 5m
        exp_samples: [{labels: '{alertname="ShotpickHistoryMismatch"}', value: 1}]
      - expr: count by (alertname) (ALERTS{alertname=~".*(Mismatch|Stopped)"})
        eval_time: 80m
        exp_samples: [{labels: '{alertname="ShotpickGuardStopped"}', value: 1}]
  - name: a rise in queries that are out of scope alerts, and the usual few do not
    interval: 1m
    input_series:
      - series: 'shotpick_confidence_count{selector="a"}'
        values: 0+100x200
      - series: 'shotpick_out_of_scope_total{selector="a"}'
        values: 0+2x99 200+30x100
    promql_expr_test:
      - expr: count(ALERTS{alertname="ShotpickOutOfScope"})
        eval_time: 95m
        exp_samples: []
      - expr: count(ALERTS{alertname="ShotpickOutOfScope",alertstate="firing"})
        eval_time: 180m
        exp_samples: [{labels: "{}", value: 1}]
