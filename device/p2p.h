/*
 * Running a group's sends and receives. Only those of one link are in order, so none may wait for
 * that of another link.
 *
 * A task is one ring of one queue's link, and the tasks are dealt over the blocks. Each thread of
 * the opener watches some of its block's tasks, and a batch has a slice of every task that can go
 * on. The block therefore never waits for a peer inside a step.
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

/* As much of a work as the functions of rings.h and steps.h need. The buffer counts as the input.
 */
WEFT_DEVICE weft_work work_of(const weft_p2p_group &group, const weft_p2p_message &message)
{
	weft_work work = {};

	work.slots = WEFT_RING_SLOTS;
	work.slot_bytes = group.slot_bytes;
	work.protocol = WEFT_SIMPLE;
	work.call_hash = message.bytes;
	work.zcopy_buffers = message.zcopy;
	work.nic_buffers = message.for_nic;
	work.ipc_regs[WEFT_BUFFER_INPUT] = (uint16_t)message.ipc_reg;
	return work;
}

struct p2p_task {
	const weft_device_operand *link;
	ring_end end;
	uint32_t queue, ring, rings;
	bool sends;
};

/* The block's task with the given number. */
template <class LAUNCH> WEFT_DEVICE p2p_task task_of(const LAUNCH &launch, unsigned own_number)
{
	uint32_t number = own_number * block_count() + block_number(), queue = 0;

	for (uint32_t end = launch.group.queues; end - queue > 1;) {
		uint32_t middle = (queue + end) / 2;

		if (launch.message(middle).first_task <= number)
			queue = middle;
		else
			end = middle;
	}
	const weft_p2p_message head = launch.message(queue);
	const weft_device_operand link = *head.link;
	uint32_t ring = number - head.first_task;

	return { head.link,  ring_end_of(work_of(launch.group, head), link, ring),
		 queue,      ring,
		 head.tasks, link.role == WEFT_DESTINATION };
}

/*
 * Move the task to a slice of a message, or past its end to the task's first slice of a later one.
 * Even an empty message has a slice 0. Returns whether there is such a slice.
 */
template <class LAUNCH>
WEFT_DEVICE bool seek(const LAUNCH &launch, const p2p_task &task, uint32_t index, uint64_t slice)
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
	if (index != WEFT_NO_MESSAGE && !task.sends)
		want_message(task.end.hdr, task.end.link_flags, task.end.count->used);
	return index != WEFT_NO_MESSAGE;
}

/* Whether the task's ring has a free slot for a send, or a message and its flag for a receive. */
WEFT_DEVICE bool can_go_on(const weft_work &work, const p2p_task &task, uint64_t &flag)
{
	const ring_end &end = task.end;
	uint32_t used = end.count->used;

	if (!task.sends)
		return poll_flag(work, end.hdr, used, flag);
	if (used - end.count->taken >= work.slots)
		end.count->taken = load_uncached(end.taken);
	return used - end.count->taken < work.slots;
}

/*
 * Open the next slice of a task that can go on, as a move with the two given operands, and move the
 * task past it. Returns false if the message belongs to another call.
 */
template <class LAUNCH>
WEFT_DEVICE bool open_slice(const block_state &self, const LAUNCH &launch, const p2p_task &task,
			    uint64_t flag, open_operand *operands, move &m)
{
	weft_ring_count &count = *task.end.count;
	const uint32_t index = count.message;
	const weft_p2p_message message = launch.message(index);
	const weft_work work = work_of(launch.group, message);
	uint64_t slice = count.slice, offset = slice * message.chunk_bytes, zcopy_addr = 0;
	uint32_t bytes = (uint32_t)min_u64(message.chunk_bytes, message.bytes - offset);
	open_operand buffer = {}, slot = {};
	bool good;

	buffer.address = message.buffer + offset;
	if (message.zcopy || message.for_nic)
		zcopy_addr = zcopy_addr_for(self, work, *task.link, WEFT_BUFFER_INPUT,
					    buffer.address, bytes);
	good = claim_message(self, work, task.end, task.sends ? WEFT_DESTINATION : WEFT_SOURCE,
			     slot);
	if (task.sends)
		announce_message(work, WEFT_DESTINATION, bytes, zcopy_addr, slot);
	else
		good = accept_source(self, work, flag, bytes, (char *)(uintptr_t)zcopy_addr, slot);
	if (zcopy_addr)
		count.lent = true;
	operands[task.sends ? 0 : 1] = buffer;
	operands[task.sends ? 1 : 0] = slot;
	m = { operands, nullptr, work.call_hash, bytes, 1, 1, 1, -1, false };
	seek(launch, task, index, slice + task.rings);
	return good;
}

/*
 * Give each of `count` tasks, of which a thread has one, a chance to go on. Returns false if the
 * communicator has stopped.
 */
template <class LAUNCH>
WEFT_DEVICE bool poll_tasks(pipeline &p, opener &o, const LAUNCH &launch, const p2p_task &task,
			    unsigned count, unsigned polls, bool &any_unfinished)
{
	bool unfinished = lane_number() < count && task.end.count->message != WEFT_NO_MESSAGE;
	uint64_t flag = 0;
	bool ready = unfinished && can_go_on(work_of(launch.group, {}), task, flag), good = true;
	batch &b = o.next_batch(p);
	open_operand *operands = o.next_operands(p) + 2 * lane_number();

	any_unfinished |= unfinished;
	if (!warp_any(ready))
		return !warp_any(unfinished && should_stop_polling(p.self, task.end.peer, polls));
	if (!o.await_room(p))
		return false;
	b.moves[lane_number()].pieces = b.moves[lane_number()].bytes = 0;
	if (ready)
		good = open_slice(p.self, launch, task, flag, operands, b.moves[lane_number()]);
	if (warp_any(!good))
		return false;
	const move &m = b.moves[lane_number()];

	describe_batch(b, count,
		       ready ? traits_of(operands[0], false, m.bytes) |
				       traits_of(operands[1], true, m.bytes)
			     : 0);
	o.publish(p);
	return true;
}

template <class LAUNCH>
WEFT_DEVICE bool open_messages(pipeline &p, opener &o, const LAUNCH &launch, unsigned tasks)
{
	p2p_task task = {};
	bool unfinished = true;

	for (unsigned i = lane_number(); i < tasks; i += WARP) {
		task = task_of(launch, i);
		task.end.count->lent = false;
		seek(launch, task, task.queue, task.ring);
	}
	for (unsigned polls = 0; warp_any(unfinished); polls++) {
		unfinished = false;
		for (unsigned first = 0; first < tasks; first += WARP) {
			unsigned count = (unsigned)min_u64(tasks - first, WARP);

			if (tasks > WARP && lane_number() < count)
				task = task_of(launch, first + lane_number());
			if (!poll_tasks(p, o, launch, task, count, polls, unfinished))
				return false;
		}
	}
	return true;
}

/* Returns false if the communicator has stopped. */
template <class LAUNCH> WEFT_DEVICE bool run_p2p(pipeline &p, const LAUNCH &launch)
{
	unsigned tasks = (launch.group.tasks - block_number() + block_count() - 1) / block_count();
	bool good = run_pipeline<false>(
		p, MAX_BATCHES, [&](opener &o) { return open_messages(p, o, launch, tasks); });
	bool used_nics = false;

	for (unsigned i = thread_number(); i < tasks; i += THREADS) {
		const p2p_task task = task_of(launch, i);

		if (!task.end.count->lent)
			continue;
		used_nics |= (task.end.link_flags & WEFT_LINK_DETACHES) != 0;
		if (task.sends)
			good = take_back_buffers(p.self, task.end, good);
	}
	good = !sync_block(p.self, !good);
	if (!good && used_nics)
		await_nics(p.self);
	return good;
}
