/* The module that serves metrics, through libmicrohttpd. */
#include "tools/weft/trace/http.h"

#include <microhttpd.h>
#include <string.h>

#include "base/module.h"

#define IDLE_SECONDS 30
#define MAX_CLIENTS 64

struct site {
	http_page *page;
	void *context;
};

static enum MHD_Result respond(struct MHD_Connection *client, unsigned status, char *text,
			       size_t len, enum MHD_ResponseMemoryMode mode)
{
	struct MHD_Response *response = MHD_create_response_from_buffer(len, text, mode);
	enum MHD_Result result;

	if (!response)
		return MHD_NO;
	MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE,
				"text/plain; version=0.0.4; charset=utf-8");
	result = MHD_queue_response(client, status, response);
	MHD_destroy_response(response);
	return result;
}

static enum MHD_Result refuse(struct MHD_Connection *client, unsigned status, const char *text)
{
	return respond(client, status, (char *)text, strlen(text), MHD_RESPMEM_PERSISTENT);
}

static enum MHD_Result on_request(void *context, struct MHD_Connection *client, const char *url,
				  const char *method, const char *version, const char *upload,
				  size_t *upload_len, void **state)
{
	const struct site *site = context;
	size_t len;
	char *text;

	(void)version;
	(void)upload;
	(void)upload_len;
	(void)state;
	if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 || strcmp(url, "/metrics") != 0)
		return refuse(client, MHD_HTTP_NOT_FOUND, "Weft serves only GET /metrics.\n");
	text = site->page(site->context, &len);
	if (!text)
		return refuse(client, MHD_HTTP_INTERNAL_SERVER_ERROR,
			      "The traces cannot be read; the server's log says why.\n");
	return respond(client, MHD_HTTP_OK, text, len, MHD_RESPMEM_MUST_FREE);
}

static void serve(int listener, http_page *page, void *context)
{
	struct site site = { page, context };
	struct MHD_Daemon *daemon = MHD_start_daemon(
		MHD_USE_EPOLL | MHD_USE_ERROR_LOG, 0, NULL, NULL, on_request, &site,
		MHD_OPTION_LISTEN_SOCKET, listener, MHD_OPTION_CONNECTION_TIMEOUT,
		(unsigned)IDLE_SECONDS, MHD_OPTION_CONNECTION_LIMIT, (unsigned)MAX_CLIENTS,
		MHD_OPTION_END);

	if (!daemon)
		return;
	while (MHD_run_wait(daemon, -1) == MHD_YES)
		;
	MHD_stop_daemon(daemon);
}

static const struct http_module table = { serve };

WEFT_MODULE(&table);
