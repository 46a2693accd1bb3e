/* Choosing a FIFO's netdev, connecting over it, and failing with it. */
#include "collectives/fifo/net_conn.h"

#include <stdio.h>
#include <unistd.h>

#include "base/text.h"
#include "collectives/collnet/collnet.h"
#include "collectives/comm/error.h"

/* A rank that fails closes its connections, and its error message may come this much later. */
#define ERROR_MSG_WAIT_MS 200

const struct weft_rank_nic *weft_fifo_nic(const struct weft_fifo *fifo, int ring)
{
	const struct weft_comm *comm = fifo->comm;
	int from = fifo->is_writer ? comm->rank : fifo->peer;
	int to = fifo->is_writer ? fifo->peer : comm->rank;
	struct weft_hop hop =
		comm->gpu && fifo->channel >= WEFT_P2P_CHANNEL
			? weft_graph_p2p_hop(&comm->graph, from, to, ring)
			: weft_plan_hop(&comm->graph, weft_channel_traffic(fifo->channel),
					weft_channel_in_group(fifo->channel), ring, from, to);

	return &comm->graph.rank_topos[comm->rank].nics[fifo->is_writer ? hop.out : hop.in];
}

struct weft_netdev *weft_fifo_netdev(const struct weft_fifo *fifo, int ring)
{
	if (fifo->is_collnet)
		return fifo->comm->collnet->netdev;
	return weft_netdevs_get(fifo->comm->netdevs, weft_fifo_nic(fifo, ring)->device);
}

int weft_fifo_connect_ring(struct weft_fifo *fifo, int ring, void **listener, void **conn,
			   uint64_t *unpack_state)
{
	struct weft_netdev *netdev = weft_fifo_netdev(fifo, ring);
	int err;

	if (fifo->is_writer)
		err = weft_netdev_connect(netdev, fifo->offer->handles[ring], conn);
	else
		err = weft_netdev_accept(netdev, *listener, conn, unpack_state);
	if (err)
		return err;
	if (!*conn)
		return -EAGAIN;
	weft_netdev_close(netdev, *listener, NULL, false);
	*listener = NULL;
	return 0;
}

/* The peer's own error message says more than this one, so it gets a moment to come first. */
void weft_fifo_fail_conn(struct weft_fifo *fifo, int err)
{
	struct weft_comm *comm = fifo->comm;
	char cause[WEFT_LINE_BYTES], text[2 * WEFT_LINE_BYTES];

	weft_text_copy(cause, sizeof(cause), weft_thread_cause(err));
	for (int ms = 0; (err == -ENOTCONN || fifo->connected) && ms < ERROR_MSG_WAIT_MS &&
			 !weft_comm_error(comm);
	     ms++)
		usleep(1000);
	snprintf(text, sizeof(text),
		 fifo->connected ? "the connection with %s has failed: %s"
				 : "cannot connect to %s: %s",
		 weft_comm_rank_name(comm, fifo->peer).text, cause);
	if (err == -ENOTCONN) {
		weft_comm_fail_rank_lost(comm, fifo->peer, "%s", text);
		return;
	}
	if (fifo->connected)
		weft_comm_trace_blame(comm, fifo->peer);
	weft_comm_fail(comm, err, "%s", text);
}
