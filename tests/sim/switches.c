/* The switches between the ports: spines of limited rate, delay and pauses. */
#include "base/clock.h"
#include "tests/sim/private.h"

#define BURST_BYTES 16384u /* Queue pairs that share a spine take turns of this size. */

/*
 * The kernel's rdma_get_udp_sport(), in include/rdma/ib_verbs.h, which mlx5 and Soft-RoCE call. A
 * flow label of 0 is replaced by one that follows from the two QPNs.
 */
static uint32_t udp_source_port(const struct sim_qp *qp)
{
	uint64_t label = qp->attr.ah_attr.grh.flow_label;

	if (!label) {
		label = (uint64_t)qp->number * qp->attr.dest_qp_num;
		label ^= label >> 20;
		label ^= label >> 40;
	}
	return (uint32_t)((label & 0x3fff) ^ (label & 0xfc000) >> 14) | 0xc000;
}

struct sim_spine *sim_spine_of(const struct sim_qp *qp)
{
	struct sim_fabric *fabric = sim_fabric();
	uint32_t hash = udp_source_port(qp) * 0x9e3779b1u >> 16;

	if (!fabric->spine_count || qp->attr.dest_qp_num == qp->number)
		return NULL;
	return &fabric->spines[hash % (uint32_t)fabric->spine_count];
}

/* A queue pair's turns are booked from when it was ready, however late its process polls. */
static uint32_t take_turns(struct sim_qp *qp, struct sim_spine *spine, uint32_t wanted,
			   uint64_t ready_at, uint64_t now)
{
	uint32_t granted = 0;

	while (granted < wanted) {
		if (!qp->turn_bytes) {
			uint64_t start =
				WEFT_MAX(WEFT_MAX(ready_at, qp->turn_ends), spine->free_at);

			qp->turn_bytes = WEFT_MIN(wanted - granted, BURST_BYTES);
			qp->turn_ends = spine->free_at =
				start + qp->turn_bytes * UINT64_C(8000) / spine->mbps;
		}
		if (now < qp->turn_ends)
			break;
		granted += qp->turn_bytes;
		qp->turn_bytes = 0;
	}
	spine->bytes += granted;
	return granted;
}

bool switches_pass(struct sim_qp *qp, const struct sim_qp *peer, const struct sim_wr *wr,
		   uint32_t *len)
{
	const struct sim_fabric *fabric = sim_fabric();
	struct sim_spine *spine = sim_spine_of(qp);
	uint64_t ready_at = WEFT_MAX(wr->posted_at + fabric->delay_ns, fabric->paused_until), now;
	uint32_t wanted = *len;

	if (qp->attr.dest_qp_num == qp->number ||
	    (!spine && !fabric->delay_ns && !fabric->paused_until))
		return true;
	now = weft_now();
	/* Acknowledgements come back by the spine of the peer's own packets. */
	if (now < ready_at || (spine && (!spine->mbps || !sim_spine_of(peer)->mbps)))
		return false;
	/* A write of a few bytes is one packet, which need not wait for whole turns. */
	if (spine && wr->sge.length > SIM_INLINE)
		*len = take_turns(qp, spine, wanted, ready_at, now);
	return *len || !wanted;
}
