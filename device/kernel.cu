/*
 * The GPU executor's kernels. Each block runs one worker of a plan, on one ring of each link. The
 * headers in this folder are parts of this one source, and rely on the order of its includes.
 */
#include "device/work.h"

#include "device/dialect.h"

#include "device/block.h"
#include "device/elements.h"
#include "device/lines.h"
#include "device/move.h"
#include "device/rings.h"
#include "device/unpack.h"

#include "device/steps.h"
#include "device/tiny.h"

#include "device/p2p.h"

WEFT_DEVICE uint32_t type_size(weft_type type)
{
	switch (type) {
	case WEFT_INT64:
	case WEFT_UINT64:
	case WEFT_FLOAT64:
		return 8;
	case WEFT_INT32:
	case WEFT_UINT32:
	case WEFT_FLOAT32:
		return 4;
	case WEFT_FLOAT16:
	case WEFT_BFLOAT16:
		return 2;
	default:
		return 1;
	}
}

/* A PreMulSum's scalar may be in GPU memory, where it must be read when the kernel runs. */
WEFT_DEVICE void read_scalar(weft_work &work)
{
	weft_vector v =
		load_bytes_noinline((const char *)work.scalar, type_size(work.reduction.type));

	work.reduction.scalar = v.words[0] | (uint64_t)v.words[1] << 32;
}

/*
 * A weft_launch with fewer works. Every byte of a kernel's arguments delays its start, so a launch
 * of one work passes only that one.
 */
template <unsigned WORKS> struct launch_of {
	weft_launch_hdr hdr;
	weft_work works[WORKS];
};

/* One thread of each block calls begin_block() and end_block(). */
WEFT_DEVICE void begin_block(block_state &self, const weft_launch_hdr &hdr)
{
	self.state = hdr.state;
	self.status = hdr.status;
	self.jitter = hdr.jitter;
}

/* The last block to end counts the collectives, and tells the host that the launch has finished. */
WEFT_DEVICE void end_block(const weft_launch_hdr &hdr, bool stopped)
{
	if (stopped)
		atomic_increment(&hdr.state->stopped);
	if (block_count() > 1) {
		memory_fence(false);
		if (atomic_increment(&hdr.state->ended) + 1 < block_count())
			return;
		store_uncached(&hdr.state->ended, 0u);
	}
	for (unsigned i = 0; i < hdr.collectives; i++)
		atomic_increment(&hdr.state->collectives);
	if (!hdr.serial)
		return;
	memory_fence(false);
	store_uncached(&hdr.status->finished, hdr.serial);
}

template <unsigned WORKS>
WEFT_DEVICE void run_launch(block_state &self, const launch_of<WORKS> &launch)
{
	const weft_launch_hdr &hdr = launch.hdr;

	if (!hdr.state)
		return;
	bool first = !thread_number(), stopped = first && load_uncached(&hdr.state->stopped);

	if (first)
		begin_block(self, hdr);
	for (unsigned w = 0; w < hdr.count; w++) {
		const weft_work &work = launch.works[w];

		/* For a block before the work's first, the subtraction wraps to a large number. */
		if (block_number() - work.first_block >= (unsigned)work.rings * work.workers)
			continue;
		if (first) {
			self.work = work;
			if (work.scalar)
				read_scalar(self.work);
		}
		stopped = block_any(stopped) || !run_work(self);
		if (block_any(stopped))
			break;
	}
	if (first)
		end_block(hdr, stopped);
}

/* The block's last thread begins and ends it, because the first threads have operands to load. */
WEFT_KERNEL void weft_kernel_tiny(WEFT_ARGUMENT launch_of<1> launch)
{
	WEFT_SHARED(block_state, self);
	bool last = thread_number() == THREADS - 1, stopped;

	if (!launch.hdr.state)
		return;
	if (last) {
		begin_block(self, launch.hdr);
		self.work = launch.works[0];
	}
	stopped = !run_tiny(self, launch.works[0], launch.hdr.tiny);
	if (last)
		end_block(launch.hdr, stopped);
}

WEFT_KERNEL void weft_kernel_one(WEFT_ARGUMENT launch_of<1> launch)
{
	WEFT_SHARED(block_state, self);

	run_launch(self, launch);
}

WEFT_KERNEL void weft_kernel_many(WEFT_ARGUMENT launch_of<WEFT_LAUNCH_WORKS> launch)
{
	WEFT_SHARED(block_state, self);

	static_assert(sizeof(launch) == sizeof(weft_launch) && sizeof(launch) <= 4096);
	run_launch(self, launch);
}

template <unsigned MESSAGES>
WEFT_DEVICE void run_p2p_launch(block_state &self, const p2p_launch_of<MESSAGES> &launch)
{
	const weft_launch_hdr &hdr = launch.group.hdr;

	if (!hdr.state)
		return;
	bool first = !thread_number(), stopped = first && load_uncached(&hdr.state->stopped);

	if (first) {
		begin_block(self, hdr);
		self.work = launch.group.work;
	}
	stopped = block_any(stopped) || !run_p2p(self, launch);
	if (first)
		end_block(hdr, stopped);
}

WEFT_KERNEL void weft_kernel_p2p_few(WEFT_ARGUMENT p2p_launch_of<WEFT_FEW_MESSAGES> launch)
{
	WEFT_SHARED(block_state, self);

	run_p2p_launch(self, launch);
}

WEFT_KERNEL void weft_kernel_p2p_many(WEFT_ARGUMENT p2p_launch_of<WEFT_LAUNCH_MESSAGES> launch)
{
	WEFT_SHARED(block_state, self);

	static_assert(sizeof(launch) == sizeof(weft_p2p_launch) && sizeof(launch) <= 4096);
	run_p2p_launch(self, launch);
}

WEFT_KERNEL void weft_kernel_store(WEFT_ARGUMENT p2p_launch_of<WEFT_LAUNCH_MESSAGES> launch)
{
	for (unsigned i = thread_number(); launch.group.table && i < WEFT_LAUNCH_MESSAGES;
	     i += THREADS)
		launch.group.table[i] = launch.messages[i];
}
