/* Memory that lasts until the process execs or exits, so that no caller has to free it. */
#include <stdarg.h>
#include <stddef.h>
#include <stdlib.h>

#include "tools/weft/cli.h"
#include "tools/weft/run/run.h"

/* The chain shows a leak checker that the blocks are still in use. */
static struct block {
	struct block *older;
	max_align_t data[];
} *volatile newest;

void *run_allocate(size_t size)
{
	struct block *block = calloc(1, sizeof(*block) + size);

	if (!block)
		exit(cli_error(CLI_FAILED, "out of memory"));
	block->older = newest;
	newest = block;
	return block->data;
}

char *run_format(const char *fmt, ...)
{
	va_list args;
	size_t size;
	char *text;

	va_start(args, fmt);
	size = (size_t)vsnprintf(NULL, 0, fmt, args) + 1;
	va_end(args);
	text = run_allocate(size);
	va_start(args, fmt);
	vsnprintf(text, size, fmt, args);
	va_end(args);
	return text;
}
