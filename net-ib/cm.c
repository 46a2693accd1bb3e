/*
 * Connecting a RoCE lane through rdma_cm: the kernel resolves the route and carries the handshake
 * over the fabric itself. The queue pair stays ours, and is moved with the attributes it gives.
 * No call waits: each takes the events that have come.
 */
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <string.h>

#include "net-ib/ib.h"

#define RESOLVE_MS 4000

struct weft_ib_cm {
	struct rdma_event_channel *channel;
	struct rdma_cm_id *listener, *id;
};

/* In the request, so that the listener takes only the peer that was told of it. */
struct token {
	uint32_t qpn, psn;
};

static union weft_addr address_of(const struct weft_ib_lane *ib, const struct weft_ib_gid *gid,
				  uint16_t port)
{
	char interface[IF_NAMESIZE];
	union weft_addr addr;

	weft_addr_unpack(&addr, gid->raw);
	weft_addr_set_port(&addr, port);
	if (weft_ib_kind_of(gid) == WEFT_IB_IPV6_LINK_LOCAL &&
	    weft_ib_read_interface(ib->rail, ib->own_gid.index, interface))
		addr.v6.sin6_scope_id = if_nametoindex(interface);
	return addr;
}

static int begin(struct weft_ib_lane *ib)
{
	union weft_addr own = address_of(ib, &ib->own_gid, ib->own.cm_port);
	union weft_addr peer = address_of(ib, &ib->peer_gid, ib->peer.cm_port);
	struct weft_ib_cm *cm = ib->cm = calloc(1, sizeof(*cm));
	struct rdma_cm_id **id;

	ib->own.ece = (struct ibv_ece){ 0 }; /* its result would come too late for the greeting */
	if (!cm || !(cm->channel = rdma_create_event_channel()))
		return weft_ib_call_failed(ib, "open rdma_cm (is rdma_ucm loaded?)", errno);
	fcntl(cm->channel->fd, F_SETFL, O_NONBLOCK);
	id = ib->sender ? &cm->id : &cm->listener;
	if (rdma_create_id(cm->channel, id, NULL, RDMA_PS_TCP) ||
	    rdma_set_option(*id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &ib->own.traffic_class, 1) ||
	    (ib->sender ? rdma_resolve_addr(*id, &own.any, &peer.any, RESOLVE_MS)
			: rdma_bind_addr(*id, &own.any) || rdma_listen(*id, 1)))
		return weft_ib_call_failed(ib, "start connecting through rdma_cm", errno);
	if (!ib->sender)
		ib->own.cm_port = ntohs(rdma_get_src_port(*id));
	return -EAGAIN;
}

static int start_qp(struct weft_ib_lane *ib)
{
	struct ibv_qp_attr rtr = { .qp_state = IBV_QPS_RTR }, rts = { .qp_state = IBV_QPS_RTS };
	const struct rdma_cm_id *id = ib->cm->id;
	int rtr_mask, rts_mask;

	if (strcmp(id->verbs->device->name, ib->qp->context->device->name) != 0)
		return weft_ib_failed(ib, ENETUNREACH, "rdma_cm routes %s's address through %s",
				      ib->rail->rail.name, id->verbs->device->name);
	if (rdma_init_qp_attr(ib->cm->id, &rtr, &rtr_mask) ||
	    rdma_init_qp_attr(ib->cm->id, &rts, &rts_mask))
		return weft_ib_call_failed(ib, "get the route from rdma_cm", errno);
	weft_info(WEFT_LOG_NET, "%s: connected through rdma_cm", ib->rail->rail.name);
	return weft_ib_start(ib, &rtr, rtr_mask, &rts, rts_mask);
}

static struct rdma_conn_param parameters(const struct weft_ib_lane *ib, const struct token *token)
{
	return (struct rdma_conn_param){ .private_data = token,
					 .private_data_len = sizeof(*token),
					 .retry_count = 7,
					 .rnr_retry_count = 7,
					 .qp_num = ib->qp->qp_num };
}

/* Act on an event. Returns 0 once this end is connected. */
static int step(struct weft_ib_lane *ib, enum rdma_cm_event_type type, int status)
{
	const struct token token = { ib->peer.qpn, ib->peer.psn };
	struct rdma_conn_param param = parameters(ib, &token);
	struct rdma_cm_id *id = ib->cm->id;
	int failed;

	switch (type) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		failed = rdma_resolve_route(id, RESOLVE_MS);
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		failed = rdma_connect(id, &param);
		break;
	case RDMA_CM_EVENT_CONNECT_REQUEST:
	case RDMA_CM_EVENT_CONNECT_RESPONSE:
		if (start_qp(ib))
			return ib->err;
		failed = ib->sender ? rdma_establish(id) : rdma_accept(id, &param);
		if (!failed)
			return 0;
		break;
	default:
		return weft_ib_failed(
			ib, ENETUNREACH,
			"rdma_cm gave %s (status %d) from GID %s to GID %s; see whether "
			"ping and rping reach it",
			rdma_event_str(type), status, weft_ib_format_gid(&ib->own_gid).text,
			weft_ib_format_gid(&ib->peer_gid).text);
	}
	return failed ? weft_ib_call_failed(ib, "connect through rdma_cm", errno) : -EAGAIN;
}

static bool is_our_peer(const struct weft_ib_lane *ib, const struct rdma_conn_param *request)
{
	const struct token token = { ib->own.qpn, ib->own.psn };

	return request->private_data_len >= sizeof(token) &&
	       !memcmp(request->private_data, &token, sizeof(token));
}

int weft_ib_cm_connect(struct weft_ib_lane *ib)
{
	struct rdma_cm_event *event, copy;
	bool stranger;

	if (!ib->cm)
		return begin(ib);
	if (rdma_get_cm_event(ib->cm->channel, &event))
		return errno == EAGAIN ? -EAGAIN
				       : weft_ib_call_failed(ib, "read from rdma_cm", errno);
	copy = *event;
	stranger =
		copy.event == RDMA_CM_EVENT_CONNECT_REQUEST && !is_our_peer(ib, &event->param.conn);
	rdma_ack_cm_event(event);
	if (stranger) {
		rdma_destroy_id(copy.id);
		return -EAGAIN;
	}
	if (copy.event == RDMA_CM_EVENT_CONNECT_REQUEST)
		ib->cm->id = copy.id;
	return step(ib, copy.event, copy.status);
}

/* The ids stay as long as the lane: destroying one would tell the peer to disconnect. */
void weft_ib_cm_close(struct weft_ib_cm *cm)
{
	if (cm->id)
		rdma_destroy_id(cm->id);
	if (cm->listener)
		rdma_destroy_id(cm->listener);
	if (cm->channel)
		rdma_destroy_event_channel(cm->channel);
	free(cm);
}
