/*
 * Finding out which ranks can share memory, by trying. A rank opens another's memory through /proc,
 * which user namespaces, a process that is not dumpable and security modules can each forbid.
 *
 * Being able to open each other's files is transitive, so each rank tries only the two next to it
 * among those that might share. The chain is cut wherever a try has failed.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/descriptors.h"
#include "base/hash.h"
#include "base/socket.h"
#include "collectives/comm/error.h"
#include "collectives/fifo/shm.h"
#include "collectives/init/setup.h"

/* Shared memory counts as a file. A lower limit on file size may not hold the largest FIFO. */
#define MIN_FILE_LIMIT (64 * WEFT_MIB)

enum {
	OPENS_PREVIOUS = 1,
	OPENS_NEXT = 2,
};

void weft_sharing_offer(struct weft_comm *comm, struct weft_sharing *sharing)
{
	struct weft_peer *self = &comm->peers[comm->rank];
	struct stat file;

	*sharing = (struct weft_sharing){ .fd = -1 };
	if (!self->memory || comm->graph.ranks == 1)
		return;
	if (weft_file_size_limit() < MIN_FILE_LIMIT) {
		snprintf(sharing->why, sizeof(sharing->why),
			 "its limit on file size is under 64 MiB (raise 'ulimit -f')");
	} else if ((sharing->fd = memfd_create("weft-trial", MFD_CLOEXEC)) < 0 ||
		   fstat(sharing->fd, &file)) {
		snprintf(sharing->why, sizeof(sharing->why),
			 "it cannot make a file in memory: %s%s", strerror(errno),
			 weft_socket_hint(errno));
	} else {
		self->trial_fd = sharing->fd;
		self->trial_inode = file.st_ino;
		return;
	}
	self->memory = 0;
}

void weft_sharing_close(struct weft_sharing *sharing)
{
	if (sharing->fd >= 0)
		close(sharing->fd);
}

static bool can_open(const struct weft_comm *comm, int rank, struct weft_sharing *sharing)
{
	const struct weft_peer *peer = &comm->peers[rank];
	int fd = weft_shm_open_peer_file(peer, peer->trial_fd, O_RDWR),
	    err = fd < 0 ? errno : ENOENT;
	struct stat file;
	bool opens = fd >= 0 && !fstat(fd, &file) && file.st_ino == peer->trial_inode;

	if (fd >= 0)
		close(fd);
	if (!opens)
		snprintf(sharing->why, sizeof(sharing->why),
			 "it cannot open /proc/%d/fd of rank %d: %s%s. Ranks must be dumpable, and "
			 "in one user namespace",
			 peer->pid, rank, strerror(err), weft_socket_hint(err));
	return opens;
}

static int compare_by_memory(const void *left, const void *right, void *arg)
{
	const struct weft_peer *peers = arg;
	int a = *(const int *)left, b = *(const int *)right;

	if (peers[a].memory != peers[b].memory)
		return peers[a].memory < peers[b].memory ? -1 : 1;
	return a - b;
}

/* Whether the ranks at a place of the order and at the one before it might share memory. */
static bool is_linked(const struct weft_comm *comm, const int *order, int place)
{
	return place > 0 && place < comm->graph.ranks && comm->peers[order[place]].memory &&
	       comm->peers[order[place]].memory == comm->peers[order[place - 1]].memory;
}

/* Every rank has the same results, and so makes the same groups. */
static void cut_chains(struct weft_comm *comm, const int *order, const uint8_t *results)
{
	uint64_t uncut = 0, group = 0;

	for (int place = 0; place < comm->graph.ranks; place++) {
		uint64_t *memory = &comm->peers[order[place]].memory;

		if (!*memory || *memory != uncut)
			uncut = group = *memory;
		else if (!(results[order[place]] & OPENS_PREVIOUS &&
			   results[order[place - 1]] & OPENS_NEXT))
			group = weft_hash(uncut, &place, sizeof(place)) | 1;
		*memory = group;
	}
}

static int try_chains(struct weft_comm *comm, struct weft_sharing *sharing, int *order,
		      uint8_t *results)
{
	int ranks = comm->graph.ranks, own = 0, err;
	bool any_linked = false;

	for (int rank = 0; rank < ranks; rank++)
		order[rank] = rank;
	qsort_r(order, (size_t)ranks, sizeof(*order), compare_by_memory, comm->peers);
	for (int place = 0; place < ranks; place++) {
		any_linked |= is_linked(comm, order, place);
		own = order[place] == comm->rank ? place : own;
	}
	if (!any_linked)
		return 0;
	if (is_linked(comm, order, own) && can_open(comm, order[own - 1], sharing))
		results[comm->rank] |= OPENS_PREVIOUS;
	if (is_linked(comm, order, own + 1) && can_open(comm, order[own + 1], sharing))
		results[comm->rank] |= OPENS_NEXT;
	err = weft_comm_allgather(comm, results, sizeof(*results));
	if (!err)
		cut_chains(comm, order, results);
	return err;
}

/* A rank warns if it knows a reason, or else if it is its host's first. */
static void warn_of_network(const struct weft_comm *comm, const struct weft_sharing *sharing)
{
	if (comm->options.config.shm_disable ||
	    (!*sharing->why && weft_comm_local_rank(comm, comm->rank)))
		return;
	for (int rank = 0; rank < comm->graph.ranks; rank++) {
		if (rank == comm->rank || !weft_comm_shares_host(comm, rank) ||
		    weft_comm_shares_memory(comm, rank))
			continue;
		weft_warn(
			"rank %d cannot share memory with rank %d of its host, and uses the slower "
			"network: %s. NCCL_SHM_DISABLE=1 chooses that with no warning",
			comm->rank, rank,
			*sharing->why ? sharing->why
				      : "either that rank warns why, or they differ in user or PID "
					"namespace");
		return;
	}
}

int weft_sharing_try(struct weft_comm *comm, struct weft_sharing *sharing)
{
	int *order = calloc((size_t)comm->graph.ranks, sizeof(*order)), err;
	uint8_t *results = calloc((size_t)comm->graph.ranks, sizeof(*results));

	if (order && results)
		err = try_chains(comm, sharing, order, results);
	else
		err = weft_comm_fail(comm, -ENOMEM, "there is no memory for the list of ranks");
	free(order);
	free(results);
	if (!err)
		warn_of_network(comm, sharing);
	return err;
}
