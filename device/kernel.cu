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

#include "device/pipeline.h"

#include "device/steps.h"

#include "device/p2p.h"
#include "device/short.h"
#include "device/window.h"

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
WEFT_DEVICE uint64_t read_scalar(const weft_work &work)
{
	weft_vector v =
		load_bytes_noinline((const char *)work.scalar, type_size(work.reduction.type));

	return v.words[0] | (uint64_t)v.words[1] << 32;
}

/*
 * A weft_launch with fewer works. Every byte of a kernel's arguments delays its start, so a launch
 * of one work passes only that one.
 */
template <unsigned WORKS> struct launch_of {
	weft_launch_hdr hdr;
	weft_work works[WORKS];
};

/* One thread of each block calls begin_work() for each work, and end_block(). */
WEFT_DEVICE void begin_work(block_state &self, const weft_launch_hdr &hdr, const weft_work &work)
{
	self = { hdr.state, hdr.status,    work.number, work.call_hash, work.reduction,
		 work.turn, work.protocol, work.slots,  hdr.jitter };
}

/*
 * The block waits for nothing any more, so the next kernel may take multiprocessors. The last block
 * to end counts the collectives, and tells the host that the launch has finished.
 */
WEFT_DEVICE void end_block(const weft_launch_hdr &hdr, bool stopped)
{
	allow_next_kernel();
	if (stopped)
		atomic_add(&hdr.state->stopped, 1);
	if (block_count() > 1 || hdr.serial)
		memory_fence(false);
	if (block_count() > 1) {
		if (atomic_add(&hdr.state->ended, 1) + 1 < block_count())
			return;
		store_uncached(&hdr.state->ended, 0u);
	}
	if (hdr.collectives)
		atomic_add(&hdr.state->collectives, hdr.collectives);
	if (hdr.serial)
		store_uncached(&hdr.status->finished, hdr.serial);
}

/*
 * The previous kernel may still run until wait_for_previous_kernel(), so only the arguments and the
 * program may be read before that.
 */
template <unsigned WORKS> WEFT_DEVICE void run_launch(pipeline &p, const launch_of<WORKS> &launch)
{
	const weft_launch_hdr &hdr = launch.hdr;
	bool first = !thread_number(), stopped = false;

	if (!hdr.state)
		return;
	for (unsigned w = 0; w < (WORKS > 1 ? hdr.count : 1) && !stopped; w++) {
		const weft_work &work = launch.works[w];

		/* For a block before the work's first, the subtraction wraps to a large number. */
		if (block_number() - work.first_block >= (unsigned)work.rings * work.workers)
			continue;
		if (WORKS > 1) /* Some warp may still look at the previous work's state. */
			block_any(false);
		if (first) {
			begin_pipeline(p);
			begin_work(p.self, hdr, work);
		}
		block_any(false);
		wait_for_previous_kernel();
		/* The movers read it only after the opener, which this thread is part of, lets
		 * them. */
		if (unlikely(first && work.scalar))
			p.self.reduction.scalar = read_scalar(work);
		stopped = !run_work(p, work);
	}
	wait_for_previous_kernel();
	if (first)
		end_block(hdr, stopped);
}

/*
 * Whatever the block has written must precede end_block(), which therefore follows a barrier.
 * s.self is valid after run()'s first barrier.
 */
template <class Run>
WEFT_DEVICE void run_short_block(short_state &s, const weft_launch_hdr &hdr, const weft_work &work,
				 Run run)
{
	bool is_keeper = thread_number() == thread_count() - WARP, stopped;

	if (!hdr.state)
		return;
	if (is_keeper)
		begin_work(s.self, hdr, work);
	stopped = block_any(!run());
	if (is_keeper)
		end_block(hdr, stopped);
}

template <bool LL> WEFT_DEVICE void run_short_launch(short_state &s, const launch_of<1> &launch)
{
	weft_work work = launch.works[0];

	/* With these as constants, the code for other cases is left out. */
	work.protocol = LL ? WEFT_LL : WEFT_SIMPLE;
	work.slots = WEFT_RING_SLOTS;
	run_short_block(s, launch.hdr, work, [&] { return run_short<LL>(s, work); });
}

WEFT_KERNEL void weft_kernel_short_ll(WEFT_ARGUMENT launch_of<1> launch)
{
	WEFT_SHARED(short_state, s);

	run_short_launch<true>(s, launch);
}

WEFT_KERNEL void weft_kernel_short_simple(WEFT_ARGUMENT launch_of<1> launch)
{
	WEFT_SHARED(short_state, s);

	run_short_launch<false>(s, launch);
}

WEFT_KERNEL void weft_kernel_one(WEFT_ARGUMENT launch_of<1> launch)
{
	WEFT_SHARED(pipeline, p);

	run_launch(p, launch);
}

WEFT_KERNEL void weft_kernel_many(WEFT_ARGUMENT launch_of<WEFT_LAUNCH_WORKS> launch)
{
	WEFT_SHARED(pipeline, p);

	static_assert(sizeof(launch) == sizeof(weft_launch) && sizeof(launch) <= 4096);
	run_launch(p, launch);
}

template <unsigned MESSAGES>
WEFT_DEVICE void run_p2p_launch(pipeline &p, const p2p_launch_of<MESSAGES> &launch)
{
	const weft_launch_hdr &hdr = launch.group.hdr;
	bool first = !thread_number(), stopped;

	if (!hdr.state)
		return;
	if (first) {
		begin_pipeline(p);
		begin_work(p.self, hdr, work_of(launch.group, {}));
	}
	block_any(false);
	wait_for_previous_kernel();
	stopped = !run_p2p(p, launch);
	if (first)
		end_block(hdr, stopped);
}

WEFT_KERNEL void weft_kernel_p2p_short(WEFT_ARGUMENT p2p_launch_of<WEFT_FEW_MESSAGES> launch)
{
	WEFT_SHARED(short_state, s);

	run_short_block(s, launch.group.hdr, work_of(launch.group, {}), [&] {
		unsigned index = launch.group.queues - 1;

		while (launch.messages[index].first_task > block_number())
			index--;
		return run_short_message(s, launch.group, launch.messages[index]);
	});
}

WEFT_KERNEL void weft_kernel_p2p_few(WEFT_ARGUMENT p2p_launch_of<WEFT_FEW_MESSAGES> launch)
{
	WEFT_SHARED(pipeline, p);

	run_p2p_launch(p, launch);
}

WEFT_KERNEL void weft_kernel_p2p_many(WEFT_ARGUMENT p2p_launch_of<WEFT_LAUNCH_MESSAGES> launch)
{
	WEFT_SHARED(pipeline, p);

	static_assert(sizeof(launch) == sizeof(weft_p2p_launch) && sizeof(launch) <= 4096);
	run_p2p_launch(p, launch);
}

WEFT_KERNEL void weft_kernel_store(WEFT_ARGUMENT p2p_launch_of<WEFT_LAUNCH_MESSAGES> launch)
{
	for (unsigned i = thread_number(); launch.group.table && i < WEFT_LAUNCH_MESSAGES;
	     i += THREADS)
		launch.group.table[i] = launch.messages[i];
}

WEFT_KERNEL void weft_kernel_window(WEFT_ARGUMENT weft_window_launch launch)
{
	WEFT_SHARED(block_state, self);
	bool first = !thread_number(), stopped;

	if (!launch.hdr.state)
		return;
	if (first)
		begin_work(self, launch.hdr, weft_work{});
	block_any(false);
	wait_for_previous_kernel();
	stopped = !(launch.ops[0].kind == WEFT_WINDOW_WAIT ? run_waits(self, launch)
							   : run_puts(self, launch));
	if (first)
		end_block(launch.hdr, stopped);
}
