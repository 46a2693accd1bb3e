/*
 * The transport's operations. They create an endpoint, test its path, and pass the data calls to
 * its flow.
 */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/module.h"
#include "base/text.h"
#include "net-dpdk/dpdk.h"

#define ECN_BITS 3     /* A flow does not act on ECN, so it leaves these bits of the TOS clear. */
#define LINE_BYTES 128 /* An LL128 line must not arrive in two parts. */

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

static int dpdk_create_ep(struct weft_rail *rail, const struct weft_ep_args *args,
			  struct weft_ep **out, char why[WEFT_WHY_BYTES])
{
	struct weft_dpdk_port *port = WEFT_CONTAINER_OF(rail, struct weft_dpdk_port, rail);
	struct weft_dpdk_ep *ep = calloc(1, sizeof(*ep));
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
		ep->patience = args->patience;
		ep->mtu = args->mtu ? WEFT_MIN(args->mtu, mtu) : mtu;
		ep->tos = (uint8_t)(WEFT_MAX(args->traffic_class, 0) & ~ECN_BITS);
		ep->flow.ep = &ep->base;
		ep->flow.counts = port->counts;
		ep->flow.sender = args->sender;
		ep->flow.rwnd = port->rwnd;
		weft_flow_init(&ep->flow);
		weft_lock_acquire(&port->lock);
		added = weft_dpdk_port_add(ep);
		weft_lock_release(&port->lock);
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
	uint32_t ip = peer->route.ip;

	ep->loopback = ip == port->own.ip;
	if (ep->loopback && peer->identity != port->identity)
		return failed(
			ep, EADDRINUSE,
			"both ends have the address %s. Give each host its own WEFT_DPDK_ADDR",
			weft_ip_text(ip).text);
	if (peer->mtu < WEFT_FRAME_MIN_MTU || !ip)
		return failed(ep, EPROTO, "the peer's offer makes no sense");
	ep->next_hop = next_hop(&port->route, ip);
	if (!ep->next_hop)
		return failed(ep, ENETUNREACH,
			      "%s is outside the subnet of %s. Widen the prefix in WEFT_DPDK_ADDR, "
			      "or add `via GATEWAY`",
			      weft_ip_text(ip).text, weft_ip_text(port->own.ip).text);
	weft_dpdk_set_state(ep, ep->loopback ? WEFT_DPDK_EP_RESOLVED : WEFT_DPDK_EP_RESOLVING);
	ep->mtu = WEFT_MIN(ep->mtu, peer->mtu);
	ep->flow.max_payload = (ep->mtu - (uint32_t)WEFT_FRAME_OVERHEAD) / LINE_BYTES * LINE_BYTES;
	ep->flow.csum_offload = port->csum_offload || ep->loopback;
	weft_frame_init(&ep->flow.header, &port->own, ip, peer->key, ep->tos);
	ep->tested_at = weft_now();
	return 0;
}

static int explain_failed_test(struct weft_dpdk_ep *ep)
{
	struct weft_addr_text from = weft_ip_text(ep->port->own.ip),
			      to = weft_ip_text(ep->flow.header.dst_ip);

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
	if (ep->state != WEFT_DPDK_EP_RESOLVED)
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

	weft_dpdk_port_progress(ep->port);
	if (ep->probed_mtu >= ep->mtu)
		return 0;
	if (waited >= ep->patience)
		return explain_failed_test(ep);
	if (now - ep->probed_at < waited / 4 + WEFT_MSEC / 4)
		return -EAGAIN;
	ep->probed_at = now;
	weft_dpdk_port_probe_mtu(ep, ep->mtu);
	if (ep->state != WEFT_DPDK_EP_RESOLVED)
		return -EAGAIN;
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(smaller); i++)
		if (smaller[i] < ep->mtu && smaller[i] > ep->probed_mtu)
			weft_dpdk_port_probe_mtu(ep, smaller[i]);
	return -EAGAIN;
}

static int dpdk_connect(struct weft_ep *base, const struct weft_ep_addr *addr)
{
	struct weft_dpdk_ep *ep = dpdk_ep_of(base);
	const struct dpdk_addr peer = read_addr(addr);
	int err = 0;

	weft_lock_acquire(&ep->port->lock);
	if (ep->state == WEFT_DPDK_EP_INIT)
		err = set_peer_address(ep, &peer);
	if (!err && ep->flow.sender)
		err = test_path_mtu(ep);
	weft_lock_release(&ep->port->lock);
	return err;
}

static int dpdk_post_frag(struct weft_ep *base, const struct weft_frag *frag)
{
	struct weft_dpdk_ep *ep = dpdk_ep_of(base);

	weft_lock_acquire(&ep->port->lock);
	weft_flow_post_frag(&ep->flow, frag);
	base->launched++; /* The port thread sends whatever the window holds back. */
	weft_dpdk_port_transmit(ep);
	weft_lock_release(&ep->port->lock);
	return 0;
}

static int dpdk_send_ctrl(struct weft_ep *base, const void *msgs, unsigned count)
{
	struct weft_dpdk_ep *ep = dpdk_ep_of(base);
	int err;

	weft_lock_acquire(&ep->port->lock);
	err = weft_flow_send_ctrl(&ep->flow, msgs, count);
	weft_dpdk_port_transmit(ep);
	weft_lock_release(&ep->port->lock);
	return err;
}

/* If the port's lock is taken, its holder is doing this endpoint's work too. */
static int dpdk_poll(struct weft_ep *base)
{
	struct weft_dpdk_ep *ep = dpdk_ep_of(base);
	struct weft_dpdk_port *port = ep->port;
	int err;

	atomic_store_explicit(&port->polled, true, memory_order_relaxed);
	if (weft_lock_try_acquire(&port->lock)) {
		weft_dpdk_port_progress(port);
		weft_lock_release(&port->lock);
	}
	err = weft_flow_deliver(&ep->flow, true);
	if (!err)
		err = ep->err;
	if (!weft_unlikely(err))
		return 0;
	weft_text_copy(base->why, sizeof(base->why), "a frame makes no sense");
	return err;
}

static struct weft_ep_progress dpdk_get_progress(struct weft_ep *base)
{
	struct weft_dpdk_ep *ep = dpdk_ep_of(base);
	const struct weft_flow_tx *tx = &ep->flow.tx;
	struct weft_ep_progress progress;

	weft_lock_acquire(&ep->port->lock);
	progress = (struct weft_ep_progress){ tx->unacked, tx->unacked != tx->next, tx->cc.srtt };
	weft_lock_release(&ep->port->lock);
	return progress;
}

static void dpdk_keepalive(struct weft_ep *base)
{
	struct weft_dpdk_ep *ep = dpdk_ep_of(base);

	weft_lock_acquire(&ep->port->lock);
	weft_flow_keepalive(&ep->flow);
	weft_dpdk_port_transmit(ep);
	weft_lock_release(&ep->port->lock);
}

/* Fragments that the port has acknowledged must be counted, even if poll() never saw them. */
static void dpdk_fence(struct weft_ep *base)
{
	struct weft_dpdk_ep *ep = dpdk_ep_of(base);

	weft_lock_acquire(&ep->port->lock);
	weft_dpdk_port_remove(ep);
	weft_lock_release(&ep->port->lock);
	weft_flow_deliver(&ep->flow, false);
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
