#include "net/rma/accept.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/fork.h"
#include "net/cm/cm.h"
#include "net/mem/mr.h"
#include "net/rma/server.h"
#include "net/sock/local.h"

#define RANK_OFFSET (sizeof(struct weft_secret) - sizeof(uint32_t))

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* Guards the list, and adding servers. */
static LIST_HEAD(, weft_rma_group) groups;

WEFT_IN_FORKED_CHILD(forget_groups)
{
	pthread_mutex_init(&lock, NULL);
	LIST_INIT(&groups);
}

/* The group's progress collects a connection that has failed, so none is ever forgotten. */
static void keep(struct weft_conn *conn)
{
	(void)conn;
}

static const struct weft_scope_ops scope_ops = { .reclaim = keep };

static int create_conn(const struct weft_rma_group *group, bool sender, int rank,
		       struct weft_conn **out)
{
	int err = weft_conn_create(group->device, sender, out);

	if (err)
		return err;
	(*out)->rma = true;
	(*out)->rma_rank = rank;
	(*out)->trace->one_sided = true;
	return 0;
}

static void add_server(struct weft_rma_group *group, int rank, const struct weft_secret *secret)
{
	struct weft_server *server = calloc(1, sizeof(*server));

	if (!server)
		weft_fail(ENOMEM, "cannot allocate a connection from rank %d", rank);
	if (!server || create_conn(group, false, rank, &server->conn)) {
		free(server);
		return;
	}
	server->group = group;
	server->rank = rank;
	server->next = atomic_load(&group->servers);
	server->target.task = &group->thread.task;
	server->target.active = true;
	server->conn->target = &server->target;
	server->conn->cm->acceptor.secret = *secret;
	if (weft_cm_start(server->conn, &scope_ops)) {
		free(server);
		return;
	}
	atomic_store(&group->servers, server);
	weft_task_kick(&group->thread.task);
}

/* A rank connects once. If that connection has ended, its dials are turned away. */
static void listen_on_demand(const struct weft_secret *secret)
{
	const struct weft_server *server = NULL;
	struct weft_rma_group *group;
	uint32_t rank;

	memcpy(&rank, secret->bytes + RANK_OFFSET, sizeof(rank));
	pthread_mutex_lock(&lock);
	LIST_FOREACH(group, &groups, link)
		if (!memcmp(&group->secret, secret, RANK_OFFSET))
			break;
	if (group)
		server = atomic_load(&group->servers);
	while (server && (uint32_t)server->rank != rank)
		server = server->next;
	if (group && !server && rank < WEFT_RMA_MAX_RANKS)
		add_server(group, (int)rank, secret);
	pthread_mutex_unlock(&lock);
}

int weft_rma_listen(struct weft_rma_group *group, void *handle)
{
	struct weft_handle own;
	int err = weft_listener_open();

	if (err)
		return err;
	if (getrandom(&group->secret, sizeof(group->secret), 0) != sizeof(group->secret))
		return weft_fail(errno, "cannot draw a secret for a group");
	own.secret = group->secret;
	weft_local_list(group->device, &own.addrs);
	weft_handle_pack(&own, handle);
	weft_listener_on_demand(listen_on_demand);
	pthread_mutex_lock(&lock);
	LIST_INSERT_HEAD(&groups, group, link);
	pthread_mutex_unlock(&lock);
	return 0;
}

void weft_rma_stop_listening(struct weft_rma_group *group)
{
	pthread_mutex_lock(&lock);
	LIST_REMOVE(group, link);
	pthread_mutex_unlock(&lock);
}

int weft_rma_connect(struct weft_rma_group *group, int rank, struct weft_conn **out)
{
	uint32_t own_rank = (uint32_t)group->rank;
	struct weft_handle handle;
	struct weft_conn *conn;
	int err = weft_handle_parse(&handle, group->peers[rank].handle);

	if (!err)
		err = create_conn(group, true, rank, &conn);
	if (err)
		return err;
	memcpy(handle.secret.bytes + RANK_OFFSET, &own_rank, sizeof(own_rank));
	conn->peer.secret = handle.secret;
	conn->peer.handshake.addrs = handle.addrs;
	conn->cm->traffic_class = group->traffic_class;
	conn->cm->scope = group->scope;
	err = weft_cm_start(conn, &scope_ops);
	if (!err)
		*out = conn;
	return err;
}

int weft_rma_ring_create(const struct weft_rma_group *group, struct weft_record_ring **ring,
			 struct weft_mr **mr)
{
	size_t page = (size_t)getpagesize(), len = WEFT_ROUND_UP(sizeof(**ring), page);
	const struct weft_range range = {
		.data = aligned_alloc(page, len), .len = len, .dmabuf_fd = -1, .own_keys = true
	};
	int err;

	if (!range.data)
		return weft_fail(ENOMEM, "cannot allocate a ring of records");
	memset(range.data, 0, len);
	err = weft_mr_create(group->device, WEFT_NO_CONN, &range, mr);
	if (err)
		free(range.data);
	else
		*ring = range.data;
	return err;
}

void weft_rma_ring_destroy(struct weft_record_ring *ring, struct weft_mr *mr)
{
	if (ring)
		weft_mr_destroy(mr);
	free(ring);
}
