/* Registered buffers, in host memory or a GPU's. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/text.h"
#include "gdr/gdr.h"
#include "tools/weft/perf/perf.h"
#include "tools/weft/topo/runtime.h"

/*
 * An export takes whole host pages, and only an allocation of whole GPU pages is sure to start on a
 * host page.
 */
#define GPU_PAGE (2 * WEFT_MIB)

const char *const perf_memory_names[PERF_MEMORIES] = { "host", "gpu", "dmabuf" };

void perf_memory_find(struct perf_link *link)
{
	char why[256];

	if (link->memory == PERF_HOST)
		return;
	link->gpu = topo_find_runtime(why, sizeof(why));
	if (!link->gpu)
		weft_text_append(link->own.error, sizeof(link->own.error),
				 "%s has no GPU that Weft can use (%s); leave --memory out",
				 link->own.host, why);
}

/* TCP does not offer to take GPU memory, but it can stage it, as it must after a failover. */
void perf_memory_check_device(struct perf_link *link, int ptr_support)
{
	struct perf_end *own = &link->own;
	bool tcp = !strcmp(own->transport, "tcp");
	const char *why = NULL;

	if (link->memory == PERF_GPU && !tcp && !(ptr_support & NCCL_PTR_CUDA))
		why = "takes no GPU memory; `weft info` there says why";
	else if (link->memory == PERF_DMABUF && !(ptr_support & NCCL_PTR_DMABUF))
		why = tcp ? "is TCP, which takes no dma-buf; use --memory gpu"
			  : "takes no dma-buf; check NCCL_DMABUF_ENABLE, or use --memory gpu";
	if (why)
		weft_text_append(own->error, sizeof(own->error), "%s on %s %s", own->device,
				 own->host, why);
}

static bool allocate(const struct weft_gpu_runtime *gpu, struct perf_buffer *buffer)
{
	void *data = NULL;

	if (gpu) {
		if (!gpu->allocate(WEFT_ROUND_UP(buffer->len, GPU_PAGE), false, &data))
			buffer->data = data;
		return buffer->data;
	}
	data = mmap(NULL, buffer->len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	buffer->data = data == MAP_FAILED ? NULL : data;
	return buffer->data;
}

static bool register_dmabuf(const struct perf_link *link, struct perf_buffer *buffer)
{
	size_t len = WEFT_ROUND_UP(buffer->len, GPU_PAGE);
	struct weft_dmabuf dmabuf;
	ncclResult_t result;

	if (weft_gdr_export(buffer->data, len, &dmabuf))
		return cli_fail("the GPU exports no dma-buf; use --memory gpu");
	result = link->net->reg_mr_dma_buf(buffer->comm, buffer->data, len, NCCL_PTR_CUDA,
					   dmabuf.offset, dmabuf.fd, &buffer->mhandle);
	close(dmabuf.fd);
	return perf_check(result, "regMrDmaBuf");
}

bool perf_buffer_open(const struct perf_link *link, void *comm, size_t len,
		      struct perf_buffer *buffer)
{
	*buffer = (struct perf_buffer){ .comm = comm, .len = len };
	if (!allocate(link->gpu, buffer))
		return cli_fail("cannot allocate %zu bytes of buffers; lower --window", len);
	buffer->stager = link->gpu ? weft_gdr_stager(buffer->data) : NULL;
	if (link->gpu && !buffer->stager)
		return cli_fail("the GPU's driver lacks the calls that copy its "
				"memory, so the data cannot be checked; update it");
	if (link->memory == PERF_DMABUF)
		return register_dmabuf(link, buffer);
	return perf_check(link->net->reg_mr(comm, buffer->data, len,
					    link->gpu ? NCCL_PTR_CUDA : NCCL_PTR_HOST,
					    &buffer->mhandle),
			  "regMr");
}

void perf_buffer_close(const struct perf_link *link, struct perf_buffer *buffer)
{
	if (buffer->mhandle)
		link->net->dereg_mr(buffer->comm, buffer->mhandle);
	if (buffer->data && link->gpu)
		link->gpu->release(buffer->data);
	else if (buffer->data)
		munmap(buffer->data, buffer->len);
}
