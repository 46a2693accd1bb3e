#include "base/filter.h"

#include <stdint.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"

static bool skip_prefix(char **text, char prefix)
{
	*text = weft_text_trim(*text);
	if (**text != prefix)
		return false;
	++*text;
	return true;
}

/* A field that is empty or missing is -1. */
static bool parse_field(char **text, int max, int *out)
{
	const char *field = "";
	long long number = -1;

	if (*text)
		field = weft_text_trim(strsep(text, ":"));
	if (*field && (!weft_text_int(field, &number) || number < -1 || number > max))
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
	return parse_field(&text, UINT8_MAX, &entry->port) &&
	       parse_field(&text, WEFT_FUSED_PLANE - 1, &entry->rail) &&
	       parse_field(&text, WEFT_FUSED_PLANE - 1, &entry->plane);
}

bool weft_filter_parse(struct weft_filter *filter, char *text)
{
	memset(filter, 0, sizeof(*filter));
	filter->exclude = skip_prefix(&text, '^');
	filter->exact = skip_prefix(&text, '=');
	while (text) {
		char *item = weft_text_trim(strsep(&text, ","));

		/* People often repeat the list's prefix on each name, as in ^docker,^lo. */
		if (filter->exclude)
			skip_prefix(&item, '^');
		if (filter->exact)
			skip_prefix(&item, '=');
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
		/* An exact match compares the terminator too. */
		size_t len = strlen(entry->name) + (filter->exact ? 1 : 0);

		if (!strncasecmp(entry->name, name, len) &&
		    (entry->port == WEFT_ANY_PORT || port == WEFT_ANY_PORT || entry->port == port))
			return entry;
	}
	return NULL;
}

bool weft_filter_admits(const struct weft_filter *filter, const char *name, int port)
{
	bool listed = weft_filter_find(filter, name, port) != NULL;

	if (filter->exclude)
		return !listed;
	return listed || !filter->count;
}
