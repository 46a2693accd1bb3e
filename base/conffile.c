#include "base/conffile.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define FILE_BYTES (64 * WEFT_KIB)

typedef void line_handler(const struct weft_conffile_line *line);

/* `where` has the line's path and number. Returns false if the line is malformed. */
static bool load_line(char *text, struct weft_conffile_line where, line_handler *on_set)
{
	char *line = weft_text_trim(text), *name;

	if (!*line || *line == '#')
		return true;
	if (!strncmp(line, "export ", 7))
		line += 7;
	name = weft_text_trim(strsep(&line, "="));
	if (!line)
		return false;
	where.name = name;
	where.is_exact = name == text && name + strlen(name) + 1 == line;
	for (char *c = name; *c; c++) {
		if (!isalnum((unsigned char)*c) && *c != '_')
			return false;
		if (islower((unsigned char)*c))
			where.is_exact = false;
		*c = (char)toupper((unsigned char)*c);
	}
	if (getenv(name))
		return true;
	if (setenv(name, line, 0))
		return false;
	if (on_set)
		on_set(&where);
	return true;
}

/*
 * Returns why the file is unusable, or NULL. A missing file is an error only if the user named it.
 */
static const char *read_file(const char *path, bool named, char text[FILE_BYTES + 1])
{
	FILE *file = fopen(path, "re");
	const char *why = NULL;
	size_t len;

	*text = '\0';
	if (!file)
		return named || errno != ENOENT ? strerror(errno) : NULL;
	len = fread(text, 1, FILE_BYTES + 1, file);
	if (ferror(file))
		why = strerror(errno);
	else if (len > FILE_BYTES)
		why = "it is larger than 64 KiB";
	else if (memchr(text, '\0', len))
		why = "it is not plain text; save it as UTF-8";
	else
		text[len] = '\0';
	fclose(file);
	return why;
}

static int load_file(const char *path, bool named, void (*report)(const char *problem),
		     line_handler *on_set)
{
	static char text[FILE_BYTES + 1];
	const char *why = read_file(path, named, text);
	char problem[PATH_MAX + 128];
	int problems = 0, number = 1;

	if (why) {
		snprintf(problem, sizeof(problem), "%s is not read: %s", path, why);
		report(problem);
		return 1;
	}
	for (char *line = text; *line; number++) {
		char *next = weft_text_cut_line(line);

		if (!load_line(line, (struct weft_conffile_line){ .path = path, .number = number },
			       on_set)) {
			snprintf(problem, sizeof(problem),
				 "%s, line %d is skipped: write NAME=value, or start it with #",
				 path, number);
			report(problem);
			problems++;
		}
		line = next;
	}
	return problems;
}

int weft_conffile_load(void (*report)(const char *problem), line_handler *on_set)
{
	const char *named = getenv("NCCL_CONF_FILE"), *user_dir = getenv("HOME");
	char path[PATH_MAX];
	int problems = 0;

	if (named && *named) {
		weft_text_copy(path, sizeof(path), named);
		problems = load_file(weft_text_clean(path), true, report, on_set);
	} else if (user_dir) {
		snprintf(path, sizeof(path), "%s/.nccl.conf", user_dir);
		problems = load_file(path, false, report, on_set);
	}
	return problems + load_file("/etc/nccl.conf", false, report, on_set);
}
