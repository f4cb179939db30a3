# promtool test rules alerts.test.yml
# Each alert is seen to stay quiet, and then to fire. A value lasts a minute.
rule_files: [alerts.yml]
tests:
  - name: Only after two minutes
    interval: 1m
    input_series:
      - { series: 'up{job="rowyard", instance="a"}', values: 1 0x5 }
    alert_rule_test:
      - { alertname: RowyardDown, eval_time: 2m }
      - alertname: RowyardDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical, job: rowyard, instance: a }
            exp_annotations:
              summary: "rowyard at a does not answer"
              description: "`rowyard status` says why the last run stopped."

  - name: Only once the last target has gone
    interval: 1m
    input_series:
      - { series: 'up{job="rowyard", instance="a"}', values: 1x4 stale }
    alert_rule_test:
      - { alertname: RowyardAbsent, eval_time: 4m }
      - alertname: RowyardAbsent
        eval_time: 12m
        exp_alerts:
          - exp_labels: { severity: critical, job: rowyard }
            exp_annotations:
              summary: "Prometheus knows of no rowyard to scrape"
              description: "No other alert can fire. Look for deleted pods, or a job of another name."

  - name: Not for one restart
    interval: 1m
    input_series:
      - { series: 'rowyard_start_time_seconds{instance="a", pipeline="shop"}', values: 1 2 2 2 3 4 }
    alert_rule_test:
      - { alertname: RowyardRestarting, eval_time: 3m }
      - alertname: RowyardRestarting
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, pipeline: shop }
            exp_annotations:
              summary: "Pipeline shop keeps starting again"
              description: "`rowyard status` says why the last run stopped."

  - name: Not for a standby, or a takeover
    interval: 1m
    input_series:
      - { series: 'rowyard_running{instance="a", pipeline="shop"}', values: 1 0x10 }
      - { series: 'rowyard_running{instance="b", pipeline="shop"}', values: 0 0 1 1 1 0x6 }
    alert_rule_test:
      - { alertname: RowyardNotRunning, eval_time: 4m }
      - alertname: RowyardNotRunning
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: critical, pipeline: shop }
            exp_annotations:
              summary: "No instance is running pipeline shop"
              description: "Every instance is starting or standing by. Look for a frozen process that holds the state."

  - name: Not for a moment of it
    interval: 1m
    input_series:
      - { series: 'rowyard_sink_blocking{instance="a", pipeline="shop", sink="bus"}', values: 1 0 1x5 }
    alert_rule_test:
      - { alertname: RowyardSinkBlocking, eval_time: 3m }
      - alertname: RowyardSinkBlocking
        eval_time: 5m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, pipeline: shop, sink: bus }
            exp_annotations:
              summary: "Sink bus is holding back pipeline shop"
              description: "The live page and `rowyard status` show the sink's error."

  - name: Not for a standby, which connects to nothing
    interval: 1m
    input_series:
      - { series: 'rowyard_running{instance="a", pipeline="shop"}', values: 1x9 }
      - { series: 'rowyard_running{instance="b", pipeline="shop"}', values: 0x9 }
      - { series: 'rowyard_source_connected{instance="a", pipeline="shop", source="db"}', values: 1x4 0x4 }
      - { series: 'rowyard_source_connected{instance="b", pipeline="shop", source="db"}', values: 0x9 }
    alert_rule_test:
      - { alertname: RowyardSourceDisconnected, eval_time: 4m }
      - alertname: RowyardSourceDisconnected
        eval_time: 8m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, pipeline: shop, source: db }
            exp_annotations:
              summary: "Pipeline shop cannot reach source db"
              description: "It keeps trying. Restore the connection before the source's log expires."

  - name: Not while another alert names the cause
    interval: 1m
    input_series:
      - { series: 'rowyard_stalled{instance="a", pipeline="shop"}', values: 1x20 }
      - { series: 'rowyard_sink_blocking{instance="a", pipeline="shop", sink="bus"}', values: 1x9 0x10 }
      - { series: 'rowyard_source_connected{instance="a", pipeline="shop", source="db"}', values: 1x20 }
    alert_rule_test:
      - { alertname: RowyardStalled, eval_time: 9m }
      - alertname: RowyardStalled
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, pipeline: shop }
            exp_annotations:
              summary: "Pipeline shop is stalled, though no sink blocks and its sources are connected"
              description: "`/healthz` gives the reason, such as a state that cannot be reached."

  - name: Only after ten minutes
    interval: 1m
    input_series:
      - { series: 'rowyard_lag_seconds{instance="a", pipeline="shop", source="db"}', values: 600x15 }
    alert_rule_test:
      - { alertname: RowyardLagging, eval_time: 9m }
      - alertname: RowyardLagging
        eval_time: 11m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, pipeline: shop, source: db }
            exp_annotations:
              summary: "Pipeline shop is 10m 0s behind db"

  - name: Not while the source is quiet
    interval: 1m
    input_series:
      - { series: 'rowyard_checkpoint_age_seconds{instance="a", pipeline="shop"}', values: 0+60x30 }
      - { series: 'rowyard_source_changes_total{instance="a", pipeline="shop", source="db"}', values: 5x15 6+1x15 }
    alert_rule_test:
      - { alertname: RowyardCheckpointStuck, eval_time: 15m }
      - alertname: RowyardCheckpointStuck
        eval_time: 25m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, pipeline: shop }
            exp_annotations:
              summary: "Pipeline shop reads changes and stores no progress"

  - name: Only above 10 GiB
    interval: 1m
    input_series:
      - { series: 'rowyard_source_retained_bytes{instance="a", pipeline="shop", source="db"}', values: 10737418240x11 21474836480x12 }
    alert_rule_test:
      - { alertname: RowyardRetainedLog, eval_time: 11m }
      - alertname: RowyardRetainedLog
        eval_time: 23m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, pipeline: shop, source: db }
            exp_annotations:
              summary: "The slot of source db keeps 20GiB of WAL"
              description: "The database's disk fills until the pipeline catches up."

  - name: Only after five minutes
    interval: 1m
    input_series:
      - { series: 'rowyard_source_set_aside_tables{instance="a", pipeline="shop", source="db"}', values: 2x9 }
    alert_rule_test:
      - { alertname: RowyardTablesSetAside, eval_time: 4m }
      - alertname: RowyardTablesSetAside
        eval_time: 6m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, pipeline: shop, source: db }
            exp_annotations:
              summary: "2 tables of source db are not being delivered"
              description: "`rowyard status` gives each cause and its remedy. The tables catch up once it is fixed."

  - name: For new ones, and not for old ones
    interval: 1m
    input_series:
      - { series: 'rowyard_dead_letters_total{instance="a", pipeline="shop"}', values: 7x5 8x5 }
    alert_rule_test:
      - { alertname: RowyardDeadLetters, eval_time: 5m }
      - alertname: RowyardDeadLetters
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, pipeline: shop }
            exp_annotations:
              summary: "Pipeline shop has set events aside"
              description: "Each dead letter holds the event and its error."

  - name: For new ones, and not for old ones
    interval: 1m
    input_series:
      - { series: 'rowyard_unmatched_total{instance="a", pipeline="shop", source="db"}', values: 7x5 8x5 }
    alert_rule_test:
      - { alertname: RowyardUnmatched, eval_time: 5m }
      - alertname: RowyardUnmatched
        eval_time: 7m
        exp_alerts:
          - exp_labels: { severity: info, instance: a, pipeline: shop, source: db }
            exp_annotations:
              summary: "Source db has changes that no route takes"
              description: "The live page lists their tables under Delivered nowhere."

  - name: Not during a migration
    interval: 1m
    input_series:
      - { series: 'rowyard_sink_lagging_shards{instance="a", pipeline="shop", sink="bus"}', values: 3x400 }
    alert_rule_test:
      - { alertname: RowyardShardsDiffer, eval_time: 5h }
      - alertname: RowyardShardsDiffer
        eval_time: 6h5m
        exp_alerts:
          - exp_labels: { severity: info, instance: a, pipeline: shop, sink: bus }
            exp_annotations:
              summary: "3 shards merged into sink bus differ from their target"
              description: "A migration may have stopped half-way. The live page lists them."

  - name: Not while the edit is being fixed
    interval: 1m
    input_series:
      - { series: 'rowyard_reload_refused{instance="a", pipeline="shop"}', values: 1x20 }
    alert_rule_test:
      - { alertname: RowyardReloadRefused, eval_time: 10m }
      - alertname: RowyardReloadRefused
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, pipeline: shop }
            exp_annotations:
              summary: "Pipeline shop has refused its edited config, and runs the old one"
              description: "`rowyard status` gives the cause. A restart would meet the same edit."

  - name: Not while a repair is under way, nor once a verify finds nothing
    interval: 1m
    input_series:
      - { series: 'rowyard_verify_differences{instance="a", pipeline="shop"}', values: 4x20 0x5 }
    alert_rule_test:
      - { alertname: RowyardVerifyDiffers, eval_time: 10m }
      - alertname: RowyardVerifyDiffers
        eval_time: 16m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, pipeline: shop }
            exp_annotations:
              summary: "The last verify of pipeline shop found 4 differences"
              description: "`rowyard status` names the targets. Run `rowyard verify --repair`, then `rowyard verify` again."
      - { alertname: RowyardVerifyDiffers, eval_time: 22m }

  - name: Not for a pause of an hour
    interval: 1m
    input_series:
      - { series: 'rowyard_snapshots_paused{instance="a", pipeline="shop"}', values: 1x125 }
    alert_rule_test:
      - { alertname: RowyardSnapshotsPaused, eval_time: 1h }
      - alertname: RowyardSnapshotsPaused
        eval_time: 2h1m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, pipeline: shop }
            exp_annotations:
              summary: "The snapshots of pipeline shop are still paused"
              description: "Backfills, repairs and retries wait for `rowyard snapshot --resume`."
