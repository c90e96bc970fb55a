# For promtool. The fleet is well for 10 minutes, and then each thing goes wrong. Another namespace's fleet is ill throughout.
rule_files: [alerts.json]
tests:
  - interval: 1m
    input_series:
      - {series: 'carrel_fleet_nodes{namespace="desks", pod="left", state="ready"}', values: 2+0x9 1+0x29 0+0x19}
      - {series: 'carrel_fleet_nodes{namespace="desks", pod="right", state="ready"}', values: 2+0x9 1+0x29 0+0x19}
      - {series: 'carrel_fleet_nodes{namespace="desks", pod="left", state="down"}', values: 0+0x9 1+0x49}
      - {series: 'carrel_fleet_sessions{namespace="desks", pod="left", state="lost"}', values: 0+0x9 3+0x49}
      - {series: 'carrel_fleet_demand_nodes{namespace="desks", pod="left"}', values: 0.95+0x59}
      - {series: 'carrel_fleet_journal_failing{namespace="desks", pod="left", carrel_node="a"}', values: 0+0x9 1+0x49}
      - {series: 'carrel_fleet_sessions{namespace="other", pod="left", state="lost"}', values: 1+0x90}
    promql_expr_test:
      - {eval_time: 9m, expr: ALERTS, exp_samples: []}
      - eval_time: 30m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="CarrelJournalFailing"}', value: 1}
          - {labels: '{alertname="CarrelNodeDown"}', value: 1}
          - {labels: '{alertname="CarrelSessionsLost"}', value: 1}
          - {labels: '{alertname="CarrelNearlyFull"}', value: 1}
      - eval_time: 50m
        expr: count by (alertname) (ALERTS{alertstate="firing", alertname=~".*Ready|.*Full"})
        exp_samples: [{labels: '{alertname="CarrelNoNodeReady"}', value: 1}]
      - eval_time: 80m
        expr: count by (alertname) (ALERTS{alertstate="firing"})
        exp_samples: [{labels: '{alertname="CarrelGatewaysDown"}', value: 1}]
