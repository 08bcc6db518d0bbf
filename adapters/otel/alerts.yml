# Prometheus rules for the metrics of this package, under the names that
# OpenTelemetry's Prometheus exporter gives them.
groups:
  - name: sharding
    rules:
      - alert: ShardingCallsUnavailable
        expr: rate(sharding_client_call_duration_seconds_count{error_type=~"unavailable|unreachable"}[2m]) > 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: Calls to node {{ $labels.sharding_node }} are failing. Run shardctl status.

      - alert: ShardingNodeDown
        expr: sharding_node_up == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: Node {{ $labels.sharding_node }} does not answer. Start it, or fail over and run shardctl readdress.

      - alert: ShardingSlotsFrozen
        expr: sharding_cluster_freeze_age_seconds > 5
        labels: {severity: page}
        annotations:
          summary: A move is holding up requests. Run shardctl recover.

      - alert: ShardingDataAtRisk
        expr: sharding_cluster_problems{sharding_kind!~"unreachable|stuck"} > 0
        labels: {severity: page}
        annotations:
          summary: Node {{ $labels.sharding_node }} contradicts the topology ({{ $labels.sharding_kind }}). Run shardctl status.

      - alert: ShardingMoverDead
        expr: sharding_cluster_problems{sharding_kind="stuck"} > 0
        for: 1m
        labels: {severity: ticket}
        annotations:
          summary: A mover died before the end of its plan. Run shardctl resume.

      - alert: ShardingPlanUnfinished
        expr: sharding_plan_unfinished == 1 unless sharding_plan_progress_ratio
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: A plan has more to do, and no mover. Run shardctl resume, rollback or abort --forget.

      - alert: ShardingStatusUnknown
        expr: sharding_cluster_up == 0 or sharding_group_up == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: The topology or ownership store does not answer, so the other alerts are blind.

      - alert: ShardingFollowerFailing
        expr: rate(sharding_follower_errors_total[2m]) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: Instance {{ $labels.instance }} cannot follow the topology, and will lose any slot that moves.

      - alert: ShardingSlotsUnserved
        expr: sharding_group_slots{sharding_state=~"unowned|failing"} > 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: Slots are {{ $labels.sharding_state }}. Run shardctl members.

      - alert: ShardingGrantLost
        expr: increase(sharding_member_events_total{sharding_kind="closed",error_type="lost"}[5m]) > 0
        labels: {severity: ticket}
        annotations:
          summary: Instance {{ $labels.instance }} was paused, or cut off from the store, for longer than its TTL.
