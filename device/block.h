/* The state that a block's threads share, and how they wait and give up. */

/* An operand of a step that has begun. */
struct alignas(16) open_operand {
	char *address;      /* NULL for a zero-copy destination */
	weft_ring_hdr *hdr; /* NULL for a buffer */
	union {
		uint32_t *taken; /* a link's: where its reader counts the messages that it has taken
				  */
		uint64_t stride; /* a buffer's: from one of the step's pieces to the next */
	};
	uint32_t number; /* of a link's message */
	uint16_t peer;
	uint16_t flags; /* its link's, and the two below */
};

constexpr uint16_t IS_ZCOPY =
	1 << 14; /* The data is in the writer's buffer, and not in the slot. */
constexpr uint16_t IS_DETACHED = 1 << 15; /* It crosses the network apart from its prefix. */

/* This is in shared memory. */
struct block_state {
	weft_kernel_state *state;
	weft_kernel_status *status;
	/* These are those of the current work. */
	uint64_t number, call_hash;
	weft_reduction reduction;
	uint8_t turn, protocol, slots;
	bool jitter;
};

/* With jitter, each warp sleeps for a random time after a wait, which must not change any result.
 */
WEFT_DEVICE void jitter(const block_state &self)
{
#ifdef WEFT_FAULT_INJECTION
	if (unlikely(self.jitter)) {
		unsigned level = ticks() >> (thread_number() / WARP % 8 + 2) & 3;

		delay(level ? 4u << level : 0);
	}
#else
	(void)self;
#endif
}

/* A barrier of the block. Returns whether any thread has failed. */
WEFT_DEVICE bool sync_block(const block_state &self, bool failed)
{
	failed = block_any(failed);
	jitter(self);
	return failed;
}

WEFT_DEVICE unsigned lane_number()
{
	return thread_number() % WARP;
}

WEFT_DEVICE uint64_t min_u64(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

WEFT_DEVICE void note_stuck_collective(const block_state &self)
{
	if (self.number)
		store_uncached(&self.status->stuck_in,
			       (uint64_t)(load_uncached(&self.state->collectives) + self.turn)
					       << 32 |
				       (uint32_t)self.call_hash);
}

/* Tell the host which peer this work waits for. Returns whether the communicator has stopped. */
WEFT_DEVICE_NOINLINE bool check_stop(const block_state &self, int peer)
{
	note_stuck_collective(self);
	if (peer >= 0)
		store_uncached((uint64_t *)(self.status + 1) + peer, self.number + 1);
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
	return unlikely(polls % POLLS_PER_STOP_CHECK == 0) && check_stop(self, peer);
}

/* Stop the communicator. Only the first thread to stop it reports its fault to the host. */
WEFT_DEVICE_NOINLINE void report_fault(const block_state &self, weft_kernel_fault fault, int peer,
				       uint64_t expected_flag, uint64_t received_flag)
{
	if (atomic_add(&self.state->stopped, 1))
		return;
	note_stuck_collective(self);
	store_uncached(&self.status->peer, peer);
	store_uncached(&self.status->expected_flag, expected_flag);
	store_uncached(&self.status->received_flag, received_flag);
	store_uncached(&self.status->number, self.number);
	memory_fence(true);
	store_uncached(&self.status->fault, (uint32_t)fault);
}
