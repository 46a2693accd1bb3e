/* Opening, joining and closing a group. */
#include "net/rma/group.h"

#include <stdlib.h>
#include <string.h>

#include "gdr/gdr.h"
#include "net/dev/device.h"
#include "net/mem/mr.h"
#include "net/rma/accept.h"
#include "net/rma/origin.h"
#include "net/rma/progress.h"
#include "net/rma/server.h"

/* Every region must be usable on every lane, and only a socket can stage GPU memory. */
static const struct weft_device *choose_device(const struct weft_device *device)
{
	const struct weft_rail *rail = device->rails[0];

	if (!rail->transport->one_sided || device->takes_gpu_pointers || device->takes_dmabufs ||
	    !(rail->config->transports & WEFT_TCP) || !weft_gdr_has_runtime())
		return device;
	weft_info(WEFT_LOG_INIT | WEFT_LOG_NET,
		  "%s cannot reach GPU memory, so one-sided operations use TCP", device->name);
	return weft_device_for_tcp();
}

int weft_rma_open(int device, void *handle, struct weft_rma_group **out)
{
	const struct weft_device *found = weft_device_get(WEFT_PORTS, device);
	struct weft_rma_group *group;
	int err;

	if (!found)
		return -EINVAL;
	found = choose_device(found);
	group = found ? calloc(1, sizeof(*group)) : NULL;
	if (!group)
		return weft_fail(ENOMEM, "cannot allocate a one-sided group");
	group->device = found;
	group->traffic_class = -1;
	err = weft_rma_thread_add(group);
	if (!err)
		err = weft_rma_listen(group, handle);
	if (err) {
		free(group);
		return err;
	}
	/* Registrations last while any connection is open, and the group stands for its own. */
	weft_mrs_on_conn_open();
	*out = group;
	return 0;
}

int weft_rma_join(struct weft_rma_group *group, void *const *handles, int ranks, int rank,
		  const volatile uint32_t *abort_flag)
{
	struct weft_rma_peer *peers;

	if (ranks < 1 || ranks > WEFT_RMA_MAX_RANKS || rank < 0 || rank >= ranks || group->ranks)
		return weft_refuse(
			EINVAL,
			"cannot join as rank %d of %d: a group is joined once, and has 1 "
			"to %d ranks",
			rank, ranks, WEFT_RMA_MAX_RANKS);
	peers = calloc((size_t)ranks, sizeof(*peers));
	if (!peers)
		return weft_fail(ENOMEM, "cannot allocate a group of %d ranks", ranks);
	for (int i = 0; i < ranks; i++) {
		int err = weft_handle_parse(&(struct weft_handle){ 0 }, handles[i]);

		if (err) {
			free(peers);
			return err;
		}
		memcpy(peers[i].handle, handles[i], WEFT_HANDLE_BYTES);
	}
	weft_lock_acquire(&group->lock);
	group->peers = peers;
	group->rank = rank;
	group->ranks = ranks;
	group->abort_flag = abort_flag;
	weft_task_kick(&group->thread.task);
	weft_lock_release(&group->lock);
	return 0;
}

/* Once the group has no rank, the thread finds nothing to do in it. */
void weft_rma_close(struct weft_rma_group *group)
{
	struct weft_server *servers, *next;
	int ranks = group->ranks;

	weft_lock_acquire(&group->lock);
	weft_rma_finish_users(group, NULL);
	group->ranks = 0;
	weft_lock_release(&group->lock);
	weft_rma_stop_listening(group);
	while (!LIST_EMPTY(&group->regions))
		weft_rma_deregister(LIST_FIRST(&group->regions));
	for (int rank = 0; rank < ranks; rank++)
		if (group->peers[rank].origin)
			weft_origin_destroy(group->peers[rank].origin);
	for (servers = atomic_exchange(&group->servers, NULL); servers; servers = next) {
		next = servers->next;
		weft_server_destroy(servers);
	}
	weft_rma_reqs_destroy(group);
	free(group->peers);
	weft_mrs_on_conn_close(WEFT_NO_CONN);
	weft_rma_thread_free(group);
}

void weft_rma_set_traffic_class(struct weft_rma_group *group, int traffic_class)
{
	weft_lock_acquire(&group->lock);
	group->traffic_class = traffic_class;
	weft_lock_release(&group->lock);
}

void weft_rma_set_scope(struct weft_rma_group *group, const struct weft_scope *scope)
{
	weft_lock_acquire(&group->lock);
	group->scope = weft_scope_serial(scope);
	weft_lock_release(&group->lock);
}

int weft_rma_error(struct weft_rma_group *group)
{
	return atomic_load(&group->err);
}

int weft_rma_get_routes(struct weft_rma_group *group, int rank, bool outgoing,
			struct weft_route_bytes routes[WEFT_MAX_TRAFFIC])
{
	const struct weft_rma_peer *peer;
	struct weft_conn *conn = NULL;

	if (rank < 0 || rank >= group->ranks)
		return 0;
	peer = &group->peers[rank];
	weft_lock_acquire(&group->lock);
	if (outgoing && peer->origin)
		conn = peer->origin->conn;
	else if (!outgoing && peer->server)
		conn = peer->server->conn;
	weft_lock_release(&group->lock);
	return conn ? weft_conn_get_routes(conn, routes) : 0;
}
