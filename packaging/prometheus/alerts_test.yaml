# promtool test rules alerts_test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a restart is no outage
    interval: 1m
    input_series:
      - {series: 'up{job="belay", instance="a"}', values: 0x10}
      - {series: 'up{job="belay", instance="b"}', values: 1 1 1 1 1 1 1 1 0 0 0}
      - {series: 'up{job="other", instance="c"}', values: 0x10}
    alert_rule_test:
      - alertname: BelayDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, job: belay, instance: a}
            exp_annotations:
              summary: belay on a cannot be scraped
              description: Mounts stay as they are, but nothing is set up or released. See systemctl status belay.

  - name: one slow write is no stall
    interval: 1m
    input_series:
      - {series: 'belay_healthy{instance="a"}', values: 0x5}
      - {series: 'belay_healthy{instance="b"}', values: 1 1 1 1 1 0}
    alert_rule_test:
      - alertname: BelayStalled
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: belay on a has stalled
              description: /healthz says why. Check the root's disk, then restart belay.

  - name: only the node that is cut off
    interval: 1m
    input_series:
      - {series: 'belay_store_reachable{instance="a"}', values: 0x10}
      - {series: 'belay_store_reachable{instance="b"}', values: 1x10}
    alert_rule_test:
      - alertname: BelayCutOff
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations:
              summary: belay on a cannot use the cluster's store
              description: Mounts stay as they are. belay get nodes says why.

  - name: one leader in a cluster is enough
    interval: 1m
    input_series:
      - {series: 'belay_leader{cluster="x", instance="a"}', values: 0x10}
      - {series: 'belay_leader{cluster="y", instance="b"}', values: 0x10}
      - {series: 'belay_leader{cluster="y", instance="c"}', values: 1x10}
    alert_rule_test:
      - alertname: BelayNoLeader
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: x}
            exp_annotations:
              summary: No belay node is the controller
              description: Nothing is provisioned, attached or detached. Check etcd, and belay get nodes.

  - name: a volume that goes round in circles is stuck, and a slow one is not
    interval: 1m
    input_series:
      - {series: 'belay_oldest_step_age_seconds{instance="a", step="publish"}', values: 700 0 820 0}
      - {series: 'belay_oldest_step_age_seconds{instance="a", step="unpublish"}', values: 0 760 0 880}
      - {series: 'belay_oldest_step_age_seconds{instance="b", step="stage"}', values: 0+60x3}
    alert_rule_test:
      - alertname: BelayStepStuck
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: A volume on a has been stuck for over 10 minutes
              description: belay get workloads, claims, volumes or attachments, with -A, says what it waits for.

  - name: a wait for a busy mount, or a rare error, is no failing driver
    interval: 1m
    input_series:
      - {series: 'belay_step_errors_total{instance="a", driver="nfs", step="stage", code="failed"}', values: 0+1x30}
      - {series: 'belay_step_duration_seconds_count{instance="a", driver="nfs", step="stage"}', values: 0+1x30}
      - {series: 'belay_step_errors_total{instance="a", driver="dir", step="unpublish", code="busy"}', values: 0+30x30}
      - {series: 'belay_step_errors_total{instance="a", driver="dir", step="unpublish", code="failed"}', values: 0+1x30}
      - {series: 'belay_step_duration_seconds_count{instance="a", driver="dir", step="unpublish"}', values: 0+40x30}
    alert_rule_test:
      - alertname: BelayDriverFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, driver: nfs, step: stage}
            exp_annotations:
              summary: Most stage calls to nfs fail on a
              description: The driver's errors are in belay's log.

  - name: a driver may restart
    interval: 1m
    input_series:
      - {series: 'belay_driver_connected{instance="a", driver="ceph"}', values: 0x15}
      - {series: 'belay_driver_connected{instance="b", driver="ceph"}', values: 1x12 0x2}
    alert_rule_test:
      - alertname: BelayDriverGone
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, driver: ceph}
            exp_annotations:
              summary: Driver ceph no longer answers on a
              description: See belay get drivers. If it was removed for good, restart belay.

  - name: a refusal that has ended is no trouble
    interval: 1m
    input_series:
      - {series: 'belay_deletions_refused_total{instance="a"}', values: 0+30x20}
      - {series: 'belay_deletions_refused_total{instance="b"}', values: 0 5x19}
    alert_rule_test:
      - alertname: BelayDeletionRefused
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: A mount keeps belay on a from deleting a directory
              description: belay get volumes or workloads names the mount. Unmount it, and belay goes on.

  - name: until the files are taken out
    interval: 1m
    input_series:
      - {series: 'belay_quarantine_entries{instance="a"}', values: 0 1}
      - {series: 'belay_quarantine_entries{instance="b"}', values: 1 0}
    alert_rule_test:
      - alertname: BelayFilesInQuarantine
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: belay on a found files where a mount should have been
              description: They are in the root's quarantine, each with an ORIGIN.txt. Move them out, or delete them.

  - name: for an hour after the start
    interval: 1m
    input_series:
      - {series: 'belay_recovery_journal_lost{instance="a"}', values: 1x70}
      - {series: 'process_start_time_seconds{instance="a"}', values: 4000x70}
      - {series: 'belay_recovery_journal_lost{instance="b"}', values: 1x70}
      - {series: 'process_start_time_seconds{instance="b"}', values: 0x70}
    alert_rule_test:
      - alertname: BelayJournalLost
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: belay on a had to rebuild its journal
              description: Check the root's disk, and belay get workloads -A for any that are unknown.

  - name: out of bytes or of inodes
    interval: 1m
    input_series:
      - {series: 'belay_volume_used_bytes{namespace="n", claim="a"}', values: 95x10}
      - {series: 'belay_volume_available_bytes{namespace="n", claim="a"}', values: 5x10}
      - {series: 'belay_volume_used_bytes{namespace="n", claim="b"}', values: 10x10}
      - {series: 'belay_volume_available_bytes{namespace="n", claim="b"}', values: 90x10}
      - {series: 'belay_volume_used_inodes{namespace="n", claim="b"}', values: 99x10}
      - {series: 'belay_volume_available_inodes{namespace="n", claim="b"}', values: 1x10}
      - {series: 'belay_volume_used_bytes{namespace="n", claim="dir"}', values: 1000x10}
    alert_rule_test:
      - alertname: BelayVolumeNearlyFull
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", claim: a, resource: bytes}
            exp_annotations:
              summary: Claim n/a has used 95% of its bytes
              description: Delete files in it, or grow it with belay volume resize.
          - exp_labels: {severity: warning, namespace: "n", claim: b, resource: inodes}
            exp_annotations:
              summary: Claim n/b has used 99% of its inodes
              description: Delete files in it, or grow it with belay volume resize.

  - name: filling steadily, and not merely full or new
    interval: 1m
    input_series:
      - {series: 'belay_volume_used_bytes{namespace="n", claim="a"}', values: 42000+60x60}
      - {series: 'belay_volume_available_bytes{namespace="n", claim="a"}', values: 10800-60x60}
      - {series: 'belay_volume_used_bytes{namespace="n", claim="still"}', values: 42000x60}
      - {series: 'belay_volume_available_bytes{namespace="n", claim="still"}', values: 100x60}
      - {series: 'belay_volume_used_bytes{namespace="n", claim="new"}', values: 0+60x60}
      - {series: 'belay_volume_available_bytes{namespace="n", claim="new"}', values: 10800-60x60}
    alert_rule_test:
      - alertname: BelayVolumeFillingUp
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", claim: a}
            exp_annotations:
              summary: Claim n/a will be full in 2h 0m 0s
              description: Find what writes to it, or grow it with belay volume resize.

  - name: growth and health
    interval: 1m
    input_series:
      - {series: 'belay_volume_growth_failed{namespace="n", claim="a"}', values: 1x10}
      - {series: 'belay_volume_growth_failed{namespace="n", claim="b"}', values: 0x8 1 1}
      - {series: 'belay_volume_growth_limited{namespace="n", claim="a"}', values: 0x10}
      - {series: 'belay_volume_growth_limited{namespace="n", claim="b"}', values: 1x10}
      - {series: 'belay_volume_healthy{namespace="n", claim="a"}', values: 1x10}
      - {series: 'belay_volume_healthy{namespace="n", claim="b"}', values: 0x10}
    alert_rule_test:
      - alertname: BelayVolumeCannotGrow
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", claim: a}
            exp_annotations:
              summary: Claim n/a could not grow
              description: belay describe claim says why.
      - alertname: BelayVolumeAtGrowLimit
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", claim: b}
            exp_annotations:
              summary: Claim n/b is filling up, and has reached its limit
              description: Delete files in it, or raise belay/grow-limit.
      - alertname: BelayVolumeUnhealthy
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", claim: b}
            exp_annotations:
              summary: The driver of claim n/b reports a trouble
              description: belay describe claim has the driver's words.

  - name: neither reserves nor trash are an emergency
    interval: 1m
    input_series:
      - {series: 'belay_pool_taken_bytes{instance="a", pool="/thin"}', values: 95x10}
      - {series: 'belay_pool_free_bytes{instance="a", pool="/thin"}', values: 5x10}
      - {series: 'belay_pool_trash_bytes{instance="a", pool="/thin"}', values: 0x10}
      - {series: 'belay_pool_unreserved_volumes{instance="a", pool="/thin"}', values: 1x10}
      - {series: 'belay_pool_taken_bytes{instance="a", pool="/reserved"}', values: 95x10}
      - {series: 'belay_pool_free_bytes{instance="a", pool="/reserved"}', values: 5x10}
      - {series: 'belay_pool_trash_bytes{instance="a", pool="/reserved"}', values: 0x10}
      - {series: 'belay_pool_unreserved_volumes{instance="a", pool="/reserved"}', values: 0x10}
      - {series: 'belay_pool_taken_bytes{instance="a", pool="/trash"}', values: 95x10}
      - {series: 'belay_pool_free_bytes{instance="a", pool="/trash"}', values: 5x10}
      - {series: 'belay_pool_trash_bytes{instance="a", pool="/trash"}', values: 50x10}
      - {series: 'belay_pool_unreserved_volumes{instance="a", pool="/trash"}', values: 1x10}
      - {series: 'belay_pool_up{instance="a", pool="/thin"}', values: 1x10}
      - {series: 'belay_pool_up{instance="a", pool="/gone"}', values: 0x10}
    alert_rule_test:
      - alertname: BelayPoolNearlyFull
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, pool: /thin, resource: bytes}
            exp_annotations:
              summary: Pool /thin on a has used 95% of its bytes
              description: Its dir volumes and thin volumes fail once it is full. See belay df.
      - alertname: BelayPoolDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, pool: /gone}
            exp_annotations:
              summary: Pool /gone on a is missing or does not answer
              description: belay df says why.

  - name: a pool that fills
    interval: 1m
    input_series:
      - {series: 'belay_pool_taken_bytes{instance="a", pool="/thin"}', values: 42000+60x60}
      - {series: 'belay_pool_free_bytes{instance="a", pool="/thin"}', values: 10800-60x60}
      - {series: 'belay_pool_trash_bytes{instance="a", pool="/thin"}', values: 0x60}
      - {series: 'belay_pool_unreserved_volumes{instance="a", pool="/thin"}', values: 1x60}
      - {series: 'belay_pool_taken_bytes{instance="a", pool="/reserved"}', values: 42000+60x60}
      - {series: 'belay_pool_free_bytes{instance="a", pool="/reserved"}', values: 10800-60x60}
      - {series: 'belay_pool_trash_bytes{instance="a", pool="/reserved"}', values: 0x60}
      - {series: 'belay_pool_unreserved_volumes{instance="a", pool="/reserved"}', values: 0x60}
    alert_rule_test:
      - alertname: BelayPoolFillingUp
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, pool: /thin}
            exp_annotations:
              summary: Pool /thin on a will be full in 2h 0m 0s
              description: Its dir volumes and thin volumes fail once it is full. See belay df.
