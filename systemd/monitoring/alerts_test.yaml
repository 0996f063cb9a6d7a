# promtool test rules alerts_test.yaml. A sample is a minute, and "1x9" is ten samples of 1.
rule_files: [alerts.yaml]
tests:
  - name: a restart is quiet, an outage is not
    interval: 1m
    input_series:
      - {series: 'up{job="tarry", instance="a"}', values: 1 0 1 0x9}
    alert_rule_test:
      - {alertname: TarryDown, eval_time: 2m}
      - {alertname: TarryDown, eval_time: 4m}
      - alertname: TarryDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: tarry, instance: a, severity: critical}
            exp_annotations: {summary: 'tarry on a does not answer.'}

  - name: messages are overdue only once the broker is back and takes them
    interval: 1m
    input_series:
      - {series: 'tarry_upstream_up{job="tarry", instance="a"}', values: 1 0x9 1x30}
      - {series: 'tarry_upstream_blocked{job="tarry", instance="a"}', values: 0x10 1x9 0x20}
      - {series: 'tarry_oldest_overdue_seconds{job="tarry", instance="a", exchange="orders"}', values: 0+60x30 59x9}
    alert_rule_test:
      - {alertname: TarryBrokerAway, eval_time: 2m}
      - alertname: TarryBrokerAway
        eval_time: 3m
        exp_alerts:
          - exp_labels: {job: tarry, instance: a, severity: critical}
            exp_annotations: {summary: 'tarry on a cannot reach its broker.'}
      - {alertname: TarryOverdue, eval_time: 10m}
      - {alertname: TarryBrokerAway, eval_time: 11m}
      - {alertname: TarryBrokerBlocked, eval_time: 15m}
      - alertname: TarryBrokerBlocked
        eval_time: 16m
        exp_alerts:
          - exp_labels: {job: tarry, instance: a, severity: critical}
            exp_annotations: {summary: 'An alarm on the broker blocks tarry on a.'}
      - {alertname: TarryOverdue, eval_time: 25m}
      - alertname: TarryOverdue
        eval_time: 26m
        exp_alerts:
          - exp_labels: {job: tarry, instance: a, severity: critical, exchange: orders}
            exp_annotations: {summary: 'A message for exchange "orders" is 26m 0s late.'}
      - {alertname: TarryOverdue, eval_time: 40m}

  - name: an election is quiet, a queue that stays stuck is not
    interval: 1m
    input_series:
      - {series: 'tarry_stuck_messages{job="tarry", instance="a", exchange="orders"}', values: 0 9 0 128x9}
    alert_rule_test:
      - {alertname: TarryStuck, eval_time: 4m}
      - alertname: TarryStuck
        eval_time: 5m
        exp_alerts:
          - exp_labels: {job: tarry, instance: a, severity: critical, exchange: orders}
            exp_annotations: {summary: 'A queue behind exchange "orders" is not confirming.'}

  - name: the very first refusal counts, and so does a later one
    interval: 1m
    input_series:
      - {series: 'tarry_build_info{job="tarry", instance="a"}', values: 1x60}
      - {series: 'tarry_refused_total{job="tarry", instance="a", reason="header"}', values: _x20 1x19 2x19}
    alert_rule_test:
      - {alertname: TarryRefusing, eval_time: 19m}
      - alertname: TarryRefusing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {job: tarry, instance: a, severity: warning, reason: header}
            exp_annotations: {summary: 'tarry on a refused a client: header.'}
      - {alertname: TarryRefusing, eval_time: 35m}
      - alertname: TarryRefusing
        eval_time: 41m
        exp_alerts:
          - exp_labels: {job: tarry, instance: a, severity: warning, reason: header}
            exp_annotations: {summary: 'tarry on a refused a client: header.'}
      - {alertname: TarryRefusing, eval_time: 55m}

  - name: refusals from before the first scrape do not count
    interval: 1m
    input_series:
      - {series: 'tarry_build_info{job="tarry", instance="a"}', values: 1x20}
      - {series: 'tarry_refused_total{job="tarry", instance="a", reason="header"}', values: 7x20}
    alert_rule_test:
      - {alertname: TarryRefusing, eval_time: 1m}
      - {alertname: TarryRefusing, eval_time: 15m}

  - name: parked messages alert until they are dealt with
    interval: 1m
    input_series:
      - {series: 'tarry_parked_messages{job="tarry", instance="a", exchange="orders"}', values: 0 3x9 0}
    alert_rule_test:
      - {alertname: TarryParked, eval_time: 5m}
      - alertname: TarryParked
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: tarry, instance: a, severity: warning, exchange: orders}
            exp_annotations: {summary: 'Exchange "orders" has parked messages: 3.'}
      - {alertname: TarryParked, eval_time: 11m}

  - name: a disk that fills
    interval: 1m
    input_series:
      - {series: 'tarry_disk_free_bytes{job="tarry", instance="a"}', values: 10000-100x95}
      - {series: 'tarry_disk_low{job="tarry", instance="a"}', values: 0x89 1x9}
      - {series: 'tarry_store_writable{job="tarry", instance="a"}', values: 1x94 0x4}
    alert_rule_test:
      - {alertname: TarryDiskFilling, eval_time: 20m}
      - alertname: TarryDiskFilling
        eval_time: 40m
        exp_alerts:
          - exp_labels: {job: tarry, instance: a, severity: warning}
            exp_annotations: {summary: 'At this rate, the disk of tarry on a is full within 6 hours.'}
      - {alertname: TarryDiskLow, eval_time: 89m}
      - alertname: TarryDiskLow
        eval_time: 91m
        exp_alerts:
          - exp_labels: {job: tarry, instance: a, severity: critical}
            exp_annotations: {summary: 'tarry on a is below min_free_disk and blocks publishers.'}
      - {alertname: TarryStoreUnwritable, eval_time: 94m}
      - alertname: TarryStoreUnwritable
        eval_time: 96m
        exp_alerts:
          - exp_labels: {job: tarry, instance: a, severity: critical}
            exp_annotations: {summary: 'tarry on a cannot write to its store.'}

  - name: a disk that will last for days
    interval: 1m
    input_series:
      - {series: 'tarry_disk_free_bytes{job="tarry", instance="a"}', values: 10000-1x95}
    alert_rule_test:
      - {alertname: TarryDiskFilling, eval_time: 90m}

  - name: a short pause is quiet, a forgotten one is not
    interval: 1m
    input_series:
      - {series: 'tarry_paused{job="tarry", instance="a"}', values: 1x29 0 1x69}
    alert_rule_test:
      - {alertname: TarryLeftPaused, eval_time: 80m}
      - alertname: TarryLeftPaused
        eval_time: 91m
        exp_alerts:
          - exp_labels: {job: tarry, instance: a, severity: warning}
            exp_annotations: {summary: 'Release on a has been paused for an hour.'}

  - name: one message that went past tarry is enough
    interval: 1m
    input_series:
      - {series: 'tarry_bypassed_total{job="tarry", instance="a", exchange="old"}', values: 0x29 1x30}
      - {series: 'tarry_bypassed_total{job="tarry", instance="a", exchange="new"}', values: _x45 1x14}
    alert_rule_test:
      - {alertname: TarryBypassed, eval_time: 29m}
      - alertname: TarryBypassed
        eval_time: 31m
        exp_alerts:
          - exp_labels: {job: tarry, instance: a, exchange: old, severity: critical}
            exp_annotations: {summary: 'Delayed messages reach exchange "old" past tarry, and arrive early.'}
      - alertname: TarryBypassed
        eval_time: 46m
        exp_alerts:
          - exp_labels: {job: tarry, instance: a, exchange: new, severity: critical}
            exp_annotations: {summary: 'Delayed messages reach exchange "new" past tarry, and arrive early.'}

  - name: an inlet that is down alerts unless the whole broker is away
    interval: 1m
    input_series:
      - {series: 'tarry_inlet_down{job="tarry", instance="a", exchange="retry"}', values: 1x20}
      - {series: 'tarry_upstream_up{job="tarry", instance="a"}', values: 0x9 1x10}
    alert_rule_test:
      - {alertname: TarryInletDown, eval_time: 9m}
      - alertname: TarryInletDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: {job: tarry, instance: a, exchange: retry, severity: critical}
            exp_annotations: {summary: 'tarry on a cannot read the inlet of exchange "retry".'}
