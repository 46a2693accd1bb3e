/* Protection domains and memory regions. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/sim/private.h"

#undef ibv_reg_mr

void (*sim_before_registration)(void);

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd = calloc(1, sizeof(*pd));

	RULE(pd, "out of memory");
	pd->context = context;
	return pd;
}

/* A protection domain's `handle` counts the queue pairs and memory regions in it. */
int ibv_dealloc_pd(struct ibv_pd *pd)
{
	RULE(!pd->handle, "a protection domain was freed while in use");
	free(pd);
	return 0;
}

/* A dma-buf's pages belong to its exporter, and do not count against the limit on locked memory. */
static size_t pinned_by(const struct sim_mr *mr)
{
	return mr->dmabuf ? 0 : WEFT_ROUND_UP(mr->iova % PAGE + mr->len, PAGE);
}

static struct ibv_mr *add_mr(struct ibv_pd *pd, struct sim_mr shared)
{
	struct ibv_mr *mr = calloc(1, sizeof(*mr));
	struct sim_fabric *fabric = sim_fabric();
	uint32_t slot;

	RULE(mr, "out of memory");
	RULE(shared.len, "an empty range was registered");
	RULE(!(shared.access & IBV_ACCESS_REMOTE_WRITE) || shared.access & IBV_ACCESS_LOCAL_WRITE,
	     "remote write needs local write");
	lock_for_control();
	slot = take_slot(&fabric->mr_slots, fabric->mrs, sizeof(*fabric->mrs), SIM_MRS);
	/* A key is never 0. It holds the slot, and differs from the slot's previous key. */
	fabric->serial++;
	shared.key = (fabric->serial % (UINT32_MAX / SIM_MRS) + 1) * SIM_MRS + slot;
	shared.pid = getpid();
	shared.pd = (uintptr_t)pd;
	fabric->mrs[slot] = shared;
	usage.regions++;
	usage.pinned_bytes += pinned_by(&shared);
	pd->handle++;
	sim_unlock();
	*mr = (struct ibv_mr){ pd->context, pd,         shared.memory, shared.len,
			       slot,        shared.key, shared.key };
	return mr;
}

static struct ibv_mr *register_pages(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				     unsigned int access)
{
	size_t skew = (uintptr_t)addr % PAGE;

	if (length >= WEFT_MIB && sim_fabric()->large_reg_failures) {
		sim_fabric()->large_reg_failures--;
		errno = EFAULT;
		return NULL;
	}
	/* Like a kernel with no peer-memory client, refuse memory that the CPU cannot write. */
	if (!sim_gpu_copy &&
	    madvise((char *)addr - skew, WEFT_MIN(length + skew, PAGE), MADV_POPULATE_WRITE)) {
		errno = EFAULT;
		return NULL;
	}
	return add_mr(pd, (struct sim_mr){
				  .access = access, .iova = iova, .len = length, .memory = addr });
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				unsigned int access)
{
	if (sim_before_registration)
		sim_before_registration();
	return register_pages(pd, addr, length, iova, access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
	RULE(!(access & IBV_ACCESS_OPTIONAL_RANGE), "optional flags need ibv_reg_mr_iova2");
	return register_pages(pd, addr, length, (uintptr_t)addr, (unsigned)access);
}

/* Any mappable file serves as a dma-buf. A real GPU's dma-buf is reached by its address. */
struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
				 int fd, int access)
{
	struct sim_mr shared = {
		.access = (unsigned)access, .iova = iova, .len = length, .dmabuf = true
	};
	const struct sim_device *device = device_of_context(pd->context);
	struct stat status;

	errno = EOPNOTSUPP;
	if (!device->dmabuf || fstat(fd, &status))
		return NULL;
	RULE(offset % PAGE == iova % PAGE, "a dma-buf's offset and address differ within the page");
	errno = EINVAL;
	if (device->refuses_dmabufs)
		return NULL;
	if (sim_gpu_copy) {
		memcpy(&shared.memory, &iova, sizeof(iova));
		return add_mr(pd, shared);
	}
	if (offset + length > (uint64_t)status.st_size)
		return NULL;
	shared.memory = mmap(NULL, length + offset % PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd,
			     (off_t)(offset - offset % PAGE));
	RULE(shared.memory != MAP_FAILED, "cannot map a dma-buf");
	shared.memory += offset % PAGE;
	return add_mr(pd, shared);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	struct sim_mr *shared = &sim_fabric()->mrs[mr->handle];

	lock_for_control();
	land_held_writes();
	shared->key = 0;
	free_slot(&sim_fabric()->mr_slots, mr->handle);
	usage.regions--;
	usage.pinned_bytes -= pinned_by(shared);
	if (shared->dmabuf && !sim_gpu_copy)
		munmap(shared->memory - shared->iova % PAGE, shared->len);
	mr->pd->handle--;
	sim_unlock();
	free(mr);
	return 0;
}
