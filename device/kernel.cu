/* The GPU executor's kernels. A block is one worker of a plan on one ring of each link. */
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

WEFT_DEVICE void read_scalar(weft_work &work)
{
	constexpr uint64_t SIZES = 0x112842884411; /* a digit for each type */
	weft_vector v =
		load_plain((const char *)work.scalar, SIZES >> 4 * work.reduction.type & 15);

	work.reduction.scalar = v.words[0] | (uint64_t)v.words[1] << 32;
}

/* A launch of one work has only so much, since every byte of its arguments delays it. */
template <unsigned WORKS> struct launch_of {
	weft_launch_hdr hdr;
	weft_work works[WORKS];
};

/* One thread of each block calls these two. */
WEFT_DEVICE void begin(block &self, const weft_launch_hdr &head)
{
	self.state = head.state;
	self.status = head.status;
	self.jitter = head.jitter;
}

WEFT_DEVICE void end(const weft_launch_hdr &head, bool stopped)
{
	if (stopped)
		add_one(&head.state->stopped);
	if (!head.serial)
		return;
	if (block_count() > 1) {
		fence(false);
		if (add_one(&head.state->ended) + 1 < block_count())
			return;
		store_now(&head.state->ended, 0u);
	}
	fence(false);
	store_now(&head.status->finished, head.serial);
}

template <unsigned WORKS> WEFT_DEVICE void run_launch(block &self, const launch_of<WORKS> &launch)
{
	const weft_launch_hdr &head = launch.hdr;

	if (!head.state)
		return;
	bool first = !thread_number(), stopped = first && load_now(&head.state->stopped);

	if (first)
		begin(self, head);

	while (first && head.after && load_flag(&head.status->finished) < head.after)
		relax();
	for (unsigned w = 0; w < head.count; w++) {
		const weft_work &work = launch.works[w];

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
		end(head, stopped);
}

/* Its last thread does the chores, since the first ones have operands to load. */
WEFT_KERNEL void weft_kernel_tiny(WEFT_ARGUMENT launch_of<1> launch)
{
	WEFT_SHARED(block, self);
	bool last = thread_number() == THREADS - 1, stopped;

	if (!launch.hdr.state)
		return;
	if (last) {
		begin(self, launch.hdr);
		self.work = launch.works[0];
	}
	stopped = !run_tiny(self, launch.works[0], launch.hdr.tiny);
	if (last)
		end(launch.hdr, stopped);
}

WEFT_KERNEL void weft_kernel_one(WEFT_ARGUMENT launch_of<1> launch)
{
	WEFT_SHARED(block, self);

	run_launch(self, launch);
}

WEFT_KERNEL void weft_kernel_many(WEFT_ARGUMENT launch_of<WEFT_LAUNCH_WORKS> launch)
{
	WEFT_SHARED(block, self);

	static_assert(sizeof(launch) == sizeof(weft_launch) && sizeof(launch) <= 4096);
	run_launch(self, launch);
}
