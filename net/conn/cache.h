/*
 * What the data path would otherwise have to work out for every message. Only conn/cache.c writes
 * it. Test builds assert at every unlock that it is up to date.
 */
#ifndef WEFT_NET_CONN_CACHE_H
#define WEFT_NET_CONN_CACHE_H

#include "net/conn/lane.h"

struct weft_conn_cache {
	/* The credit lane is one-sided. The owner then does not poll the control lane. */
	bool now_one_sided;
	bool paced;       /* The active lanes may differ in speed, so their paces are measured. */
	bool round_robin; /* Fragments take the active lanes in turn. */
	/* The credit lane's endpoint if the fast path applies: one primary lane, nothing amiss. */
	struct weft_ep *fast_ep;
	/* Sender: the lane whose credits can be used at once. It is NULL during a switch. */
	struct weft_lane *credit_source;
	uint64_t active; /* The lanes that may take fragments now, other than the control lane. */
	unsigned width;  /* How many lanes a large message can be spread over. */
	uint32_t min_frag, max_frag; /* They keep their values while there is no credit lane. */
	uint32_t fast_below;         /* A shorter send is neither cut nor metered. */
};

/*
 * Call it after any change to the lanes that are up, the credit lane, the error, what was agreed,
 * the lanes that are dismissed, the wish for pacing, or whether any fragments are requeued. The
 * functions of conn/ that change those call it.
 */
void weft_conn_refresh(struct weft_conn *conn);

/* For assertions: whether weft_conn_refresh() would change nothing. */
bool weft_conn_cache_is_fresh(const struct weft_conn *conn);

#endif
