/*
 * The transport's operations. They create an endpoint, test its path, and pass the data calls to
 * its flows.
 */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/module.h"
#include "base/text.h"
#include "net-dpdk/dpdk.h"

#define ECN_BITS 3 /* A flow does not act on ECN, so it leaves these bits of the TOS clear. */

/*
 * The layout of a struct weft_ep_addr on the wire, and of a struct weft_rail_addr, in which only
 * `route` is set.
 */
struct dpdk_addr {
	struct weft_dpdk_route route;
	uint32_t mtu;
	uint64_t identity, key;
};

static_assert(sizeof(struct dpdk_addr) <= WEFT_RAIL_ADDR_BYTES, "it must fit a handshake");

static struct weft_dpdk_ep *dpdk_ep_of(struct weft_ep *base)
{
	return WEFT_CONTAINER_OF(base, struct weft_dpdk_ep, base);
}

static struct dpdk_addr read_addr(const void *bytes)
{
	struct dpdk_addr wire;

	memcpy(&wire, bytes, sizeof(wire));
	return wire;
}

/* Returns 0 if `ip` is outside the subnet and there is no gateway. */
static uint32_t next_hop(const struct weft_dpdk_route *route, uint32_t ip)
{
	bool on_link = (route->ip & route->mask) == (ip & route->mask);

	return on_link ? ip : route->gateway;
}

static void dpdk_rail_get_address(struct weft_rail *rail, struct weft_rail_addr *addr)
{
	const struct dpdk_addr wire = {
		.route = WEFT_CONTAINER_OF(rail, struct weft_dpdk_port, rail)->route
	};

	memcpy(addr, &wire, sizeof(wire));
}

static enum weft_affinity dpdk_affinity(const struct weft_rail_addr *local,
					const struct weft_rail_addr *peer)
{
	const struct weft_dpdk_route from = read_addr(local).route, to = read_addr(peer).route;

	if (!next_hop(&from, to.ip) || !next_hop(&to, from.ip))
		return WEFT_UNLIKELY;
	return next_hop(&from, to.ip) == to.ip ? WEFT_SAME_SUBNET : WEFT_ROUTED;
}

/* The CPU copies every byte, so there is nothing to register. */
static int dpdk_reg_mr(struct weft_rail *rail, const struct weft_range *pages,
		       struct weft_rail_mr *out, char why[WEFT_WHY_BYTES])
{
	*out = (struct weft_rail_mr){ .object = rail };
	if (!pages->gpu)
		return 0;
	snprintf(why, WEFT_WHY_BYTES, "%s takes only host memory; see NCCL_NET_GDR_LEVEL",
		 rail->name);
	return -EOPNOTSUPP;
}

static void dpdk_dereg_mr(struct weft_rail_mr *mr)
{
	mr->object = NULL;
}

static const struct weft_lane_ops lane_ops;

static void init_flows(struct weft_dpdk_ep *ep, bool sender)
{
	ep->group.ep = &ep->base;
	ep->group.count = ep->port->queue_count;
	for (unsigned i = 0; i < ep->group.count; i++) {
		struct weft_dpdk_queue *queue = &ep->port->queues[i];
		struct weft_flow *flow = &ep->flows[i].flow;

		ep->flows[i].ep = ep;
		ep->flows[i].queue = queue;
		flow->ep = &ep->base;
		flow->counts = queue->counts;
		flow->sender = sender;
		flow->rwnd = ep->port->rwnd;
		weft_flow_init(flow);
		ep->group.flows[i] = flow;
	}
}

static int dpdk_create_ep(struct weft_rail *rail, const struct weft_ep_args *args,
			  struct weft_ep **out, char why[WEFT_WHY_BYTES])
{
	struct weft_dpdk_port *port = WEFT_CONTAINER_OF(rail, struct weft_dpdk_port, rail);
	struct weft_dpdk_ep *ep = calloc(1, sizeof(*ep) + port->queue_count * sizeof(*ep->flows));
	uint32_t mtu = (uint32_t)rail->config->dpdk_mtu;
	bool added = false;

	if (ep && getrandom(&ep->key, sizeof(ep->key), 0) == sizeof(ep->key)) {
		ep->base = (struct weft_ep){ .ops = &lane_ops,
					     .rail = rail,
					     .upcalls = args->upcalls,
					     .user = args->user,
					     .depth = WEFT_FLOW_DEPTH,
					     .min_frag = 64 * WEFT_KIB,
					     .max_frag = WEFT_MIB,
					     .launched = args->first_count,
					     .delivered = args->first_count };
		ep->port = port;
		ep->width = 1;
		ep->working_flows = 1;
		ep->patience = args->patience;
		ep->mtu = args->mtu ? WEFT_MIN(args->mtu, mtu) : mtu;
		ep->tos = (uint8_t)(WEFT_MAX(args->traffic_class, 0) & ~ECN_BITS);
		init_flows(ep, args->sender);
		weft_lock_acquire(&port->queues->lock);
		added = weft_dpdk_port_add(ep);
		weft_lock_release(&port->queues->lock);
	}
	if (!added) {
		snprintf(why, WEFT_WHY_BYTES, "%s has no room for another lane", rail->name);
		free(ep);
		return -ENOMEM;
	}
	weft_task_kick(&port->task);
	*out = &ep->base;
	return 0;
}

static bool dpdk_ep_get_address(struct weft_ep *base, struct weft_ep_addr *addr)
{
	const struct weft_dpdk_ep *ep = dpdk_ep_of(base);
	const struct dpdk_addr wire = { ep->port->route, ep->mtu, ep->port->identity, ep->key };

	memcpy(addr, &wire, sizeof(wire));
	return true;
}

/* Put the reason in the endpoint's `why`, and return the errno negated. */
WEFT_PRINTF(3, 4) static int failed(struct weft_dpdk_ep *ep, int err, const char *fmt, ...)
{
	va_list args;

	va_start(args, fmt);
	vsnprintf(ep->base.why, sizeof(ep->base.why), fmt, args);
	va_end(args);
	return -err;
}

static int set_peer_address(struct weft_dpdk_ep *ep, const struct dpdk_addr *peer)
{
	const struct weft_dpdk_port *port = ep->port;
	struct weft_flow *first = &ep->flows->flow;
	uint32_t ip = peer->route.ip;

	ep->loopback = ip == port->own.ip;
	if (ep->loopback && peer->identity != port->identity)
		return failed(
			ep, EADDRINUSE,
			"both ends have the address %s. Give each host its own WEFT_DPDK_ADDR",
			weft_ip_text(ip).text);
	if (peer->mtu < WEFT_FRAME_MIN_MTU || !ip || weft_frame_flow_of_key(peer->key))
		return failed(ep, EPROTO, "the peer's offer makes no sense");
	ep->next_hop = next_hop(&port->route, ip);
	if (!ep->next_hop)
		return failed(ep, ENETUNREACH,
			      "%s is outside the subnet of %s. Widen the prefix in WEFT_DPDK_ADDR, "
			      "or add `via GATEWAY`",
			      weft_ip_text(ip).text, weft_ip_text(port->own.ip).text);
	ep->mtu = WEFT_MIN(ep->mtu, peer->mtu);
	first->max_payload = ep->mtu - (uint32_t)WEFT_FRAME_OVERHEAD;
	first->max_payload -= first->max_payload % WEFT_FLOW_LINE_BYTES;
	weft_frame_init(&first->header, &port->own, ip, peer->key, ep->tos);
	weft_dpdk_port_set_state(ep,
				 ep->loopback ? WEFT_DPDK_FLOW_RESOLVED : WEFT_DPDK_FLOW_RESOLVING);
	ep->tested_at = weft_now();
	return 0;
}

static int explain_failed_test(struct weft_dpdk_ep *ep)
{
	struct weft_addr_text from = weft_ip_text(ep->port->own.ip),
			      to = weft_ip_text(ep->flows->flow.header.dst_ip);

	ep->base.working_mtu = ep->probed_mtu;
	if (ep->probed_mtu)
		return failed(
			ep, ETIMEDOUT,
			"packets of %u bytes get from %s to %s, but not those of %u. Raise the "
			"MTU of the ports and switches in between, or lower WEFT_DPDK_MTU",
			ep->probed_mtu, from.text, to.text, ep->mtu);
	if (!ep->port->link_up)
		return failed(ep, ENETDOWN, "%s has no link. Check its cable and switch port",
			      ep->port->rail.name);
	if (ep->flows->state != WEFT_DPDK_FLOW_RESOLVED)
		return failed(
			ep, EHOSTUNREACH,
			"%s does not answer ARP from %s. Check that the ports share a network, and "
			"WEFT_DPDK_ADDR",
			weft_ip_text(ep->next_hop).text, from.text);
	return failed(ep, ETIMEDOUT,
		      "nothing gets from %s to %s and back. Check the routes, and firewalls for "
		      "UDP port %d",
		      from.text, to.text, WEFT_FRAME_UDP_PORT);
}

/*
 * Send MTU probes, at growing intervals, until one of the full size is acknowledged. Probes of the
 * usual smaller sizes go too, so that a failure can tell which size fits the path.
 */
static int test_path_mtu(struct weft_dpdk_ep *ep)
{
	static const uint32_t smaller[] = { 1500, 1280, WEFT_FRAME_MIN_MTU };
	uint64_t now = weft_now(), waited = now - ep->tested_at;

	if (ep->probed_mtu >= ep->mtu)
		return 0;
	if (waited >= ep->patience)
		return explain_failed_test(ep);
	if (now - ep->probed_at < waited / 4 + WEFT_MSEC / 4)
		return -EAGAIN;
	ep->probed_at = now;
	weft_dpdk_port_probe_mtu(ep, ep->mtu);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(smaller); i++)
		if (ep->flows->state == WEFT_DPDK_FLOW_RESOLVED && smaller[i] < ep->mtu &&
		    smaller[i] > ep->probed_mtu)
			weft_dpdk_port_probe_mtu(ep, smaller[i]);
	weft_dpdk_queue_transmit(ep->flows);
	return -EAGAIN;
}

/* Returns whether the further flow has had an acknowledgement. If not, it sends a keepalive. */
static bool test_flow(struct weft_dpdk_flow *flow)
{
	bool works;

	weft_lock_acquire(&flow->queue->lock);
	works = flow->flow.tx.acked_total;
	if (!works) {
		weft_flow_keepalive(&flow->flow);
		weft_dpdk_queue_transmit(flow);
	}
	weft_lock_release(&flow->queue->lock);
	return works;
}

/*
 * A lane that had a dead queue would pass the MTU probes, and fail at each large message. So it
 * uses only the flows before the first that stays silent.
 */
static int test_further_flows(struct weft_dpdk_ep *ep)
{
	unsigned working = ep->width;

	for (unsigned i = ep->width - 1; i > 0; i--)
		if (!test_flow(&ep->flows[i]))
			working = i;
	if (working < ep->width) {
		if (weft_now() - ep->probed_at < ep->patience / 2)
			return -EAGAIN;
		weft_warn("%s: nothing gets to %s and back by queue %u, so the lane uses fewer "
			  "queues. "
			  "Check the NICs, or set WEFT_DPDK_QUEUES=%u",
			  ep->port->rail.name, weft_ip_text(ep->flows->flow.header.dst_ip).text,
			  working, working);
	}
	ep->working_flows = working;
	return 0;
}

static int dpdk_connect(struct weft_ep *base, const struct weft_ep_addr *addr)
{
	struct weft_dpdk_ep *ep = dpdk_ep_of(base);
	const struct dpdk_addr peer = read_addr(addr);
	int err = 0;

	if (ep->flows->flow.sender)
		weft_dpdk_poll_port(ep->port);
	weft_lock_acquire(&ep->port->queues->lock);
	if (ep->flows->state == WEFT_DPDK_FLOW_INIT)
		err = set_peer_address(ep, &peer);
	if (!err && ep->flows->flow.sender)
		err = test_path_mtu(ep);
	if (!err && ep->flows->flow.sender)
		err = test_further_flows(ep);
	weft_lock_release(&ep->port->queues->lock);
	return err;
}

static int dpdk_post_frag(struct weft_ep *base, const struct weft_frag *frag)
{
	struct weft_dpdk_ep *ep = dpdk_ep_of(base);
	unsigned parts;

	weft_lock_acquire(&ep->port->queues->lock);
	parts = weft_flow_group_post(&ep->group, frag, ep->working_flows);
	for (unsigned i = 1; i < parts; i++) {
		weft_dpdk_queue_announce_part(&ep->flows[i]);
		weft_dpdk_wake(ep->flows[i].queue);
	}
	base->launched++; /* The port's threads send whatever the windows hold back. */
	weft_dpdk_queue_transmit(ep->flows);
	weft_lock_release(&ep->port->queues->lock);
	return 0;
}

static int dpdk_send_ctrl(struct weft_ep *base, const void *msgs, unsigned count)
{
	struct weft_dpdk_ep *ep = dpdk_ep_of(base);
	int err;

	weft_lock_acquire(&ep->port->queues->lock);
	err = weft_flow_send_ctrl(&ep->flows->flow, msgs, count);
	weft_dpdk_queue_transmit(ep->flows);
	weft_lock_release(&ep->port->queues->lock);
	return err;
}

static int dpdk_poll(struct weft_ep *base)
{
	struct weft_dpdk_ep *ep = dpdk_ep_of(base);
	int err;

	weft_dpdk_poll_port(ep->port);
	err = weft_flow_group_deliver(&ep->group, true);
	if (!err)
		err = ep->err;
	if (!weft_unlikely(err))
		return 0;
	weft_text_copy(base->why, sizeof(base->why), "a frame makes no sense");
	return err;
}

/*
 * One silent flow stops the lane, however well the others do. So the lane has progressed only when
 * every flow that awaits an acknowledgement has had one.
 */
static struct weft_ep_progress dpdk_get_progress(struct weft_ep *base)
{
	struct weft_dpdk_ep *ep = dpdk_ep_of(base);
	struct weft_ep_progress progress = { 0 };
	uint32_t unacked[WEFT_DPDK_MAX_QUEUES];
	unsigned count = ep->group.count;
	bool any_moved = false, any_silent = false;

	for (unsigned i = 0; i < count; i++) {
		struct weft_dpdk_flow *flow = &ep->flows[i];
		const struct weft_flow_tx *tx = &flow->flow.tx;
		bool owed;

		weft_lock_acquire(&flow->queue->lock);
		unacked[i] = tx->unacked;
		owed = tx->unacked != tx->next && i < ep->working_flows;
		progress.rtt_ns = WEFT_MAX(progress.rtt_ns, tx->cc.srtt);
		weft_lock_release(&flow->queue->lock);
		progress.owed |= owed;
		any_moved |= unacked[i] != flow->counted_ack;
		any_silent |= owed && unacked[i] == flow->counted_ack;
	}
	if (any_moved && !any_silent) {
		ep->acks++;
		for (unsigned i = 0; i < count; i++)
			ep->flows[i].counted_ack = unacked[i];
	}
	progress.acks = ep->acks;
	return progress;
}

static void dpdk_keepalive(struct weft_ep *base)
{
	struct weft_dpdk_ep *ep = dpdk_ep_of(base);

	weft_lock_acquire(&ep->port->queues->lock);
	weft_flow_keepalive(&ep->flows->flow);
	weft_dpdk_queue_transmit(ep->flows);
	weft_lock_release(&ep->port->queues->lock);
}

/* Fragments that the port has acknowledged must be counted, even if poll() never saw them. */
static void dpdk_fence(struct weft_ep *base)
{
	struct weft_dpdk_ep *ep = dpdk_ep_of(base);

	weft_lock_acquire(&ep->port->queues->lock);
	weft_dpdk_port_remove(ep);
	weft_lock_release(&ep->port->queues->lock);
	weft_flow_group_deliver(&ep->group, false);
}

static void dpdk_close(struct weft_ep *base)
{
	free(dpdk_ep_of(base));
}

static const struct weft_lane_ops lane_ops = {
	.get_address = dpdk_ep_get_address,
	.connect = dpdk_connect,
	.post_frag = dpdk_post_frag,
	.send_ctrl = dpdk_send_ctrl,
	.poll = dpdk_poll,
	.get_progress = dpdk_get_progress,
	.keepalive = dpdk_keepalive,
	.fence = dpdk_fence,
	.close = dpdk_close,
};

static const struct weft_rail_ops rail_ops = {
	.discover = weft_dpdk_discover,
	.create_ep = dpdk_create_ep,
	.reg_mr = dpdk_reg_mr,
	.dereg_mr = dpdk_dereg_mr,
	.get_address = dpdk_rail_get_address,
	.affinity = dpdk_affinity,
};

const struct weft_transport weft_dpdk_transport = {
	.name = "dpdk",
	.title = "DPDK",
	.bit = WEFT_DPDK,
	.one_sided = true,
	.rail_ops = &rail_ops,
};

WEFT_MODULE(&weft_dpdk_transport);
