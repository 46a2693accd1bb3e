/* The bytes that Weft itself has counted, read from the trace of each copy of the plugin. */
#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/trace.h"
#include "tests/releases/job.h"

struct rail_totals {
	struct {
		char name[64];
		uint64_t bytes;
	} rails[2 * MAX_RANKS + 2];
	size_t count;
};

static void add_to_rail(struct rail_totals *totals, const char *transport, const char *rail,
			uint64_t bytes)
{
	char name[sizeof(totals->rails->name)];
	size_t at = 0;

	if (!bytes)
		return;
	snprintf(name, sizeof(name), "%.7s/%.40s", transport, rail);
	while (at < totals->count && strcmp(totals->rails[at].name, name) != 0)
		at++;
	MUST(at < WEFT_ARRAY_SIZE(totals->rails));
	totals->count = WEFT_MAX(totals->count, at + 1);
	memcpy(totals->rails[at].name, name, sizeof(name));
	totals->rails[at].bytes += bytes;
}

static void add_trace(struct rail_totals *totals, const char *path)
{
	FILE *file = fopen(path, "re");
	union weft_trace_page page;

	MUST(file && fread(&page, sizeof(page), 1, file) == 1);
	while (fread(&page, sizeof(page), 1, file) == 1) {
		if (page.entry.kind != WEFT_TRACE_CONN || page.entry.closed || page.conn.sender)
			continue;
		for (const struct weft_trace_lane *lane = page.conn.lanes;
		     lane < page.conn.lanes + WEFT_TRACE_LANES; lane++)
			add_to_rail(totals, lane->transport, lane->rail, lane->bytes);
		add_to_rail(totals, "any", "former", page.conn.former_bytes);
	}
	fclose(file);
}

void lanes_print(FILE *to)
{
	const char *folder = getenv("WEFT_TRACE_DIR");
	struct rail_totals totals = { 0 };
	char pattern[PATH_MAX];
	glob_t found = { 0 };

	MUST(folder);
	snprintf(pattern, sizeof(pattern), "%s/*" WEFT_TRACE_SUFFIX, folder);
	glob(pattern, 0, NULL, &found);
	for (size_t i = 0; i < found.gl_pathc; i++)
		add_trace(&totals, found.gl_pathv[i]);
	globfree(&found);
	fprintf(to, "\"lanes\": {");
	for (size_t i = 0; i < totals.count; i++)
		fprintf(to, "%s\"%s\": %" PRIu64, i ? ", " : "", totals.rails[i].name,
			totals.rails[i].bytes);
	fprintf(to, "}");
}
