/* Where `weft why` and `weft top` get their traces: from this host, from files, or from a fleet. */
#ifndef WEFT_TOOLS_TRACE_SOURCE_H
#define WEFT_TOOLS_TRACE_SOURCE_H

#include "tools/weft/launcher.h"
#include "tools/weft/trace/trace.h"

struct trace_source {
	char *const *paths;
	int path_count;
	bool gathers;
	struct launcher_job launcher;
	const char *hosts, *via, *program; /* NULL unless given */
	size_t wait_seconds;               /* 0 unless given */
};

enum trace_source_option {
	TRACE_OPTION_GATHER = 256,
	TRACE_OPTION_HOSTS,
	TRACE_OPTION_VIA,
	TRACE_OPTION_PROGRAM,
	TRACE_OPTION_WAIT,
};

#define TRACE_SOURCE_OPTIONS                                                                       \
	{ "gather", 0, NULL, TRACE_OPTION_GATHER }, { "hosts", 1, NULL, TRACE_OPTION_HOSTS },      \
		{ "via", 1, NULL, TRACE_OPTION_VIA }, { "weft", 1, NULL, TRACE_OPTION_PROGRAM },   \
	{                                                                                          \
		"wait", 1, NULL, TRACE_OPTION_WAIT                                                 \
	}

#define TRACE_SOURCE_HELP                                                                          \
	"  --gather             under srun, mpirun or torchrun: rank 0 reads every rank's host\n"  \
	"  --hosts LIST         read these hosts, parted by commas or white space\n"               \
	"  --via COMMAND        reach each by this command, in which {} stands for the host\n"     \
	"                       (default: ssh -o BatchMode=yes {})\n"                              \
	"  --weft PATH          where this command is on those hosts (default: weft)\n"            \
	"  --wait SECONDS       how long a host or a rank may take to answer (default: 20)\n"

/* The functions that return an int return an exit status, and have reported any failure. */

/* source.c. Take one of the options above. Any other is ignored. */
int trace_source_take_option(struct trace_source *source, int option, const char *value);
/* Check the options together, once all are taken. */
int trace_source_check(struct trace_source *source);
/* Whether this rank only sends its traces to rank 0, and has nothing to print. */
bool trace_source_only_sends(const struct trace_source *source);
/* Take one reading. A host that does not answer is reported and listed, and is no failure. */
int trace_source_read(const struct trace_source *source, struct traces *traces);

/* stream.c: one host's traces as a stream of bytes. */
int trace_stream_write(const struct traces *traces, FILE *out);
/* Add the stream's traces and its host. Returns NULL, or what is wrong with it. */
const char *trace_stream_read(struct traces *traces, const char *data, size_t len);

/* remote.c: run the command for each of the source's hosts, and read what it prints. */
int trace_read_hosts(const struct trace_source *source, struct traces *traces);

#endif
