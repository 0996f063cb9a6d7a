# Prometheus alert rules. Each alert has a section under its name in runbooks.md.
groups:
  - name: tarry
    rules:
      - alert: TarryDown
        expr: up{job="tarry"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "tarry on {{ $labels.instance }} does not answer."

      - alert: TarryBrokerAway
        expr: tarry_upstream_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "tarry on {{ $labels.instance }} cannot reach its broker."

      - alert: TarryBrokerBlocked
        expr: tarry_upstream_blocked == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "An alarm on the broker blocks tarry on {{ $labels.instance }}."

      - alert: TarryOverdue
        # Silent while one of the two alerts above names the cause.
        expr: >-
          tarry_oldest_overdue_seconds > 60
          unless on (job, instance) (tarry_upstream_up == 0 or tarry_upstream_blocked == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: 'A message for exchange "{{ $labels.exchange }}" is {{ $value | humanizeDuration }} late.'

      - alert: TarryStuck
        expr: tarry_stuck_messages > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'A queue behind exchange "{{ $labels.exchange }}" is not confirming.'

      - alert: TarryRefusing
        # A reason's series is born with its first refusals, which increase() does not see.
        expr: >-
          increase(tarry_refused_total[10m]) > 0
          or (tarry_refused_total > 0 unless last_over_time(tarry_refused_total[10m] offset 10m))
          and on (job, instance) last_over_time(tarry_build_info[10m] offset 10m)
        labels: {severity: warning}
        annotations:
          summary: "tarry on {{ $labels.instance }} refused a client: {{ $labels.reason }}."

      - alert: TarryBypassed
        # An exchange's series, too, may be born with its first count.
        expr: >-
          increase(tarry_bypassed_total[10m]) > 0
          or (tarry_bypassed_total > 0 unless last_over_time(tarry_bypassed_total[10m] offset 10m))
        labels: {severity: critical}
        annotations:
          summary: 'Delayed messages reach exchange "{{ $labels.exchange }}" past tarry, and arrive early.'

      - alert: TarryInletDown
        expr: tarry_inlet_down == 1 unless on (job, instance) tarry_upstream_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: 'tarry on {{ $labels.instance }} cannot read the inlet of exchange "{{ $labels.exchange }}".'

      - alert: TarryParked
        expr: tarry_parked_messages > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Exchange "{{ $labels.exchange }}" has parked messages: {{ $value }}.'

      - alert: TarryDiskFilling
        expr: predict_linear(tarry_disk_free_bytes[1h], 6 * 3600) < 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "At this rate, the disk of tarry on {{ $labels.instance }} is full within 6 hours."

      - alert: TarryDiskLow
        expr: tarry_disk_low == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "tarry on {{ $labels.instance }} is below min_free_disk and blocks publishers."

      - alert: TarryStoreUnwritable
        expr: tarry_store_writable == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "tarry on {{ $labels.instance }} cannot write to its store."

      - alert: TarryLeftPaused
        expr: tarry_paused > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Release on {{ $labels.instance }} has been paused for an hour."
