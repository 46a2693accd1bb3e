/* Registering an application's buffers with the net plugin, on first use. */
#include "collectives/fifo/user_mr.h"

#include <stdlib.h>

#include "collectives/fifo/user_reg.h"
#include "collectives/netplugin/netdev.h"

struct weft_fifo_user_mr {
	struct weft_fifo_user_mr *next;
	uint64_t serial; /* of the registered buffer */
	void *mr;
	bool failed; /* The plugin has refused the buffer, which is not tried again. */
};

static struct weft_fifo_user_mr *add_user_mr(struct weft_fifo *fifo,
					     const struct weft_user_buffer *buffer)
{
	struct weft_fifo_net *net = &fifo->net;
	struct weft_fifo_user_mr *entry = calloc(1, sizeof(*entry));

	if (!entry)
		return NULL;
	entry->next = net->user_mrs;
	entry->serial = buffer->serial;
	net->user_mrs = entry;
	if (weft_netdev_reg_mr(net->netdev, net->conn, (void *)buffer->memory, buffer->bytes,
			       &entry->mr)) {
		entry->failed = true;
		weft_warn("rank %d: the network cannot pin the %zu bytes at %p, so they will "
			  "be copied; check `ulimit -l`",
			  fifo->comm->rank, buffer->bytes, buffer->memory);
	}
	return entry;
}

bool weft_fifo_get_user_mr(struct weft_fifo *fifo, const void *memory, size_t bytes, void **mr)
{
	struct weft_fifo_user_mr *entry = fifo->net.user_mrs;
	struct weft_user_buffer buffer;

	WEFT_ASSERT(weft_lock_is_mine(&fifo->comm->run.lock));
	*mr = NULL;
	if (!weft_netdev_needs_reg_mr(fifo->net.netdev))
		return true;
	buffer = weft_user_reg_find(fifo->comm->user_regs, memory, bytes);
	if (!buffer.serial)
		return false;
	while (entry && entry->serial != buffer.serial)
		entry = entry->next;
	if (!entry)
		entry = add_user_mr(fifo, &buffer);
	if (!entry || entry->failed)
		return false;
	*mr = entry->mr;
	return true;
}

static void remove_user_mr(struct weft_fifo *fifo, struct weft_fifo_user_mr **link)
{
	struct weft_fifo_user_mr *entry = *link;

	if (!entry->failed)
		weft_netdev_dereg_mr(fifo->net.netdev, fifo->net.conn, entry->mr);
	*link = entry->next;
	free(entry);
}

void weft_fifo_dereg_user_mrs(struct weft_fifo *fifo)
{
	while (fifo->net.user_mrs)
		remove_user_mr(fifo, &fifo->net.user_mrs);
}

static void dereg_stale_mrs(struct weft_fifo *fifo)
{
	for (struct weft_fifo_user_mr **link = &fifo->net.user_mrs; *link;) {
		if (weft_user_reg_exists(fifo->comm->user_regs, (*link)->serial))
			link = &(*link)->next;
		else
			remove_user_mr(fifo, link);
	}
}

void weft_fifos_dereg_stale_mrs(struct weft_comm *comm)
{
	struct weft_fifo *fifo;

	WEFT_ASSERT(weft_lock_is_mine(&comm->run.lock));
	LIST_FOREACH(fifo, &comm->fifos->all, all_link)
		if (fifo->kind == WEFT_FIFO_NET)
			dereg_stale_mrs(fifo);
}
