/*
 * NCCL's windows, which puts write to (window/windows.h). One with no flag is also a plain
 * registration. A window is not in GPU memory, since Weft has no device API that could read it.
 */
#include "collectives/window/windows.h"

#include "collectives/api/handles.h"
#include "collectives/api/recorded.h"
#include "collectives/exec/exec.h"

static int add_window(struct weft_comm *comm, void *memory, size_t bytes, int flags,
		      ncclWindow_t *out)
{
	struct weft_window *window;
	void *registration = NULL;
	int err = flags == NCCL_WIN_DEFAULT ? weft_exec_register(comm, memory, bytes, &registration)
					    : 0;

	if (!err)
		err = weft_window_register(comm, memory, bytes, flags & NCCL_WIN_COLL_SYMMETRIC,
					   registration, &window);
	if (!err)
		*out = (ncclWindow_t)window;
	else if (registration)
		weft_exec_deregister(comm, registration);
	return err;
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
	else
		err = add_window(comm, memory, bytes, flags, window);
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

static int deregister_window(ncclComm_t handle, ncclWindow_t window)
{
	struct weft_comm *comm;
	int err = weft_comm_get(handle, &comm);

	if (err)
		return err;
	if (window)
		err = weft_exec_deregister_window(comm, window);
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
	struct weft_comm *owner;
	int err = weft_comm_get(comm, &owner);

	if (err)
		return weft_api_result(err);
	if (!memory)
		err = weft_refuse(EINVAL, "the place for the answer is NULL");
	else if (window)
		err = weft_window_get_memory(owner, window, memory);
	else
		*memory = NULL;
	weft_comm_put(owner);
	return weft_api_result(err);
}
WEFT_ALIAS(ncclWinGetUserPtr);
