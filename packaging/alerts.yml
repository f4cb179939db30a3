# Prometheus alert rules for rowyard, scraped as the job "rowyard". Set the thresholds to your needs.
groups:
  - name: rowyard
    rules:
      - alert: RowyardDown
        expr: up{job="rowyard"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "rowyard at {{ $labels.instance }} does not answer"
          description: "`rowyard status` says why the last run stopped."

      - alert: RowyardAbsent
        expr: absent(up{job="rowyard"})
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Prometheus knows of no rowyard to scrape"
          description: "No other alert can fire. Look for deleted pods, or a job of another name."

      - alert: RowyardRestarting
        expr: changes(rowyard_start_time_seconds[15m]) >= 3
        labels: { severity: warning }
        annotations:
          summary: "Pipeline {{ $labels.pipeline }} keeps starting again"
          description: "`rowyard status` says why the last run stopped."

      - alert: RowyardNotRunning
        expr: max by (pipeline) (rowyard_running) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "No instance is running pipeline {{ $labels.pipeline }}"
          description: "Every instance is starting or standing by. Look for a frozen process that holds the state."

      - alert: RowyardSinkBlocking
        expr: rowyard_sink_blocking == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Sink {{ $labels.sink }} is holding back pipeline {{ $labels.pipeline }}"
          description: "The live page and `rowyard status` show the sink's error."

      - alert: RowyardSourceDisconnected
        expr: rowyard_source_connected == 0 and on (instance, pipeline) rowyard_running == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Pipeline {{ $labels.pipeline }} cannot reach source {{ $labels.source }}"
          description: "It keeps trying. Restore the connection before the source's log expires."

      - alert: RowyardStalled
        expr: >-
          rowyard_stalled == 1
          unless on (instance, pipeline) (rowyard_sink_blocking == 1 or rowyard_source_connected == 0)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Pipeline {{ $labels.pipeline }} is stalled, though no sink blocks and its sources are connected"
          description: "`/healthz` gives the reason, such as a state that cannot be reached."

      - alert: RowyardLagging
        expr: rowyard_lag_seconds > 300
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Pipeline {{ $labels.pipeline }} is {{ $value | humanizeDuration }} behind {{ $labels.source }}"

      - alert: RowyardCheckpointStuck
        expr: >-
          rowyard_checkpoint_age_seconds > 300
          and on (instance, pipeline) increase(rowyard_source_changes_total[4m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Pipeline {{ $labels.pipeline }} reads changes and stores no progress"

      - alert: RowyardRetainedLog
        expr: rowyard_source_retained_bytes > 10 * 2 ^ 30
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The slot of source {{ $labels.source }} keeps {{ $value | humanize1024 }}B of WAL"
          description: "The database's disk fills until the pipeline catches up."

      - alert: RowyardTablesSetAside
        expr: rowyard_source_set_aside_tables > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} tables of source {{ $labels.source }} are not being delivered"
          description: "`rowyard status` gives each cause and its remedy. The tables catch up once it is fixed."

      - alert: RowyardReloadRefused
        expr: rowyard_reload_refused == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Pipeline {{ $labels.pipeline }} has refused its edited config, and runs the old one"
          description: "`rowyard status` gives the cause. A restart would meet the same edit."

      - alert: RowyardVerifyDiffers
        expr: rowyard_verify_differences > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The last verify of pipeline {{ $labels.pipeline }} found {{ $value }} differences"
          description: "`rowyard status` names the targets. Run `rowyard verify --repair`, then `rowyard verify` again."

      - alert: RowyardSnapshotsPaused
        expr: rowyard_snapshots_paused == 1
        for: 2h
        labels: { severity: warning }
        annotations:
          summary: "The snapshots of pipeline {{ $labels.pipeline }} are still paused"
          description: "Backfills, repairs and retries wait for `rowyard snapshot --resume`."

      - alert: RowyardDeadLetters
        expr: increase(rowyard_dead_letters_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: "Pipeline {{ $labels.pipeline }} has set events aside"
          description: "Each dead letter holds the event and its error."

      - alert: RowyardUnmatched
        expr: increase(rowyard_unmatched_total[15m]) > 0
        labels: { severity: info }
        annotations:
          summary: "Source {{ $labels.source }} has changes that no route takes"
          description: "The live page lists their tables under Delivered nowhere."

      - alert: RowyardShardsDiffer
        expr: rowyard_sink_lagging_shards > 0
        for: 6h
        labels: { severity: info }
        annotations:
          summary: "{{ $value }} shards merged into sink {{ $labels.sink }} differ from their target"
          description: "A migration may have stopped half-way. The live page lists them."
