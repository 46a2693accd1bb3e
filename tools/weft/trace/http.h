/* The table of the module that serves metrics over HTTP. */
#ifndef WEFT_TOOLS_TRACE_HTTP_H
#define WEFT_TOOLS_TRACE_HTTP_H

#include <stddef.h>

/* Returns the page's text, which the module frees, or NULL after a failure. */
typedef char *http_page(void *context, size_t *len);

struct http_module {
	/* Answer GET /metrics on a listening socket, in this thread. It returns only on failure. */
	void (*serve)(int listener, http_page *page, void *context);
};

#endif
