/* Requests, and their pool. */
#ifndef WEFT_NET_RMA_REQUEST_H
#define WEFT_NET_RMA_REQUEST_H

#include "net/rma/group.h"

enum weft_rma_kind {
	WEFT_RMA_PUT,
	WEFT_RMA_GET,   /* A flush is a get of nothing. */
	WEFT_RMA_REPLY, /* It answers a peer's get, and is freed once it is done. */
};

/* Bytes of a region on another rank. */
struct weft_rma_place {
	uint32_t region; /* Its id, or 0 for none. */
	uint64_t offset;
};

struct weft_rma_req {
	struct weft_rma_group *group;
	int rank;
	enum weft_rma_kind kind;
	int result; /* It is -EAGAIN while the request is open. */
	size_t len, posted;
	const struct weft_rma_region *source; /* It is NULL for a get, and if len is 0. */
	struct weft_rma_place local, remote, signal;
	uint64_t signal_value;
	bool failed;    /* A reply: its region has been deregistered. */
	bool is_queued; /* Some of it has yet to be posted. */
	unsigned open_sends;
	union {
		STAILQ_ENTRY(weft_rma_req) link;
		SLIST_ENTRY(weft_rma_req) free_link;
	};
};

STAILQ_HEAD(weft_rma_queue, weft_rma_req);

/* Get an open request, whose other fields are 0. Returns NULL, with a warning, without memory. */
struct weft_rma_req *weft_rma_req_create(struct weft_rma_group *group, enum weft_rma_kind kind,
					 int rank);
void weft_rma_req_free(struct weft_rma_req *req);
/* End a request that is in no queue and has no open send. */
void weft_rma_req_end(struct weft_rma_req *req, int result);
/* Free every request of a group that is closing. */
void weft_rma_reqs_destroy(struct weft_rma_group *group);

static inline bool weft_rma_fits(uint64_t offset, uint64_t len, uint64_t size)
{
	return offset <= size && len <= size - offset;
}

/* Log that a signal's word is not aligned, and return -ERANGE. */
WEFT_COLD int weft_rma_refuse_alignment(const struct weft_rma_group *group, int rank,
					uint64_t offset);
/* Log that a range does not lie in a rank's region of `size` bytes, and return -ERANGE. */
WEFT_COLD int weft_rma_refuse_range(const struct weft_rma_group *group, const char *what, int rank,
				    struct weft_rma_place place, uint64_t len, uint64_t size);

#endif
