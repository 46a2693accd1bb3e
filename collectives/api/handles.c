/* The process's table of handles. It takes no lock. */
#include "collectives/api/handles.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "collectives/init/init.h"

#define HANDLE_SLOTS 16384
#define CLOSED WEFT_BIT(31) /* a flag in a slot's references */
/* Serials start at "WEFT" in ASCII, so that no small number or pointer is a valid handle. */
#define FIRST_SERIAL (UINT64_C(0x57454654) << 12)

/*
 * A handle is a serial number times HANDLE_SLOTS, plus the index of its slot. Ranks that are
 * threads of one process each write their own slot at every call, so each slot has a cache line.
 */
static struct handle_slot {
	_Alignas(64) _Atomic uintptr_t handle; /* 0 unless the handle is valid */
	_Atomic unsigned references;
	struct weft_comm *_Atomic comm; /* NULL if the slot is free */
} slots[HANDLE_SLOTS];

/* Returns the slot's index, or HANDLE_SLOTS if all are taken. */
static unsigned take_slot(struct weft_comm *comm)
{
	unsigned index;

	for (index = 0; index < HANDLE_SLOTS; index++) {
		struct weft_comm *none = NULL;

		if (atomic_compare_exchange_strong(&slots[index].comm, &none, comm))
			break;
	}
	return index;
}

int weft_handle_open(struct weft_comm *comm, ncclComm_t *handle)
{
	static _Atomic uintptr_t serial = FIRST_SERIAL;
	struct weft_comm_api *api = calloc(1, sizeof(*api));
	uintptr_t value;

	if (!api)
		return weft_fail(ENOMEM, "cannot allocate a communicator");
	api->handle_slot = take_slot(comm);
	if (api->handle_slot == HANDLE_SLOTS) {
		free(api);
		return weft_refuse(EPERM, "a process has at most %d communicators", HANDLE_SLOTS);
	}
	api->pid = getpid();
	pthread_mutex_init(&api->lock, NULL);
	comm->api = api;
	value = ++serial * HANDLE_SLOTS + api->handle_slot;
	atomic_store(&slots[api->handle_slot].references, 1);
	atomic_store(&slots[api->handle_slot].handle, value);
	memcpy(handle, &value, sizeof(value));
	return 0;
}

bool weft_handle_close(struct weft_comm *comm, uint64_t timeout_ns)
{
	struct handle_slot *slot = &slots[comm->api->handle_slot];
	uint64_t start = weft_now();

	if (!atomic_exchange(&slot->handle, 0))
		return false;
	atomic_fetch_or(&slot->references, CLOSED);
	while (atomic_load(&slot->references) > (CLOSED | 1) && weft_now() - start < timeout_ns)
		usleep(100);
	return true;
}

static void put_slot(struct handle_slot *slot)
{
	struct weft_comm *comm;

	if (atomic_fetch_sub(&slot->references, 1) != (CLOSED | 1))
		return;
	comm = atomic_load(&slot->comm);
	weft_operators_free(comm->api);
	pthread_mutex_destroy(&comm->api->lock);
	free(comm->api);
	weft_comm_destroy(comm);
	atomic_store(&slot->comm, NULL);
}

void weft_comm_get_again(struct weft_comm *comm)
{
	atomic_fetch_add(&slots[comm->api->handle_slot].references, 1);
}

void weft_comm_put(struct weft_comm *comm)
{
	put_slot(&slots[comm->api->handle_slot]);
}

/* The slot may be reused between the test of the handle and the count, so the test is repeated. */
bool weft_comm_try_get(const void *handle, struct weft_comm **out)
{
	uintptr_t value = (uintptr_t)handle;
	struct handle_slot *slot = &slots[value % HANDLE_SLOTS];
	unsigned references = atomic_load_explicit(&slot->references, memory_order_relaxed);

	while (value && atomic_load(&slot->handle) == value && !(references & CLOSED)) {
		if (!atomic_compare_exchange_weak(&slot->references, &references, references + 1))
			continue;
		*out = atomic_load(&slot->comm);
		if (atomic_load(&slot->handle) == value)
			return true;
		put_slot(slot);
	}
	return false;
}

int weft_comm_get(ncclComm_t handle, struct weft_comm **out)
{
	if (weft_comm_try_get(handle, out))
		return 0;
	weft_api_open();
	return weft_refuse(EINVAL, "%p is not a communicator, or it has been destroyed or aborted",
			   (void *)handle);
}

static int check_idle(const struct weft_comm *comm)
{
	if (weft_unlikely(weft_comm_is_busy(comm)))
		return weft_refuse(
			EINVAL,
			"the communicator is busy: poll ncclCommGetAsyncError until it is not");
	return 0;
}

int weft_comm_get_idle(ncclComm_t handle, struct weft_comm **out)
{
	int err = weft_comm_get(handle, out);

	if (err)
		return err;
	err = check_idle(*out);
	if (err)
		weft_comm_put(*out);
	return err;
}

/*
 * A communicator is busy until its set-up has ended, so one that is not busy is ready, finalized or
 * stopped. A state that is stopped shows a moment before its error does. A call that slips in then
 * ends as any call does that was running when the communicator stopped.
 */
int weft_comm_check_ready(const struct weft_comm *comm)
{
	enum weft_comm_state state = weft_comm_get_state(comm);

	if (!weft_unlikely(state != WEFT_COMM_READY))
		return 0;
	if (weft_comm_state_is_finalized(state))
		return weft_refuse(EINVAL, "the communicator has been finalized");
	WEFT_ASSERT(weft_comm_state_has_error(state));
	return weft_comm_error(comm);
}

int weft_comm_get_ready(ncclComm_t handle, struct weft_comm **out)
{
	int err = weft_comm_get_idle(handle, out);

	if (err)
		return err;
	err = weft_comm_check_ready(*out);
	if (!err && weft_unlikely(atomic_load(&(*out)->api->suspended)))
		err = weft_refuse(EINVAL,
				  "the communicator is suspended: call ncclCommResume first");
	if (err)
		weft_comm_put(*out);
	return err;
}
