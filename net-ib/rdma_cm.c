/*
 * Connecting a RoCE endpoint through rdma_cm. The kernel resolves the route and carries the
 * handshake over the fabric itself. Weft still owns the queue pair, and moves it to RTR and RTS
 * with the attributes that rdma_cm gives. No call waits: each handles an event that has already
 * come.
 */
#include <fcntl.h>
#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <string.h>

#include "net-ib/ib.h"

#define RESOLVE_MS 4000
#define MAX_RETRY_COUNT 7

struct weft_ib_cm {
	struct rdma_event_channel *channel;
	struct rdma_cm_id *listener, *id;
};

/*
 * The connect request's private data. It names the listener's own queue pair, so that the listener
 * accepts only the peer to which it gave its address.
 */
struct cm_token {
	uint32_t qpn, psn;
};

static union weft_addr sockaddr_of(const struct weft_ib_ep *ep, const struct weft_ib_gid *gid,
				   uint16_t port)
{
	char interface[IF_NAMESIZE];
	union weft_addr addr;

	weft_addr_unpack(&addr, gid->raw);
	weft_addr_set_port(&addr, port);
	if (weft_ib_gid_kind_of(gid) == WEFT_IB_IPV6_LINK_LOCAL &&
	    weft_ib_read_interface(ep->rail, ep->own_gid.index, interface))
		addr.v6.sin6_scope_id = if_nametoindex(interface);
	return addr;
}

/* Like rdma_cm's own calls, this returns 0, or -1 with errno set. */
static int create_id(struct weft_ib_ep *ep, struct rdma_cm_id **id)
{
	if (rdma_create_id(ep->cm->channel, id, NULL, RDMA_PS_TCP))
		return -1;
	return rdma_set_option(*id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &ep->own.traffic_class, 1);
}

static int start_resolving(struct weft_ib_ep *ep)
{
	union weft_addr own = sockaddr_of(ep, &ep->own_gid, ep->own.cm_port);
	union weft_addr peer = sockaddr_of(ep, &ep->peer_gid, ep->peer.cm_port);

	if (create_id(ep, &ep->cm->id))
		return -1;
	return rdma_resolve_addr(ep->cm->id, &own.any, &peer.any, RESOLVE_MS);
}

static int start_listening(struct weft_ib_ep *ep)
{
	union weft_addr own = sockaddr_of(ep, &ep->own_gid, ep->own.cm_port);
	struct weft_ib_cm *cm = ep->cm;

	if (create_id(ep, &cm->listener) || rdma_bind_addr(cm->listener, &own.any) ||
	    rdma_listen(cm->listener, 1))
		return -1;
	ep->own.cm_port = ntohs(rdma_get_src_port(cm->listener));
	return 0;
}

static int start_cm(struct weft_ib_ep *ep)
{
	struct weft_ib_cm *cm = calloc(1, sizeof(*cm));

	ep->cm = cm;
	/* ECE is not used: its result would come after the receiver has sent its address. */
	ep->own.ece = (struct ibv_ece){ 0 };
	if (cm)
		cm->channel = rdma_create_event_channel();
	if (!cm || !cm->channel)
		return weft_ib_call_failed(ep, "open rdma_cm (is rdma_ucm loaded?)", errno);
	fcntl(cm->channel->fd, F_SETFL, O_NONBLOCK);
	if (ep->sender ? start_resolving(ep) : start_listening(ep))
		return weft_ib_call_failed(ep, "start connecting through rdma_cm", errno);
	return -EAGAIN;
}

static int start_qp(struct weft_ib_ep *ep)
{
	struct ibv_qp_attr rtr = { .qp_state = IBV_QPS_RTR }, rts = { .qp_state = IBV_QPS_RTS };
	const struct rdma_cm_id *id = ep->cm->id;
	int rtr_mask, rts_mask;

	if (strcmp(id->verbs->device->name, ep->qp->context->device->name) != 0)
		return weft_ib_failed(ep, ENETUNREACH, "rdma_cm routes %s's address through %s",
				      ep->rail->base.name, id->verbs->device->name);
	if (rdma_init_qp_attr(ep->cm->id, &rtr, &rtr_mask) ||
	    rdma_init_qp_attr(ep->cm->id, &rts, &rts_mask))
		return weft_ib_call_failed(ep, "get the route from rdma_cm", errno);
	weft_info(WEFT_LOG_NET, "%s: connected through rdma_cm", ep->rail->base.name);
	return weft_ib_modify_to_rts(ep, &rtr, rtr_mask, &rts, rts_mask);
}

static struct rdma_conn_param conn_param(const struct weft_ib_ep *ep, const struct cm_token *token)
{
	return (struct rdma_conn_param){ .private_data = token,
					 .private_data_len = sizeof(*token),
					 .retry_count = MAX_RETRY_COUNT,
					 .rnr_retry_count = WEFT_IB_RNR_RETRY_FOREVER,
					 .qp_num = ep->qp->qp_num };
}

/* Returns 0 once this end is connected, and -EAGAIN while more events are needed. */
static int handle_cm_event(struct weft_ib_ep *ep, enum rdma_cm_event_type type, int status)
{
	const struct cm_token token = { ep->peer.qpn, ep->peer.psn };
	struct rdma_conn_param param = conn_param(ep, &token);
	struct rdma_cm_id *id = ep->cm->id;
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
		if (start_qp(ep))
			return ep->err;
		failed = ep->sender ? rdma_establish(id) : rdma_accept(id, &param);
		if (!failed)
			return 0;
		break;
	default:
		return weft_ib_failed(
			ep, ENETUNREACH,
			"rdma_cm gave %s (status %d) from GID %s to GID %s; see whether "
			"ping and rping reach it",
			rdma_event_str(type), status, weft_ib_format_gid(&ep->own_gid).text,
			weft_ib_format_gid(&ep->peer_gid).text);
	}
	return failed ? weft_ib_call_failed(ep, "connect through rdma_cm", errno) : -EAGAIN;
}

static bool is_our_peer(const struct weft_ib_ep *ep, const struct rdma_conn_param *request)
{
	const struct cm_token token = { ep->own.qpn, ep->own.psn };

	return request->private_data_len >= sizeof(token) &&
	       !memcmp(request->private_data, &token, sizeof(token));
}

int weft_ib_cm_connect(struct weft_ib_ep *ep)
{
	struct rdma_cm_event *event, copy;
	bool stranger;

	if (!ep->cm)
		return start_cm(ep);
	if (rdma_get_cm_event(ep->cm->channel, &event))
		return errno == EAGAIN ? -EAGAIN
				       : weft_ib_call_failed(ep, "read from rdma_cm", errno);
	copy = *event;
	stranger =
		copy.event == RDMA_CM_EVENT_CONNECT_REQUEST && !is_our_peer(ep, &event->param.conn);
	rdma_ack_cm_event(event);
	if (stranger) {
		rdma_destroy_id(copy.id);
		return -EAGAIN;
	}
	if (copy.event == RDMA_CM_EVENT_CONNECT_REQUEST)
		ep->cm->id = copy.id;
	return handle_cm_event(ep, copy.event, copy.status);
}

/* The ids last as long as the endpoint, because destroying one tells the peer to disconnect. */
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
