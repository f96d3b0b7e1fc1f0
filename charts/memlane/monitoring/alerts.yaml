# Prometheus loads this file as it is. monitoring.prometheusRule wraps it for the Prometheus Operator.
groups:
  - name: memlane
    rules:
      - alert: MemlaneCallsFailing
        expr: |
          sum by (memlane_namespace, memlane_workload, memlane_service) (rate(memlane_call_errors_total{memlane_role="client"}[5m]))
            / sum by (memlane_namespace, memlane_workload, memlane_service) (rate(memlane_calls_total{memlane_role="client"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Calls are failing
          description: >-
            {{ $value | humanizePercentage }} of the calls from {{ $labels.memlane_namespace }}/{{ $labels.memlane_workload }}
            to {{ $labels.memlane_service }} fail. The label error_type of memlane_call_errors_total says how.

      - alert: MemlaneQuotaNearlyFull
        expr: max by (memlane_namespace, memlane_workload) (memlane_memory_quota_utilization_ratio) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A pod's shared memory is nearly at its quota
          description: >-
            A pod of {{ $labels.memlane_namespace }}/{{ $labels.memlane_workload }} uses {{ $value | humanizePercentage }}
            of its quota, and calls wait when it is full. Raise memory.quota in its policy, or drop replies sooner.

      # A namespace alone can hold 80% of the pool.
      - alert: MemlanePoolNearlyFull
        expr: sum by (instance) (memlane_pool_usage_bytes) / sum by (instance) (memlane_pool_limit_bytes) > 0.75
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A node's shared memory is nearly used up
          description: >-
            The pool at {{ $labels.instance }} is {{ $value | humanizePercentage }} full. Raise the chart's pool size,
            or find who holds it with `memlane top`.

      - alert: MemlaneCopiesFallingBack
        # A job below the threshold, or a strided one, stays on the CPU by design.
        expr: |
          sum by (memlane_namespace, memlane_workload, memlane_fallback_reason)
            (rate(memlane_copy_fallbacks_total{memlane_fallback_reason!~"below-threshold|strided"}[5m])) > 1
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Copies miss the engine that they were meant for
          description: >-
            The CPU makes copies of {{ $labels.memlane_namespace }}/{{ $labels.memlane_workload }} because of
            {{ $labels.memlane_fallback_reason }}. `memlane check` names the remedy.

      - alert: MemlaneDSAQueueUnhealthy
        # A queue that has never been healthy is one that the sidecar was not meant to use.
        expr: memlane_dsa_queue_healthy == 0 and max_over_time(memlane_dsa_queue_healthy[1d]) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A DSA queue has stopped taking work
          description: The queue {{ $labels.memlane_dsa_queue }} at {{ $labels.instance }} is not healthy. `memlane check` names the remedy.

      - alert: MemlaneOutOfHugepages
        expr: |
          increase(memlane_pool_hugepages_fallbacks_total[30m]) > 0
            and on (instance) max_over_time(memlane_pool_hugepages_free_bytes[1d]) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: A node has run out of hugepages
          description: New segments at {{ $labels.instance }} get ordinary pages, which are slower to map. Give the sidecar more hugepages.

      - alert: MemlaneExportFailing
        expr: rate(memlane_export_failures_total[5m]) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: Metrics do not reach the collector
          description: The sidecar at {{ $labels.instance }} cannot export by OTLP. Its log names the endpoint and the error.
