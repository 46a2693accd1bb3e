/*
 * One thread's part in a step: it waits for the slot of one ring, and signals when the block is
 * done with that slot.
 */

/* This block's end of one ring of an operand's link. */
struct ring_end {
	weft_ring_hdr *hdr;
	char *slots;
	weft_ring_count *count;
	uint32_t *taken;
	uint16_t peer, link_flags;
};

WEFT_DEVICE ring_end ring_end_of(const weft_work &work, const weft_device_operand &link,
				 unsigned ring)
{
	uint32_t bytes = (uint32_t)WEFT_RING_BYTES(work.slots, work.slot_bytes);
	uint32_t hdr_stride = link.link_flags & WEFT_LINK_SPLIT ? WEFT_RING_HDR_BYTES : bytes;
	auto *hdr = (weft_ring_hdr *)(link.rings + (uint64_t)ring * hdr_stride);

	return { hdr,
		 link.slots + (uint64_t)ring * bytes + WEFT_RING_HDR_BYTES,
		 link.counts + ring,
		 link.credits ? link.credits + ring : &hdr->taken,
		 (uint16_t)link.index,
		 link.link_flags };
}

WEFT_DEVICE bool may_be_zcopy(unsigned protocol, unsigned link_flags, uint32_t bytes)
{
	return link_flags & WEFT_LINK_ZCOPY && protocol == WEFT_SIMPLE &&
	       bytes >= WEFT_ZCOPY_MIN_GPU;
}

/*
 * Whether the header's flag is written after the data, behind a memory fence. Otherwise the lines
 * have flags of their own, and the header's flag only identifies their call.
 */
WEFT_DEVICE bool needs_memory_fence(unsigned protocol, unsigned link_flags)
{
	return protocol == WEFT_SIMPLE || link_flags & WEFT_LINK_MEMORY_FENCE ||
	       (!WHOLE_LINES && protocol == WEFT_LL128);
}

/*
 * Wait until at most `unread` messages are unread. Returns false if the communicator has stopped.
 */
WEFT_DEVICE bool await_reader(const block_state &self, const ring_end &end, uint32_t used,
			      uint32_t unread)
{
	for (unsigned polls = 0;;) {
		uint32_t taken = load_uncached(end.taken);

		if (used - taken <= unread) {
			end.count->taken = taken;
			return true;
		}
		if (should_stop_polling(self, end.peer, polls))
			return false;
	}
}

/*
 * Claim the ring's next message. A destination waits for its slot to be free, and a source does not
 * wait. Returns false if the communicator has stopped.
 */
WEFT_DEVICE bool claim_message(const block_state &self, const weft_work &work, const ring_end &end,
			       unsigned role, open_operand &out)
{
	uint32_t number = end.count->used, taken = end.count->taken;
	uint32_t offset = (number & (work.slots - 1u)) * (WEFT_SLOT_PREFIX + work.slot_bytes);

	out = { end.slots + WEFT_SLOT_PREFIX + offset,
		end.hdr,
		{ end.taken },
		number,
		end.peer,
		end.link_flags };
	end.count->used = number + 1;
	return likely(role == WEFT_SOURCE || number - taken < work.slots) ||
	       await_reader(self, end, number, work.slots - 1u);
}

/* The proxy thread tests a receive only once a kernel wants it. */
WEFT_DEVICE void want_message(weft_ring_hdr *hdr, unsigned link_flags, uint32_t number)
{
	if (link_flags & WEFT_LINK_PROXIED)
		store_uncached(&hdr->wanted, number + 1);
}

/*
 * Tell the other end of a claimed message all but that it is complete. If zcopy_addr is not 0, the
 * reader or the proxy thread finds a destination's data at that address of its own.
 */
WEFT_DEVICE void announce_message(const weft_work &work, unsigned role, uint32_t bytes,
				  uint64_t zcopy_addr, open_operand &message)
{
	uint32_t number = message.number, slot = number & (work.slots - 1u);
	uint64_t flag = WEFT_FLAG(work.call_hash, number);
	bool is_proxied = message.flags & WEFT_LINK_PROXIED;

	if (role == WEFT_SOURCE) {
		want_message(message.hdr, message.flags, number);
		return;
	}
	if (!needs_memory_fence(work.protocol, message.flags))
		store_uncached(&message.hdr->flags[slot], flag);
	if (unlikely(work.protocol != WEFT_SIMPLE && is_cleaning_lap(number)))
		clean_slot(work.protocol, message.address, line_flag(number),
			   units_of(work.protocol, bytes), units_written(work, bytes, number));
	if (is_proxied) {
		store_uncached(&message.hdr->lens[slot],
			       zcopy_addr ? bytes
					  : units_written(work, bytes, number) *
						    unit_bytes(work.protocol));
		store_uncached((uint64_t *)(message.address - WEFT_SLOT_PREFIX), flag);
	}
	if (zcopy_addr || may_be_zcopy(work.protocol, message.flags, bytes))
		store_uncached(&message.hdr->zcopy_addrs[slot], zcopy_addr);
	if (zcopy_addr) {
		message.address = nullptr;
		message.flags |= is_proxied ? IS_ZCOPY | IS_DETACHED : IS_ZCOPY;
	}
}

/* The flag's low 16 bits have the message's number. Returns whether the message has arrived. */
WEFT_DEVICE bool poll_flag(const weft_work &work, const weft_ring_hdr *hdr, uint32_t number,
			   uint64_t &flag)
{
	flag = load_flag(&hdr->flags[number & (work.slots - 1u)]);
	return (uint16_t)flag == WEFT_FLAG(0, number);
}

/* Returns whether a message belongs to this call. If not, it reports the mismatch. */
WEFT_DEVICE bool check_call_hash(const block_state &self, const open_operand &source,
				 uint64_t call_hash, uint64_t flag)
{
	uint64_t expected = WEFT_FLAG(call_hash, source.number);

	if (unlikely(flag != expected))
		report_fault(self, WEFT_FAULT_MISMATCH, source.peer, expected, flag);
	return flag == expected;
}

/*
 * Take a message whose flag has been seen. If it is detached, it may be received at `target`, which
 * is the step's first destination or NULL. Returns false if it belongs to another call.
 */
WEFT_DEVICE bool accept_source(const block_state &self, const weft_work &work, uint64_t flag,
			       uint32_t bytes, char *target, open_operand &source)
{
	uint32_t slot = source.number & (work.slots - 1u);
	uint64_t zcopy_addr = 0;

	after_flag();
	if (flag & WEFT_FLAG_DETACHED)
		source.flags |= IS_DETACHED;
	flag &= ~WEFT_FLAG_DETACHED;
	/* The proxy cannot read a prefix in GPU memory, so it could not copy the call's hash. */
	if (source.flags & WEFT_LINK_SPLIT)
		flag = load_uncached((const uint64_t *)(source.address - WEFT_SLOT_PREFIX));
	if (may_be_zcopy(work.protocol, source.flags, bytes))
		zcopy_addr = load_uncached(&source.hdr->zcopy_addrs[slot]);
	if (!(source.flags & (WEFT_LINK_COLLNET | WEFT_LINK_UNPACKS)) &&
	    !check_call_hash(self, source, work.call_hash, flag))
		return false;
	if (unlikely(source.flags & IS_DETACHED)) {
		store_uncached(&source.hdr->lens[slot], bytes);
		store_flag(&source.hdr->zcopy_addrs[slot],
			   target ? (uintptr_t)target : WEFT_NO_TARGET, true, false);
	}
	if (zcopy_addr) {
		source.address = (char *)(uintptr_t)zcopy_addr;
		source.flags |= IS_ZCOPY;
	}
	return true;
}

/* Wait for a message, and take it. Returns false if the communicator has stopped. */
WEFT_DEVICE bool open_source(const block_state &self, const weft_work &work, uint32_t bytes,
			     char *target, open_operand &source)
{
	uint64_t flag;

	for (unsigned polls = 0; !poll_flag(work, source.hdr, source.number, flag);)
		if (should_stop_polling(self, source.peer, polls))
			return false;
	return accept_source(self, work, flag, bytes, target, source);
}

/*
 * Whether a zero-copy source may have changed while it was read. As with a sequence lock, the
 * writer sets zcopy_revoked before its buffer can change, and the reader checks that after reading.
 */
WEFT_DEVICE bool was_revoked(const block_state &self, const open_operand &source)
{
	if (!(source.flags & IS_ZCOPY) || !load_uncached(&source.hdr->zcopy_revoked))
		return false;
	report_fault(self, WEFT_FAULT_ZCOPY_REVOKED, source.peer, 0, 0);
	return true;
}

WEFT_DEVICE void close_source(const open_operand &source)
{
	store_uncached(source.taken, source.number + 1);
}

WEFT_DEVICE void close_destination(const block_state &self, const open_operand &destination,
				   uint64_t call_hash)
{
	if (needs_memory_fence(self.protocol, destination.flags))
		store_flag(&destination.hdr->flags[destination.number & (self.slots - 1u)],
			   WEFT_FLAG(call_hash, destination.number) |
				   (destination.flags & IS_DETACHED ? WEFT_FLAG_DETACHED : 0),
			   destination.flags & WEFT_LINK_REMOTE,
			   destination.flags & WEFT_LINK_UNCACHED &&
				   !(destination.flags & IS_ZCOPY));
}

/*
 * Wait until the peer has read every message of a ring, since the caller may change its buffers
 * once the kernel ends. After a failure, revoke the zero-copy ones instead. Returns whether all
 * went well.
 */
WEFT_DEVICE bool take_back_buffers(const block_state &self, const ring_end &end, bool good)
{
	if (good && await_reader(self, end, end.count->used, 0))
		return true;
	store_uncached(&end.hdr->zcopy_revoked, 1u);
	memory_fence(true);
	return false;
}

/* After a failure, wait until the proxy thread has taken the caller's buffers from the NICs. */
WEFT_DEVICE void await_nics(const block_state &self)
{
	while (!load_uncached(&self.status->nics_are_done))
		relax();
}
