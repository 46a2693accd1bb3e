#include "net/rma/request.h"

#include <stdlib.h>

struct weft_req_block {
	struct weft_req_block *next;
	struct weft_rma_req reqs[256];
};

static void add_block(struct weft_rma_group *group)
{
	struct weft_req_block *block = malloc(sizeof(*block));

	if (!block)
		return;
	block->next = group->req_blocks;
	group->req_blocks = block;
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(block->reqs); i++)
		SLIST_INSERT_HEAD(&group->free_reqs, &block->reqs[i], free_link);
}

struct weft_rma_req *weft_rma_req_create(struct weft_rma_group *group, enum weft_rma_kind kind,
					 int rank)
{
	struct weft_rma_req *req;

	if (weft_unlikely(SLIST_EMPTY(&group->free_reqs)))
		add_block(group);
	req = SLIST_FIRST(&group->free_reqs);
	if (!req) {
		weft_fail(ENOMEM, "cannot allocate a one-sided request");
		return NULL;
	}
	SLIST_REMOVE_HEAD(&group->free_reqs, free_link);
	*req = (struct weft_rma_req){
		.group = group, .rank = rank, .kind = kind, .result = -EAGAIN
	};
	return req;
}

void weft_rma_req_free(struct weft_rma_req *req)
{
	SLIST_INSERT_HEAD(&req->group->free_reqs, req, free_link);
}

void weft_rma_req_end(struct weft_rma_req *req, int result)
{
	req->result = result;
	if (req->kind == WEFT_RMA_REPLY)
		weft_rma_req_free(req);
	else if (result)
		weft_rma_set_error(req->group, result);
}

void weft_rma_reqs_destroy(struct weft_rma_group *group)
{
	for (struct weft_req_block *block = group->req_blocks, *next; block; block = next) {
		next = block->next;
		free(block);
	}
}

int weft_rma_refuse_range(const struct weft_rma_group *group, const char *what, int rank,
			  struct weft_rma_place place, uint64_t len, uint64_t size)
{
	weft_notice(
		WEFT_NOTICE_RMA,
		"rank %d: a %s of %llu bytes at offset %llu is outside region %u of rank %d, "
		"which has %llu bytes. Check the offset, and the size that each rank registered",
		group->rank, what, (unsigned long long)len, (unsigned long long)place.offset,
		place.region, rank, (unsigned long long)size);
	return -ERANGE;
}

int weft_rma_refuse_alignment(const struct weft_rma_group *group, int rank, uint64_t offset)
{
	weft_notice(WEFT_NOTICE_RMA,
		    "rank %d: a signal of 8 bytes at offset %llu of rank %d is not aligned. Its "
		    "offset and its region's address must be multiples of 8",
		    group->rank, (unsigned long long)offset, rank);
	return -ERANGE;
}
