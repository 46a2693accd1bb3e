#include "base/filter.h"

#include <string.h>
#include <strings.h>

#include "base/text.h"

static bool take_mark(char **text, char mark)
{
	*text = weft_text_trim(*text);
	if (**text != mark)
		return false;
	++*text;
	return true;
}

/* Newer NCCL releases allow :rail:plane after the port; those fields are passed over. */
static bool parse_entry(struct weft_filter_entry *entry, char *text)
{
	const char *name = weft_text_trim(strsep(&text, ":"));
	const char *port = text ? weft_text_trim(strsep(&text, ":")) : "";
	long long number = WEFT_ANY_PORT;

	if (!*name || strlen(name) >= sizeof(entry->name) || strpbrk(name, " \t;^=*\"'"))
		return false;
	if (*port && (!weft_text_int(port, &number) || number < WEFT_ANY_PORT || number > 255))
		return false;
	weft_text_copy(entry->name, sizeof(entry->name), name);
	entry->port = (int)number;
	return true;
}

bool weft_filter_parse(struct weft_filter *filter, char *text)
{
	memset(filter, 0, sizeof(*filter));
	filter->exclude = take_mark(&text, '^');
	filter->exact = take_mark(&text, '=');
	while (text) {
		char *item = weft_text_trim(strsep(&text, ","));

		/* People often repeat the list's mark on each name: ^docker,^lo. */
		if (filter->exclude)
			take_mark(&item, '^');
		if (filter->exact)
			take_mark(&item, '=');
		if (!*item)
			continue;
		if (filter->count == WEFT_FILTER_NAMES ||
		    !parse_entry(&filter->entries[filter->count++], item))
			return false;
	}
	return filter->count || !(filter->exclude || filter->exact);
}

bool weft_filter_admits(const struct weft_filter *filter, const char *name, int port)
{
	for (int i = 0; i < filter->count; i++) {
		const struct weft_filter_entry *entry = &filter->entries[i];
		size_t len = strlen(entry->name) + filter->exact;

		if (!strncasecmp(entry->name, name, len) &&
		    (entry->port == WEFT_ANY_PORT || port == WEFT_ANY_PORT || entry->port == port))
			return !filter->exclude;
	}
	return filter->exclude || !filter->count;
}
