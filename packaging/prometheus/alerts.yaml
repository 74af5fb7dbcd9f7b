# Alerts for `belay serve --metrics`, scraped as the job "belay". Each cluster's
# nodes need a "cluster" label of their own if one Prometheus watches several.
groups:
  - name: belay
    rules:
      - alert: BelayDown
        expr: up{job="belay"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "belay on {{ $labels.instance }} cannot be scraped"
          description: Mounts stay as they are, but nothing is set up or released. See systemctl status belay.

      - alert: BelayStalled
        expr: belay_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "belay on {{ $labels.instance }} has stalled"
          description: /healthz says why. Check the root's disk, then restart belay.

      - alert: BelayCutOff
        expr: belay_store_reachable == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "belay on {{ $labels.instance }} cannot use the cluster's store"
          description: Mounts stay as they are. belay get nodes says why.

      - alert: BelayNoLeader
        expr: max by (job, cluster) (belay_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No belay node is the controller
          description: Nothing is provisioned, attached or detached. Check etcd, and belay get nodes.

      - alert: BelayStepStuck
        expr: max without (step) (belay_oldest_step_age_seconds) > 600
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "A volume on {{ $labels.instance }} has been stuck for over 10 minutes"
          description: belay get workloads, claims, volumes or attachments, with -A, says what it waits for.

      - alert: BelayDriverFailing
        expr: |
          sum without (code) (rate(belay_step_errors_total{code!="busy"}[10m]))
            / rate(belay_step_duration_seconds_count[10m]) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most {{ $labels.step }} calls to {{ $labels.driver }} fail on {{ $labels.instance }}"
          description: The driver's errors are in belay's log.

      - alert: BelayDriverGone
        expr: belay_driver_connected == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Driver {{ $labels.driver }} no longer answers on {{ $labels.instance }}"
          description: See belay get drivers. If it was removed for good, restart belay.

      - alert: BelayDeletionRefused
        expr: rate(belay_deletions_refused_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A mount keeps belay on {{ $labels.instance }} from deleting a directory"
          description: belay get volumes or workloads names the mount. Unmount it, and belay goes on.

      - alert: BelayFilesInQuarantine
        # A scrape lacks the series while a large quarantine is being counted.
        expr: last_over_time(belay_quarantine_entries[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "belay on {{ $labels.instance }} found files where a mount should have been"
          description: They are in the root's quarantine, each with an ORIGIN.txt. Move them out, or delete them.

      - alert: BelayJournalLost
        expr: belay_recovery_journal_lost == 1 and time() - process_start_time_seconds < 3600
        labels: {severity: warning}
        annotations:
          summary: "belay on {{ $labels.instance }} had to rebuild its journal"
          description: Check the root's disk, and belay get workloads -A for any that are unknown.
