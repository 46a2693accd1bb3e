/*
 * The net plugin's connections of any FIFO that uses the network. A FIFO on host memory has one,
 * whose ring number is 0. A GPU's link has one for each of its rings.
 */
#ifndef WEFT_COLLECTIVES_FIFO_NET_CONN_H
#define WEFT_COLLECTIVES_FIFO_NET_CONN_H

#include "collectives/fifo/fifo.h"
#include "collectives/netplugin/netdev.h"

/* The NIC that the graph gives to a ring of the FIFO, and that NIC's netdev. */
const struct weft_rank_nic *weft_fifo_nic(const struct weft_fifo *fifo, int ring);
struct weft_netdev *weft_fifo_netdev(const struct weft_fifo *fifo, int ring);

/*
 * A writer connects by the ring's handle in the offer. A reader accepts, and then closes its
 * listener. After -EAGAIN, call again. unpack_state is as for weft_netdev_accept().
 */
int weft_fifo_connect_ring(struct weft_fifo *fifo, int ring, void **listener, void **conn,
			   uint64_t *unpack_state);
/* The FIFO cannot connect, or the plugin has returned an error on it. Fails the communicator. */
WEFT_COLD void weft_fifo_fail_conn(struct weft_fifo *fifo, int err);

#endif
