/*
 * Short calls, whose time is all in latency. A block runs one slice of a worker that first only
 * sends and then only receives, and uses each link once. So all its operands can be opened at once,
 * and all threads then share the units of all steps. The messages are those of the plan, so another
 * rank may run it in the general kernel instead. It lends no buffer, but it reads what is lent.
 *
 * A dependent instruction takes 2 ns and a jump 25, so the usual path is kept short and straight,
 * and all that depends only on the program is done while the previous kernel still runs. Idle warps
 * would take turns from the others, so a block may have fewer than THREADS threads.
 */

constexpr unsigned SHORT_STEPS = WEFT_SHORT_OPERANDS / 2;
constexpr unsigned OPERANDS_PER_THREAD = (WEFT_SHORT_OPERANDS + THREADS - 1) / THREADS;
constexpr int SOURCES_AT_ONCE = 4;

struct alignas(16) short_operand {
	char *address;
	uint32_t flag; /* of a link's lines; under Simple, whether a source is zero-copy */
	int32_t peer;  /* -1 for a buffer */
};

/* This is in shared memory. */
struct short_state {
	block_state self;
	weft_device_step steps[SHORT_STEPS];
	short_operand operands[WEFT_SHORT_OPERANDS];
};

/* One unit of one step. */
struct item {
	const short_operand *operands;
	int sources, count, input;
	unit u;
};

/* So many steps in a row. Each has a power of two of items, so that no division is needed. */
struct short_phase {
	unsigned first, count, shift;
	uint32_t bytes;

	WEFT_DEVICE unsigned items() const
	{
		return count << shift;
	}

	/* An item past the end has an empty unit. */
	WEFT_DEVICE item at(const short_state &s, unsigned number) const
	{
		bool exists = number < items();
		const weft_device_step &step = s.steps[exists ? first + (number >> shift) : 0];

		return { s.operands + step.first_operand, step.sources,
			 step.sources + step.destinations, step.input,
			 unit_at(WEFT_SIMPLE, number & ((1u << shift) - 1), exists ? bytes : 0) };
	}
};

WEFT_DEVICE_NOINLINE weft_vector scaled(const weft_reduction &reduction, weft_vector v,
					bool is_result)
{
	return with_type(reduction.type, [&](auto type) {
		auto values = pack<decltype(type)>::of(v);

		values.scale(reduction.scalar);
		if (is_result && reduction.clips)
			values.clip();
		return values.rounded();
	});
}

/* The item's unit of the caller's input, or zeros if its step has none. */
WEFT_DEVICE weft_vector load_input(const short_state &s, const weft_work &work, const item &it)
{
	weft_vector v = {};

	if (it.u.len && it.input >= 0) {
		v = load_data(it.operands[it.input].address + it.u.offset, it.u.len);
		if (unlikely(work.reduction.scales))
			v = scaled(s.self.reduction, v, it.sources == 1);
	}
	return v;
}

template <bool LL> WEFT_DEVICE void store_result(const item &it, weft_vector v)
{
	WEFT_NO_UNROLL
	for (int i = it.sources; i < it.count; i++) {
		const short_operand to = it.operands[i];

		if (to.peer < 0)
			store_data(to.address + it.u.offset, it.u.len, v);
		else if (LL)
			store_lines(WEFT_LL, to.address, to.flag, it.u.number, v);
		else
			store_vector(to.address + it.u.offset, v);
	}
}

/*
 * Load a unit from up to COUNT sources, of which the caller's input is `own`. All loads are in
 * flight together. Returns false if the communicator has stopped.
 */
template <bool LL, int COUNT>
WEFT_DEVICE bool load_sources(const block_state &self, const short_operand *sources, int count,
			      unit u, weft_vector own, weft_vector (&out)[COUNT])
{
	for (unsigned polls = 0;;) {
		weft_vector second[COUNT] = {};
		short_operand from[COUNT];
		int late = -1;

		WEFT_UNROLL
		for (int i = 0; i < COUNT; i++) {
			from[i] = i < count ? sources[i] : short_operand{ nullptr, 0, -1 };
			bool whole = from[i].peer < 0 || !from[i].flag ||
				     (u.len == 16 && (uintptr_t)from[i].address % 16 == 0);

			out[i] = own;
			if (LL && from[i].peer >= 0) {
				out[i] = load_line(from[i].address + 32 * u.number);
				second[i] = load_line(from[i].address + 32 * u.number + 16);
			} else if (from[i].peer >= 0) {
				/* A zero-copy message need not be aligned, or end on a whole unit.
				 */
				out[i] = likely(whole) ? load_vector(from[i].address + u.offset)
						       : load_bytes_noinline(
								 from[i].address + u.offset, u.len);
			}
		}
		WEFT_UNROLL
		for (int i = 0; LL && i < COUNT; i++) {
			loaded data = from_lines(out[i], second[i], from[i].flag);

			late = from[i].peer >= 0 && data.failed ? from[i].peer : late;
			out[i] = from[i].peer >= 0 ? data.vector : own;
		}
		if (late < 0)
			return true;
		if (should_stop_polling(self, late, polls))
			return false;
	}
}

template <bool LL, class T>
WEFT_DEVICE loaded reduce_item(const block_state &self, const weft_reduction &reduction,
			       const item &it, weft_vector own)
{
	pack<T> sum = {};

	WEFT_NO_UNROLL
	for (int first = 0; first < it.sources; first += SOURCES_AT_ONCE) {
		weft_vector next[SOURCES_AT_ONCE];
		int count = it.sources - first;

		if (!load_sources<LL>(self, it.operands + first, count, it.u, own, next))
			return { {}, true };
		with_operator(reduction.op, [&](weft_op op) {
			WEFT_UNROLL
			for (int i = 0; i < SOURCES_AT_ONCE; i++) {
				pack<T> with_next = sum;

				with_next.combine(pack<T>::of(next[i]), op);
				if (i < count)
					sum = first + i ? with_next : pack<T>::of(next[i]);
			}
		});
	}
	if (unlikely(reduction.clips))
		sum.clip();
	return { sum.rounded(), false };
}

/* `own` is the input of the thread's first item. Returns false if the communicator has stopped. */
template <bool LL>
WEFT_DEVICE bool receive_items(const short_state &s, const weft_work &work, short_phase phase,
			       item it, weft_vector own)
{
	for (unsigned number = thread_number();;) {
		if (it.u.len) {
			weft_vector only[1];
			loaded result;

			if (it.sources == 1) {
				result.failed =
					!load_sources<LL>(s.self, it.operands, 1, it.u, own, only);
				result.vector = only[0];
			} else {
				result = with_type(work.reduction.type, [&](auto type) {
					return reduce_item<LL, decltype(type)>(
						s.self, work.reduction, it, own);
				});
			}
			if (unlikely(result.failed))
				return false;
			store_result<LL>(it, result.vector);
		}
		number += thread_count();
		if (number >= phase.items())
			return true;
		it = phase.at(s, number);
		own = load_input(s, work, it);
	}
}

/* The last threads take the operands, since in the shortest calls those have no items. */
WEFT_DEVICE unsigned own_operand(unsigned nth)
{
	return nth * thread_count() + thread_count() - 1 - thread_number();
}

/* A link, as the thread that looks after it knows it. */
struct short_link {
	ring_end end;
	open_operand message;
	uint8_t role; /* WEFT_NO_OPERAND if the thread has no link */
};

WEFT_DEVICE short_link prepare_operand(short_state &s, const weft_work &work, const assignment &own,
				       unsigned i)
{
	if (i >= work.worker_operands)
		return {};
	const weft_device_operand operand = own.operands[i];

	if (operand.rings)
		return { ring_end_of(work, operand, own.ring), {}, operand.role };
	s.operands[i] = { (operand.buffer == WEFT_BUFFER_INPUT ? work.buffers[WEFT_BUFFER_INPUT]
							       : work.buffers[WEFT_BUFFER_OUTPUT]) +
				  (uint64_t)own.ring * work.chunk_bytes +
				  (uint64_t)operand.index * work.bytes,
			  0, -1 };
	return {};
}

/* `work` must have the protocol as a constant. Returns false if the communicator has stopped. */
template <bool LL> WEFT_DEVICE bool run_short(short_state &s, const weft_work &work)
{
	const assignment own = assignment_of(work);
	const uint32_t bytes = (uint32_t)min_u64(
		work.chunk_bytes, work.bytes - (uint64_t)own.ring * work.chunk_bytes);
	const unsigned shift = bytes > 16 ? 32 - leading_zeros((bytes - 1) / 16) : 0;
	short_link links[OPERANDS_PER_THREAD];
	bool good = true, has_fences = false;

	WEFT_NO_UNROLL
	for (unsigned i = thread_number(); i < work.worker_steps; i += thread_count())
		s.steps[i] = own.steps[i];
	WEFT_UNROLL
	for (unsigned k = 0; k < OPERANDS_PER_THREAD; k++) {
		links[k] = prepare_operand(s, work, own, own_operand(k));
		has_fences |=
			links[k].role && needs_memory_fence(work.protocol, links[k].end.link_flags);
	}
	has_fences = sync_block(s.self, has_fences);
	const unsigned sends = s.steps->short_sends;
	const short_phase sending = { 0, sends, shift, bytes },
			  receiving = { sends, s.steps->short_steps - sends, shift, bytes };
	const item to_receive = receiving.at(s, thread_number());
	item it = sending.at(s, thread_number());

	wait_for_previous_kernel();
	weft_vector sent = load_input(s, work, it);
	uint32_t stopped = own_operand(0) ? 0 : load_uncached(&s.self.state->stopped);

	WEFT_UNROLL
	for (unsigned k = 0; k < OPERANDS_PER_THREAD; k++) {
		short_link &link = links[k];

		if (!link.role)
			continue;
		good &= claim_message(s.self, work, link.end, link.role, link.message);
		s.operands[own_operand(k)] = { link.message.address, line_flag(link.message.number),
					       link.end.peer };
	}
	if (unlikely(sync_block(s.self, !good || stopped)))
		return false;
	WEFT_UNROLL
	for (unsigned k = 0; k < OPERANDS_PER_THREAD; k++)
		if (links[k].role)
			announce_message(work, links[k].role, bytes, 0, links[k].message);
	for (unsigned number = thread_number();;) {
		if (it.u.len)
			store_result<LL>(it, sent);
		number += thread_count();
		if (number >= sending.items())
			break;
		it = sending.at(s, number);
		sent = load_input(s, work, it);
	}
	const weft_vector kept = load_input(s, work, to_receive);

	sync_block(s.self, false);
	WEFT_UNROLL
	for (unsigned k = 0; k < OPERANDS_PER_THREAD; k++)
		if (has_fences && links[k].role == WEFT_DESTINATION)
			close_destination(s.self, links[k].message, work.call_hash);
	/* Where a warp runs in lockstep, a thread that waits for a source would hold back the
	 * flags. */
	warp_any(false);
	WEFT_UNROLL
	for (unsigned k = 0; k < OPERANDS_PER_THREAD; k++) {
		if (good && links[k].role == WEFT_SOURCE) {
			good = open_source(s.self, work, bytes, nullptr, links[k].message);
			if (!LL)
				s.operands[own_operand(k)] = {
					links[k].message.address,
					(links[k].message.flags & IS_ZCOPY) != 0, links[k].end.peer
				};
		}
	}
	/* Once all its sources have begun, the block depends on no kernel that has yet to start. */
	if (own_operand(0) < WARP && work.worker_operands <= WARP && !warp_any(!good))
		allow_next_kernel();
	/* Lines have flags of their own, so their readers need not wait for the headers'. */
	if (has_fences && sync_block(s.self, !good))
		return false;
	good = good && receive_items<LL>(s, work, receiving, to_receive, kept);
	if (unlikely(sync_block(s.self, !good)))
		return false;
	WEFT_UNROLL
	for (unsigned k = 0; k < OPERANDS_PER_THREAD; k++)
		if (links[k].role == WEFT_SOURCE &&
		    (LL || (good &= !was_revoked(s.self, links[k].message))))
			close_source(links[k].message);
	return good;
}

/* The whole block copies, with several loads of each thread in flight. */
WEFT_DEVICE void copy_bytes(char *to, const char *from, uint32_t bytes)
{
	constexpr unsigned DEPTH = 4;
	uint32_t whole = ((uintptr_t)to | (uintptr_t)from) % 16 || bytes <= thread_count() * 16
				 ? 0
				 : bytes & ~15u;

	WEFT_NO_UNROLL
	for (uint32_t at = thread_number() / WARP * DEPTH * ROW_BYTES + lane_number() * 16;
	     at < whole; at += DEPTH * thread_count() * 16) {
		weft_vector rows[DEPTH] = {};

		load_rows(rows, from + at, whole - at);
		store_rows(rows, to + at, whole - at);
	}
	WEFT_NO_UNROLL
	for (uint32_t at = whole + thread_number() * 16; at < bytes; at += thread_count() * 16) {
		uint32_t len = bytes - at < 16 ? bytes - at : 16;

		store_data(to + at, len, load_data(from + at, len));
	}
}

/*
 * A block sends or receives one slice of a message, which is the only one on its ring. It lends
 * nothing. Returns false if the communicator has stopped.
 */
WEFT_DEVICE bool run_short_message(short_state &s, const weft_p2p_group &group,
				   const weft_p2p_message &message)
{
	const weft_work work = work_of(group, message);
	const weft_device_operand link = *message.link;
	const unsigned ring = block_number() - message.first_task;
	const uint32_t offset = ring * message.chunk_bytes;
	const uint32_t bytes = (uint32_t)min_u64(message.chunk_bytes, message.bytes - offset);
	const ring_end end = ring_end_of(work, link, ring);
	bool sends = link.role == WEFT_DESTINATION, is_opener = !own_operand(0), good = true;
	open_operand slot = {};

	sync_block(s.self, false);
	wait_for_previous_kernel();
	if (!thread_number())
		good = !load_uncached(&group.hdr.state->stopped);
	if (is_opener)
		good = claim_message(s.self, work, end, link.role, slot);
	/* A kernel of a stopped communicator must not wait. */
	if (unlikely(sync_block(s.self, !good)))
		return false;
	if (is_opener) {
		announce_message(work, link.role, bytes, 0, slot);
		good = sends || open_source(s.self, work, bytes, nullptr, slot);
		s.operands->address = slot.address;
		allow_next_kernel();
	}
	if (unlikely(sync_block(s.self, !good)))
		return false;
	if (sends)
		copy_bytes(s.operands->address, message.buffer + offset, bytes);
	else
		copy_bytes(message.buffer + offset, s.operands->address, bytes);
	sync_block(s.self, false);
	if (is_opener && sends)
		close_destination(s.self, slot, work.call_hash);
	else if (is_opener && (good = !was_revoked(s.self, slot)))
		close_source(slot);
	return good;
}
