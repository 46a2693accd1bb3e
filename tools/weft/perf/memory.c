/* Registered buffers, in host memory or a GPU's. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/text.h"
#include "gdr/gdr.h"
#include "net/rma.h"
#include "tools/weft/perf/perf.h"
#include "tools/weft/topo/runtime.h"

/*
 * An export takes whole host pages, and only an allocation of whole GPU pages is sure to start on a
 * host page.
 */
#define GPU_PAGE (2 * WEFT_MIB)

const char *const perf_memory_names[PERF_MEMORIES] = { "host", "gpu", "dmabuf" };

/* The GPU stays current for as long as the process lasts. */
static void choose_gpu(struct perf_link *link)
{
	struct weft_gpu_guard guard;
	int count = link->gpu->count();

	if (link->gpu_index >= (uint32_t)WEFT_MAX(count, 0) ||
	    link->gpu->enter((int)link->gpu_index, &guard))
		weft_text_append(link->own.error, sizeof(link->own.error),
				 "%s cannot use GPU %u; it has %d, numbered from 0", link->own.host,
				 link->gpu_index, count);
}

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
	else if (link->gpu_index)
		choose_gpu(link);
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

	if (!gpu)
		data = mmap(NULL, buffer->len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS,
			    -1, 0);
	else if (gpu->allocate(WEFT_ROUND_UP(buffer->len, GPU_PAGE), false, &data))
		data = NULL;
	if (!data || data == MAP_FAILED)
		return cli_fail("cannot allocate %zu bytes of buffers; lower --window",
				buffer->len);
	buffer->data = data;
	buffer->gpu = gpu;
	buffer->stager = gpu ? weft_gdr_stager(data) : NULL;
	if (gpu && !buffer->stager)
		return cli_fail("the GPU's driver lacks the calls that copy its "
				"memory, so the data cannot be checked; update it");
	return true;
}

/* Allocate the buffer, and describe it for registration. The caller closes any dma-buf. */
static bool open_range(const struct perf_link *link, enum perf_memory memory,
		       struct perf_buffer *buffer, struct weft_range *range)
{
	struct weft_dmabuf dmabuf = { .fd = -1 };
	size_t len = buffer->len;

	if (!allocate(memory == PERF_HOST ? NULL : link->gpu, buffer))
		return false;
	if (memory == PERF_DMABUF) {
		len = WEFT_ROUND_UP(len, GPU_PAGE);
		if (weft_gdr_export(buffer->data, len, &dmabuf))
			return cli_fail("the GPU exports no dma-buf; use --memory gpu");
	}
	*range = (struct weft_range){ buffer->data, len, memory != PERF_HOST, dmabuf.fd,
				      .dmabuf_offset = dmabuf.offset };
	return true;
}

bool perf_buffer_open(const struct perf_link *link, void *comm, size_t len,
		      struct perf_buffer *buffer)
{
	struct weft_range range = { 0 };
	ncclResult_t result;

	*buffer = (struct perf_buffer){ .comm = comm, .len = len };
	if (!open_range(link, link->memory, buffer, &range))
		return false;
	if (range.dmabuf_fd < 0)
		return perf_check(link->net->reg_mr(comm, range.data, range.len,
						    range.gpu ? NCCL_PTR_CUDA : NCCL_PTR_HOST,
						    &buffer->mhandle),
				  "regMr");
	result = link->net->reg_mr_dma_buf(comm, range.data, range.len, NCCL_PTR_CUDA,
					   range.dmabuf_offset, range.dmabuf_fd, &buffer->mhandle);
	close(range.dmabuf_fd);
	return perf_check(result, "regMrDmaBuf");
}

bool perf_region_open(const struct perf_link *link, size_t len, bool signals,
		      struct perf_buffer *buffer)
{
	struct weft_range range = { 0 };
	int err;

	*buffer = (struct perf_buffer){ .len = len };
	if (!open_range(link, signals ? PERF_HOST : link->memory, buffer, &range))
		return false;
	range.strict = signals;
	err = weft_rma_register(link->group, &range, signals, &buffer->region);
	if (range.dmabuf_fd >= 0)
		close(range.dmabuf_fd);
	return !err || cli_fail("cannot register a region of %zu bytes: %s", len, strerror(-err));
}

void perf_buffer_close(const struct perf_link *link, struct perf_buffer *buffer)
{
	if (buffer->mhandle)
		link->net->dereg_mr(buffer->comm, buffer->mhandle);
	if (buffer->region)
		weft_rma_deregister(buffer->region);
	if (buffer->gpu)
		buffer->gpu->release(buffer->data);
	else if (buffer->data)
		munmap(buffer->data, buffer->len);
}

static bool check_copy(int err)
{
	return !err || cli_fail("cannot copy between the GPU and the host");
}

bool perf_buffer_write(const struct perf_buffer *buffer, size_t offset, const char *data,
		       size_t len)
{
	return check_copy(
		weft_gdr_write_unordered(buffer->stager, buffer->data + offset, data, len));
}

const char *perf_buffer_read(const struct perf_buffer *buffer, size_t offset, char *copy,
			     size_t len)
{
	if (!buffer->stager)
		return buffer->data + offset;
	return check_copy(weft_gdr_read(buffer->stager, copy, buffer->data + offset, len)) ? copy
											   : NULL;
}
