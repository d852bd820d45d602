groups:
  - name: ottla
    rules:
      # `up` does not say what a target is, so this rule alone depends on the name of the job.
      - alert: OttlaNodeDown
        expr: up{job=~"ottla.*"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."
          runbook_url: "docs/troubleshooting.md#ottlanodedown"

      # A node is unready for a while at each restart, until its replicas have caught up.
      - alert: OttlaNodeNotReady
        expr: ottla_ready == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is not ready. Its /readyz says why."
          runbook_url: "docs/troubleshooting.md#ottlanodenotready"

      - alert: OttlaNoActiveController
        expr: max by (job) (ottla_quorum_active) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.job }} has no active controller, so no leader or topic can change."
          runbook_url: "docs/troubleshooting.md#ottlanoactivecontroller"

      - alert: OttlaVoterMissing
        expr: ottla_quorum_voters - ottla_quorum_answering_voters > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Voters of {{ $labels.job }} that do not answer the controller: {{ $value }}."
          runbook_url: "docs/troubleshooting.md#ottlavotermissing"

      - alert: OttlaBrokerFenced
        expr: max by (job) (ottla_brokers{state="fenced"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Fenced brokers in {{ $labels.job }}: {{ $value }}. Start them, or remove those that are gone."
          runbook_url: "docs/troubleshooting.md#ottlabrokerfenced"

      - alert: OttlaLeaderlessPartitions
        expr: max by (job) (ottla_leaderless_partitions) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Partitions of {{ $labels.job }} that cannot be read or written: {{ $value }}."
          runbook_url: "docs/troubleshooting.md#ottlaleaderlesspartitions"

      - alert: OttlaOfflinePartitions
        expr: ottla_offline_partitions > 0
        labels:
          severity: critical
        annotations:
          summary: "Logs out of service on {{ $labels.instance }}: {{ $value }}. Its log has the cause."
          runbook_url: "docs/troubleshooting.md#ottlaofflinepartitions"

      - alert: OttlaLogDirOffline
        expr: ottla_log_dir_online == 0
        labels:
          severity: critical
        annotations:
          summary: "The log directory {{ $labels.dir }} of {{ $labels.instance }} is offline, with its replicas."
          runbook_url: "docs/troubleshooting.md#ottlalogdiroffline"

      - alert: OttlaDamagedPartitions
        expr: ottla_damaged_partitions > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Damaged logs on {{ $labels.instance }}: {{ $value }}. Its log names the files."
          runbook_url: "docs/troubleshooting.md#ottladamagedpartitions"

      - alert: OttlaDiskFull
        expr: ottla_disk_full > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} refuses records until its disk has space again."
          runbook_url: "docs/troubleshooting.md#ottladiskfull"

      - alert: OttlaUnderMinIsr
        expr: sum by (job) (ottla_under_min_isr_partitions) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Partitions of {{ $labels.job }} that refuse acks=all: {{ $value }}."
          runbook_url: "docs/troubleshooting.md#ottlaunderminisr"

      - alert: OttlaUnderReplicated
        expr: sum by (job) (ottla_under_replicated_partitions) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Partitions of {{ $labels.job }} with a replica out of sync: {{ $value }}."
          runbook_url: "docs/troubleshooting.md#ottlaunderreplicated"

      - alert: OttlaDiskAlmostFull
        expr: ottla_disk_available_bytes / ottla_disk_size_bytes < 0.1
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of its disk left."
          runbook_url: "docs/troubleshooting.md#ottladiskalmostfull"

      # Other programs export these two metrics too, so the join with ottla_build_info selects
      # ottla.
      - alert: OttlaFileHandlesAlmostUsed
        expr: process_open_fds / process_max_fds > 0.8 and on (job, instance) ottla_build_info
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its limit on open files."
          runbook_url: "docs/troubleshooting.md#ottlafilehandlesalmostused"

      - alert: OttlaSlowSyncs
        expr: histogram_quantile(0.99, rate(ottla_sync_duration_seconds_bucket[5m])) > 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "More than 1% of syncs on {{ $labels.instance }} take over a second."
          runbook_url: "docs/troubleshooting.md#ottlaslowsyncs"

      # Aggregate away `instance`, so that the alert continues when the group changes coordinator.
      - alert: OttlaConsumerLagging
        expr: max by (job, group, topic) (ottla_consumer_lag_seconds) > 300
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Group {{ $labels.group }} is {{ $value | humanizeDuration }} behind on {{ $labels.topic }}."
          runbook_url: "docs/troubleshooting.md#ottlaconsumerlagging"

      # 900 s is the default of transaction.max.timeout.ms.
      - alert: OttlaTransactionStuck
        expr: ottla_oldest_transaction_age_seconds > 900
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "A transaction on {{ $labels.instance }} has held back read_committed consumers for {{ $value | humanizeDuration }}."
          runbook_url: "docs/troubleshooting.md#ottlatransactionstuck"

      # The queue rules aggregate away `instance` too. This one has the limit of OttlaConsumerLagging.
      - alert: OttlaQueueRecordWaiting
        expr: max by (job, group, topic) (ottla_share_group_oldest_record_age_seconds) > 300
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "A record of {{ $labels.topic }} has waited {{ $value | humanizeDuration }} for share group {{ $labels.group }}."
          runbook_url: "docs/runbook.md#ottlaqueuerecordwaiting"

      # This is critical because the partition stops once its window is full. A busy group can have
      # a letter on its way at every scrape, so a partition counts only while it writes none.
      - alert: OttlaDeadLettersBlocked
        expr: |
          sum by (job, group, topic) (
            max by (job, group, topic, partition) (ottla_share_group_waiting_dead_letters) > 0
            unless on (job, group, topic, partition)
            increase(ottla_share_group_dead_letters_total[5m]) > 0
          )
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Dead letters that share group {{ $labels.group }} cannot write for {{ $labels.topic }}: {{ $value }}."
          runbook_url: "docs/runbook.md#ottladeadlettersblocked"

      # The long range makes one alert of occasional letters, instead of one alert for each.
      - alert: OttlaDeadLettersWritten
        expr: sum by (job, group, topic) (increase(ottla_share_group_dead_letters_total[1h])) > 0
        labels:
          severity: warning
        annotations:
          summary: "Share group {{ $labels.group }} has given up on records of {{ $labels.topic }} in the last hour."
          runbook_url: "docs/runbook.md#ottladeadletterswritten"

      - alert: OttlaQueueRecordsDropped
        expr: sum by (job, group, topic) (increase(ottla_share_group_dropped_records_total[1h])) > 0
        labels:
          severity: warning
        annotations:
          summary: "Share group {{ $labels.group }} has dropped records of {{ $labels.topic }} in the last hour."
          runbook_url: "docs/runbook.md#ottlaqueuerecordsdropped"

      # A busy queue always has some redeliveries, so they must also reach a tenth of the topic's new
      # records. With `unless`, the rule still works for a topic that has no series of new records.
      - alert: OttlaQueueRedeliveriesHigh
        expr: |
          sum by (job, group, topic) (rate(ottla_share_group_redeliveries_total[5m])) > 0.1
          unless
          sum by (job, group, topic) (rate(ottla_share_group_redeliveries_total[5m]))
            < on (job, topic) group_left ()
          0.1 * sum by (job, topic) (rate(ottla_topic_received_records_total[5m]))
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Redeliveries a second of {{ $labels.topic }} to share group {{ $labels.group }}: {{ $value | humanize }}."
          runbook_url: "docs/runbook.md#ottlaqueueredeliverieshigh"

      # This is critical because consumers of tiered records wait, and the disks fill.
      - alert: OttlaRemoteStoreFailing
        expr: ottla_remote_store_up == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot use the store for tiered records. Its log has the cause."
          runbook_url: "docs/runbook.md#ottlaremotestorefailing"

      # An open transaction holds uploads back, by default for at most 15 minutes. The limit and the
      # wait together are longer than that.
      - alert: OttlaRemoteCopyBehind
        expr: max by (job, topic) (ottla_remote_copy_lag_seconds) > 600
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "A segment of {{ $labels.topic }} has waited {{ $value | humanizeDuration }} for its upload."
          runbook_url: "docs/runbook.md#ottlaremotecopybehind"

      - alert: OttlaRemoteObjectsDamaged
        expr: increase(ottla_remote_damaged_reads_total[15m]) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has met a missing or damaged object in the store. Its log names the object."
          runbook_url: "docs/runbook.md#ottlaremoteobjectsdamaged"
