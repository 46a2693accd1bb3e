#include "net/rma/order.h"

static void forget_if_placed(struct weft_unplaced *unplaced, uint32_t posted, uint32_t consumed)
{
	if (posted - consumed < posted - unplaced->record)
		unplaced->count = 0;
}

void weft_unplaced_add(struct weft_unplaced *unplaced, struct weft_span span, uint32_t posted,
		       uint32_t consumed)
{
	forget_if_placed(unplaced, posted, consumed);
	if (unplaced->count == WEFT_ARRAY_SIZE(unplaced->spans)) {
		const struct weft_span *last = &unplaced->spans[--unplaced->count];

		span.start = WEFT_MIN(span.start, last->start);
		span.end = WEFT_MAX(span.end, last->end);
	}
	unplaced->spans[unplaced->count++] = span;
	unplaced->record = posted;
	unplaced->has_report = false;
}

bool weft_unplaced_overlaps(struct weft_unplaced *unplaced, struct weft_span span, uint32_t posted,
			    uint32_t consumed)
{
	forget_if_placed(unplaced, posted, consumed);
	for (unsigned i = 0; i < unplaced->count; i++)
		if (weft_spans_overlap(span, unplaced->spans[i]))
			return true;
	return false;
}
