/*
 * NCCL's device lists, as in NCCL_SOCKET_IFNAME and NCCL_IB_HCA. Their form is
 * [^][=]name[:port[:rail[:plane]]],...
 */
#ifndef WEFT_BASE_FILTER_H
#define WEFT_BASE_FILTER_H

#include <stdbool.h>

#define WEFT_FILTER_NAMES 32
#define WEFT_ANY_PORT (-1)
#define WEFT_NO_ID (-1)            /* of a rail or a plane */
#define WEFT_FUSED_PLANE (1 << 14) /* marks a plane id that stands for several */

struct weft_filter {
	bool exclude; /* ^: admit what does not match */
	bool exact;   /* =: whole names instead of prefixes */
	int count;    /* 0 admits everything */
	struct weft_filter_entry {
		char name[64];
		int port, rail, plane;
	} entries[WEFT_FILTER_NAMES];
};

/* Parse text, which is modified. Returns false if it is malformed or too long. */
bool weft_filter_parse(struct weft_filter *filter, char *text);

/* Returns the first entry that matches, whether the list admits or excludes it, or NULL. */
const struct weft_filter_entry *weft_filter_find(const struct weft_filter *filter, const char *name,
						 int port);
bool weft_filter_admits(const struct weft_filter *filter, const char *name, int port);

#endif
