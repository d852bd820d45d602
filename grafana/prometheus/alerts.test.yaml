# promtool test rules alerts.test.yaml
#
# Samples are a minute apart. Each alert is silent at one minute, and fires at the next.
rule_files:
  - alerts.yaml

tests:
  - name: A node is down, but not one that restarts, nor another program
    interval: 1m
    input_series:
      - series: up{job="ottla", instance="a"}
        values: 1 0x9
      - series: up{job="ottla", instance="b"}
        values: 1 0 1x8
      - series: up{job="other", instance="c"}
        values: 0x10
    alert_rule_test:
      - alertname: OttlaNodeDown
        eval_time: 1m
      - alertname: OttlaNodeDown
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: ottla, instance: a}
            exp_annotations:
              summary: "a does not answer scrapes."
              runbook_url: "docs/troubleshooting.md#ottlanodedown"

  - name: A node stays unready, but not one that catches up after a restart
    interval: 1m
    input_series:
      - series: ottla_ready{job="ottla", instance="a"}
        values: 1 0x9
      - series: ottla_ready{job="ottla", instance="b"}
        values: 1 0 0 1x7
    alert_rule_test:
      - alertname: OttlaNodeNotReady
        eval_time: 5m
      - alertname: OttlaNodeNotReady
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: ottla, instance: a}
            exp_annotations:
              summary: "a is not ready. Its /readyz says why."
              runbook_url: "docs/troubleshooting.md#ottlanodenotready"

  - name: No controller is active, after a handover that raises nothing
    interval: 1m
    input_series:
      - series: ottla_quorum_active{job="ottla", instance="a"}
        values: 1 0x9
      - series: ottla_quorum_active{job="ottla", instance="b"}
        values: 0 1 1 1 0x6
    alert_rule_test:
      - alertname: OttlaNoActiveController
        eval_time: 4m
      - alertname: OttlaNoActiveController
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: ottla}
            exp_annotations:
              summary: "ottla has no active controller, so no leader or topic can change."
              runbook_url: "docs/troubleshooting.md#ottlanoactivecontroller"

  - name: One of three voters stops answering
    interval: 1m
    input_series:
      - series: ottla_quorum_voters{job="ottla", instance="a"}
        values: 3x10
      - series: ottla_quorum_voters{job="ottla", instance="b"}
        values: 3x10
      - series: ottla_quorum_answering_voters{job="ottla", instance="a"}
        values: 3 2x9
    alert_rule_test:
      - alertname: OttlaVoterMissing
        eval_time: 5m
      - alertname: OttlaVoterMissing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: ottla, instance: a}
            exp_annotations:
              summary: "Voters of ottla that do not answer the controller: 1."
              runbook_url: "docs/troubleshooting.md#ottlavotermissing"

  - name: A fenced broker counts once, though every node reports it
    interval: 1m
    input_series:
      - series: ottla_brokers{job="ottla", instance="a", state="active"}
        values: 3 2x9
      - series: ottla_brokers{job="ottla", instance="a", state="fenced"}
        values: 0 1x9
      - series: ottla_brokers{job="ottla", instance="b", state="fenced"}
        values: 0 1x9
    alert_rule_test:
      - alertname: OttlaBrokerFenced
        eval_time: 5m
      - alertname: OttlaBrokerFenced
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: ottla}
            exp_annotations:
              summary: "Fenced brokers in ottla: 1. Start them, or remove those that are gone."
              runbook_url: "docs/troubleshooting.md#ottlabrokerfenced"

  - name: Leaderless partitions count once, though every node reports them
    interval: 1m
    input_series:
      - series: ottla_leaderless_partitions{job="ottla", instance="a"}
        values: 0 4x9
      - series: ottla_leaderless_partitions{job="ottla", instance="b"}
        values: 0 4x9
    alert_rule_test:
      - alertname: OttlaLeaderlessPartitions
        eval_time: 1m
      - alertname: OttlaLeaderlessPartitions
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: ottla}
            exp_annotations:
              summary: "Partitions of ottla that cannot be read or written: 4."
              runbook_url: "docs/troubleshooting.md#ottlaleaderlesspartitions"

  - name: A log that fails is reported at once
    interval: 1m
    input_series:
      - series: ottla_offline_partitions{job="ottla", instance="a"}
        values: 0 0 1
      - series: ottla_offline_partitions{job="ottla", instance="b"}
        values: 0 0 0
    alert_rule_test:
      - alertname: OttlaOfflinePartitions
        eval_time: 1m
      - alertname: OttlaOfflinePartitions
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: ottla, instance: a}
            exp_annotations:
              summary: "Logs out of service on a: 1. Its log has the cause."
              runbook_url: "docs/troubleshooting.md#ottlaofflinepartitions"

  - name: Damage that another replica mends is no alarm
    interval: 1m
    input_series:
      - series: ottla_damaged_partitions{job="ottla", instance="a"}
        values: 0 1x9
      - series: ottla_damaged_partitions{job="ottla", instance="b"}
        values: 0 1 0x8
    alert_rule_test:
      - alertname: OttlaDamagedPartitions
        eval_time: 5m
      - alertname: OttlaDamagedPartitions
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: ottla, instance: a}
            exp_annotations:
              summary: "Damaged logs on a: 1. Its log names the files."
              runbook_url: "docs/troubleshooting.md#ottladamagedpartitions"

  - name: A full disk is reported at once
    interval: 1m
    input_series:
      - series: ottla_disk_full{job="ottla", instance="a"}
        values: 0 0 1
    alert_rule_test:
      - alertname: OttlaDiskFull
        eval_time: 1m
      - alertname: OttlaDiskFull
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: ottla, instance: a}
            exp_annotations:
              summary: "a refuses records until its disk has space again."
              runbook_url: "docs/troubleshooting.md#ottladiskfull"

  - name: Partitions below their minimum add up over their leaders
    interval: 1m
    input_series:
      - series: ottla_under_min_isr_partitions{job="ottla", instance="a"}
        values: 0 2x9
      - series: ottla_under_min_isr_partitions{job="ottla", instance="b"}
        values: 0 3x9
    alert_rule_test:
      - alertname: OttlaUnderMinIsr
        eval_time: 1m
      - alertname: OttlaUnderMinIsr
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: ottla}
            exp_annotations:
              summary: "Partitions of ottla that refuse acks=all: 5."
              runbook_url: "docs/troubleshooting.md#ottlaunderminisr"

  - name: Replicas stay out of sync while their leaders change
    interval: 1m
    input_series:
      - series: ottla_under_replicated_partitions{job="ottla", instance="a"}
        values: 0 6x4 0x9
      - series: ottla_under_replicated_partitions{job="ottla", instance="b"}
        values: 0 0x4 6x9
    alert_rule_test:
      - alertname: OttlaUnderReplicated
        eval_time: 10m
      - alertname: OttlaUnderReplicated
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: ottla}
            exp_annotations:
              summary: "Partitions of ottla with a replica out of sync: 6."
              runbook_url: "docs/troubleshooting.md#ottlaunderreplicated"

  - name: One disk falls below a tenth
    interval: 1m
    input_series:
      - series: ottla_disk_size_bytes{job="ottla", instance="a"}
        values: 100x10
      - series: ottla_disk_size_bytes{job="ottla", instance="b"}
        values: 100x10
      - series: ottla_disk_available_bytes{job="ottla", instance="a"}
        values: 50 5x9
      - series: ottla_disk_available_bytes{job="ottla", instance="b"}
        values: 11x10
    alert_rule_test:
      - alertname: OttlaDiskAlmostFull
        eval_time: 5m
      - alertname: OttlaDiskAlmostFull
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: ottla, instance: a}
            exp_annotations:
              summary: "a has 5% of its disk left."
              runbook_url: "docs/troubleshooting.md#ottladiskalmostfull"

  - name: A node nears its limit on open files, and so does another program
    interval: 1m
    input_series:
      - series: ottla_build_info{job="ottla", instance="a", version="1"}
        values: 1x10
      - series: process_max_fds{job="ottla", instance="a"}
        values: 100x10
      - series: process_open_fds{job="ottla", instance="a"}
        values: 80 90x9
      - series: process_max_fds{job="other", instance="c"}
        values: 100x10
      - series: process_open_fds{job="other", instance="c"}
        values: 99x10
    alert_rule_test:
      - alertname: OttlaFileHandlesAlmostUsed
        eval_time: 5m
      - alertname: OttlaFileHandlesAlmostUsed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, job: ottla, instance: a}
            exp_annotations:
              summary: "a uses 90% of its limit on open files."
              runbook_url: "docs/troubleshooting.md#ottlafilehandlesalmostused"

  - name: A tenth of the syncs on one node are slow
    interval: 1m
    input_series:
      - series: ottla_sync_duration_seconds_bucket{job="ottla", instance="a", le="1"}
        values: 0+90x20
      - series: ottla_sync_duration_seconds_bucket{job="ottla", instance="a", le="5"}
        values: 0+100x20
      - series: ottla_sync_duration_seconds_bucket{job="ottla", instance="a", le="+Inf"}
        values: 0+100x20
      - series: ottla_sync_duration_seconds_bucket{job="ottla", instance="b", le="1"}
        values: 0+100x20
      - series: ottla_sync_duration_seconds_bucket{job="ottla", instance="b", le="5"}
        values: 0+100x20
      - series: ottla_sync_duration_seconds_bucket{job="ottla", instance="b", le="+Inf"}
        values: 0+100x20
    alert_rule_test:
      - alertname: OttlaSlowSyncs
        eval_time: 10m
      - alertname: OttlaSlowSyncs
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: ottla, instance: a}
            exp_annotations:
              summary: "More than 1% of syncs on a take over a second."
              runbook_url: "docs/troubleshooting.md#ottlaslowsyncs"

  - name: One partition lags while the coordinator moves
    interval: 1m
    input_series:
      - series: ottla_consumer_lag_seconds{job="ottla", instance="a", group="billing", topic="orders", partition="0"}
        values: 0 600x4 stale
      - series: ottla_consumer_lag_seconds{job="ottla", instance="b", group="billing", topic="orders", partition="0"}
        values: _x6 600x9
      - series: ottla_consumer_lag_seconds{job="ottla", instance="b", group="billing", topic="orders", partition="1"}
        values: _x6 0x9
    alert_rule_test:
      - alertname: OttlaConsumerLagging
        eval_time: 10m
      - alertname: OttlaConsumerLagging
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: ottla, group: billing, topic: orders}
            exp_annotations:
              summary: "Group billing is 10m 0s behind on orders."
              runbook_url: "docs/troubleshooting.md#ottlaconsumerlagging"

  - name: A transaction outlives the longest timeout
    interval: 1m
    input_series:
      - series: ottla_oldest_transaction_age_seconds{job="ottla", instance="a"}
        values: 0+60x30
      - series: ottla_oldest_transaction_age_seconds{job="ottla", instance="b"}
        values: 30x30
    alert_rule_test:
      - alertname: OttlaTransactionStuck
        eval_time: 20m
      - alertname: OttlaTransactionStuck
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, job: ottla, instance: a}
            exp_annotations:
              summary: "A transaction on a has held back read_committed consumers for 21m 0s."
              runbook_url: "docs/troubleshooting.md#ottlatransactionstuck"

  - name: A record waits while the coordinator moves, but a short backlog raises nothing
    interval: 1m
    input_series:
      - series: ottla_share_group_oldest_record_age_seconds{job="ottla", instance="a", group="workers", topic="jobs", partition="0"}
        values: 0 600x4 stale
      - series: ottla_share_group_oldest_record_age_seconds{job="ottla", instance="b", group="workers", topic="jobs", partition="0"}
        values: _x6 600x9
      - series: ottla_share_group_oldest_record_age_seconds{job="ottla", instance="a", group="quick", topic="jobs", partition="0"}
        values: 0 600x5 0x9
    alert_rule_test:
      - alertname: OttlaQueueRecordWaiting
        eval_time: 10m
      - alertname: OttlaQueueRecordWaiting
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: ottla, group: workers, topic: jobs}
            exp_annotations:
              summary: "A record of jobs has waited 10m 0s for share group workers."
              runbook_url: "docs/runbook.md#ottlaqueuerecordwaiting"

  - name: One partition's dead letters wait, but not those that are on their way
    interval: 1m
    input_series:
      - series: ottla_share_group_waiting_dead_letters{job="ottla", instance="a", group="workers", topic="jobs", partition="0"}
        values: 0 3x9
      - series: ottla_share_group_dead_letters_total{job="ottla", instance="a", group="workers", topic="jobs", partition="0"}
        values: 7x10
      - series: ottla_share_group_waiting_dead_letters{job="ottla", instance="a", group="workers", topic="jobs", partition="1"}
        values: 0 2x9
      - series: ottla_share_group_dead_letters_total{job="ottla", instance="a", group="workers", topic="jobs", partition="1"}
        values: 0+50x10
      - series: ottla_share_group_waiting_dead_letters{job="ottla", instance="a", group="busy", topic="jobs", partition="0"}
        values: 0 2x9
      - series: ottla_share_group_dead_letters_total{job="ottla", instance="a", group="busy", topic="jobs", partition="0"}
        values: 0+50x10
    alert_rule_test:
      - alertname: OttlaDeadLettersBlocked
        eval_time: 5m
      - alertname: OttlaDeadLettersBlocked
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: ottla, group: workers, topic: jobs}
            exp_annotations:
              summary: "Dead letters that share group workers cannot write for jobs: 3."
              runbook_url: "docs/runbook.md#ottladeadlettersblocked"

  - name: A dead letter is written, but a count that moves with the coordinator raises nothing
    interval: 1m
    input_series:
      - series: ottla_share_group_dead_letters_total{job="ottla", instance="a", group="workers", topic="jobs", partition="0"}
        values: 7x3 stale
      - series: ottla_share_group_dead_letters_total{job="ottla", instance="b", group="workers", topic="jobs", partition="0"}
        values: _x4 7x3 8x70
    alert_rule_test:
      - alertname: OttlaDeadLettersWritten
        eval_time: 7m
      - alertname: OttlaDeadLettersWritten
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, job: ottla, group: workers, topic: jobs}
            exp_annotations:
              summary: "Share group workers has given up on records of jobs in the last hour."
              runbook_url: "docs/runbook.md#ottladeadletterswritten"
      - alertname: OttlaDeadLettersWritten
        eval_time: 70m

  - name: A record is dropped at its delivery limit
    interval: 1m
    input_series:
      - series: ottla_share_group_dropped_records_total{job="ottla", instance="a", group="workers", topic="jobs", partition="0"}
        values: 0x3 1x70
    alert_rule_test:
      - alertname: OttlaQueueRecordsDropped
        eval_time: 3m
      - alertname: OttlaQueueRecordsDropped
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: warning, job: ottla, group: workers, topic: jobs}
            exp_annotations:
              summary: "Share group workers has dropped records of jobs in the last hour."
              runbook_url: "docs/runbook.md#ottlaqueuerecordsdropped"
      - alertname: OttlaQueueRecordsDropped
        eval_time: 66m

  - name: Many records come back, but not a small share of a busy topic, nor a trickle
    interval: 1m
    input_series:
      - series: ottla_share_group_redeliveries_total{job="ottla", instance="a", group="workers", topic="jobs", partition="0"}
        values: 0+120x30
      - series: ottla_topic_received_records_total{job="ottla", instance="b", topic="jobs"}
        values: 0+600x30
      - series: ottla_share_group_redeliveries_total{job="ottla", instance="a", group="workers", topic="backlog", partition="0"}
        values: 0+120x30
      - series: ottla_share_group_redeliveries_total{job="ottla", instance="a", group="workers", topic="busy", partition="0"}
        values: 0+120x30
      - series: ottla_topic_received_records_total{job="ottla", instance="b", topic="busy"}
        values: 0+6000x30
      - series: ottla_share_group_redeliveries_total{job="ottla", instance="a", group="workers", topic="quiet", partition="0"}
        values: 0+1x30
    alert_rule_test:
      - alertname: OttlaQueueRedeliveriesHigh
        eval_time: 15m
      - alertname: OttlaQueueRedeliveriesHigh
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: ottla, group: workers, topic: jobs}
            exp_annotations:
              summary: "Redeliveries a second of jobs to share group workers: 2."
              runbook_url: "docs/runbook.md#ottlaqueueredeliverieshigh"
          - exp_labels: {severity: warning, job: ottla, group: workers, topic: backlog}
            exp_annotations:
              summary: "Redeliveries a second of backlog to share group workers: 2."
              runbook_url: "docs/runbook.md#ottlaqueueredeliverieshigh"

  - name: One of a node's log directories goes offline
    interval: 1m
    input_series:
      - series: ottla_log_dir_online{job="ottla", instance="a", dir="/mnt/a"}
        values: 1x5
      - series: ottla_log_dir_online{job="ottla", instance="a", dir="/mnt/b"}
        values: 1 1 0x3
    alert_rule_test:
      - alertname: OttlaLogDirOffline
        eval_time: 1m
      - alertname: OttlaLogDirOffline
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: ottla, instance: a, dir: /mnt/b}
            exp_annotations:
              summary: "The log directory /mnt/b of a is offline, with its replicas."
              runbook_url: "docs/troubleshooting.md#ottlalogdiroffline"

  - name: The store keeps failing for one broker, and only briefly for another
    interval: 1m
    input_series:
      - series: ottla_remote_store_up{job="ottla", instance="a"}
        values: 1 0x9
      - series: ottla_remote_store_up{job="ottla", instance="b"}
        values: 1 0 0 1x7
    alert_rule_test:
      - alertname: OttlaRemoteStoreFailing
        eval_time: 5m
      - alertname: OttlaRemoteStoreFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: ottla, instance: a}
            exp_annotations:
              summary: "a cannot use the store for tiered records. Its log has the cause."
              runbook_url: "docs/runbook.md#ottlaremotestorefailing"

  - name: Uploads stay behind, but not those that a transaction holds back for 15 minutes
    interval: 1m
    input_series:
      - series: ottla_remote_copy_lag_seconds{job="ottla", instance="a", topic="orders", partition="0"}
        values: 0+60x30
      - series: ottla_remote_copy_lag_seconds{job="ottla", instance="b", topic="orders", partition="1"}
        values: 0x30
      - series: ottla_remote_copy_lag_seconds{job="ottla", instance="a", topic="payments", partition="0"}
        values: 0+60x15 0x15
    alert_rule_test:
      - alertname: OttlaRemoteCopyBehind
        eval_time: 15m
      - alertname: OttlaRemoteCopyBehind
        eval_time: 20m
      - alertname: OttlaRemoteCopyBehind
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, job: ottla, topic: orders}
            exp_annotations:
              summary: "A segment of orders has waited 21m 0s for its upload."
              runbook_url: "docs/runbook.md#ottlaremotecopybehind"

  - name: A read meets a damaged object, and no later one does
    interval: 1m
    input_series:
      - series: ottla_remote_damaged_reads_total{job="ottla", instance="a"}
        values: 0x3 1x30
    alert_rule_test:
      - alertname: OttlaRemoteObjectsDamaged
        eval_time: 3m
      - alertname: OttlaRemoteObjectsDamaged
        eval_time: 4m
        exp_alerts:
          - exp_labels: {severity: critical, job: ottla, instance: a}
            exp_annotations:
              summary: "a has met a missing or damaged object in the store. Its log names the object."
              runbook_url: "docs/runbook.md#ottlaremoteobjectsdamaged"
      - alertname: OttlaRemoteObjectsDamaged
        eval_time: 20m
