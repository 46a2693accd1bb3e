/*
 * Congestion control. In slow start the congestion window doubles each round. After the first loss
 * it grows by one packet each round.
 *
 * A loss while the RTT shows a queue is congestion. It cuts the window as TCP would, which makes
 * flows share a port fairly. A loss with no queue more likely comes from a bad link, and the cut is
 * then proportional to the square of the loss rate. That is next to nothing at 1%, but a quarter at
 * 10%, which protects a switch whose buffer is too short to show in the RTT.
 */
#include "net-dpdk/flow.h"

#define INITIAL_CWND 32
#define QUEUE_NS (200 * WEFT_USEC) /* An RTT this far above the least one shows a queue. */
#define CONGESTED_CUT 0.3
#define MAX_CUT 0.5
#define LOSS_WEIGHT 25

void weft_flow_cc_init(struct weft_flow_cc *cc)
{
	*cc = (struct weft_flow_cc){ .cwnd = INITIAL_CWND, .round_end = 1 };
}

void weft_flow_cc_on_rtt(struct weft_flow_cc *cc, uint64_t rtt)
{
	uint64_t deviation = rtt > cc->srtt ? rtt - cc->srtt : cc->srtt - rtt;

	if (!cc->srtt) {
		cc->srtt = cc->min_rtt = rtt;
		cc->rttvar = rtt / 2;
		return;
	}
	cc->min_rtt = WEFT_MIN(cc->min_rtt, rtt);
	cc->rttvar = (3 * cc->rttvar + deviation) / 4;
	cc->srtt = (7 * cc->srtt + rtt) / 8;
}

void weft_flow_cc_on_ack(struct weft_flow_cc *cc)
{
	cc->acked++;
	if (!cc->past_slow_start && cc->cwnd_limited && cc->cwnd < WEFT_FLOW_MAX_WINDOW)
		cc->cwnd++;
}

void weft_flow_cc_on_loss(struct weft_flow_cc *cc, uint32_t serial)
{
	cc->past_slow_start = true;
	if (!weft_seq_before(serial, cc->recovery_serial))
		cc->lost++;
}

void weft_flow_cc_on_echo(struct weft_flow_cc *cc, uint32_t echo, uint32_t next_serial)
{
	double cut = 0;

	if (weft_seq_before(echo, cc->round_end))
		return;
	if (cc->lost) {
		double rate = (double)cc->lost / (cc->lost + cc->acked);

		cut = WEFT_MIN(LOSS_WEIGHT * rate * rate, MAX_CUT);
		if (cc->srtt > cc->min_rtt + QUEUE_NS)
			cut = WEFT_MAX(cut, CONGESTED_CUT);
	}
	/* Unless there is a new cut, recovery_serial trails the serials, so that it never wraps. */
	if (cut >= CONGESTED_CUT)
		cc->recovery_serial = next_serial;
	else if (next_serial - cc->recovery_serial > WEFT_FLOW_LOG)
		cc->recovery_serial = next_serial - WEFT_FLOW_LOG;
	cc->cwnd *= 1 - cut;
	if (cc->cwnd_limited && cut < CONGESTED_CUT)
		cc->cwnd++;
	cc->cwnd = WEFT_MIN(cc->cwnd, WEFT_FLOW_MAX_WINDOW);
	cc->cwnd = WEFT_MAX(cc->cwnd, WEFT_FLOW_MIN_WINDOW);
	cc->round_end = next_serial;
	cc->acked = cc->lost = 0;
	cc->cwnd_limited = false;
}
