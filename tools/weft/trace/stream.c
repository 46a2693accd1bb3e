/*
 * A stream is a line that marks its start and the host's name in 64 bytes. Then each trace follows
 * as its length in 8 bytes and its dump. A length of 0 ends the stream.
 */
#include <string.h>

#include "base/text.h"
#include "tools/weft/trace/source.h"

#define START "\nweft traces 1\n"
#define HOST_BYTES 64

int trace_stream_write(const struct traces *traces, FILE *out)
{
	struct trace_text host = trace_own_host();
	const struct trace *trace;
	uint64_t len;

	fputs(START, out);
	fwrite(host.text, HOST_BYTES, 1, out);
	TRACE_EACH(trace, traces) {
		len = trace->count * WEFT_TRACE_PAGE;
		fwrite(&len, sizeof(len), 1, out);
		fwrite(trace->pages, len, 1, out);
	}
	len = 0;
	fwrite(&len, sizeof(len), 1, out);
	return ferror(out) ? CLI_FAILED : CLI_OK;
}

/* A login shell may print anything before the stream or after it. */
const char *trace_stream_read(struct traces *traces, const char *data, size_t len)
{
	static const char cut[] = "its traces were cut off";
	const char *at = len ? memmem(data, len, START, strlen(START)) : NULL, *end = data + len;
	char host[HOST_BYTES];

	if (!at)
		return "it has printed no traces. The command must not allocate a terminal";
	at += strlen(START);
	if (end - at < HOST_BYTES)
		return cut;
	memcpy(host, at, HOST_BYTES);
	weft_text_sanitize(host, sizeof(host));
	for (at += HOST_BYTES;;) {
		const char *why;
		uint64_t bytes;

		if ((size_t)(end - at) < sizeof(bytes))
			return cut;
		memcpy(&bytes, at, sizeof(bytes));
		at += sizeof(bytes);
		if (!bytes)
			break;
		why = bytes > (size_t)(end - at) ? cut : traces_add_dump(traces, at, bytes);
		if (why)
			return why;
		at += bytes;
	}
	traces_add_host(traces, host, NULL);
	return NULL;
}
