/* One thread's part in a step: waiting for a ring's slot, and signalling when the block is done. */

/* An operand, with the ring of its link that this block has. */
struct ring_end {
	weft_device_operand operand;
	weft_ring_hdr *hdr;
	char *slots;
	weft_ring_count *count;
};

WEFT_DEVICE ring_end end_of(const weft_work &work, const weft_device_operand &operand,
			    unsigned ring)
{
	uint64_t bytes = WEFT_RING_BYTES(work.slots, work.slot_bytes);

	return { operand,
		 (weft_ring_hdr *)(operand.rings + ring * (operand.link_flags & WEFT_LINK_SPLIT
								   ? WEFT_RING_HDR_BYTES
								   : bytes)),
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

WEFT_DEVICE bool may_be_lent(const weft_work &work, const weft_device_operand &operand,
			     uint32_t bytes)
{
	return operand.link_flags & WEFT_LINK_ZCOPY && work.protocol == WEFT_SIMPLE &&
	       bytes >= WEFT_ZCOPY_MIN_GPU;
}

/* Where the lines have flags of their own, the head's only says which call they are of. */
WEFT_DEVICE bool is_fenced(const weft_work &work, const weft_device_operand &operand)
{
	return work.protocol == WEFT_SIMPLE || operand.link_flags & WEFT_LINK_MEMORY_FENCE ||
	       (!WHOLE_LINES && work.protocol == WEFT_LL128);
}

/* Until at most so many messages are unread. */
WEFT_DEVICE bool await_reader(const block &self, const ring_end &end, weft_ring_count &count,
			      uint32_t unread)
{
	for (unsigned polls = 0; count.used - count.taken > unread;) {
		count.taken = load_now(&end.hdr->taken);
		if (count.used - count.taken > unread && gives_up(self, end.operand.index, polls))
			return false;
	}
	return true;
}

/* With a loan, which is an address of the reader's, the message is there and needs no place. */
WEFT_DEVICE bool open_destination(block &self, const ring_end &end, int i, uint32_t bytes,
				  uint64_t loan)
{
	const weft_work &work = self.work;
	weft_ring_count count = *end.count;
	uint32_t number = self.numbers[i] = count.used, slot = slot_number(work, number);

	if (!await_reader(self, end, count, work.slots - 1u))
		return false;
	*end.count = { number + 1, count.taken };
	self.places[i] = loan ? nullptr : slot_of(work, end, number);
	if (may_be_lent(work, end.operand, bytes))
		store_now(&end.hdr->zcopy_addrs[slot], loan);
	if (end.operand.link_flags & WEFT_LINK_PROXIED) {
		store_now(&end.hdr->lens[slot],
			  units_written(work, bytes, number) * unit_bytes(work.protocol));
		store_now((uint64_t *)(self.places[i] - WEFT_SLOT_PREFIX),
			  WEFT_FLAG(work.call_hash, number));
	}
	if (!is_fenced(work, end.operand))
		store_now(&end.hdr->flags[slot], WEFT_FLAG(work.call_hash, number));
	return true;
}

WEFT_DEVICE void expect_source(block &self, const ring_end &end, int i)
{
	uint32_t number = self.numbers[i] = end.count->used;

	end.count->used = number + 1;
	if (end.operand.link_flags & WEFT_LINK_PROXIED)
		store_now(&end.hdr->wanted, number + 1);
}

WEFT_DEVICE bool is_of_this_call(const block &self, int peer, uint32_t number, uint64_t flag)
{
	uint64_t own = WEFT_FLAG(self.work.call_hash, number);

	if (flag != own)
		report(self, WEFT_FAULT_MISMATCH, peer, own, flag);
	return flag == own;
}

WEFT_DEVICE bool open_source(block &self, const ring_end &end, int i, uint32_t bytes)
{
	uint32_t number = self.numbers[i], slot = slot_number(self.work, number);
	uint64_t own = WEFT_FLAG(self.work.call_hash, number), got, loan = 0;
	char *place = slot_of(self.work, end, number);

	for (unsigned polls = 0;
	     (uint16_t)(got = load_flag(&end.hdr->flags[slot])) != (uint16_t)own;)
		if (gives_up(self, end.operand.index, polls))
			return false;
	if (end.operand.link_flags & WEFT_LINK_SPLIT) /* the proxy could not read the prefix */
		got = load_now((const uint64_t *)(place - WEFT_SLOT_PREFIX));
	if (!(end.operand.link_flags & (WEFT_LINK_COLLNET | WEFT_LINK_UNPACKS)) &&
	    !is_of_this_call(self, end.operand.index, number, got))
		return false;
	if (may_be_lent(self.work, end.operand, bytes))
		loan = load_now(&end.hdr->zcopy_addrs[slot]);
	self.places[i] = loan ? (char *)(uintptr_t)loan : place;
	return true;
}

WEFT_DEVICE void close_source(const block &self, const ring_end &end, int i)
{
	store_now(&end.hdr->taken, self.numbers[i] + 1);
}

WEFT_DEVICE void close_destination(const block &self, const ring_end &end, int i)
{
	if (is_fenced(self.work, end.operand))
		store_flag(&end.hdr->flags[slot_number(self.work, self.numbers[i])],
			   WEFT_FLAG(self.work.call_hash, self.numbers[i]),
			   end.operand.link_flags & WEFT_LINK_REMOTE,
			   end.operand.link_flags & WEFT_LINK_UNCACHED && self.places[i]);
}
