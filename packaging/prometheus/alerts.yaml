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

      - record: belay:volume_used:ratio
        expr: belay_volume_used_bytes / (belay_volume_used_bytes + belay_volume_available_bytes)
        labels: {resource: bytes}

      - record: belay:volume_used:ratio
        expr: belay_volume_used_inodes / (belay_volume_used_inodes + belay_volume_available_inodes)
        labels: {resource: inodes}

      # The rate is that of the used bytes, since a volume that grows gains available ones.
      - record: belay:volume_until_full:seconds
        expr: belay_volume_available_bytes / (deriv(belay_volume_used_bytes[1h]) > 0)

      # The trash counts as free, since it gives way.
      - record: belay:pool_used:ratio
        expr: (belay_pool_taken_bytes - belay_pool_trash_bytes) / (belay_pool_taken_bytes + belay_pool_free_bytes)
        labels: {resource: bytes}

      - record: belay:pool_used:ratio
        expr: belay_pool_used_inodes / (belay_pool_used_inodes + belay_pool_available_inodes)
        labels: {resource: inodes}

      - record: belay:pool_until_full:seconds
        expr: (belay_pool_free_bytes + belay_pool_trash_bytes) / (deriv(belay_pool_taken_bytes[1h]) > 0)

      - alert: BelayVolumeNearlyFull
        expr: belay:volume_used:ratio > 0.9
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Claim {{ $labels.namespace }}/{{ $labels.claim }} has used {{ $value | humanizePercentage }} of its {{ $labels.resource }}"
          description: Delete files in it, or grow it with belay volume resize.

      - alert: BelayVolumeFillingUp
        expr: |
          belay:volume_until_full:seconds < 6 * 3600 and ignoring (resource) belay:volume_used:ratio{resource="bytes"} > 0.6
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Claim {{ $labels.namespace }}/{{ $labels.claim }} will be full in {{ $value | humanizeDuration }}"
          description: Find what writes to it, or grow it with belay volume resize.

      - alert: BelayVolumeCannotGrow
        expr: belay_volume_growth_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Claim {{ $labels.namespace }}/{{ $labels.claim }} could not grow"
          description: belay describe claim says why.

      - alert: BelayVolumeAtGrowLimit
        expr: belay_volume_growth_limited == 1
        labels: {severity: warning}
        annotations:
          summary: "Claim {{ $labels.namespace }}/{{ $labels.claim }} is filling up, and has reached its limit"
          description: Delete files in it, or raise belay/grow-limit.

      - alert: BelayVolumeUnhealthy
        expr: belay_volume_healthy == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The driver of claim {{ $labels.namespace }}/{{ $labels.claim }} reports a trouble"
          description: belay describe claim has the driver's words.

      - alert: BelayPoolNearlyFull
        expr: belay:pool_used:ratio > 0.9 and ignoring (resource) belay_pool_unreserved_volumes > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} on {{ $labels.instance }} has used {{ $value | humanizePercentage }} of its {{ $labels.resource }}"
          description: Its dir volumes and thin volumes fail once it is full. See belay df.

      - alert: BelayPoolFillingUp
        expr: |
          belay:pool_until_full:seconds < 6 * 3600 and belay_pool_unreserved_volumes > 0
            and ignoring (resource) belay:pool_used:ratio{resource="bytes"} > 0.6
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} on {{ $labels.instance }} will be full in {{ $value | humanizeDuration }}"
          description: Its dir volumes and thin volumes fail once it is full. See belay df.

      - alert: BelayPoolDown
        expr: belay_pool_up == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Pool {{ $labels.pool }} on {{ $labels.instance }} is missing or does not answer"
          description: belay df says why.
