#include "tests/rdma/gpu_memory.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include "net/wire/handshake.h"

struct gpu_memory gpu;
struct sim_device *devices[4];

void add_devices(bool dmabuf)
{
	char text[64];

	for (int i = 0; i < 4; i++) {
		devices[i] = sim_add_device((char[]){ (char)('a' + i), '\0' }, ROCE, 1);
		devices[i]->dmabuf = dmabuf;
	}
	gpu.fd = memfd_create("gpu", MFD_CLOEXEC);
	MUST(gpu.fd >= 0 && !ftruncate(gpu.fd, GPU_BYTES));
	gpu.view = mmap(NULL, GPU_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, gpu.fd, 0);
	gpu.pointer = mmap(NULL, GPU_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	snprintf(text, sizeof(text), "%d %p", gpu.fd, (void *)gpu.pointer);
	setenv("SIM_GPU", text, 1);
}

int reg_dmabuf(struct end *end, size_t offset, size_t len, uint64_t file_offset)
{
	int fd = dup(gpu.fd), result;

	MUST(net_dereg(end->net, end->comm, end->mhandle) == OK);
	end->memory = gpu.pointer + offset;
	result = NET_CALL(end->net, REG_MR_DMABUF, void *, void *, size_t, int, uint64_t, int,
			  void **)(end->comm, end->memory, len, GPU_MEMORY, file_offset, fd,
				   &end->mhandle);
	MUST(!close(fd));
	return result;
}

int reg_pointer(struct end *end, size_t offset, size_t len)
{
	MUST(net_dereg(end->net, end->comm, end->mhandle) == OK);
	end->memory = gpu.pointer + offset;
	return net_reg(end->net, end->comm, end->memory, len, GPU_MEMORY, &end->mhandle);
}

char *view_of(const struct end *end)
{
	bool in_gpu = end->memory >= gpu.pointer && end->memory < gpu.pointer + GPU_BYTES;

	return in_gpu ? gpu.view + (end->memory - gpu.pointer) : end->memory;
}

void await_backup_lane(void)
{
	COUNTERS_AWAIT(lanes_numbered(SELF, NEWEST_SENDER, WEFT_BACKUP_LANE).up &&
		       runs_on(SELF, NEWEST_SENDER, "ib"));
}

void send_as_it_is(struct pair *pair, size_t len)
{
	void *recv = start_recv(&pair->rx, 0, len, 0);

	MUST(finish(pair, post_send(&pair->tx, 0, len, 0), recv, NULL) == (int)len);
}

void gpu_transfer(struct pair *pair, size_t len)
{
	pattern_fill(view_of(&pair->tx), len, len);
	send_as_it_is(pair, len);
	MUST(pattern_holds(view_of(&pair->rx), len, len));
}

void *start_flush(struct pair *pair, int len)
{
	void *data = pair->rx.memory, *request = pair;

	MUST(NET_CALL(pair->rx.net, IFLUSH, void *, int, void **, int *, void **,
		      void **)(pair->rx.comm, 1, &data, &len, &pair->rx.mhandle, &request) == OK);
	return request;
}

bool flush(struct pair *pair, int len)
{
	void *request = start_flush(pair, len);

	if (request)
		await_done(&pair->rx, request, NULL);
	return request != NULL;
}

void *load_runtime(const char *name)
{
	char path[512];
	void *library;

	snprintf(path, sizeof(path), "%s/%s", SIM_FOLDER, name);
	library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
	MUST(library);
	return library;
}

void open_in_gpu(struct pair *pair, bool sending_too)
{
	setenv("WEFT_STALL_MS", "100", 0);
	add_devices(true);
	connect_named(pair, newest_net(), "a", "b", MIB);
	if (sending_too)
		MUST(reg_dmabuf(&pair->tx, 2 * MIB, MIB, 2 * MIB) == OK);
	MUST(reg_dmabuf(&pair->rx, 0, MIB, 0) == OK);
	gpu_transfer(pair, MIB);
}
