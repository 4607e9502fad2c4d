# Example Prometheus rules for pacer, scraped as the job "pacer". monitoring.md describes the metrics.
groups:
  - name: pacer
    rules:
      - alert: PacerDown
        expr: up{job="pacer"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "pacer on {{ $labels.instance }} does not answer. HAProxy serves on, but misses every change."

      - alert: PacerCannotSeeTraffic
        expr: pacer_traffic_unreadable == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "pacer on {{ $labels.instance }} cannot read HAProxy's statistics, so it would miss an app that is down."

      # A new app is down until its first task is ready. Wait longer than that takes in your cluster.
      - alert: PacerServiceDown
        expr: pacer_services_down > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "An app on {{ $labels.instance }} should have tasks, and has none that serves. Run pacer status there."

      # A task that stays bad is tried again now and then, so its series has short gaps.
      - alert: PacerTaskEjected
        expr: last_over_time(pacer_ejection_error_ratio{task!=""}[1m])
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.task }} of {{ $labels.app }} failed {{ $value | humanizePercentage }} of its requests on {{ $labels.instance }}, and is ejected
            {{- range printf "pacer_ejection_end_timestamp_seconds{instance=%q,target=%q,service=%q,task=%q}" $labels.instance $labels.target $labels.service $labels.task | query }}
            until {{ .Value | humanizeTimestamp }}{{ end }}.

      - alert: PacerCanaryEjected
        expr: pacer_ejection_error_ratio{task=""}
        labels: {severity: warning}
        annotations:
          summary: "The canary {{ $labels.app }} failed {{ $value | humanizePercentage }} of its requests on {{ $labels.instance }}, and has no share until its definition changes or pacer label sets one."

      - alert: PacerOverrideInForce
        expr: max by (kind, subject, reason) (pacer_override_end_timestamp_seconds)
        labels: {severity: info}
        annotations:
          summary: "The {{ $labels.kind }} of {{ $labels.subject }} lasts until {{ if $value }}{{ $value | humanizeTimestamp }}{{ else }}it is lifted{{ end }}. {{ $labels.reason }}"

      - alert: PacerStuck
        expr: pacer_stuck == 1
        labels: {severity: critical}
        annotations:
          summary: "pacer on {{ $labels.instance }} is stuck. Send it SIGQUIT for a stack dump, and restart it."

      - alert: PacerCannotReadHAProxy
        expr: pacer_target_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "pacer on {{ $labels.instance }} cannot read {{ $labels.target }}. Run pacer doctor there."

      - alert: PacerCannotReadMarathon
        expr: pacer_source_up == 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "pacer on {{ $labels.instance }} cannot read Marathon, so HAProxy misses every change."

      # Raise the limit with --resync: a comparison is due that often.
      - alert: PacerOutOfDate
        expr: time() - pacer_target_last_success_timestamp_seconds > 300
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.target }} on {{ $labels.instance }} has not been compared with Marathon for minutes."

      - alert: PacerOperationsFailing
        expr: pacer_failing_operations > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.target }} on {{ $labels.instance }} keeps refusing operations. The status page lists them."

      - alert: PacerHoldsRemovals
        expr: pacer_held_operations > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "pacer on {{ $labels.instance }} holds {{ $value }} removals. If they are meant, release them on the status page."

      # Leave this out for a Marathon before 0.9, which has no stream.
      - alert: PacerIsPolling
        expr: pacer_source_streaming == 0 and pacer_source_up == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "pacer on {{ $labels.instance }} has no event stream, so changes wait for --poll."

      - alert: PacerIsSlow
        expr: histogram_quantile(0.99, rate(pacer_event_to_applied_seconds_bucket[10m])) > 2.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Changes take seconds to reach {{ $labels.target }} on {{ $labels.instance }}."

      - alert: PacerKeepsRepairingDrift
        expr: increase(pacer_drift_repaired_total[10m]) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Something else keeps changing {{ $labels.target }} on {{ $labels.instance }}."

      - alert: PacerSparesLow
        expr: pacer_spare_backends_free / pacer_spare_backends <= 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The spare backends for {{ $labels.profile }} on {{ $labels.instance }} are running out. More need one reload."

      - alert: PacerAppProblems
        expr: max by (code) (pacer_problems) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "pacer reports {{ $labels.code }}. Its runbook has the remedy."

      - alert: PacerCertificateExpiring
        expr: min by (file) (pacer_certificate_renew_by_timestamp_seconds) < time()
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The certificate {{ $labels.file }} expires soon. Renew it."

      - alert: PacerCertificateExpired
        expr: min by (file) (pacer_certificate_expiry_timestamp_seconds) < time()
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The certificate {{ $labels.file }} has expired, and clients still get it."

      - alert: PacerWarmFolderFailing
        expr: pacer_warm_dir_failing == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "pacer on {{ $labels.instance }} cannot keep HAProxy's folder warm, so a restarted HAProxy would begin out of date."

      - alert: PacerReloadPending
        expr: pacer_reload_pending == 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "The HAProxy {{ $labels.target }} on {{ $labels.instance }} has not loaded the changes in its folder."

      - alert: ZooKeeperQuorumInDoubt
        expr: pacer_zookeeper_quorum{verdict="yes"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "pacer on {{ $labels.instance }} sees no ZooKeeper quorum."

      - alert: ZooKeeperMemberNotServing
        expr: pacer_zookeeper_member_serving == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The ZooKeeper member {{ $labels.member }} is not serving."
