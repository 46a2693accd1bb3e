/*
 * Testing that packets of the path MTU cross a new lane. A sender makes plain writes into the
 * peer's control area, which the peer's adapter acknowledges whatever its process is doing.
 */
#include "base/clock.h"
#include "net-ib/ib.h"

#define SMALLEST_MTU 256u

static_assert(sizeof(((struct weft_ib_ctrl_area *)0)->lengths) >= 4096, "a test write must fit");

static int explain_failed_test(struct weft_ib_ep *ep, uint32_t mtu)
{
	struct weft_addr_text own = weft_ib_format_gid(&ep->own_gid),
			      peer = weft_ib_format_gid(&ep->peer_gid);

	if (!ep->ctrl_wrs_done)
		return weft_ib_failed(ep, ETIMEDOUT, "nothing gets from GID %s to GID %s. %s",
				      own.text, peer.text, WEFT_IB_NO_ANSWER);
	ep->base.working_mtu = SMALLEST_MTU << (ep->ctrl_wrs_done - 1);
	ep->err = 0; /* This explanation replaces that of the failed completion. */
	return weft_ib_failed(ep, ETIMEDOUT,
			      "packets of %u bytes get from GID %s to GID %s, but not those of %u. "
			      "Raise the MTU of the switches in between",
			      ep->base.working_mtu, own.text, peer.text, mtu);
}

/*
 * One write of each packet size is posted, smallest first, so the number that complete tells which
 * sizes fit the path.
 */
int weft_ib_test_path_mtu(struct weft_ib_ep *ep)
{
	uint64_t now = weft_now();
	uint32_t mtu = weft_ib_path_mtu_bytes(ep);

	if (ep->state < WEFT_IB_EP_TESTING_MTU) {
		weft_ib_set_state(ep, WEFT_IB_EP_TESTING_MTU);
		ep->tested_at = now;
		for (uint32_t len = SMALLEST_MTU; len <= mtu; len *= 2)
			weft_ib_write_ctrl_area(ep, offsetof(struct weft_ib_ctrl_area, lengths),
						len);
	}
	weft_ib_progress(ep);
	ep->rtt_ns = now - ep->tested_at;
	if (!ep->err && !ep->ctrl_wrs_pending)
		return 0;
	if (ep->err || ep->rtt_ns >= ep->patience)
		return explain_failed_test(ep, mtu);
	return -EAGAIN;
}
