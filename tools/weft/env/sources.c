/* Which line of NCCL's configuration files set which variable. */
#include <stdlib.h>
#include <string.h>

#include "tools/weft/env/env.h"

/* The list lasts as long as the environment that it describes. */
static struct source {
	struct source *next;
	struct weft_conffile_line line;
	char text[]; /* the name and the path, to which `line` points */
} *sources;

void env_remember_source(const struct weft_conffile_line *line)
{
	size_t name_bytes = strlen(line->name) + 1, path_bytes = strlen(line->path) + 1;
	struct source *source = malloc(sizeof(*source) + name_bytes + path_bytes);

	if (!source)
		return;
	source->line = *line;
	source->line.name = memcpy(source->text, line->name, name_bytes);
	source->line.path = memcpy(source->text + name_bytes, line->path, path_bytes);
	source->next = sources;
	sources = source;
}

const struct weft_conffile_line *env_source_of(const char *name)
{
	for (const struct source *source = sources; source; source = source->next)
		if (!strcmp(source->line.name, name))
			return &source->line;
	return NULL;
}
