/* Verbs failures, in words. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "net-ib/ib.h"

static const char *likely_cause(enum ibv_wc_status status)
{
	switch (status) {
	case IBV_WC_RETRY_EXC_ERR:
		return WEFT_IB_NO_ANSWER;
	case IBV_WC_REM_ACCESS_ERR:
		return "The peer's adapter could not reach the buffer: it was deregistered, or "
		       "PCIe ACS or an IOMMU is in the way";
	case IBV_WC_LOC_PROT_ERR:
		return "The adapter could not reach a local buffer: it was freed, or PCIe ACS or "
		       "an "
		       "IOMMU is in the way";
	case IBV_WC_WR_FLUSH_ERR:
	case IBV_WC_LOC_QP_OP_ERR:
		return "The local port went down, or lost its address";
	default:
		return "Look for the adapter's messages in dmesg on both hosts";
	}
}

int weft_ib_failed(struct weft_ib_lane *ib, int err, const char *fmt, ...)
{
	va_list args;

	if (ib->err)
		return ib->err;
	va_start(args, fmt);
	vsnprintf(ib->lane.why, sizeof(ib->lane.why), fmt, args);
	va_end(args);
	ib->err =
		err == EAGAIN ? -EIO : weft_negated(err); /* a failure must not read as "not yet" */
	return ib->err;
}

/* Some providers negate the errno that they return, and some fail without setting one. */
int weft_ib_call_failed(struct weft_ib_lane *ib, const char *what, int err)
{
	return weft_ib_failed(ib, abs(err), "%s: cannot %s: %s", ib->rail->rail.name, what,
			      err ? strerror(abs(err)) : "its provider gives no reason");
}

/* Only the first failure says anything: the queue pair flushes all work after it. */
int weft_ib_completion_failed(struct weft_ib_lane *ib, const struct ibv_wc *wc)
{
	return weft_ib_failed(
		ib, EIO,
		"%s (status %d, vendor code %#x) between %s at GID %s and the peer at GID %s. %s",
		ibv_wc_status_str(wc->status), wc->status, wc->vendor_err, ib->rail->rail.name,
		weft_ib_format_gid(&ib->own_gid).text, weft_ib_format_gid(&ib->peer_gid).text,
		likely_cause(wc->status));
}
