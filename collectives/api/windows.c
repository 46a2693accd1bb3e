/*
 * NCCL's windows. Weft has no symmetric memory, so a window is a plain registration. A program that
 * asks for more by a flag gets a NULL window, which is how NCCL says that it has no such memory.
 * Nothing is registered then, since the program could not deregister it.
 */
#include <stdlib.h>

#include "collectives/api/handles.h"
#include "collectives/api/recorded.h"
#include "collectives/exec/exec.h"

/* NCCL's header fixes this name. */
struct ncclWindow_vidmem {
	struct ncclWindow_vidmem *next;
	void *memory, *registration;
};

static int add_window(struct weft_comm *comm, void *memory, size_t bytes, ncclWindow_t *out)
{
	ncclWindow_t window = malloc(sizeof(*window));
	int err;

	if (!window)
		return weft_fail(ENOMEM, "cannot allocate a window");
	err = weft_exec_register(comm, memory, bytes, &window->registration);
	if (err) {
		free(window);
		return err;
	}
	window->memory = memory;
	pthread_mutex_lock(&comm->api->lock);
	window->next = comm->api->windows;
	comm->api->windows = window;
	pthread_mutex_unlock(&comm->api->lock);
	*out = window;
	return 0;
}

static int register_window(ncclComm_t handle, void *memory, size_t bytes, ncclWindow_t *window,
			   int flags)
{
	struct weft_comm *comm;
	int err = weft_comm_get(handle, &comm);

	if (window)
		*window = NULL;
	if (err)
		return err;
	if (!window || !memory)
		err = weft_refuse(EINVAL, "a window needs memory, and a place for its handle");
	else if (flags == NCCL_WIN_DEFAULT)
		err = add_window(comm, memory, bytes, window);
	else
		weft_info(WEFT_LOG_INIT,
			  "a window with flags %#x is NULL, since Weft has no symmetric memory",
			  (unsigned)flags);
	if (flags & NCCL_WIN_COLL_SYMMETRIC)
		atomic_store(&comm->api->wants_symmetric_memory, true);
	weft_comm_put(comm);
	return err;
}

ncclResult_t pncclCommWindowRegister(ncclComm_t comm, void *memory, size_t bytes,
				     ncclWindow_t *window, int flags)
{
	return WEFT_RECORDED_MAKING(
		weft_api_result(register_window(comm, memory, bytes, window, flags)),
		(void **)window, WEFT_RECORD_WINDOW_REGISTER, .comm = comm, .memory = memory,
		.bytes = (int64_t)bytes, .flags = flags);
}
WEFT_ALIAS(ncclCommWindowRegister);

/* Copy one of the communicator's windows, and if `unlinks` take it off the list. */
static int find_window(struct weft_comm_api *api, ncclWindow_t window, bool unlinks,
		       struct ncclWindow_vidmem *copy)
{
	ncclWindow_t *link = &api->windows;
	bool found;

	pthread_mutex_lock(&api->lock);
	while (*link && *link != window)
		link = &(*link)->next;
	found = *link != NULL;
	if (found)
		*copy = *window;
	if (found && unlinks)
		*link = window->next;
	pthread_mutex_unlock(&api->lock);
	return found ? 0
		     : weft_refuse(EPERM, "%p is no window of this communicator", (void *)window);
}

static int deregister_window(ncclComm_t handle, ncclWindow_t window)
{
	struct ncclWindow_vidmem found;
	struct weft_comm *comm;
	int err = weft_comm_get(handle, &comm);

	if (err)
		return err;
	if (window)
		err = find_window(comm->api, window, true, &found);
	if (window && !err) {
		free(window);
		err = weft_exec_deregister(comm, found.registration);
	}
	weft_comm_put(comm);
	return err;
}

ncclResult_t pncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t window)
{
	return WEFT_RECORDED(weft_api_result(deregister_window(comm, window)),
			     WEFT_RECORD_WINDOW_DEREGISTER, .comm = comm, .handle = window);
}
WEFT_ALIAS(ncclCommWindowDeregister);

/* As in NCCL without symmetric memory, a NULL window has NULL memory. */
ncclResult_t pncclWinGetUserPtr(ncclComm_t comm, ncclWindow_t window, void **memory)
{
	struct ncclWindow_vidmem found = { 0 };
	struct weft_comm *owner;
	int err = weft_comm_get(comm, &owner);

	if (err)
		return weft_api_result(err);
	if (!memory)
		err = weft_refuse(EINVAL, "the place for the answer is NULL");
	else if (window)
		err = find_window(owner->api, window, false, &found);
	if (!err)
		*memory = found.memory;
	weft_comm_put(owner);
	return weft_api_result(err);
}
WEFT_ALIAS(ncclWinGetUserPtr);

void weft_windows_free(struct weft_comm_api *api)
{
	for (ncclWindow_t window = api->windows, next; window; window = next) {
		next = window->next;
		free(window);
	}
}
