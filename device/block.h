/* The state that a block's threads share, and how they wait and give up. */

/* This is in shared memory. */
struct block_state {
	weft_work work;
	weft_kernel_state *state;
	weft_kernel_status *status;
	bool jitter;
	/* Where each operand of the current step is. A zero-copy destination has NULL. */
	char *addresses[WEFT_DEVICE_OPERANDS];
	uint32_t msg_numbers[WEFT_DEVICE_OPERANDS]; /* the number of each link's current message */
	/* For sends and receives: whose ring can go on, and the slice and the ring that do. */
	bool ready[THREADS];
	uint64_t p2p_slice;
	unsigned p2p_ring;
};

/* A step, cut to one slice. */
struct sliced_step {
	weft_device_step step;
	uint32_t bytes;
	const char *bias;
};

/*
 * A barrier of the block. Returns whether any thread has failed. With jitter, each warp then sleeps
 * for a random time, which must not change any result.
 */
WEFT_DEVICE bool sync_block(const block_state &self, bool failed)
{
	failed = block_any(failed);
#ifdef WEFT_FAULT_INJECTION
	if (self.jitter) {
		unsigned level = ticks() >> (thread_number() / WARP % 8 + 2) & 3;

		delay(level ? 4u << level : 0);
	}
#else
	(void)self;
#endif
	return failed;
}

WEFT_DEVICE void note_stuck_collective(const block_state &self)
{
	if (self.work.number)
		store_uncached(&self.status->stuck_in,
			       (uint64_t)(load_uncached(&self.state->collectives) + self.work.turn)
					       << 32 |
				       (uint32_t)self.work.call_hash);
}

/* Tell the host which peer this work waits for. Returns whether the communicator has stopped. */
WEFT_DEVICE_NOINLINE bool check_stop(const block_state &self, int peer)
{
	note_stuck_collective(self);
	if (peer >= 0)
		store_uncached((uint64_t *)(self.status + 1) + peer, self.work.number + 1);
	return load_uncached(&self.status->stop) || load_uncached(&self.state->stopped);
}

/*
 * Call this after each poll that found nothing. `peer` is -1 while waiting for another block of the
 * same rank. Returns whether to give up.
 */
WEFT_DEVICE bool should_stop_polling(const block_state &self, int peer, unsigned &polls)
{
	relax();
	polls++;
	return polls % POLLS_PER_STOP_CHECK == 0 && check_stop(self, peer);
}

/* Stop the communicator. Only the first thread to stop it reports its fault to the host. */
WEFT_DEVICE_NOINLINE void report_fault(const block_state &self, weft_kernel_fault fault, int peer,
				       uint64_t expected_flag, uint64_t received_flag)
{
	if (atomic_increment(&self.state->stopped))
		return;
	note_stuck_collective(self);
	store_uncached(&self.status->peer, peer);
	store_uncached(&self.status->expected_flag, expected_flag);
	store_uncached(&self.status->received_flag, received_flag);
	store_uncached(&self.status->number, self.work.number);
	memory_fence(true);
	store_uncached(&self.status->fault, (uint32_t)fault);
}
