/*
 * Staging: copies between GPU memory and host memory, for sockets. They run on a stream of Weft's
 * own, because the GPU's kernels are waiting for the bytes being copied.
 */
#include <string.h>

#include "base/log.h"
#include "base/ordered.h"
#include "gdr/stager.h"

#define CUDA_UNIFIED 4     /* CU_MEMORYTYPE_UNIFIED: the pointer tells the kind of memory */
#define HIP_DEFAULT_KIND 4 /* hipMemcpyDefault */
/* HIP has separate hardware queues for each priority. Both runtimes take this as their highest. */
#define HIGHEST_PRIORITY (-100)

/* An LL128 line ends with its flag. A line has 128 bytes under NCCL, and 64 under RCCL. */
#define LINE ((size_t)128)
#define HALF_LINE (LINE / 2)
#define FLAG sizeof(uint64_t)
/* CUDA gives a copy engine a single row from the host only if it has about this many bytes. */
#define SHORT_ROW ((size_t)64 << 10)

struct copy {
	struct weft_stager *stager;
	char *to;
	const char *from;
	size_t len;
	bool to_gpu, flags_last, by_kernel;
};

static int queue_rows(const struct copy *copy, const struct weft_copy_2d *rows)
{
	const struct weft_stager *stager = copy->stager;

	if (copy->by_kernel)
		return weft_own_context_launch(stager, rows);
	if (stager->is_hip)
		return stager->calls.hip.copy(rows->to, rows->pitch, rows->from, rows->pitch,
					      rows->width, rows->count, HIP_DEFAULT_KIND,
					      stager->stream);
	return stager->calls.cuda.copy(
		&(struct weft_cuda_memcpy_2d){
			{ .kind = CUDA_UNIFIED, .unified = rows->from, .pitch = rows->pitch },
			{ .kind = CUDA_UNIFIED, .unified = rows->to, .pitch = rows->pitch },
			rows->width,
			rows->count },
		stager->stream);
}

static int run_rows(const struct copy *copy, const struct weft_copy_2d *rows)
{
	int status = queue_rows(copy, rows);

	return status || copy->by_kernel ? status
					 : copy->stager->calls.synchronize(copy->stager->stream);
}

/*
 * CUDA writes a short row with the GPU's compute engine. In Weft's own context that waits 2.4 ms
 * for a time slice whenever a kernel of the program's is running, as one that waits for the bytes
 * is. Several rows always go by a copy engine, and a stream's own write of a word needs no engine.
 * So the row is cut in halves, after three units if their number is odd. Words stay whole.
 */
static int run_short_row(const struct copy *copy, char *to, const char *from, size_t len)
{
	const struct weft_stager *stager = copy->stager;
	const size_t unit = ((uintptr_t)to | len) % FLAG ? 1 : FLAG;
	const size_t odd = len / unit % 2 * 3 * unit;
	size_t half;
	int status = 0;

	if (len == unit) {
		uint64_t word = 0;

		memcpy(&word, from, len);
		if (unit == FLAG && stager->own.write_word &&
		    !stager->own.write_word(stager->stream, to, word, 0))
			return stager->calls.synchronize(stager->stream);
		return run_rows(copy, &(struct weft_copy_2d){ to, from, len, len, 1 });
	}
	half = (len - odd) / 2;
	if (odd)
		status = run_rows(copy, &(struct weft_copy_2d){ to, from, unit, unit, 3 });
	if (half && !status)
		status = run_rows(copy,
				  &(struct weft_copy_2d){ to + odd, from + odd, half, half, 2 });
	return status;
}

/* Each pass is complete in memory before the next begins. Kernels on one stream are so anyway. */
static int run_passes(const struct copy *copy, const struct weft_copy_2d *passes, size_t count)
{
	const struct weft_stager *stager = copy->stager;
	int status = 0;

	for (const struct weft_copy_2d *rows = passes; !status && rows < passes + count; rows++) {
		if (!rows->width || !rows->count)
			continue;
		if (copy->to_gpu && stager->own.context && !copy->by_kernel && rows->count == 1 &&
		    rows->width < SHORT_ROW)
			status = run_short_row(copy, rows->to, rows->from, rows->width);
		else
			status = run_rows(copy, rows);
	}
	return !status && copy->by_kernel ? stager->calls.synchronize(stager->stream) : status;
}

/*
 * A copy promises no order, but keeps 8-byte words whole, which is all that LL needs. LL128 needs
 * its flags to be copied last. That takes narrow rows, which are many times slower than one wide
 * row.
 */
static int copy_piece(const struct copy *copy, char *to, const char *from, size_t len)
{
	const size_t halves = len / HALF_LINE, rest = len % HALF_LINE;
	const struct weft_copy_2d passes[] = {
		/* The data of each half line, and the bytes after the last half line. */
		{ to, from, HALF_LINE, HALF_LINE - FLAG, halves },
		{ to + (len - rest), from + (len - rest), rest, rest, 1 },
		/* The words that are flags under RCCL, and data under NCCL. */
		{ to + HALF_LINE - FLAG, from + HALF_LINE - FLAG, LINE, FLAG, (halves + 1) / 2 },
		/* The words that are flags under both. */
		{ to + LINE - FLAG, from + LINE - FLAG, LINE, FLAG, halves / 2 },
	};

	if (copy->flags_last)
		return run_passes(copy, passes, WEFT_ARRAY_SIZE(passes));
	return run_passes(copy, &(struct weft_copy_2d){ to, from, len, len, 1 }, 1);
}

/* A copy from pageable memory goes through buffers of the runtime's, which the program uses too. */
static int copy_pieces(void *arg)
{
	const struct copy *copy = arg;
	struct weft_stager *stager = copy->stager;
	char *pinned = stager->pinned;
	int status = 0;

	if (!stager->stream)
		status = stager->calls.create_stream(&stager->stream, WEFT_STREAM_NON_BLOCKING,
						     HIGHEST_PRIORITY);
	for (size_t at = 0, len; !status && at < copy->len; at += len) {
		const char *from = copy->from + at;
		char *to = copy->to + at;

		len = WEFT_MIN(copy->len - at, WEFT_PINNED_BYTES);
		if (pinned && copy->to_gpu)
			from = memcpy(pinned, from, len);
		status = copy_piece(copy, pinned && !copy->to_gpu ? pinned : to, from, len);
		if (pinned && !copy->to_gpu)
			memcpy(to, pinned, len);
	}
	return status;
}

static int run_locked(struct copy *copy)
{
	struct weft_stager *stager = copy->stager;
	void *owner = stager->own.kernel && stager->pinned
			      ? weft_stager_owner_of(stager, copy->to_gpu ? copy->to : copy->from)
			      : NULL;

	copy->by_kernel = owner && owner != stager->own.context;
	return weft_stager_call(stager, stager->own.context, copy_pieces, copy);
}

static int run(struct copy *copy)
{
	int status;

	pthread_mutex_lock(&copy->stager->lock);
	status = run_locked(copy);
	pthread_mutex_unlock(&copy->stager->lock);
	if (status)
		return weft_refuse(EFAULT, "cannot copy from %p to %p for TCP: %s gave error %d",
				   (const void *)copy->from, (void *)copy->to,
				   copy->stager->library, status);
	return 0;
}

int weft_gdr_read(struct weft_stager *stager, void *host, const void *gpu, size_t len)
{
	return run(&(struct copy){ stager, host, gpu, len, .to_gpu = false });
}

int weft_gdr_write_unordered(struct weft_stager *stager, void *gpu, const void *host, size_t len)
{
	return run(&(struct copy){ stager, gpu, host, len, .to_gpu = true });
}

int weft_gdr_write(struct weft_stager *stager, void *gpu, const void *host, size_t len)
{
	return run(&(struct copy){ stager, gpu, host, len, .to_gpu = true,
				   .flags_last = weft_may_be_ll128(host, len) });
}

static int alloc_pinned(void *arg)
{
	struct weft_stager *stager = arg;
	void *pinned;
	int status = stager->calls.alloc_pinned(&pinned, WEFT_PINNED_BYTES, 0);

	stager->pinned = status ? NULL : pinned;
	return status;
}

void weft_gdr_isolate(struct weft_stager *stager, const void *gpu)
{
	pthread_mutex_lock(&stager->lock);
	if (!stager->isolated) {
		if (!stager->is_hip)
			weft_own_context_create(stager);
		if (stager->own.context)
			stager->stream = NULL;
		weft_stager_call(stager, stager->own.context, alloc_pinned, stager);
		stager->isolated = true;
	}
	if (gpu && !stager->own.kernel)
		run_locked(&(struct copy){ stager, &(char){ 0 }, gpu, 1, .to_gpu = false });
	pthread_mutex_unlock(&stager->lock);
}
