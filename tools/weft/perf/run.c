/* The roles of `weft perf`: client, server, or both. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"
#include "tools/weft/perf/perf.h"

#define MAGIC "weft perf 4"
/* The hello has a time limit, so that a stranger cannot hold the server. */
#define HELLO_SECONDS 3
#define ANSWER_SECONDS 30
#define ADDRESS_BYTES 300

static bool measure_and_report(struct perf_link *link, struct perf_report *report,
			       struct perf_result *result)
{
	int end;

	if (!perf_measure(link, report->options->seconds, result))
		return false;
	end = perf_measure_off_device(link, result);
	if (end < 0) {
		perf_report_result(report, result);
		return true;
	}
	perf_report_off_device(report, result, end);
	perf_measure_end(link);
	return false;
}

static bool sweep(struct perf_link *link, const struct perf_options *options)
{
	int total = __builtin_popcount(options->tests) * options->size_count, done = 0;
	struct perf_report report = { .options = options, .link = link };
	bool ok = true;

	perf_report_begin(&report);
	for (uint32_t test = 0; test < PERF_TESTS; test++) {
		if (!(options->tests & WEFT_BIT(test)))
			continue;
		for (int i = 0; ok && i < options->size_count; i++) {
			struct perf_result result = { .trial = { test, options->window,
								 options->sizes[i], options->count,
								 options->batch } };

			perf_report_progress(&result.trial, done++, total);
			ok = measure_and_report(link, &report, &result);
		}
	}
	perf_report_end(&report, ok);
	return ok && perf_measure_end(link);
}

/* Returns the control socket, or reports why not and returns a negative number. */
static int dial_server(const char *host)
{
	union weft_addr addrs[CONTROL_MAX_ADDRS], tried;
	const char *why;
	int count = weft_addr_resolve(host, CONTROL_PORT, addrs, CONTROL_MAX_ADDRS, &why);
	int fd = control_dial(addrs, count, PERF_DIAL_MS, &tried);

	if (!count)
		cli_error(CLI_FAILED, "cannot resolve '%s': %s", host, why);
	else if (fd < 0)
		cli_error(CLI_FAILED, "cannot reach %s: %s; is `weft perf --listen` running there?",
			  weft_addr_format(&tried).text, strerror(-fd));
	return fd;
}

/* Returns an exit status. The trace file of a run that has failed may stay, for `weft why`. */
static int finish(struct perf_link *link, bool ok)
{
	perf_link_close(link);
	return ok ? CLI_OK : CLI_FAILED;
}

static int run_client(const char *host, const struct perf_options *options,
		      const struct perf_plugin *plugin)
{
	struct perf_link link = { .control = dial_server(host),
				  .client = true,
				  .named = { options->device || options->ib_port,
					     options->peer_device || options->ib_port },
				  .yields = options->yields,
				  .memory = options->memory,
				  .gpu_index = options->gpu,
				  .ib_port = options->ib_port };
	struct perf_hello hello = { .magic = MAGIC,
				    .memory = link.memory,
				    .yields = link.yields,
				    .ib_port = link.ib_port,
				    .gpu = link.gpu_index,
				    .settings = options->settings };
	char magic[sizeof(hello.magic)];
	bool ok;

	if (link.control < 0)
		return CLI_FAILED;
	if (options->peer_device)
		weft_text_copy(hello.device, sizeof(hello.device), options->peer_device);
	perf_settings_apply(&options->settings);
	control_set_timeout(link.control, ANSWER_SECONDS);
	ok = perf_control_send(link.control, &hello, sizeof(hello)) &&
	     perf_control_recv(link.control, magic, sizeof(magic));
	if (ok && memcmp(magic, MAGIC, sizeof(MAGIC)) != 0)
		ok = cli_fail("%s is not this release's `weft perf --listen`", host);
	control_set_timeout(link.control, 0);
	ok = ok && perf_link_open(&link, plugin, options->device) && sweep(&link, options);
	return finish(&link, ok);
}

static int serve_client(int listener, const struct perf_plugin *plugin)
{
	struct perf_link link = { .control = accept4(listener, NULL, NULL, SOCK_CLOEXEC) };
	struct perf_hello hello;
	bool ok;

	close(listener);
	if (link.control < 0) {
		sleep(1); /* The next child would most likely fail in the same way. */
		return cli_error(CLI_FAILED, "cannot accept a client: %s", strerror(errno));
	}
	control_set_timeout(link.control, HELLO_SECONDS);
	/* The magic is answered first, since the rest of another release's hello may be shorter. */
	ok = !control_read(link.control, hello.magic, sizeof(hello.magic)) &&
	     perf_control_send(link.control, MAGIC, sizeof(MAGIC)) &&
	     !memcmp(hello.magic, MAGIC, sizeof(MAGIC)) &&
	     !control_read(link.control, (char *)&hello + sizeof(hello.magic),
			   sizeof(hello) - sizeof(hello.magic)) &&
	     hello.memory < PERF_MEMORIES;
	if (!ok) {
		cli_error(CLI_FAILED, "dropped a caller that is not this release's `weft perf`");
		return finish(&link, false);
	}
	control_set_timeout(link.control, 0);
	weft_text_sanitize(hello.device, sizeof(hello.device));
	link.yields = hello.yields;
	link.memory = hello.memory;
	link.gpu_index = hello.gpu;
	link.ib_port = hello.ib_port;
	perf_settings_apply(&hello.settings);
	ok = perf_link_open(&link, plugin, *hello.device ? hello.device : NULL) &&
	     perf_measure_serve(&link);
	return finish(&link, ok);
}

pid_t perf_fork(void)
{
	pid_t parent = getpid(), child;

	fflush(NULL);
	child = fork();
	if (child < 0)
		cli_error(CLI_FAILED, "cannot start a process: %s", strerror(errno));
	if (!child && (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent))
		_exit(CLI_FAILED);
	return child;
}

/*
 * Each client gets a new process, because the plugin reads its settings only once, and so that a
 * failure ends only one run.
 */
static pid_t fork_server(int listener, const struct perf_plugin *plugin)
{
	pid_t child = perf_fork();

	if (!child)
		exit(serve_client(listener, plugin));
	return child;
}

/* Make *address point to a copy in `text` that has the port. */
static bool add_port(const char **address, uint32_t port, char text[ADDRESS_BYTES])
{
	const char *host = *address, *colon = host ? strrchr(host, ':') : NULL;
	bool bare_ipv6 = colon && *host != '[' && colon != strchr(host, ':');

	if (!host)
		return cli_fail("--port goes with HOST, or at the server with --listen");
	if (colon && !bare_ipv6 && !strchr(colon, ']'))
		return cli_fail("'%s' has a port already, so leave --port out", host);
	snprintf(text, ADDRESS_BYTES, bare_ipv6 ? "[%s]:%u" : "%s:%u", host, port);
	*address = text;
	return true;
}

int perf_run(const struct perf_options *options, const struct perf_plugin *plugin)
{
	const char *address = options->host ? options->host : options->listen;
	char with_port[ADDRESS_BYTES];
	int status, listener, server_status;
	union weft_addr bound;
	pid_t child;

	if (options->help) {
		fputs(perf_help, stdout);
		return CLI_OK;
	}
	if (options->matrix)
		return cli_error(CLI_USAGE, "only Weft's own plugin can say which rail it took, so "
					    "--matrix is for `weft perf`");
	if (options->tests >> PERF_PUT && !plugin->is_weft)
		return cli_error(CLI_USAGE, "the one-sided tests run only on Weft's own plugin");
	if (options->settings.rdma_cm && !plugin->is_weft)
		return cli_error(CLI_USAGE, "only Weft's own plugin connects by rdma_cm");
	if (options->port && !add_port(&address, options->port, with_port))
		return CLI_USAGE;
	if (options->host)
		return run_client(address, options, plugin);
	listener = control_listen(address ? address : "127.0.0.1:0", &bound);
	if (listener < 0)
		return CLI_FAILED;
	if (options->listen)
		printf("Listening on %s; stop with Ctrl-C\n", weft_addr_format(&bound).text);
	for (;;) {
		child = fork_server(listener, plugin);
		if (child < 0 || !options->listen)
			break;
		waitpid(child, NULL, 0);
	}
	close(listener);
	if (child < 0)
		return CLI_FAILED;
	status = run_client(weft_addr_format(&bound).text, options, plugin);
	if (status)
		kill(child, SIGKILL);
	if (waitpid(child, &server_status, 0) == child && server_status)
		return CLI_FAILED;
	return status;
}

int perf_main(int argc, char **argv, const struct perf_plugin *plugin)
{
	struct perf_options options;
	int status = perf_parse_options(argc, argv, &options);

	return status ? status : perf_run(&options, plugin);
}
