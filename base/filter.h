/* NCCL's device lists: [^][=]name[:port],... as in NCCL_SOCKET_IFNAME and NCCL_IB_HCA. */
#ifndef WEFT_BASE_FILTER_H
#define WEFT_BASE_FILTER_H

#include <stdbool.h>

#define WEFT_FILTER_NAMES 32
#define WEFT_ANY_PORT (-1)

struct weft_filter {
	bool exclude; /* ^: admit what does not match */
	bool exact;   /* =: whole names instead of prefixes */
	int count;    /* 0 admits everything */
	struct weft_filter_entry {
		char name[64];
		int port;
	} entries[WEFT_FILTER_NAMES];
};

/* Parse text, which is cut up in the process. False if it is malformed or too long. */
bool weft_filter_parse(struct weft_filter *filter, char *text);

bool weft_filter_admits(const struct weft_filter *filter, const char *name, int port);

#endif
