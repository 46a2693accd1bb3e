/* The transport's operations: making a lane, proving its path, and handing calls to its flow. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "base/module.h"
#include "base/text.h"
#include "net-dpdk/dpdk.h"

#define LINE_BYTES 128 /* LL128's, which must not arrive in two parts */

/* Both a locator and an endpoint. */
struct place {
	struct weft_route route;
	uint32_t mtu;
	uint64_t identity, key;
};

static_assert(sizeof(struct place) <= WEFT_RAIL_ADDR_BYTES, "it travels in a greeting");

static struct weft_dpdk_lane *lane_of(struct weft_ep *lane)
{
	return WEFT_CONTAINER_OF(lane, struct weft_dpdk_lane, lane);
}

static struct place place_in(const void *bytes)
{
	struct place place;

	memcpy(&place, bytes, sizeof(place));
	return place;
}

static uint32_t next_hop(const struct weft_route *own, uint32_t ip)
{
	return (own->ip ^ ip) & own->mask ? own->gateway : ip;
}

static void locate(struct weft_rail *rail, struct weft_rail_addr *own)
{
	const struct place place = {
		.route = WEFT_CONTAINER_OF(rail, struct weft_dpdk_port, rail)->route
	};

	memcpy(own, &place, sizeof(place));
}

static enum weft_affinity affinity(const struct weft_rail_addr *own,
				   const struct weft_rail_addr *peer)
{
	const struct weft_route from = place_in(own).route, to = place_in(peer).route;

	if (!next_hop(&from, to.ip) || !next_hop(&to, from.ip))
		return WEFT_UNLIKELY;
	return next_hop(&from, to.ip) == to.ip ? WEFT_SAME_SUBNET : WEFT_ROUTED;
}

/* The CPU copies every byte, so there is nothing to pin. */
static int pin(struct weft_rail *rail, const struct weft_range *pages, struct weft_rail_mr *out,
	       char why[WEFT_WHY_BYTES])
{
	*out = (struct weft_rail_mr){ .object = rail };
	if (!pages->gpu)
		return 0;
	snprintf(why, WEFT_WHY_BYTES, "%s takes only host memory; see NCCL_NET_GDR_LEVEL",
		 rail->name);
	return -EOPNOTSUPP;
}

static void unpin(struct weft_rail_mr *pinned)
{
	pinned->object = NULL;
}

static const struct weft_lane_ops lane_ops;

static int open_lane(struct weft_rail *rail, const struct weft_ep_args *args, struct weft_ep **out,
		     char why[WEFT_WHY_BYTES])
{
	struct weft_dpdk_port *port = WEFT_CONTAINER_OF(rail, struct weft_dpdk_port, rail);
	struct weft_dpdk_lane *own = calloc(1, sizeof(*own));
	uint32_t mtu = (uint32_t)rail->config->dpdk_mtu;
	bool added = false;

	if (own && getrandom(&own->key, sizeof(own->key), 0) == sizeof(own->key)) {
		own->lane = (struct weft_ep){ .ops = &lane_ops,
					      .rail = rail,
					      .upcalls = args->upcalls,
					      .user = args->user,
					      .depth = WEFT_FLOW_PIECES,
					      .min_frag = 64 * WEFT_KIB,
					      .max_frag = WEFT_MIB,
					      .launched = args->first_count,
					      .delivered = args->first_count };
		own->port = port;
		own->mtu = args->mtu ? WEFT_MIN(args->mtu, mtu) : mtu;
		own->tos = (uint8_t)(WEFT_MAX(args->traffic_class, 0) &
				     ~3); /* it does not act on ECN */
		own->flow.lane = &own->lane;
		own->flow.counts = port->counts;
		own->flow.sender = args->sender;
		own->flow.window = port->window;
		weft_flow_init(&own->flow);
		weft_lock_acquire(&port->lock);
		added = weft_port_add(own);
		weft_lock_release(&port->lock);
	}
	if (!added) {
		snprintf(why, WEFT_WHY_BYTES, "%s has no room for another lane", rail->name);
		free(own);
		return -ENOMEM;
	}
	weft_task_kick(&port->task);
	*out = &own->lane;
	return 0;
}

static bool describe(struct weft_ep *lane, struct weft_ep_addr *endpoint)
{
	const struct weft_dpdk_lane *own = lane_of(lane);
	const struct place place = { own->port->route, own->mtu, own->port->identity, own->key };

	memcpy(endpoint, &place, sizeof(place));
	return true;
}

#define failed(own, err, ...) (snprintf((own)->lane.why, WEFT_WHY_BYTES, __VA_ARGS__), -(err))

static int aim(struct weft_dpdk_lane *own, const struct place *peer)
{
	const struct weft_dpdk_port *port = own->port;
	uint32_t ip = peer->route.ip;

	own->looped = ip == port->own.ip;
	if (own->looped && peer->identity != port->identity)
		return failed(
			own, EADDRINUSE,
			"both ends have the address %s. Give each host its own WEFT_DPDK_ADDR",
			weft_ip_text(ip).text);
	if (peer->mtu < WEFT_FRAME_LEAST_MTU || !ip)
		return failed(own, EPROTO, "the peer's offer makes no sense");
	if (!(own->next_hop = next_hop(&port->route, ip)))
		return failed(own, ENETUNREACH,
			      "%s is outside the subnet of %s. Widen the prefix in WEFT_DPDK_ADDR, "
			      "or add `via GATEWAY`",
			      weft_ip_text(ip).text, weft_ip_text(port->own.ip).text);
	own->resolved = own->looped;
	own->mtu = WEFT_MIN(own->mtu, peer->mtu);
	own->flow.payload = (own->mtu - (uint32_t)WEFT_FRAME_OVERHEAD) / LINE_BYTES * LINE_BYTES;
	own->flow.offloaded = port->offloaded || own->looped;
	weft_frame_begin(&own->flow.header, &port->own, ip, peer->key, own->tos);
	own->awaited_at = weft_now();
	return 0;
}

static int unproven(struct weft_dpdk_lane *own)
{
	struct weft_addr_text from = weft_ip_text(own->port->own.ip),
			      to = weft_ip_text(own->flow.header.to_ip);

	own->lane.working_mtu = own->tried_mtu;
	if (own->tried_mtu)
		return failed(
			own, ETIMEDOUT,
			"packets of %u bytes get from %s to %s, but not those of %u. Raise the "
			"MTU of the ports and switches in between, or lower WEFT_DPDK_MTU",
			own->tried_mtu, from.text, to.text, own->mtu);
	if (!own->port->live)
		return failed(own, ENETDOWN, "%s has no link. Check its cable and switch port",
			      own->port->rail.name);
	if (!own->resolved)
		return failed(
			own, EHOSTUNREACH,
			"%s does not answer ARP from %s. Check that the ports share a network, and "
			"WEFT_DPDK_ADDR",
			weft_ip_text(own->next_hop).text, from.text);
	return failed(own, ETIMEDOUT,
		      "nothing gets from %s to %s and back. Check the routes, and firewalls for "
		      "UDP port %d",
		      from.text, to.text, WEFT_FRAME_UDP_PORT);
}

/* Frames of the usual smaller sizes go too, so that a failure can tell what fits. */
static int prove(struct weft_dpdk_lane *own)
{
	static const uint32_t smaller[] = { 1500, 1280, WEFT_FRAME_LEAST_MTU };
	uint64_t now = weft_now(), waited = now - own->awaited_at;

	weft_port_step(own->port);
	if (own->tried_mtu >= own->mtu)
		return 0;
	if (waited >= (uint64_t)own->port->rail.config->stall_ms * WEFT_MSEC)
		return unproven(own);
	if (now - own->tried_at < waited / 4 + WEFT_MSEC / 4)
		return -EAGAIN;
	own->tried_at = now;
	weft_port_try(own, own->mtu);
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(smaller) && own->resolved; i++)
		if (smaller[i] < own->mtu && smaller[i] > own->tried_mtu)
			weft_port_try(own, smaller[i]);
	return -EAGAIN;
}

static int connect_lane(struct weft_ep *lane, const struct weft_ep_addr *endpoint)
{
	struct weft_dpdk_lane *own = lane_of(lane);
	const struct place peer = place_in(endpoint);
	int err;

	weft_lock_acquire(&own->port->lock);
	err = own->next_hop ? 0 : aim(own, &peer);
	if (!err && own->flow.sender)
		err = prove(own);
	weft_lock_release(&own->port->lock);
	return err;
}

static int put(struct weft_ep *lane, const struct weft_frag *piece)
{
	struct weft_dpdk_lane *own = lane_of(lane);

	weft_lock_acquire(&own->port->lock);
	weft_flow_put(&own->flow, piece);
	lane->launched++; /* the port's own thread sends whatever the window holds back */
	weft_port_push(own);
	weft_lock_release(&own->port->lock);
	return 0;
}

static int tell(struct weft_ep *lane, const void *notes, unsigned count)
{
	struct weft_dpdk_lane *own = lane_of(lane);
	int err;

	weft_lock_acquire(&own->port->lock);
	err = weft_flow_tell(&own->flow, notes, count);
	weft_port_push(own);
	weft_lock_release(&own->port->lock);
	return err;
}

/* Whoever has the port's lock is doing this lane's work too. */
static int poll_lane(struct weft_ep *lane)
{
	struct weft_dpdk_lane *own = lane_of(lane);
	struct weft_dpdk_port *port = own->port;
	int err;

	atomic_store_explicit(&port->attended, true, memory_order_relaxed);
	if (weft_lock_try_acquire(&port->lock)) {
		weft_port_step(port);
		weft_lock_release(&port->lock);
	}
	err = weft_flow_deliver(&own->flow, true);
	if (!weft_unlikely(err || (err = own->err)))
		return 0;
	weft_text_copy(lane->why, sizeof(lane->why), "a frame makes no sense");
	return err;
}

static uint64_t silence(struct weft_ep *lane, uint64_t now)
{
	struct weft_dpdk_lane *own = lane_of(lane);

	weft_lock_acquire(&own->port->lock);
	if (!weft_flow_probe(&own->flow) || own->answers != own->flow.out.answers)
		own->awaited_at = now;
	own->answers = own->flow.out.answers;
	weft_port_push(own);
	weft_lock_release(&own->port->lock);
	return now - WEFT_MIN(own->awaited_at, now);
}

/* Pieces that the port has acknowledged must be counted, whether or not they were polled for. */
static void fence(struct weft_ep *lane)
{
	struct weft_dpdk_lane *own = lane_of(lane);

	weft_lock_acquire(&own->port->lock);
	weft_port_remove(own);
	weft_lock_release(&own->port->lock);
	weft_flow_deliver(&own->flow, false);
}

static void close_lane(struct weft_ep *lane)
{
	free(lane_of(lane));
}

static const struct weft_lane_ops lane_ops = {
	.get_address = describe,
	.connect = connect_lane,
	.post_frag = put,
	.send_ctrl = tell,
	.poll = poll_lane,
	.unacked_ns = silence,
	.fence = fence,
	.close = close_lane,
};

static const struct weft_rail_ops rail_ops = {
	.discover = weft_dpdk_survey,
	.create_ep = open_lane,
	.reg_mr = pin,
	.dereg_mr = unpin,
	.get_address = locate,
	.affinity = affinity,
};

const struct weft_transport weft_dpdk_transport = {
	.name = "dpdk",
	.title = "DPDK",
	.bit = WEFT_DPDK,
	.one_sided = true,
	.rail_ops = &rail_ops,
};

WEFT_MODULE(&weft_dpdk_transport);
