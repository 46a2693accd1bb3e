/*
 * One thread's part in a step: it waits for the slot of one ring, and signals when the block is
 * done with that slot.
 */

/* This block's end of one ring of an operand's link. */
struct ring_end {
	weft_device_operand operand;
	weft_ring_hdr *hdr;
	char *slots;
	weft_ring_count *count;
};

WEFT_DEVICE ring_end ring_end_of(const weft_work &work, const weft_device_operand &operand,
				 unsigned ring)
{
	uint64_t bytes = WEFT_RING_BYTES(work.slots, work.slot_bytes);
	uint64_t hdr_stride = operand.link_flags & WEFT_LINK_SPLIT ? WEFT_RING_HDR_BYTES : bytes;

	return { operand, (weft_ring_hdr *)(operand.rings + ring * hdr_stride),
		 operand.slots + ring * bytes + WEFT_RING_HDR_BYTES, operand.counts + ring };
}

WEFT_DEVICE uint32_t slot_number(const weft_work &work, uint32_t number)
{
	return number & (work.slots - 1u);
}

WEFT_DEVICE char *slot_of(const weft_work &work, const ring_end &end, uint32_t number)
{
	return end.slots + WEFT_SLOT_PREFIX +
	       slot_number(work, number) * (WEFT_SLOT_PREFIX + work.slot_bytes);
}

WEFT_DEVICE bool may_be_zcopy(const weft_work &work, const weft_device_operand &operand,
			      uint32_t bytes)
{
	return operand.link_flags & WEFT_LINK_ZCOPY && work.protocol == WEFT_SIMPLE &&
	       bytes >= WEFT_ZCOPY_MIN_GPU;
}

/*
 * Whether the header's flag is written after the data, behind a memory fence. Otherwise the lines
 * have flags of their own, and the header's flag only identifies their call.
 */
WEFT_DEVICE bool needs_memory_fence(const weft_work &work, const weft_device_operand &operand)
{
	return work.protocol == WEFT_SIMPLE || operand.link_flags & WEFT_LINK_MEMORY_FENCE ||
	       (!WHOLE_LINES && work.protocol == WEFT_LL128);
}

/*
 * Wait until at most `unread` messages are unread. Returns false if the communicator has stopped.
 */
WEFT_DEVICE bool await_reader(const block_state &self, const ring_end &end, weft_ring_count &count,
			      uint32_t unread)
{
	for (unsigned polls = 0; count.used - count.taken > unread;) {
		count.taken = load_uncached(&end.hdr->taken);
		if (count.used - count.taken > unread &&
		    should_stop_polling(self, end.operand.index, polls))
			return false;
	}
	return true;
}

/*
 * Claim the ring's next slot for operand i. If zcopy_addr is not 0, the reader finds the message at
 * that address of its own, and the slot stays unused. Returns false if the communicator has
 * stopped.
 */
WEFT_DEVICE bool open_destination(block_state &self, const ring_end &end, int i, uint32_t bytes,
				  uint64_t zcopy_addr)
{
	const weft_work &work = self.work;
	weft_ring_count count = *end.count;
	uint32_t number = count.used, slot = slot_number(work, number);

	self.msg_numbers[i] = number;
	if (!await_reader(self, end, count, work.slots - 1u))
		return false;
	end.count->used = number + 1;
	end.count->taken = count.taken;
	self.addresses[i] = zcopy_addr ? nullptr : slot_of(work, end, number);
	if (may_be_zcopy(work, end.operand, bytes))
		store_uncached(&end.hdr->zcopy_addrs[slot], zcopy_addr);
	if (end.operand.link_flags & WEFT_LINK_PROXIED) {
		store_uncached(&end.hdr->lens[slot],
			       units_written(work, bytes, number) * unit_bytes(work.protocol));
		store_uncached((uint64_t *)(self.addresses[i] - WEFT_SLOT_PREFIX),
			       WEFT_FLAG(work.call_hash, number));
	}
	if (!needs_memory_fence(work, end.operand))
		store_uncached(&end.hdr->flags[slot], WEFT_FLAG(work.call_hash, number));
	return true;
}

/* Claim the ring's next message for operand i, without waiting for it. */
WEFT_DEVICE void expect_source(block_state &self, const ring_end &end, int i)
{
	uint32_t number = end.count->used;

	self.msg_numbers[i] = number;
	end.count->used = number + 1;
	if (end.operand.link_flags & WEFT_LINK_PROXIED)
		store_uncached(&end.hdr->wanted, number + 1);
}

/* Returns whether a message belongs to this call. If not, it reports the mismatch. */
WEFT_DEVICE bool check_call_hash(const block_state &self, int peer, uint32_t number, uint64_t flag)
{
	uint64_t expected = WEFT_FLAG(self.work.call_hash, number);

	if (flag != expected)
		report_fault(self, WEFT_FAULT_MISMATCH, peer, expected, flag);
	return flag == expected;
}

/*
 * Wait for the message that expect_source() claimed. Returns false if the communicator has stopped.
 */
WEFT_DEVICE bool open_source(block_state &self, const ring_end &end, int i, uint32_t bytes)
{
	uint32_t number = self.msg_numbers[i], slot = slot_number(self.work, number);
	uint64_t expected = WEFT_FLAG(self.work.call_hash, number), got, zcopy_addr = 0;
	char *address = slot_of(self.work, end, number);

	/* The flag's low 16 bits have the message's number. */
	for (unsigned polls = 0;;) {
		got = load_flag(&end.hdr->flags[slot]);
		if ((uint16_t)got == (uint16_t)expected)
			break;
		if (should_stop_polling(self, end.operand.index, polls))
			return false;
	}
	after_flag();
	/* The proxy cannot read a prefix in GPU memory, so it could not copy the call's hash. */
	if (end.operand.link_flags & WEFT_LINK_SPLIT)
		got = load_uncached((const uint64_t *)(address - WEFT_SLOT_PREFIX));
	if (!(end.operand.link_flags & (WEFT_LINK_COLLNET | WEFT_LINK_UNPACKS)) &&
	    !check_call_hash(self, end.operand.index, number, got))
		return false;
	if (may_be_zcopy(self.work, end.operand, bytes))
		zcopy_addr = load_uncached(&end.hdr->zcopy_addrs[slot]);
	self.addresses[i] = zcopy_addr ? (char *)(uintptr_t)zcopy_addr : address;
	return true;
}

WEFT_DEVICE void close_source(const block_state &self, const ring_end &end, int i)
{
	store_uncached(&end.hdr->taken, self.msg_numbers[i] + 1);
}

WEFT_DEVICE void close_destination(const block_state &self, const ring_end &end, int i)
{
	if (needs_memory_fence(self.work, end.operand))
		store_flag(&end.hdr->flags[slot_number(self.work, self.msg_numbers[i])],
			   WEFT_FLAG(self.work.call_hash, self.msg_numbers[i]),
			   end.operand.link_flags & WEFT_LINK_REMOTE,
			   end.operand.link_flags & WEFT_LINK_UNCACHED && self.addresses[i]);
}
