/*
 * A library that tests preload into `weft`, to set up the simulated adapters and GPU.
 *
 * TEST_ADAPTERS has a letter for each adapter, sim0 and so on: d takes dma-bufs, x is cabled to
 * nothing, and any other is plain. These take dma-bufs in vain: r refuses to register one, f has a
 * fault at each access, v loses what it writes there, and n has no route once the GPU is in use.
 * With TEST_PEER_MEMORY the kernel has a peer-memory client.
 *
 * The GPU's memory is out of the CPU's reach, and is the allocation that the stand-in driver copies
 * and exports. TEST_STUCK_BYTE is an offset in that memory whose byte is zero after every copy.
 * With TEST_GPU_FULL none of it can be allocated.
 */
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"
#include "tests/sim/sim.h"

#define GPU_BYTES (64 * WEFT_MIB)
#define CUDA_OUT_OF_MEMORY 2

int cudaMalloc(void **out, size_t len);
int cudaFree(void *memory);

static char *gpu;      /* the address that the program gets, where no access is allowed */
static char *cpu_view; /* the same pages, readable and writable */
static const char *stuck;
static size_t used, allocations;

static char *reachable(const void *pointer)
{
	size_t offset = (uintptr_t)pointer - (uintptr_t)gpu;

	return gpu && offset < GPU_BYTES ? cpu_view + offset : (char *)pointer;
}

static void copy_for_adapter(void *to, const void *from, size_t len)
{
	memcpy(reachable(to), reachable(from), len);
}

__attribute__((constructor)) static void add_adapters(void)
{
	const char *kinds = getenv("TEST_ADAPTERS");

	sim_lock();
	for (int i = sim_fabric()->device_count; kinds && kinds[i]; i++) {
		char name[] = { 's', 'i', 'm', (char)('0' + i), '\0' };
		struct sim_device *device = sim_add_device(name, false, 1);

		device->dmabuf = strchr("drfvn", kinds[i]);
		device->refuses_dmabufs = kinds[i] == 'r';
		if (kinds[i] == 'f' || kinds[i] == 'v')
			device->gpu_path = kinds[i] == 'f' ? SIM_GPU_FAULTS : SIM_GPU_WRITES_VANISH;
		device->ports[0].network = kinds[i] == 'x' ? i + 1 : 0;
	}
	sim_unlock();
	if (getenv("TEST_PEER_MEMORY")) {
		sim_write("sys/module/nvidia_peermem/version", "1");
		sim_gpu_copy = copy_for_adapter;
	}
}

static void zero_stuck_byte(void)
{
	cpu_view[strtoul(stuck, NULL, 10)] = 0;
}

static void lose_routes(void)
{
	const char *kinds = getenv("TEST_ADAPTERS");

	sim_lock();
	for (int i = 0; kinds && kinds[i]; i++)
		if (kinds[i] == 'n')
			sim_fabric()->devices[i].arp_timeouts = INT_MAX;
	sim_unlock();
}

static void make_gpu(void)
{
	void (**watch)(void) = dlsym(RTLD_DEFAULT, "sim_watch");
	int fd = memfd_create("gpu", MFD_CLOEXEC);
	char text[64];

	if (!watch || ftruncate(fd, GPU_BYTES))
		abort();
	gpu = mmap(NULL, GPU_BYTES, PROT_NONE, MAP_SHARED, fd, 0);
	cpu_view = mmap(NULL, GPU_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	snprintf(text, sizeof(text), "%d %p", fd, (void *)gpu);
	setenv("SIM_GPU", text, 1);
	stuck = getenv("TEST_STUCK_BYTE");
	*watch = stuck ? zero_stuck_byte : NULL;
	lose_routes();
}

int cudaMalloc(void **out, size_t len)
{
	if (!gpu)
		make_gpu();
	if (len > GPU_BYTES - used || getenv("TEST_GPU_FULL"))
		return CUDA_OUT_OF_MEMORY;
	*out = gpu + used;
	used += len;
	allocations++;
	return 0;
}

int cudaFree(void *memory)
{
	(void)memory;
	allocations--;
	if (!allocations)
		used = 0;
	return 0;
}
