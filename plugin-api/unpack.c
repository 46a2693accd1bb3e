/*
 * Deciding when to offer unpacking. NCCL's kernel gathers only under the Simple protocol, never in
 * PAT, and for at most two peers, which a tree can exceed. The plugin cannot see NCCL's choices, so
 * it offers unpacking only if NCCL's own variables rule the other cases out. The variables are read
 * as NCCL reads them, with no tidying.
 */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "gdr/gdr.h"
#include "plugin-api/plugin.h"

static _Atomic bool trusted, offered, warned;

void weft_plugin_trust_kernels(void)
{
	trusted = true;
}

static bool variable_is(const char *name, const char *value)
{
	const char *given = getenv(name);

	return given && !strcasecmp(given, value);
}

/* From v9, NCCL marks the receives of LL and LL128, which are then not unpacked. */
static bool tells_protocols_apart(enum weft_view view)
{
	const char *marks = getenv("NCCL_NET_OPTIONAL_RECV_COMPLETION");

	return (view == WEFT_PORTS && (!marks || !strcmp(marks, "1"))) ||
	       (variable_is("NCCL_PROTO", "Simple") && !getenv("NCCL_ALLOC_P2P_NET_LL_BUFFERS") &&
		!getenv("NCCL_NET_SHARED_BUFFERS"));
}

static const char *why_not_offered(enum weft_view view, const struct weft_device *device)
{
	if (device->rails[0]->transport->bit == WEFT_IB)
		return "an RDMA adapter needs no help";
	if (trusted)
		return NULL;
	if (!weft_gdr_has_cuda())
		return "only NCCL's kernels and Weft's can gather, and this process has not loaded "
		       "CUDA";
	if (!variable_is("NCCL_ALGO", "Ring"))
		return "NCCL gathers rightly only in rings. Set NCCL_ALGO=Ring";
	if (!tells_protocols_apart(view))
		return "this NCCL does not mark the receives that it polls. Set NCCL_PROTO=Simple, "
		       "and unset NCCL_ALLOC_P2P_NET_LL_BUFFERS and NCCL_NET_SHARED_BUFFERS";
	return NULL;
}

void weft_plugin_offer_unpack(enum weft_view view, const struct weft_device *device,
			      struct nccl_props_v12 *props)
{
	const char *why;

	if (!device->tcp_rails[0]->config->unpack)
		return;
	/*
	 * All ranks must agree on max_recvs, so it is 1 whether or not this rank offers unpacking.
	 */
	props->max_recvs = 1;
	why = why_not_offered(view, device);
	if (why) {
		if (!atomic_exchange(&warned, true))
			weft_warn("WEFT_UNPACK is set, but payloads are placed directly: %s", why);
		return;
	}
	props->device_type = NCCL_NET_DEVICE_UNPACK;
	props->device_version = NCCL_NET_DEVICE_UNPACK_VERSION;
	offered = true;
}

void weft_plugin_accept_unpack(struct weft_conn *conn, void **dev_comm)
{
	struct nccl_device_handle *handle = offered && dev_comm ? *dev_comm : NULL;

	if (!handle || handle->type != NCCL_NET_DEVICE_UNPACK)
		return;
	handle->state = weft_conn_unpack(conn);
	handle->type = handle->state ? NCCL_NET_DEVICE_UNPACK : NCCL_NET_DEVICE_HOST;
	handle->needs_proxy_progress = 1;
}
