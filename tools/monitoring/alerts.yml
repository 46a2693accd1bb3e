# Prometheus's alert rules for the metrics of `weft stats`. Name this file under `rule_files`.
# An alert tells of a fault. `weft why` then finds the one rank or NIC behind several alerts.
groups:
  - name: weft
    rules:
      - alert: WeftProcessStopped
        expr: weft_process_stopped == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Process {{ $labels.pid }} of job {{ $labels.job_id }} on {{ $labels.host }} is stopped"

      - alert: WeftRankMissing
        expr: max by (job_id, awaited_rank) (weft_communicator_wait_seconds{phase="setup"}) > 120
        labels: {severity: critical}
        annotations:
          summary: "Job {{ $labels.job_id }} waits for rank {{ $labels.awaited_rank }} to join a communicator"

      # Under NCCL, a wait within a host shows only as ranks that have stopped at different calls.
      - alert: WeftJobHung
        expr: |
          max by (job_id) (weft_communicator_wait_seconds{phase="call"} or weft_connection_wait_seconds) > 120
          or count by (job_id) (
            max by (job_id, communicator) (weft_collectives_total)
              > min by (job_id, communicator) (weft_collectives_total)
            and max by (job_id, communicator) (increase(weft_collectives_total[2m])) == 0
          )
        labels: {severity: critical}
        annotations:
          summary: "Ranks of job {{ $labels.job_id }} have waited for over two minutes"

      - alert: WeftNoPath
        expr: count by (job_id, host, peer_host) (weft_connection_state{state="no_path"})
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.host }} has no path to {{ $labels.peer_host }}"

      - alert: WeftLinkDown
        expr: max by (host, rail, peer_host, peer_rail) (weft_link_down) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.rail }} of {{ $labels.host }} does not reach {{ $labels.peer_rail }} of {{ $labels.peer_host }}"

      - alert: WeftSmallMtu
        expr: max by (host, rail, peer_host, peer_rail) (weft_link_small_packets) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Full-size packets vanish from {{ $labels.rail }} of {{ $labels.host }} to {{ $labels.peer_host }}"

      - alert: WeftCorruption
        expr: sum by (host, rail, peer_host, peer_rail) (increase(weft_link_corruptions_total[10m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Data from {{ $labels.peer_host }} arrives damaged at {{ $labels.rail }} of {{ $labels.host }}"

      - record: weft:link_loss:ratio
        expr: |
          sum by (host, rail, peer_host, peer_rail) (rate(weft_link_lost_packets_total[2m]))
            / (sum by (host, rail, peer_host, peer_rail) (rate(weft_link_packets_total[2m])) > 10)
      - alert: WeftLossyLink
        expr: weft:link_loss:ratio > 0.005
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the packets from {{ $labels.rail }} of {{ $labels.host }} to {{ $labels.peer_host }} are lost"

      # The share of the time for which a link is waited for, and its bytes a second in that time.
      - record: weft:link_busy:ratio
        expr: rate(weft_link_waited_seconds_total[2m])
      - record: weft:link_speed:bytes_per_second
        expr: (rate(weft_link_bytes_total[2m]) > 1e5) / clamp_min(weft:link_busy:ratio, 0.001)
      # Such a link is slow too, but has an alert of its own. Only its sender knows of the fault.
      - record: weft:link_faulty
        expr: count by (host, rail) (weft:link_loss:ratio > 0.005 or weft_link_small_packets == 1)
      - alert: WeftSlowLink
        expr: |
          max by (host, rail, peer_host, peer_rail) (
            3 * weft:link_speed:bytes_per_second
              < on (job_id, transport, direction) group_left
                quantile by (job_id, transport, direction) (0.75, weft:link_speed:bytes_per_second)
            and weft:link_busy:ratio > 0.2
          )
          unless on (host, rail) weft:link_faulty
          unless on (peer_host, peer_rail) label_replace(label_replace(
            weft:link_faulty, "peer_host", "$1", "host", "(.*)"), "peer_rail", "$1", "rail", "(.*)")
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "The link between {{ $labels.rail }} of {{ $labels.host }} and {{ $labels.peer_host }} is slow"

      # A slow rank waits less than the others. Waits in calls are the better measure, if known.
      - record: weft:process_waiting:ratio
        expr: |
          rate(weft_process_waited_seconds_total{kind="calls"}[2m])
          or ignoring (kind) rate(weft_process_waited_seconds_total{kind="network"}[2m])
      - alert: WeftSlowRank
        expr: |
          max by (job_id, host, pid, rank) (
            quantile by (job_id) (0.5, weft:process_waiting:ratio)
              - on (job_id) group_right weft:process_waiting:ratio > 0.2
            and on (host, pid) rate(weft_collectives_total[2m]) > 0
          )
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Job {{ $labels.job_id }} waits for rank {{ $labels.rank }} on {{ $labels.host }} for {{ $value | humanizePercentage }} of its time"
