/* The rows from which a GPU gathers, and the memory that they hold until it has done so. */
#include "net/mem/unpack.h"

#include "net/mem/mr.h"

int weft_unpack_admit(const struct weft_unpack *unpack, const struct weft_recv_args *args)
{
	if (args->count != 1 || (args->mrs && weft_mr_in_gpu(args->mrs[0])))
		return weft_refuse(EINVAL,
				   "with WEFT_UNPACK a receive has one buffer, in host memory");
	return unpack->posted - unpack->consumed == WEFT_UNPACK_ROWS ? -EAGAIN : 0;
}

struct weft_unpack_row *weft_unpack_post(struct weft_unpack *unpack, bool polled)
{
	unpack->has_row[unpack->posted++ % WEFT_UNPACK_ROWS] = !polled;
	if (polled)
		return NULL;
	unpack->rows_posted++;
	return &unpack->rows[unpack->rows_posted % WEFT_UNPACK_ROWS];
}

static bool reserve(struct weft_unpack_row *row, uint32_t len)
{
	uint32_t entries = (uint32_t)WEFT_DIV_UP(len, WEFT_UNPACK_ENTRY_BYTES),
		 before = atomic_load(&row->reserved);

	while (len && entries <= WEFT_UNPACK_ENTRIES - before)
		if (atomic_compare_exchange_weak(&row->reserved, &before, before + entries))
			return true;
	return false;
}

/* If a failover cuts the fragment off, its pages are still held, but are never listed. */
char *weft_unpack_alloc(struct weft_unpack_row *row, uint32_t len)
{
	const struct weft_bounce *bounce = row->unpack->bounce;
	char *pages = bounce->alloc_pages && reserve(row, len) ? bounce->alloc_pages(len) : NULL;

	if (pages)
		row->tokens[atomic_fetch_add(&row->held, 1)] = pages;
	return pages;
}

/*
 * After a failover the same bytes may be listed twice, or be in the buffer too. That is harmless.
 */
void weft_unpack_list(struct weft_unpack_row *row, const char *bytes, uint64_t offset, uint32_t len)
{
	struct weft_unpack *unpack = row->unpack;
	struct weft_unpack_entry *entry = unpack->mapped->table.rows[row - unpack->rows];
	uint32_t from = (uint32_t)(bytes - unpack->bounce->memory.base);

	entry +=
		atomic_fetch_add(&row->listed, (uint32_t)WEFT_DIV_UP(len, WEFT_UNPACK_ENTRY_BYTES));
	for (uint32_t at = 0; at < len; at += WEFT_UNPACK_ENTRY_BYTES)
		*entry++ = (struct weft_unpack_entry){
			from + at, (uint32_t)WEFT_MIN(len - at, WEFT_UNPACK_ENTRY_BYTES),
			offset + at
		};
	atomic_fetch_add_explicit(&unpack->gathered_bytes, len, memory_order_relaxed);
}

bool weft_unpack_keep_packet(struct weft_unpack_row *row, void *packet, const char *bytes,
			     uint64_t offset, uint32_t len)
{
	const struct weft_packet_pool *memory = &row->unpack->bounce->memory;

	if (!weft_covers(memory->base, memory->bytes, bytes, len) || !reserve(row, len))
		return false;
	row->tokens[atomic_fetch_add(&row->held, 1)] = packet;
	weft_unpack_list(row, bytes, offset, len);
	return true;
}

void weft_unpack_publish(struct weft_unpack_row *row)
{
	__atomic_store_n(&row->unpack->mapped->table.counts[row - row->unpack->rows],
			 atomic_load(&row->listed), __ATOMIC_RELEASE);
}

static void clear(struct weft_unpack_row *row)
{
	if (row->held)
		row->unpack->bounce->memory.release(row->tokens, row->held);
	row->reserved = 0;
	row->listed = 0;
	row->held = 0;
}

void weft_unpack_consume(struct weft_unpack *unpack)
{
	bool has_row;

	if (unpack->consumed == unpack->posted)
		return;
	has_row = unpack->has_row[unpack->consumed % WEFT_UNPACK_ROWS];
	unpack->consumed++;
	if (!has_row)
		return;
	unpack->rows_consumed++;
	clear(&unpack->rows[unpack->rows_consumed % WEFT_UNPACK_ROWS]);
}

void weft_unpack_close(struct weft_unpack *unpack)
{
	for (size_t i = 0; i < WEFT_UNPACK_ROWS; i++)
		clear(&unpack->rows[i]);
	unpack->bounce->recycle(unpack);
}
