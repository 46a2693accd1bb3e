#include <stdio.h>
#include <stdlib.h>

#include "base/socket.h"
#include "base/text.h"
#include "net/cm/cm.h"
#include "net/conn/link.h"
#include "net/conn/tx.h"
#include "net/proto/proto.h"

struct weft_ep_args weft_lane_ep_args(struct weft_lane *lane)
{
	return (struct weft_ep_args){ .upcalls = lane->conn->rma ? &weft_rma_upcalls
								 : &weft_conn_upcalls,
				      .user = lane,
				      .sender = lane->conn->sender,
				      .first_count = lane->retired,
				      .mtu = lane->setup.mtu,
				      .address_pair = lane->address_pair,
				      .traffic_class = lane->conn->cm->traffic_class,
				      .fd = -1,
				      .thread = -1 };
}

/*
 * A lane's counter is for one rail, so its bytes move to `former`. Its last entry takes any excess.
 */
static void move_to_rail(struct weft_lane *lane, const struct weft_rail *rail)
{
	struct weft_cm_endpoints *endpoints = &lane->conn->cm->endpoints;
	struct weft_rail_bytes *entry = endpoints->former;
	const struct weft_rail_bytes *last = entry + WEFT_ARRAY_SIZE(endpoints->former) - 1;

	if (lane->rail && lane->rail != rail && atomic_load(&lane->trace->bytes)) {
		uint64_t bytes = atomic_exchange(&lane->trace->bytes, 0);

		while (entry->rail && entry->rail != lane->rail && entry < last)
			entry++;
		entry->rail = lane->rail;
		entry->bytes += bytes;
		lane->conn->trace->former_bytes += bytes;
	}
	if (lane->rail && lane->rail != rail && lane->link.trace) {
		weft_link_count_failures(lane->conn, lane->link.trace->number, lane->trace->retries,
					 lane->trace->failovers);
		lane->trace->retries = lane->trace->failovers = 0;
	}
	lane->rail = rail;
	weft_text_copy(lane->trace->transport, sizeof(lane->trace->transport),
		       rail->transport->name);
	weft_text_copy(lane->trace->rail, sizeof(lane->trace->rail), rail->name);
}

int weft_conn_list_traffic(const struct weft_conn *conn,
			   struct weft_rail_bytes traffic[WEFT_MAX_TRAFFIC])
{
	const struct weft_cm_endpoints *endpoints = &conn->cm->endpoints;
	const struct weft_lane *lane;
	int count = 0;

	WEFT_ASSERT_LOCKED(conn);
	WEFT_FOR_EACH_LANE(lane, conn, WEFT_ALL_LANES)
		if (lane->rail)
			traffic[count++] =
				(struct weft_rail_bytes){ lane->rail,
							  atomic_load(&lane->trace->bytes) };
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(endpoints->former) && endpoints->former[i].rail; i++)
		traffic[count++] = endpoints->former[i];
	return count;
}

int weft_lane_attach_ep(struct weft_lane *lane, struct weft_ep *ep)
{
	WEFT_ASSERT(!lane->ep);
	if (lane->conn->sender && !lane->inflight) {
		lane->inflight = calloc(ep->depth, sizeof(*lane->inflight));
		if (!lane->inflight) {
			ep->ops->fence(ep);
			ep->ops->close(ep);
			weft_text_copy(lane->why, sizeof(lane->why), "out of memory");
			return -ENOMEM;
		}
	}
	lane->ep = ep;
	lane->inflight_mask = ep->depth - 1;
	lane->pace = (struct weft_pace){ 0 };
	move_to_rail(lane, ep->rail);
	weft_lane_set_link(
		lane,
		weft_lane_is_one_sided(lane)
			? weft_link_of_ports(lane->conn, lane->rail_index, lane->peer_rail_index)
			: weft_link_of_socket(lane->conn, ep->rail, &lane->peer_addr));
	return 0;
}

/*
 * A lightly loaded connection uses only its first worker lanes, so successive connections start on
 * copy threads that are far apart. With six threads they start on 0, 3, 1, 4, 2 and 5.
 */
static int copy_thread_for(struct weft_conn *conn, unsigned worker)
{
	/* A fused device has worker lanes even where there are no cores to spare. */
	unsigned threads = (unsigned)WEFT_MAX(conn->device->tcp_rails[0]->threads, 1);
	struct weft_cm_endpoints *endpoints = &conn->cm->endpoints;
	static unsigned connections;

	if (endpoints->first_thread < 0) {
		unsigned turn = connections++ % threads;
		unsigned half = turn % 2 ? WEFT_DIV_UP(threads, 2) : 0;

		endpoints->first_thread = (int)(half + turn / 2);
	}
	return (int)(((unsigned)endpoints->first_thread + worker) % threads);
}

int weft_lane_open_socket(struct weft_lane *lane, const struct weft_sock *sock)
{
	struct weft_ep_args args = weft_lane_ep_args(lane);
	const struct weft_device *device = lane->conn->device;
	struct weft_ep *ep;
	int err;

	args.fd = sock->fd;
	args.worker = !weft_lane_is_ctrl(lane);
	lane->threaded =
		args.worker && (device->tcp_rails[0]->threads || lane->conn->agreed.fused_tcp);
	if (lane->threaded)
		args.thread = copy_thread_for(lane->conn,
					      weft_lane_number(lane) - WEFT_FIRST_WORKER_LANE);
	move_to_rail(lane, sock->rail);
	lane->peer_addr = sock->peer_addr;
	weft_addr_set_port(&lane->peer_addr, 0);
	err = sock->rail->transport->rail_ops->create_ep(sock->rail, &args, &ep, lane->why);
	if (err) {
		weft_socket_close(sock->fd);
		return err;
	}
	err = weft_lane_attach_ep(lane, ep);
	if (err)
		return err;
	lane->epoch = sock->handshake.epoch;
	lane->outages = sock->rail->outages;
	lane->small_packets = sock->path.mss != 0;
	lane->own_addr = sock->own_addr;
	weft_addr_set_port(&lane->own_addr, 0);
	snprintf(lane->name, sizeof(lane->name), "TCP from %s to %s", sock->rail->name,
		 weft_addr_format(&lane->peer_addr).text);
	weft_lane_bring_up(lane);
	return 0;
}
