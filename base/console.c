#include "base/console.h"

#include <limits.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct {
	FILE *out;
	_Atomic int level;
	unsigned long subsystems;
	bool info_after_warning;
	char host[HOST_NAME_MAX + 1];
} console;

static const char *level_name(int level)
{
	if (level == WEFT_WARN)
		return "WARN";
	return level == WEFT_INFO ? "INFO" : "TRACE";
}

WEFT_PRINTF(5, 6)
static void console_log(int level, unsigned long subsystems, const char *file, int line,
			const char *fmt, ...)
{
	int shown = atomic_load(&console.level);
	va_list args;
	char text[PIPE_BUF];
	size_t len;

	(void)file;
	(void)line;
	if (level > shown || (level != WEFT_WARN && !(subsystems & console.subsystems)))
		return;
	if (level == WEFT_WARN && console.info_after_warning && shown < WEFT_INFO)
		atomic_store(&console.level, WEFT_INFO);
	/*
	 * A line goes out in one write, since the ranks of a job often share their standard error.
	 */
	len = (size_t)snprintf(text, sizeof(text), "%s:%d:%d %s ", console.host, getpid(),
			       (int)syscall(SYS_gettid), level_name(level));
	va_start(args, fmt);
	vsnprintf(text + len, sizeof(text) - len, fmt, args);
	va_end(args);
	len = strlen(text);
	text[len++] = '\n';
	fwrite(text, 1, len, console.out);
	fflush(console.out);
}

/* Expand %h, %p and %%, as NCCL does. */
static void expand_path(const char *pattern, char *path, size_t size)
{
	size_t at = 0;

	for (const char *c = pattern; *c && at < size; c++) {
		bool escaped = c[0] == '%' && c[1] && strchr("hp%", c[1]);

		if (escaped)
			c++;
		if (escaped && *c == 'h')
			at += (size_t)snprintf(path + at, size - at, "%s", console.host);
		else if (escaped && *c == 'p')
			at += (size_t)snprintf(path + at, size - at, "%d", getpid());
		else
			at += (size_t)snprintf(path + at, size - at, "%c", *c);
	}
}

static FILE *open_output(const char *pattern)
{
	char path[PATH_MAX] = "";
	FILE *file;

	expand_path(pattern, path, sizeof(path));
	/* Appending keeps the lines of processes that share one name. */
	file = fopen(path, "ae");
	if (file)
		return file;
	console_log(WEFT_WARN, WEFT_LOG_ALL, __FILE__, __LINE__,
		    "NET/Weft: cannot open NCCL_DEBUG_FILE %s (%s); logging to standard error",
		    path, strerror(errno));
	return stderr;
}

weft_logger weft_console_open(const struct weft_config *config)
{
	gethostname(console.host, sizeof(console.host) - 1);
	console.host[strcspn(console.host, ".")] = '\0';
	console.out = stderr;
	console.subsystems = (unsigned long)config->debug_subsys;
	console.info_after_warning = config->warn_enables_info;
	atomic_store(&console.level, config->debug);
	if (config->debug_file[0] && config->debug >= WEFT_WARN)
		console.out = open_output(config->debug_file);
	return console_log;
}
