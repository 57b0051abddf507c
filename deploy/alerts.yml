groups:
  - name: idemlock
    rules:
      - alert: IdemlockRefusalRateHigh
        expr: |
          sum by (rule) (rate(caddy_idemlock_requests_total{outcome!~"ran|replayed|passed"}[5m]))
            / sum by (rule) (rate(caddy_idemlock_requests_total[5m])) > 0.2
          and sum by (rule) (rate(caddy_idemlock_requests_total[5m])) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.rule }} refuses over 20% of its requests. Its key may be too broad, or lack a field.'

      - alert: IdemlockLeaseLost
        expr: sum by (rule) (increase(caddy_idemlock_lost_leases_total[10m])) > 0
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.rule }} lost a lease, so two requests may have overlapped. The log has the key.'

      - alert: IdemlockStoreDown
        expr: caddy_idemlock_store_up == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.store }} takes no new work from {{ $labels.instance }}.'

      - alert: IdemlockStoreNearlyFull
        expr: caddy_idemlock_store_used_bytes / (caddy_idemlock_store_limit_bytes > 0) > 0.8
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.store }} is over 80% full. When it is full, new operations get 503.'

      - alert: IdemlockRequestsUnguarded
        expr: sum by (rule, cause) (increase(caddy_idemlock_unguarded_total{cause!~"observe|safe_method"}[10m])) > 0
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.rule }} let writes pass unguarded: {{ $labels.cause }}.'
