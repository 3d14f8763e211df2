# Example alerts for Prometheus, which scrapes each submit host as the job `kuntur`.
# See docs/admins/operations.md. Every submit host reports the same machines, hence the `max by`.
groups:
  - name: kuntur
    rules:
      - alert: KunturScheddDown
        expr: up{job="kuntur"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The schedd or the metrics of {{ $labels.instance }} do not answer. Run kuntur doctor there."
      - alert: KunturBrokerDown
        expr: kuntur_broker_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot use {{ $labels.broker }}. It is down, or short of disk or memory."
      - alert: KunturMachineDown
        expr: max by (machine) (kuntur_machine_up) == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.machine }} is silent. If it is gone for good, run kuntur revoke."
      - alert: KunturMachineLeftDraining
        expr: max by (machine) (kuntur_machine_draining) == 1
        for: 1d
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.machine }} has taken no jobs for a day. condor_drain -cancel ends that."
      - alert: KunturMachinesSetAside
        expr: kuntur_machines_set_aside{scope="everyone"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Several users' jobs fail only on {{ $value }} machines. condor_status names them."
      - alert: KunturCertificateExpiring
        expr: min by (certificate) (kuntur_certificate_expiry_timestamp_seconds) - time() < 30 * 86400
        labels: {severity: warning}
        annotations:
          summary: "The certificate of {{ $labels.certificate }} has under 30 days left. Run kuntur doctor on the manager."
      - alert: KunturJobsBeingHeld
        expr: increase(kuntur_jobs_held_total[15m]) > 100
        labels: {severity: info}
        annotations:
          summary: "Many jobs have been held on {{ $labels.instance }}. condor_q -allusers -hold says why."
      - alert: KunturCommitsSlow
        expr: histogram_quantile(0.9, rate(kuntur_redis_commit_seconds_bucket[10m])) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Redis takes over a second to store changes. Check the manager's disk."
      - alert: KunturHistoryLarge
        expr: kuntur_history_bytes > 20e9
        labels: {severity: info}
        annotations:
          summary: "The history of {{ $labels.instance }} has passed 20 GB. MAX_HISTORY_LOG bounds it."
