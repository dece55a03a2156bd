# For `promtool test rules`. Each test has a node "bad" that must raise its alerts, and "good" ones that must not.
rule_files: [../../charts/kubenet/files/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy cluster, with a restart and a passing fault of each kind
    interval: 1m
    input_series:
      - {series: 'up{job="kubenet", instance="good"}', values: 1x5 0x2 1x30}
      - {series: 'up{job="other", instance="good"}', values: 0x40}
      - {series: 'kubenet_api_last_contact_timestamp_seconds{instance="good"}', values: 0+60x9 0 660+60x30}
      - {series: 'kubenet_sync_last_success_timestamp_seconds{instance="good"}', values: 0+60x9 0 660+60x30}
      - {series: 'kubenet_unreached_peers{instance="good"}', values: 0x5 1x2 0x30}
      - {series: 'kubenet_addresses_free{instance="good"}', values: 5x5 0x2 5x30}
      - {series: 'kubenet_addresses_used{instance="good"}', values: 8x5 13x2 8x30}
      - {series: 'kubenet_faulty_services{instance="good"}', values: 0x5 1x2 0x30}
      - {series: 'kubenet_policy_unseen_pods{instance="good"}', values: 0x5 1x2 0x30}
      - {series: 'kubenet_spoofed_frames_total{instance="good"}', values: 0x5 9x35}
      - {series: 'kubenet_errors_total{instance="good", source="report"}', values: 0x5 1x35}
      - {series: 'kubenet_errors_total{instance="good", source="nodes"}', values: 0+1x40}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[40m])', eval_time: 35m, exp_samples: []}

  - name: a node with every lasting fault
    interval: 1m
    input_series:
      - {series: 'up{job="kubenet", instance="bad"}', values: 0x20}
      - {series: 'kubenet_api_last_contact_timestamp_seconds{instance="bad", resource="nodes"}', values: 0+60x20}
      - {series: 'kubenet_api_last_contact_timestamp_seconds{instance="bad", resource="pods"}', values: 60x20}
      - {series: 'kubenet_sync_last_success_timestamp_seconds{instance="bad"}', values: 60x20}
      - {series: 'kubenet_unreached_peers{instance="bad"}', values: 2x20}
      - {series: 'kubenet_addresses_free{instance="bad", range="10.244.1.0/24"}', values: 25x20}
      - {series: 'kubenet_addresses_used{instance="bad", range="10.244.1.0/24"}', values: 228x20}
      - {series: 'kubenet_addresses_free{instance="bad", range="10.244.2.0/24"}', values: 0x20}
      - {series: 'kubenet_addresses_used{instance="bad", range="10.244.2.0/24"}', values: 253x20}
      - {series: 'kubenet_addresses_free{instance="good", range="10.244.3.0/24"}', values: 26x20}
      - {series: 'kubenet_addresses_used{instance="good", range="10.244.3.0/24"}', values: 227x20}
      - {series: 'kubenet_faulty_services{instance="bad"}', values: 3x20}
      - {series: 'kubenet_faulty_services{instance="good"}', values: 3x20}
      - {series: 'kubenet_policy_unseen_pods{instance="bad"}', values: 1x20}
      - {series: 'kubenet_spoofed_frames_total{instance="bad"}', values: 0+1x20}
      - {series: 'kubenet_errors_total{instance="bad", source="report"}', values: 0+2x20}
    promql_expr_test:
      - expr: count by (alertname, instance, range) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {value: 1, labels: '{alertname="KubenetAgentDown", instance="bad"}'}
          - {value: 1, labels: '{alertname="KubenetGatesStale", instance="bad"}'}
          - {value: 1, labels: '{alertname="KubenetSyncFailing", instance="bad"}'}
          - {value: 1, labels: '{alertname="KubenetRangeNearlyFull", instance="bad", range="10.244.1.0/24"}'}
          - {value: 1, labels: '{alertname="KubenetRangeFull", instance="bad", range="10.244.2.0/24"}'}
          - {value: 1, labels: '{alertname="KubenetServicesFaulty"}'}
          - {value: 1, labels: '{alertname="KubenetPodsHeldClosed", instance="bad"}'}
          - {value: 1, labels: '{alertname="KubenetSpoofedFrames", instance="bad"}'}
          - {value: 1, labels: '{alertname="KubenetNodeUnreadable", instance="bad"}'}

  - name: no agent is scraped
    interval: 1m
    input_series:
      - {series: 'up{job="other", instance="good"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{value: 1, labels: '{alertname="KubenetAgentsAbsent"}'}]
