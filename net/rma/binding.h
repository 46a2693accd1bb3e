/* An origin's record of which of the target's slots it has bound to which region. */
#ifndef WEFT_NET_RMA_BINDING_H
#define WEFT_NET_RMA_BINDING_H

#include "net/wire/record.h"

struct weft_bindings {
	unsigned last_used, last_replaced; /* The slots after last_used have never been bound. */
	uint32_t regions[WEFT_SLOTS];      /* 0 stands for none. */
	uint32_t records[WEFT_SLOTS];      /* The number of each slot's BIND. */
};

/* Find a region's slot, or with 0 a free one. Returns WEFT_RING_SLOT if there is none. */
static inline unsigned weft_bindings_find(const struct weft_bindings *bindings, uint32_t region)
{
	for (unsigned slot = WEFT_RING_SLOT + 1; slot <= bindings->last_used; slot++)
		if (bindings->regions[slot] == region)
			return slot;
	return WEFT_RING_SLOT;
}

/* Choose a region's slot. Once all are bound they are replaced in turn. */
static inline unsigned weft_bindings_add(struct weft_bindings *bindings, uint32_t region,
					 uint32_t record)
{
	unsigned slot = weft_bindings_find(bindings, 0);

	if (slot == WEFT_RING_SLOT && bindings->last_used < WEFT_SLOTS - 1)
		slot = ++bindings->last_used;
	else if (slot == WEFT_RING_SLOT)
		slot = bindings->last_replaced = bindings->last_replaced % (WEFT_SLOTS - 1) + 1;
	bindings->regions[slot] = region;
	bindings->records[slot] = record;
	return slot;
}

#endif
