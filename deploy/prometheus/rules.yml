# The SLO: over 30 days, the relay itself fails at most 0.1% of events. docs/operations.md defines it.
groups:
  - name: hookway-slo
    rules:
      # Strangers' requests are left out, or a flood of bad tokens would hide an outage.
      - record: hookway:events:rate5m
        expr: >-
          sum by (outcome) (rate(
          hookway_requests_total{outcome!~"unauthorized|bad_request|headers_too_large|request_timeout"}[5m]))
      - record: hookway:failures:ratio_rate5m
        expr: >-
          sum(hookway:events:rate5m{outcome=~"overloaded|store_unavailable"})
          / sum(hookway:events:rate5m)
      - record: hookway:failures:ratio_rate30m
        expr: >-
          sum(sum_over_time(hookway:events:rate5m{outcome=~"overloaded|store_unavailable"}[30m]))
          / sum(sum_over_time(hookway:events:rate5m[30m]))
      - record: hookway:failures:ratio_rate1h
        expr: >-
          sum(sum_over_time(hookway:events:rate5m{outcome=~"overloaded|store_unavailable"}[1h]))
          / sum(sum_over_time(hookway:events:rate5m[1h]))
      - record: hookway:failures:ratio_rate6h
        expr: >-
          sum(sum_over_time(hookway:events:rate5m{outcome=~"overloaded|store_unavailable"}[6h]))
          / sum(sum_over_time(hookway:events:rate5m[6h]))

  - name: hookway-alerts
    rules:
      - alert: HookwayBudgetBurningFast
        expr: hookway:failures:ratio_rate1h > 14.4 * 0.001 and hookway:failures:ratio_rate5m > 14.4 * 0.001
        for: 2m
        labels: {severity: page}
        annotations:
          summary: The relay has spent 2% of its monthly error budget in an hour.
          runbook: docs/runbook.md#hookwaybudgetburningfast

      - alert: HookwayBudgetBurningSlowly
        expr: hookway:failures:ratio_rate6h > 3 * 0.001 and hookway:failures:ratio_rate30m > 3 * 0.001
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: At this rate the monthly error budget lasts under ten days.
          runbook: docs/runbook.md#hookwaybudgetburningslowly

      - alert: HookwayNoNodeReady
        expr: absent(hookway_ready == 1)
        for: 1m
        labels: {severity: page}
        annotations:
          summary: No node is ready.
          runbook: docs/runbook.md#hookwaynonodeready

      - alert: HookwayNodeDown
        expr: up{job="hookway-relay"} == 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: A node does not answer Prometheus.
          runbook: docs/runbook.md#hookwaynodedown

      - alert: HookwayStoreUnavailable
        expr: hookway_store_up == 0 or hookway_bus_up == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: A node can't use its store.
          runbook: docs/runbook.md#hookwaystoreunavailable

      - alert: HookwayNodeSaturated
        expr: histogram_quantile(0.9, rate(hookway_event_loop_lag_seconds_bucket[5m])) > 0.05
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: A node's event loop runs over 50 ms late.
          runbook: docs/runbook.md#hookwaynodesaturated

      - alert: HookwayMemoryNearlyFull
        expr: hookway_in_flight_bytes / hookway_in_flight_limit_bytes > 0.8
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: A node is close to shedding load.
          runbook: docs/runbook.md#hookwaymemorynearlyfull

      - alert: HookwayDescriptorsNearlyGone
        expr: process_open_fds{job="hookway-relay"} / process_max_fds > 0.8
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: A node is running out of file descriptors.
          runbook: docs/runbook.md#hookwaydescriptorsnearlygone

      - alert: HookwayVerdictsMissing
        expr: sum(hookway:events:rate5m{outcome="no_verdict"}) / sum(hookway:events:rate5m) > 0.05
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: Over 5% of events get 504.
          runbook: docs/runbook.md#hookwayverdictsmissing

      - alert: HookwayLinksFlapping
        expr: sum(increase(hookway_links_closed_total[10m])) > 3 * sum(hookway_links) + 30
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: Daemons keep reconnecting.
          runbook: docs/runbook.md#hookwaylinksflapping

      - alert: HookwayMailboxesNearlyFull
        expr: max(hookway_mailbox_bytes / (hookway_mailbox_limit_bytes > 0)) > 0.8
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: The relay's mailbox quota is nearly used up.
          runbook: docs/runbook.md#hookwaymailboxesnearlyfull

      - alert: HookwayBufferedEventsExpiring
        expr: max(hookway_mailbox_oldest_age_seconds) > 6 * 86400
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: An event that got 200 expires within a day.
          runbook: docs/runbook.md#hookwaybufferedeventsexpiring
