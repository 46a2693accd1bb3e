/* A batch of puts, signals or waits. collectives/window/windows.h says what they act on. */

template <class T> WEFT_DEVICE T load_word(const T *at)
{
	return load_uncached(at);
}

WEFT_DEVICE weft_vector load_word(const weft_vector *at)
{
	return load_vector(at);
}

template <class T> WEFT_DEVICE void store_word(T *at, T word)
{
	*at = word;
}

WEFT_DEVICE void store_word(weft_vector *at, weft_vector word)
{
	store_vector(at, word);
}

/* Every thread of the launch copies its share. The loads of a round are in flight together. */
template <class T, unsigned DEPTH>
WEFT_DEVICE void copy_words(char *to, const char *from, uint64_t words)
{
	uint64_t threads = (uint64_t)block_count() * thread_count();

	for (uint64_t first = (uint64_t)block_number() * thread_count() + thread_number();
	     first < words; first += DEPTH * threads) {
		T loaded[DEPTH] = {};

		WEFT_UNROLL
		for (unsigned i = 0; i < DEPTH; i++)
			if (first + i * threads < words)
				loaded[i] = load_word((const T *)from + first + i * threads);
		WEFT_UNROLL
		for (unsigned i = 0; i < DEPTH; i++)
			if (first + i * threads < words)
				store_word((T *)to + first + i * threads, loaded[i]);
	}
}

/* The middle goes in the widest words for which both ends are aligned alike. */
WEFT_DEVICE void copy_put(const weft_window_op &op)
{
	const char *from = op.copy.from;
	char *to = op.copy.to;
	uintptr_t skew = (uintptr_t)from ^ (uintptr_t)to;
	uint64_t width = skew % 16 == 0 ? 16 : skew % 4 == 0 ? 4 : 1;
	uint64_t head = min_u64(-(uintptr_t)to & (width - 1), op.amount);
	uint64_t middle = (op.amount - head) & ~(width - 1), tail = head + middle;

	copy_words<uint8_t, 1>(to, from, head);
	if (width == 16)
		copy_words<weft_vector, COPY_DEPTH>(to + head, from + head, middle / 16);
	else if (width == 4)
		copy_words<uint32_t, COPY_DEPTH>(to + head, from + head, middle / 4);
	else
		copy_words<uint8_t, COPY_DEPTH>(to + head, from + head, middle);
	copy_words<uint8_t, 1>(to + tail, from + tail, op.amount - tail);
}

/* Wait for so many more signals in the operation's word. Returns false after a stop. */
WEFT_DEVICE bool await_signals(const block_state &self, const weft_window_op &op, uint64_t signals)
{
	uint64_t count = load_uncached(op.count) + signals;
	unsigned polls = 0;

	while (load_flag(op.word) < count)
		if (should_stop_polling(self, op.peer, polls))
			return false;
	store_uncached(op.count, count);
	return true;
}

WEFT_DEVICE bool run_waits(const block_state &self, const weft_window_launch &launch)
{
	bool failed = false;

	for (unsigned i = thread_number(); !failed && i < launch.hdr.count; i += thread_count())
		failed = !await_signals(self, launch.ops[i], launch.ops[i].amount);
	after_flag();
	return !sync_block(self, failed);
}

/* Each launch waits until the proxy is done with its batch, so the queue is free. */
WEFT_DEVICE void queue_posts(const weft_window_launch &launch)
{
	weft_window_queue *queue = launch.queue;

	for (unsigned i = thread_number(); i < launch.hdr.count; i += thread_count())
		queue->ops[i] = launch.ops[i];
	if (!thread_number())
		queue->count = launch.hdr.count;
	memory_fence(true);
	block_any(false);
	if (!thread_number())
		store_uncached(&queue->queued, load_uncached(&queue->queued) + 1);
}

/*
 * A peer that dies fails the proxy's put. The kernel names one, for the case that it only stalls.
 */
WEFT_DEVICE bool await_posts(const block_state &self, const weft_window_launch &launch)
{
	const weft_window_queue *queue = launch.queue;
	uint32_t queued = load_uncached(&queue->queued);
	unsigned polls = 0;

	while (load_uncached(&queue->done) != queued) {
		relax();
		if (++polls % POLLS_PER_STOP_CHECK == 0 &&
		    check_stop(self, load_uncached(&queue->awaited_peer)))
			return false;
	}
	for (unsigned i = 0; i < launch.hdr.count; i++)
		if (launch.ops[i].kind == WEFT_WINDOW_POST && launch.ops[i].word &&
		    !await_signals(self, launch.ops[i], 1))
			return false;
	return true;
}

WEFT_DEVICE bool finds_window_gone(const block_state &self, const weft_window_launch &launch)
{
	for (unsigned i = thread_number(); i < launch.hdr.count; i += thread_count()) {
		const weft_window_op &op = launch.ops[i];

		if (op.kind == WEFT_WINDOW_COPY && op.amount &&
		    load_uncached(&op.copy.guard->window) != op.to_window) {
			report_fault(self, WEFT_FAULT_WINDOW_GONE, op.peer, 0, 0);
			return true;
		}
	}
	return false;
}

/*
 * Reading host memory and a system fence each take a microsecond, and blocks take turns at them. So
 * only the first block looks at the guards, and only the last to have copied has such a fence.
 */
WEFT_DEVICE bool may_copy(const block_state &self, const weft_window_launch &launch)
{
	bool first = !thread_number(), failed = first && load_uncached(&self.state->stopped);
	unsigned polls = 0;

	if (!block_number())
		failed |= finds_window_gone(self, launch);
	while (first && block_number() && !failed && !load_uncached(&self.state->may_copy))
		failed = should_stop_polling(self, -1, polls);
	if (sync_block(self, failed))
		return false;
	if (first && !block_number() && block_count() > 1)
		store_uncached(&self.state->may_copy, 1u);
	return true;
}

/* A block that fails never counts itself here, so no signal follows. */
WEFT_DEVICE bool is_last_to_copy(const block_state &self)
{
	if (block_count() == 1)
		return true;
	memory_fence(false);
	if (atomic_add(&self.state->copied, 1) + 1 < block_count())
		return false;
	store_uncached(&self.state->copied, 0u);
	store_uncached(&self.state->may_copy, 0u);
	return true;
}

WEFT_DEVICE void signal_copies(const weft_window_launch &launch)
{
	bool is_fenced = false;

	for (unsigned i = 0; i < launch.hdr.count; i++) {
		const weft_window_op &op = launch.ops[i];

		if (op.kind != WEFT_WINDOW_COPY)
			continue;

		uint64_t count = load_uncached(op.count) + 1;

		if (!is_fenced)
			memory_fence(true);
		is_fenced = true;
		store_uncached(op.count, count);
		store_uncached(op.word, count);
	}
}

WEFT_DEVICE bool run_puts(const block_state &self, const weft_window_launch &launch)
{
	bool posts = launch.queue && !block_number(), failed = false;

	if (!may_copy(self, launch))
		return false;
	if (posts)
		queue_posts(launch);
	for (unsigned i = 0; i < launch.hdr.count; i++)
		if (launch.ops[i].kind == WEFT_WINDOW_COPY && launch.ops[i].amount)
			copy_put(launch.ops[i]);
	sync_block(self, false);
	if (!thread_number()) {
		if (is_last_to_copy(self))
			signal_copies(launch);
		failed = posts && !await_posts(self, launch);
	}
	return !sync_block(self, failed);
}
