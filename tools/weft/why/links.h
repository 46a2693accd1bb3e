/* What links.c has found of each link, from which locate.c names the parts that are at fault. */
#ifndef WEFT_TOOLS_WHY_LINKS_H
#define WEFT_TOOLS_WHY_LINKS_H

#include "tools/weft/why/why.h"

/* A fault may cause those after it: a link that corrupts is left, and one that loses is slow. */
enum link_fault {
	LINK_CORRUPTS,
	LINK_SMALL_MTU,
	LINK_DOWN,
	LINK_LOSSY,
	LINK_SLOW,
	LINK_SOUND,
};

struct link_end {
	const char *host, *rail;
};

/* One process's observation of a link. Rates are in bytes per nanosecond. */
struct link_view {
	const struct trace *trace;
	const struct weft_trace_link *link;
	struct link_end ends[2]; /* the sender's, and the receiver's */
	enum link_fault fault;
	const struct weft_trace_conn *conn; /* one that has lost the link, or NULL */
	double loss;                        /* the share of its packets, or -1 if not known */
	/* These are 0 unless it carries bulk data between hosts. */
	double load;             /* over all the time */
	double rate, usual_rate; /* while it is waited for */
	double wire_share;       /* of the time for which it is waited for */
	bool is_busy;
	/* It is about as slow as a bad link, but has been used too little to be one. It helps to
	 * locate that. */
	bool seems_slow;
	bool explained; /* A finding accounts for it. */
};

/* Report the fewest parts that explain these bad links. Returns false if there is no memory. */
bool link_locate(struct trace_report *report, struct link_view *views, size_t count);

#endif
