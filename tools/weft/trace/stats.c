/* `weft stats`: where the counters go, and in which format. */
#include <errno.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/module.h"
#include "tools/weft/control.h"
#include "tools/weft/trace/http.h"
#include "tools/weft/trace/trace.h"

#define RATE_US 200000
#define METRICS_PORT 18518

static const char help[] =
	"Usage: weft stats [FILE | FOLDER]... [OPTIONS]\n\n"
	"Prints the counters of every process, connection and lane as JSON: of the living "
	"processes\n"
	"on this host, or of dumps. Root sees those of all users. Rates are over 0.2 s.\n\n"
	"  --prometheus               in Prometheus's text format, with no rates\n"
	"  --json                     (the default)\n"
	"  -o, --output FILE          replace this file in one step, so that no reader sees a "
	"part\n"
	"  --listen[=ADDRESS:PORT]    serve /metrics to Prometheus (default: 127.0.0.1:18518)\n\n"
	"Example: weft stats --prometheus -o /var/lib/node_exporter/weft.prom\n";

struct stats_options {
	char *const *paths;
	int path_count;
	bool metrics, json;
	const char *output, *address;
};

/* Rates need two readings. */
static int print_stats(const struct stats_options *options, FILE *out)
{
	struct traces first = { 0 }, second = { 0 };
	int status = traces_load(&first, options->paths, options->path_count);

	if (!status && options->metrics) {
		trace_print_metrics(&first, out);
	} else if (!status) {
		usleep(first.count ? RATE_US : 0);
		status = traces_load(&second, options->paths, options->path_count);
		if (!status)
			trace_print_json(&second, &first, out);
	}
	traces_free(&first);
	traces_free(&second);
	return status;
}

/* The file gets the mode that a shell's > would give it, since another user's exporter reads it. */
static int replace_file(const struct stats_options *options)
{
	mode_t mask = umask(0);
	char temporary[PATH_MAX + 8];
	int fd, status = CLI_OK;
	struct stat old;
	bool written;
	FILE *out;

	umask(mask);
	if (!lstat(options->output, &old) && !S_ISREG(old.st_mode))
		return cli_error(CLI_FAILED, "%s is not a plain file, and is left as it is",
				 options->output);
	snprintf(temporary, sizeof(temporary), "%s.XXXXXX", options->output);
	fd = mkstemp(temporary);
	out = fd < 0 ? NULL : fdopen(fd, "w");
	if (out)
		status = print_stats(options, out);
	written = out && !fchmod(fd, 0666 & ~mask) && !ferror(out);
	if (out && fclose(out))
		written = false;
	if (!status && (!written || rename(temporary, options->output)))
		status = cli_error(CLI_FAILED, "cannot write %s: %s", options->output,
				   strerror(errno));
	if (status && fd >= 0)
		unlink(temporary);
	return status;
}

static char *make_page(void *options, size_t *len)
{
	char *text = NULL;
	FILE *out = open_memstream(&text, len);
	int status = out ? print_stats(options, out) : CLI_FAILED;

	if (out && !fclose(out) && !status)
		return text;
	free(text);
	return NULL;
}

static int serve(struct stats_options *options)
{
	char why[512];
	const struct http_module *http = weft_module_open("http", why, sizeof(why));
	union weft_addr bound;
	int listener;

	if (!http)
		return cli_error(CLI_FAILED,
				 "cannot serve: %s. It needs libmicrohttpd; --output does not",
				 why);
	listener = control_serve(options->address, METRICS_PORT, "--listen=ADDRESS:PORT", &bound);
	if (listener < 0)
		return CLI_FAILED;
	/* Control sockets have small segments, which a scrape has no need of. */
	setsockopt(listener, IPPROTO_TCP, TCP_MAXSEG, &(int){ 0 }, sizeof(int));
	printf("Serving http://%s/metrics\n", weft_addr_format(&bound).text);
	fflush(stdout);
	signal(SIGPIPE, SIG_IGN);
	options->metrics = true;
	http->serve(listener, make_page, options);
	return cli_error(CLI_FAILED, "the server has failed");
}

int cli_stats(int argc, char **argv)
{
	static const struct option known[] = {
		{ "prometheus", 0, NULL, 'p' }, { "json", 0, NULL, 'j' },
		{ "output", 1, NULL, 'o' },     { "listen", 2, NULL, 'l' },
		{ "help", 0, NULL, 'h' },       { 0 }
	};
	struct stats_options options = { .paths = NULL };
	int letter;

	while ((letter = getopt_long(argc, argv, "o:h", known, NULL)) >= 0) {
		if (letter == '?')
			return cli_bad_usage("stats", NULL);
		if (letter == 'h')
			return fputs(help, stdout) < 0 ? CLI_FAILED : CLI_OK;
		if (letter == 'o') {
			options.output = optarg;
		} else if (letter == 'l') {
			options.address = optarg && *optarg ? optarg : "127.0.0.1";
		} else {
			options.metrics = letter == 'p';
			options.json = letter == 'j';
		}
	}
	options.paths = argv + optind;
	options.path_count = argc - optind;
	if (options.address && (options.output || options.json))
		return cli_error(CLI_USAGE, "--listen takes neither --output nor --json");
	for (int i = 0; options.address && i < options.path_count; i++)
		if (access(options.paths[i], F_OK))
			return cli_error(CLI_USAGE,
					 "there is no folder %s. An address goes after an =, "
					 "as in --listen=:18518",
					 options.paths[i]);
	if (options.address)
		return serve(&options);
	return options.output ? replace_file(&options) : print_stats(&options, stdout);
}
