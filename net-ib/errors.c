/* Explanations of verbs failures, for the user. */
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
	case IBV_WC_REM_OP_ERR:
		return "The peer's adapter could not reach the buffer: it was deregistered, or "
		       "PCIe ACS or an IOMMU is in the way";
	case IBV_WC_LOC_PROT_ERR:
	case IBV_WC_LOC_ACCESS_ERR:
		return "The adapter could not reach a local buffer: it was freed, or PCIe ACS or "
		       "an IOMMU is in the way";
	case IBV_WC_WR_FLUSH_ERR:
	case IBV_WC_LOC_QP_OP_ERR:
		return "The local port went down, or lost its address";
	default:
		return "Look for the adapter's messages in dmesg on both hosts";
	}
}

int weft_ib_failed(struct weft_ib_ep *ep, int err, const char *fmt, ...)
{
	va_list args;

	if (ep->err)
		return ep->err;
	va_start(args, fmt);
	vsnprintf(ep->base.why, sizeof(ep->base.why), fmt, args);
	va_end(args);
	/* Callers take -EAGAIN for "not yet", so a failure must not be reported as that. */
	ep->err = err == EAGAIN ? -EIO : weft_negated(err);
	return ep->err;
}

/* Some providers negate the errno that they return, and some fail without setting one. */
int weft_ib_call_failed(struct weft_ib_ep *ep, const char *what, int err)
{
	return weft_ib_failed(ep, abs(err), "%s: cannot %s: %s", ep->rail->base.name, what,
			      err ? strerror(abs(err)) : "its provider gives no reason");
}

static bool is_memory_fault(enum ibv_wc_status status)
{
	return status == IBV_WC_LOC_PROT_ERR || status == IBV_WC_LOC_ACCESS_ERR ||
	       status == IBV_WC_REM_ACCESS_ERR || status == IBV_WC_REM_OP_ERR;
}

/* Only the first failed completion has a cause: the queue pair flushes all the work after it. */
int weft_ib_completion_failed(struct weft_ib_ep *ep, const struct ibv_wc *wc)
{
	ep->flushing = true;
	if (!ep->err && is_memory_fault(wc->status))
		ep->base.memory_fault = true;
	return weft_ib_failed(
		ep, EIO,
		"%s (status %d, vendor code %#x) between %s at GID %s and the peer at GID %s. %s",
		ibv_wc_status_str(wc->status), wc->status, wc->vendor_err, ep->rail->base.name,
		weft_ib_format_gid(&ep->own_gid).text, weft_ib_format_gid(&ep->peer_gid).text,
		likely_cause(wc->status));
}
