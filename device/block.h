/* What a block's threads share, and how they wait. */

struct block {
	weft_work work;
	weft_kernel_state *state;
	weft_kernel_status *status;
	bool jitter;
	/* The step in hand, by operand. A destination that is lent instead has no place. */
	char *places[WEFT_DEVICE_OPERANDS];
	uint32_t numbers[WEFT_DEVICE_OPERANDS]; /* of a FIFO's message */
};

/* A step, cut to one slice. */
struct motion {
	weft_device_step step;
	uint32_t bytes;
	const char *bias;
};

/* Returns whether any thread has failed. Results must not depend on the delay that may follow. */
WEFT_DEVICE bool meet(const block &self, bool failed)
{
	failed = block_any(failed);
#ifdef WEFT_FAULT_INJECTION
	if (self.jitter)
		delay(4u << (ticks() >> (thread_number() / WARP % 8 + 2) & 3) & ~4u);
#else
	(void)self;
#endif
	return failed;
}

WEFT_DEVICE_APART bool look_up(const block &self, int peer)
{
	if (peer >= 0)
		store_now((uint64_t *)(self.status + 1) + peer, self.work.number + 1);
	return load_now(&self.status->stop) || load_now(&self.state->stopped);
}

/* Call after each poll that was in vain, with -1 for a block of the same rank. Returns whether to
 * give up. */
WEFT_DEVICE bool gives_up(const block &self, int peer, unsigned &polls)
{
	relax();
	return ++polls % POLLS_PER_LOOK == 0 && look_up(self, peer);
}

/* Only the first thread to stop the communicator has its say. */
WEFT_DEVICE_APART void report(const block &self, weft_kernel_fault fault, int peer, uint64_t own,
			      uint64_t got)
{
	if (add_one(&self.state->stopped))
		return;
	store_now(&self.status->peer, peer);
	store_now(&self.status->expected_flag, own);
	store_now(&self.status->received_flag, got);
	store_now(&self.status->number, self.work.number);
	fence(true);
	store_now(&self.status->fault, (uint32_t)fault);
}
