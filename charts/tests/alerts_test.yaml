# For `promtool test rules`. Each alert has a case that fires, named bad, and one that does not.
rule_files: [../memlane/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'memlane_calls_total{memlane_role="client", memlane_workload="bad"}', values: 0+600x60}
      - {series: 'memlane_calls_total{memlane_role="client", memlane_workload="good"}', values: 0+600x60}
      - {series: 'memlane_call_errors_total{memlane_role="client", memlane_workload="bad"}', values: 0+60x60}
      - {series: 'memlane_call_errors_total{memlane_role="client", memlane_workload="good"}', values: 0+6x60}
      - {series: 'memlane_memory_quota_utilization_ratio{memlane_workload="bad"}', values: 0.95+0x60}
      - {series: 'memlane_memory_quota_utilization_ratio{memlane_workload="good"}', values: 0.5+0x60}
      - {series: 'memlane_pool_limit_bytes{instance="bad"}', values: 100+0x60}
      - {series: 'memlane_pool_limit_bytes{instance="good"}', values: 100+0x60}
      - {series: 'memlane_pool_usage_bytes{instance="bad", memlane_pool_state="live"}', values: 60+0x60}
      - {series: 'memlane_pool_usage_bytes{instance="bad", memlane_pool_state="retired"}', values: 18+0x60}
      - {series: 'memlane_pool_usage_bytes{instance="good", memlane_pool_state="live"}', values: 60+0x60}
      - {series: 'memlane_copy_fallbacks_total{memlane_workload="bad", memlane_fallback_reason="dsa-busy"}', values: 0+600x60}
      - {series: 'memlane_copy_fallbacks_total{memlane_workload="good", memlane_fallback_reason="strided"}', values: 0+600x60}
      - {series: 'memlane_dsa_queue_healthy{instance="bad"}', values: 1 0+0x59}
      - {series: 'memlane_dsa_queue_healthy{instance="good"}', values: 0+0x60}
      - {series: 'memlane_pool_hugepages_fallbacks_total{instance="bad"}', values: 0+1x60}
      - {series: 'memlane_pool_hugepages_fallbacks_total{instance="good"}', values: 0+1x60}
      - {series: 'memlane_pool_hugepages_free_bytes{instance="bad"}', values: 100 0+0x59}
      - {series: 'memlane_pool_hugepages_free_bytes{instance="good"}', values: 0+0x60}
      - {series: 'memlane_export_failures_total{instance="bad"}', values: 0+1x60}
      - {series: 'memlane_export_failures_total{instance="good"}', values: 3+0x60}
    promql_expr_test:
      - eval_time: 50m
        expr: sum by (alertname, instance, memlane_workload) (ALERTS{alertstate="firing"})
        exp_samples:
          - {labels: '{alertname="MemlaneCallsFailing", memlane_workload="bad"}', value: 1}
          - {labels: '{alertname="MemlaneQuotaNearlyFull", memlane_workload="bad"}', value: 1}
          - {labels: '{alertname="MemlanePoolNearlyFull", instance="bad"}', value: 1}
          - {labels: '{alertname="MemlaneCopiesFallingBack", memlane_workload="bad"}', value: 1}
          - {labels: '{alertname="MemlaneDSAQueueUnhealthy", instance="bad"}', value: 1}
          - {labels: '{alertname="MemlaneOutOfHugepages", instance="bad"}', value: 1}
          - {labels: '{alertname="MemlaneExportFailing", instance="bad"}', value: 1}
