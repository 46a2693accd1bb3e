/*
 * Running a group's sends and receives. Only those of one link are in order, so none may wait for
 * that of another link.
 *
 * A task is one ring of one queue's link, and the tasks are dealt over the blocks. Each thread
 * watches some of its block's tasks, and the whole block moves a slice for any task that can go on.
 * It therefore never waits inside a step.
 */

/* A weft_p2p_launch with fewer messages. */
template <unsigned MESSAGES> struct p2p_launch_of {
	weft_p2p_group group;
	weft_p2p_message messages[MESSAGES];

	WEFT_DEVICE weft_p2p_message message(uint32_t index) const
	{
		if (group.table)
			return group.table[index];
		return messages[index];
	}
};

struct p2p_task {
	ring_end end;
	uint32_t queue;
	unsigned ring;
	bool sends;
};

/* The block's task with the given number. */
template <class LAUNCH> WEFT_DEVICE p2p_task task_of(const LAUNCH &launch, unsigned own_number)
{
	const weft_work &work = launch.group.work;
	unsigned number = own_number * block_count() + block_number();
	unsigned queue = number / work.rings, ring = number % work.rings;
	const weft_device_operand *operands = launch.message(queue).step->operands;
	bool sends = !operands[0].rings;

	return { ring_end_of(work, operands[sends ? 1 : 0], ring), queue, ring, sends };
}

/*
 * Move the task to a slice of a message, or past its end to the task's first slice of a later one.
 * Even an empty message has a slice 0.
 */
template <class LAUNCH>
WEFT_DEVICE void seek(const LAUNCH &launch, const p2p_task &task, uint32_t index, uint64_t slice)
{
	while (index != WEFT_NO_MESSAGE && slice) {
		const weft_p2p_message message = launch.message(index);

		if (slice * message.chunk_bytes < message.bytes)
			break;
		index = message.next;
		slice = task.ring;
	}
	task.end.count->message = index;
	task.end.count->slice = slice;
}

/* Whether the task's ring has a free slot for a send, or a message for a receive. */
WEFT_DEVICE bool can_go_on(const weft_work &work, const p2p_task &task)
{
	const ring_end &end = task.end;
	uint32_t used = end.count->used;

	if (task.sends) {
		if (used - end.count->taken >= work.slots)
			end.count->taken = load_uncached(&end.hdr->taken);
		return used - end.count->taken < work.slots;
	}
	if (end.operand.link_flags & WEFT_LINK_PROXIED)
		store_uncached(&end.hdr->wanted, used + 1);
	return (uint16_t)load_uncached(&end.hdr->flags[slot_number(work, used)]) ==
	       WEFT_FLAG(0, used);
}

/* Describe the task's next slice to the block, and move the task past it. */
template <class LAUNCH>
WEFT_DEVICE void take_slice(block_state &self, const LAUNCH &launch, const p2p_task &task)
{
	weft_ring_count &count = *task.end.count;
	const weft_p2p_message message = launch.message(count.message);
	weft_work &work = self.work;

	work.steps = message.step;
	work.buffers[WEFT_BUFFER_INPUT] = work.buffers[WEFT_BUFFER_OUTPUT] = message.buffer;
	work.call_hash = work.bytes = message.bytes;
	work.chunk_bytes = message.chunk_bytes;
	work.zcopy_buffers = message.zcopy ? 1 << WEFT_BUFFER_INPUT : 0;
	work.ipc_regs[WEFT_BUFFER_INPUT] = (uint16_t)message.ipc_reg;
	work.ipc_regs[WEFT_BUFFER_OUTPUT] = 0;
	self.p2p_slice = count.slice;
	self.p2p_ring = task.ring;
	count.lent |= message.zcopy && may_lend_to(work, task.end.operand);
	seek(launch, task, count.message, count.slice + work.rings);
}

WEFT_DEVICE_NOINLINE bool move_slice(block_state &self)
{
	const weft_device_step step = *self.work.steps;
	bool good = run_step(self, step, self.p2p_slice, self.p2p_ring);

	return !sync_block(self, !good);
}

enum p2p_outcome {
	P2P_DONE,
	P2P_UNFINISHED,
	P2P_STOPPED
};

/* Give each of `count` tasks, of which there is at most one for each thread, a chance to go on. */
template <class LAUNCH>
WEFT_DEVICE p2p_outcome poll_tasks(block_state &self, const LAUNCH &launch, unsigned first,
				   unsigned count, unsigned polls)
{
	bool has_task = thread_number() < count;
	const p2p_task task = has_task ? task_of(launch, first + thread_number()) : p2p_task{};
	bool unfinished = has_task && task.end.count->message != WEFT_NO_MESSAGE;
	bool ready = unfinished && can_go_on(launch.group.work, task);

	self.ready[thread_number()] = ready;
	if (sync_block(self, unfinished && !ready &&
				     should_stop_polling(self, task.end.operand.index, polls)))
		return P2P_STOPPED;
	for (unsigned owner = 0; owner < count; owner++) {
		if (!self.ready[owner])
			continue;
		if (owner == thread_number()) {
			take_slice(self, launch, task);
			unfinished = task.end.count->message != WEFT_NO_MESSAGE;
		}
		sync_block(self, false);
		if (!move_slice(self))
			return P2P_STOPPED;
	}
	return sync_block(self, unfinished) ? P2P_UNFINISHED : P2P_DONE;
}

/* self.work must be the group's. Returns false if the communicator has stopped. */
template <class LAUNCH> WEFT_DEVICE bool run_p2p(block_state &self, const LAUNCH &launch)
{
	unsigned all_tasks = launch.group.queues * launch.group.work.rings;
	unsigned tasks = (all_tasks - block_number() + block_count() - 1) / block_count();
	bool good = true, unfinished = true;

	for (unsigned i = thread_number(); i < tasks; i += THREADS) {
		const p2p_task task = task_of(launch, i);

		task.end.count->lent = false;
		seek(launch, task, task.queue, task.ring);
	}
	for (unsigned polls = 0; good && unfinished; polls++) {
		unfinished = false;
		for (unsigned first = 0; good && first < tasks; first += THREADS) {
			p2p_outcome outcome =
				poll_tasks(self, launch, first,
					   (unsigned)min_u64(tasks - first, THREADS), polls);

			good = outcome != P2P_STOPPED;
			unfinished |= outcome == P2P_UNFINISHED;
		}
	}
	for (unsigned i = thread_number(); i < tasks; i += THREADS) {
		const p2p_task task = task_of(launch, i);

		if (task.end.count->lent)
			good = take_back_buffers(self, task.end, good);
	}
	return !sync_block(self, !good);
}
