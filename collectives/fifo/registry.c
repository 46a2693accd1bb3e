#include "collectives/fifo/registry.h"

#include <stdlib.h>

#include "collectives/fifo/table.h"
#include "collectives/gpu/executor.h"

struct weft_registration {
	struct weft_registration *next;
	const void *memory;
	size_t bytes;
	uint64_t serial;
	unsigned references;
};

struct weft_pinning {
	struct weft_pinning *next;
	uint64_t serial;
	void *handle;
	bool failed;
};

int weft_registry_add(struct weft_comm *comm, const void *memory, size_t bytes, void **handle)
{
	static _Atomic uint64_t serials;
	struct weft_registration *entry;
	bool first;

	pthread_mutex_lock(&comm->lock);
	for (entry = comm->registrations;
	     entry && (entry->memory != memory || entry->bytes != bytes);)
		entry = entry->next;
	if (!entry && (entry = malloc(sizeof(*entry)))) {
		*entry = (struct weft_registration){ comm->registrations, memory, bytes, ++serials,
						     0 };
		comm->registrations = entry;
	}
	first = entry && !entry->references++;
	pthread_mutex_unlock(&comm->lock);
	if (first && comm->gpu)
		weft_gpu_register(comm, memory, bytes);
	*handle = entry;
	return entry ? 0 : weft_fail(ENOMEM, "cannot record a registration");
}

int weft_registry_drop(struct weft_comm *comm, const void *handle)
{
	struct weft_registration **at, *entry, *last = NULL;

	pthread_mutex_lock(&comm->lock);
	for (at = &comm->registrations; *at && *at != handle;)
		at = &(*at)->next;
	entry = *at;
	if (entry && !--entry->references) {
		*at = entry->next;
		last = entry;
		atomic_store(&comm->dropped, true);
	}
	pthread_mutex_unlock(&comm->lock);
	if (!entry)
		return weft_refuse(EPERM, "%p is no registration of this communicator", handle);
	if (last && comm->gpu)
		weft_gpu_deregister(comm, last->memory, last->bytes);
	free(last);
	if (weft_lock_try_acquire(&comm->running))
		weft_registry_stop_running(comm);
	return 0;
}

void weft_registry_close(struct weft_comm *comm)
{
	for (struct weft_registration *entry = comm->registrations, *next; entry; entry = next) {
		next = entry->next;
		free(entry);
	}
}

/* The one with that serial, or without a serial one that covers the bytes; all zeros for none. */
static struct weft_registration find(struct weft_comm *comm, uint64_t serial, const void *memory,
				     size_t bytes)
{
	struct weft_registration found = { 0 };

	pthread_mutex_lock(&comm->lock);
	for (const struct weft_registration *entry = comm->registrations; entry && !found.serial;
	     entry = entry->next)
		if (serial ? entry->serial == serial
			   : weft_covers(entry->memory, entry->bytes, memory, bytes))
			found = *entry;
	pthread_mutex_unlock(&comm->lock);
	return found;
}

bool weft_registry_pin(struct weft_fifo *fifo, const void *memory, size_t bytes, void **pinned)
{
	struct weft_comm *comm = fifo->comm;
	struct weft_pinning *pinning = fifo->pinnings;
	struct weft_registration entry;

	*pinned = NULL;
	if (!weft_table_pins(fifo->network))
		return true;
	entry = find(comm, 0, memory, bytes);
	while (pinning && pinning->serial != entry.serial)
		pinning = pinning->next;
	if (entry.serial && !pinning && (pinning = calloc(1, sizeof(*pinning)))) {
		*pinning = (struct weft_pinning){ .next = fifo->pinnings, .serial = entry.serial };
		fifo->pinnings = pinning;
		pinning->failed =
			weft_table_register(fifo->network, fifo->connection, (void *)entry.memory,
					    entry.bytes, &pinning->handle);
		if (pinning->failed)
			weft_warn(
				"rank %d: the network cannot pin the %zu bytes at %p, so they will "
				"be copied; check `ulimit -l`",
				comm->rank, entry.bytes, entry.memory);
	}
	*pinned = pinning ? pinning->handle : NULL;
	return pinning && !pinning->failed;
}

void weft_registry_unpin(struct weft_fifo *fifo, bool everything)
{
	for (struct weft_pinning **at = &fifo->pinnings, *pinning; (pinning = *at);) {
		if (!everything && find(fifo->comm, pinning->serial, NULL, 0).serial) {
			at = &pinning->next;
			continue;
		}
		if (!pinning->failed)
			weft_table_deregister(fifo->network, fifo->connection, pinning->handle);
		*at = pinning->next;
		free(pinning);
	}
}

/* What is dropped in the instant between the test and the giving waits for the next call's end. */
void weft_registry_stop_running(struct weft_comm *comm)
{
	struct weft_fifo *fifo;

	if (weft_unlikely(atomic_load(&comm->dropped)) && atomic_exchange(&comm->dropped, false))
		LIST_FOREACH(fifo, &comm->all_fifos, all_link)
			weft_registry_unpin(fifo, false);
	weft_lock_release(&comm->running);
}
