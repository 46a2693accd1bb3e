#include <unistd.h>

#include "collectives/exec/gpu/gpu.h"

int weft_gpu_share(struct weft_comm *comm, const void *memory, size_t bytes, unsigned ranks,
		   struct weft_gpu_share *share)
{
	int fd, err = comm->gpu->runtime->export_memory(memory, bytes, &share->handle, &fd);

	share->ticket = (struct weft_fd_ticket){ 0 };
	return err || fd < 0 ? err : weft_fd_offer(fd, ranks, &share->ticket);
}

int weft_gpu_try_import(struct weft_comm *comm, int rank, const struct weft_gpu_share *share,
			struct weft_fd_fetch *fetch, struct weft_gpu_import *out)
{
	const struct weft_gpu_handle *handle = &share->handle;
	int fd = -1, err;

	if (handle->offset >= handle->bytes)
		return -EPROTO;
	if (share->ticket.server) {
		fd = weft_fd_fetch(fetch, &share->ticket);
		if (fd < 0)
			return fd;
	} else if (weft_comm_shares_process(comm, rank)) {
		*out = (struct weft_gpu_import){ .memory = handle->base + handle->offset };
		return 0;
	}
	err = comm->gpu->runtime->import_memory(handle, fd, &out->mapping);
	if (fd >= 0)
		close(fd);
	if (!err)
		out->memory = (char *)out->mapping + handle->offset;
	return err;
}

int weft_gpu_import(struct weft_comm *comm, int rank, const struct weft_gpu_share *share,
		    uint64_t timeout_ns, struct weft_gpu_import *out)
{
	uint64_t deadline = weft_now() + timeout_ns;
	struct weft_fd_fetch fetch = { 0 };
	int err;

	while ((err = weft_gpu_try_import(comm, rank, share, &fetch, out)) == -EAGAIN &&
	       weft_now() < deadline && !weft_comm_error(comm))
		usleep(50);
	weft_fd_fetch_cancel(&fetch);
	return err;
}
