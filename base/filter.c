#include "base/filter.h"

#include <stdint.h>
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

/* A field that is empty or missing is -1. */
static bool take_number(char **text, int most, int *out)
{
	const char *field = *text ? weft_text_trim(strsep(text, ":")) : "";
	long long number = -1;

	if (*field && (!weft_text_int(field, &number) || number < -1 || number > most))
		return false;
	*out = (int)number;
	return true;
}

static bool parse_entry(struct weft_filter_entry *entry, char *text)
{
	const char *name = weft_text_trim(strsep(&text, ":"));

	if (!*name || strlen(name) >= sizeof(entry->name) || strpbrk(name, " \t;^=*\"'"))
		return false;
	weft_text_copy(entry->name, sizeof(entry->name), name);
	return take_number(&text, UINT8_MAX, &entry->port) &&
	       take_number(&text, WEFT_FUSED_PLANE - 1, &entry->rail) &&
	       take_number(&text, WEFT_FUSED_PLANE - 1, &entry->plane);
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

const struct weft_filter_entry *weft_filter_find(const struct weft_filter *filter, const char *name,
						 int port)
{
	for (int i = 0; i < filter->count; i++) {
		const struct weft_filter_entry *entry = &filter->entries[i];
		size_t len = strlen(entry->name) + filter->exact;

		if (!strncasecmp(entry->name, name, len) &&
		    (entry->port == WEFT_ANY_PORT || port == WEFT_ANY_PORT || entry->port == port))
			return entry;
	}
	return NULL;
}

bool weft_filter_admits(const struct weft_filter *filter, const char *name, int port)
{
	return weft_filter_find(filter, name, port) ? !filter->exclude
						    : filter->exclude || !filter->count;
}
