#include "tests/library/log.h"

#include <stdio.h>
#include <stdlib.h>

#include "tests/support/pair.h"

static FILE *log_file;

void log_open(const char *path)
{
	log_file = fopen(path, "r");
	MUST(log_file);
}

/* Returns NULL at the present end of the log. The line lasts until the next call. */
static const char *next_line(void)
{
	static char line[1024];

	clearerr(log_file);
	return fgets(line, sizeof(line), log_file);
}

static bool has_all(const char *line, const char *const *facts)
{
	for (; *facts; facts++)
		if (!strstr(line, *facts))
			return false;
	return true;
}

/* Returns 0 if the line lacks the word. */
static size_t number_after(const char *line, const char *word)
{
	const char *at = strstr(line, word);

	return at ? strtoull(at + strlen(word), NULL, 10) : 0;
}

int log_count_facts(const char *const *facts)
{
	int count = 0;

	for (const char *line = next_line(); line; line = next_line())
		if (has_all(line, facts))
			count++;
	return count;
}

struct moved log_moved(void)
{
	struct moved moved = { 0 };

	for (const char *line = next_line(); line; line = next_line()) {
		if (!strstr(line, " moved ") || !strstr(line, " in place"))
			continue;
		moved.copied += number_after(line, " moved ");
		moved.in_place += number_after(line, " and ");
	}
	return moved;
}

size_t log_unpacked_bytes(void)
{
	size_t bytes = 0;

	for (const char *line = next_line(); line; line = next_line())
		bytes += number_after(line, " gathered ");
	return bytes;
}
