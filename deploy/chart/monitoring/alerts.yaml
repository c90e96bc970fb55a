# Each gateway reports on the whole fleet, and a namespace holds one fleet. So every rule takes the gateways' maximum.
groups:
  - name: carrel
    rules:
      - alert: CarrelGatewaysDown
        expr: absent(carrel_fleet_demand_nodes{namespace="NAMESPACE"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No gateway answers, so no client reaches its sessions.
      - alert: CarrelNoNodeReady
        expr: max by (namespace) (carrel_fleet_nodes{namespace="NAMESPACE", state="ready"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No node takes sessions. Look at the nodes' logs, and at the API server.
      - alert: CarrelJournalFailing
        expr: max by (namespace, carrel_node) (carrel_fleet_journal_failing{namespace="NAMESPACE"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Node {{ $labels.carrel_node }} cannot write its journal, and so runs no operation. Look at its disk.
      - alert: CarrelNodeDown
        expr: max by (namespace) (carrel_fleet_nodes{namespace="NAMESPACE", state="down"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A node is down, and purges are incomplete until it is back. If it has gone for good, delete its Lease.
      - alert: CarrelSessionsLost
        expr: max by (namespace) (carrel_fleet_sessions{namespace="NAMESPACE", state="lost"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Sessions went down with their node. Bring it back, or resume them from their last stored state.
      - alert: CarrelNearlyFull
        expr: >-
          max by (namespace) (carrel_fleet_demand_nodes{namespace="NAMESPACE"})
          / (max by (namespace) (carrel_fleet_nodes{namespace="NAMESPACE", state="ready"}) > 0) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Sessions fill over nine tenths of the nodes that are ready. Add hosts.
