/*
 * Finding out whether packets cross a lane. A probe is a plain write into the peer's mailbox, which
 * its adapter acknowledges whatever its process is doing.
 */
#include "base/clock.h"
#include "net-ib/ib.h"

#define SMALLEST_MTU 256u

static_assert(sizeof(((struct weft_ib_mailbox *)0)->lengths) >= 4096, "it takes a full packet");

static int unproven(struct weft_ib_lane *ib, uint32_t mtu)
{
	struct weft_addr_text own = weft_ib_format_gid(&ib->own_gid),
			      peer = weft_ib_format_gid(&ib->peer_gid);

	if (!ib->errands_done)
		return weft_ib_failed(ib, ETIMEDOUT, "nothing gets from GID %s to GID %s. %s",
				      own.text, peer.text, WEFT_IB_NO_ANSWER);
	ib->lane.working_mtu = SMALLEST_MTU << (ib->errands_done - 1);
	ib->err = 0; /* this says more than the completion that failed */
	return weft_ib_failed(ib, ETIMEDOUT,
			      "packets of %u bytes get from GID %s to GID %s, but not those of %u. "
			      "Raise the MTU of the switches in between",
			      ib->lane.working_mtu, own.text, peer.text, mtu);
}

/* One write of each packet size goes, smallest first, so those that complete tell what fits. */
int weft_ib_prove(struct weft_ib_lane *ib)
{
	uint64_t patience = (uint64_t)ib->rail->rail.config->stall_ms * WEFT_MSEC, now = weft_now();
	uint32_t mtu = 128u << WEFT_MIN(ib->own.mtu, ib->peer.mtu);

	if (ib->state < WEFT_IB_PROVING) {
		ib->state = WEFT_IB_PROVING;
		ib->awaited_at = now;
		for (uint32_t len = SMALLEST_MTU; len <= mtu; len *= 2)
			weft_ib_write_mailbox(ib, offsetof(struct weft_ib_mailbox, lengths), len);
	}
	weft_ib_reap(ib);
	if (!ib->err && !ib->errands)
		return 0;
	return ib->err || now - ib->awaited_at >= patience ? unproven(ib, mtu) : -EAGAIN;
}

/* A receiver's notes mostly have no completion, so it awaits only its probes. */
uint64_t weft_ib_silence(struct weft_ep *lane, uint64_t now)
{
	struct weft_ib_lane *ib = weft_ib_lane_of(lane);
	uint32_t delivered = atomic_load(&lane->delivered);
	uint32_t answers = delivered + ib->errands_done + ib->notes_retired;
	bool awaiting =
		ib->sender ? ib->errands || atomic_load(&lane->launched) != delivered
			   : ib->notes_posted - ib->probe < ib->notes_posted - ib->notes_retired;

	if (!awaiting) {
		weft_ib_write_mailbox(ib, 0, 0);
		ib->probe = ib->notes_posted;
	}
	if (!awaiting || answers != ib->answers)
		ib->awaited_at = now;
	ib->answers = answers;
	return now - ib->awaited_at;
}
