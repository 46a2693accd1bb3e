/* The table of a process's links, in pages of its trace that are never closed. */
#include <pthread.h>
#include <string.h>

#include "base/fork.h"
#include "base/text.h"
#include "base/trace.h"

#define MAX_PAGES (WEFT_TRACE_PAGES / 4)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static union weft_trace_page *pages[MAX_PAGES];
static uint32_t first, end;           /* The links before `first` are those of a parent. */
static struct weft_trace_link excess; /* It takes the counts of links that have no space. */

WEFT_IN_FORKED_CHILD(start_own_table)
{
	pthread_mutex_init(&lock, NULL);
	first = end = WEFT_ROUND_UP(end, WEFT_TRACE_PAGE_LINKS);
}

static struct weft_trace_link *link_at(uint32_t index)
{
	return &pages[index / WEFT_TRACE_PAGE_LINKS]->links.at[index % WEFT_TRACE_PAGE_LINKS];
}

static struct weft_trace_link *find_or_add(const struct weft_trace_link_name *name)
{
	uint32_t page = end / WEFT_TRACE_PAGE_LINKS;
	struct weft_trace_link *link;

	for (uint32_t i = first; i < end; i++)
		if (!memcmp(&link_at(i)->name, name, sizeof(*name)))
			return link_at(i);
	if (page == MAX_PAGES)
		return &excess;
	if (!pages[page])
		pages[page] = weft_trace_add(WEFT_TRACE_LINKS);
	if (!pages[page])
		return &excess;
	link = link_at(end++);
	link->name = *name;
	link->number = end;
	return link;
}

struct weft_trace_link *weft_trace_link(const char *transport, const char *rail,
					const char *peer_host, const char *peer_rail, bool sender)
{
	struct weft_trace_link_name name = { .sender = sender };
	struct weft_trace_link *link;

	weft_text_copy(name.transport, sizeof(name.transport), transport);
	weft_text_copy(name.rail, sizeof(name.rail), rail);
	weft_text_copy(name.peer_host, sizeof(name.peer_host), peer_host);
	weft_text_copy(name.peer_rail, sizeof(name.peer_rail), peer_rail);
	pthread_mutex_lock(&lock);
	link = find_or_add(&name);
	pthread_mutex_unlock(&lock);
	return link;
}
