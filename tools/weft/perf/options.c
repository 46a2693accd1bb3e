/* The options of `weft perf`. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "tools/weft/perf/perf.h"

#define ONE_SIDED_STREAMS (WEFT_BIT(PERF_PUT) | WEFT_BIT(PERF_GET) | WEFT_BIT(PERF_SIGNAL))

const struct perf_test_info perf_tests[PERF_TESTS] = {
	{ "latency", "Latency, one way, in microseconds", true, 2 },
	{ "send", "Send: client to server", false, 1 },
	{ "receive", "Receive: server to client", false, 1 },
	{ "both", "Both ways at once, summed", false, 2 },
	{ "put", "Put: the client writes to the server", false, 1 },
	{ "get", "Get: the client reads from the server", false, 1 },
	{ "signal", "Put with a signal: the client writes to the server", false, 1 },
	{ "put_latency", "Latency of a put, one way, in microseconds", true, 2 },
	{ "get_latency", "Latency of a get, there and back, in microseconds", true, 1 },
	{ "signal_latency", "Latency of a put with a signal, one way, in microseconds", true, 2 },
};

const char perf_help[] =
	"Usage: weft perf [OPTIONS]                     both ends on this host's loopback\n"
	"       weft perf --listen[=ADDRESS[:PORT]]     serve clients, one at a time\n"
	"       weft perf HOST[:PORT] [OPTIONS]         measure against that server\n"
	"       weft perf --matrix [OPTIONS]            every pair of a launcher's hosts\n\n"
	"Measures through the plugin's own code, and checks the data. The port is 18516.\n\n"
	"  -s, --sizes LIST        sizes and doubling ranges, such as 8,4K or 1K-4M (up to 1G)\n"
	"  -t, --tests LIST        of latency, send, receive, both (default: those four), and\n"
	"                          the one-sided put, get, signal, put_latency, get_latency\n"
	"                          and signal_latency\n"
	"  -d, --device NAME       this end's device, by name or number (see `weft info`)\n"
	"  -D, --peer-device NAME  the other end's\n"
	"  -w, --window N          messages in flight, 1 to 32 (default: 8, like NCCL)\n"
	"  -b, --batch N           puts or gets posted together, up to the window (default: 1)\n"
	"  -T, --time SECONDS      length of each measurement (default: 0.2)\n"
	"  -m, --memory KIND       host (default), gpu, or dmabuf: a GPU's, as a dma-buf\n"
	"      --yield             give up the core while waiting, for ends that share one\n"
	"      --json              print JSON\n\n"
	"--matrix runs under mpirun, srun or torchrun, tries each rail between each two hosts, "
	"and\n"
	"names what is slow or unreachable; it then exits 1. It takes one size (default: 1M), -d "
	"for\n"
	"one rail alone, -w, -T, --json, and:\n\n"
	"      --cross             also try each rail against each other rail\n"
	"      --wait SECONDS      for a pair to connect (default: 5)\n\n"
	"Example: weft perf node2 --sizes 8,4M --tests latency,send --device mlx5_1\n"
	"Example: weft perf node2 --sizes 4K --tests put,signal --window 32 --batch 16\n"
	"Example: srun -N 16 weft perf --matrix\n";

static int parse_sizes(char *list, struct perf_options *options)
{
	for (options->size_count = 0; list;) {
		char *high = strsep(&list, ","), shown[64], *low;
		size_t size, last;

		weft_text_copy(shown, sizeof(shown), high);
		low = strsep(&high, "-:");
		if (!cli_parse_size(low, PERF_MAX_SIZE, &size) ||
		    !cli_parse_size(high ? high : low, PERF_MAX_SIZE, &last) || last < size)
			return cli_error(CLI_USAGE,
					 "'%s' is not a size: write 0 to 1G, like 512, 4K or 1K-4M",
					 shown);
		for (; size <= last; size = size ? size * 2 : 1) {
			if (options->size_count == PERF_MAX_SIZES)
				return cli_error(CLI_USAGE, "give at most %d sizes",
						 PERF_MAX_SIZES);
			options->sizes[options->size_count++] = size;
		}
	}
	return CLI_OK;
}

static int parse_tests(char *list, struct perf_options *options)
{
	for (options->tests = 0; list;) {
		const char *name = weft_text_trim(strsep(&list, ","));
		unsigned test = 0;

		while (test < PERF_TESTS && strcasecmp(name, perf_tests[test].name) != 0)
			test++;
		if (test == PERF_TESTS)
			return cli_error(
				CLI_USAGE,
				"there is no test '%s': choose from latency, send, receive, both, "
				"put, get, signal, put_latency, get_latency, signal_latency",
				name);
		options->tests |= 1u << test;
	}
	return CLI_OK;
}

static int parse_option(int option, char *value, struct perf_options *options)
{
	long long number;
	char *rest;

	switch (option) {
	case 's':
		return parse_sizes(value, options);
	case 't':
		return parse_tests(value, options);
	case 'm':
		return cli_choose(value, perf_memory_names, PERF_MEMORIES, &options->memory);
	case 'w':
	case 'b':
		if (!weft_text_int(weft_text_trim(value), &number) || number < 1 ||
		    number > PERF_MAX_WINDOW)
			return cli_error(CLI_USAGE, "--%s takes 1 to %d, not '%s'",
					 option == 'w' ? "window" : "batch", PERF_MAX_WINDOW,
					 value);
		*(option == 'w' ? &options->window : &options->batch) = (unsigned)number;
		break;
	case 'T':
		options->seconds = strtod(weft_text_trim(value), &rest);
		if ((*rest && strcasecmp(rest, "s") != 0) ||
		    !(options->seconds >= 0.001 && options->seconds <= 3600))
			return cli_error(CLI_USAGE, "--time takes 0.001 to 3600 seconds, not '%s'",
					 value);
		break;
	case 'd':
	case 'D':
		if (strlen(value) >= PERF_NAME_BYTES)
			return cli_error(CLI_USAGE,
					 "no device has so long a name; see `weft info`");
		if (option == 'd')
			options->device = weft_text_trim(value);
		else
			options->peer_device = weft_text_trim(value);
		break;
	case 'l':
		options->listen = value ? value : "";
		break;
	case 'W':
		return cli_number(value, 1, 3600, &options->wait);
	case 'M':
		options->matrix = true;
		break;
	case 'X':
		options->cross = true;
		break;
	case 'y':
		options->yields = true;
		break;
	case 'j':
		options->json = true;
		break;
	case 'h':
		options->help = true;
		break;
	default:
		return cli_bad_usage("perf", NULL);
	}
	return CLI_OK;
}

const char *perf_why_not(uint32_t test, size_t size, int memory)
{
	if (test == PERF_PUT_LATENCY && (!size || memory != PERF_HOST))
		return "put_latency polls a message's last byte, so it needs host memory and a "
		       "size above 0; signal_latency needs neither";
	return NULL;
}

static int check_tests(const struct perf_options *options)
{
	if (options->batch > 1 && !(options->tests & ONE_SIDED_STREAMS))
		return cli_error(CLI_USAGE, "--batch goes with the tests put, get and signal");
	if (options->batch > options->window)
		return cli_error(CLI_USAGE, "a batch of %u needs a --window of at least that",
				 options->batch);
	for (uint32_t test = 0; test < PERF_TESTS; test++) {
		for (int i = 0; options->tests & WEFT_BIT(test) && i < options->size_count; i++) {
			const char *why = perf_why_not(test, options->sizes[i], options->memory);

			if (why)
				return cli_error(CLI_USAGE, "%s", why);
		}
	}
	return CLI_OK;
}

/* Refuse options that do not go together, and fill in the defaults that depend on --matrix. */
static int check_and_complete(struct perf_options *options)
{
	char sweep[] = "8,512,4K,64K,512K,4M", single[] = "1M";

	if (!options->matrix && (options->cross || options->wait))
		return cli_error(CLI_USAGE, "--cross and --wait go with --matrix");
	if (options->matrix &&
	    (options->host || options->peer_device || options->tests || options->memory))
		return cli_error(CLI_USAGE,
				 "--matrix chooses its own peers and tests, on host memory: "
				 "leave out HOST, --peer-device, --tests and --memory");
	if (!options->size_count)
		parse_sizes(options->matrix ? single : sweep, options);
	if (options->matrix && (options->size_count > 1 || !options->sizes[0]))
		return cli_error(CLI_USAGE, "--matrix takes one size above 0, such as 1M");
	options->tests = options->tests ? options->tests : (1u << PERF_PUT) - 1;
	options->wait = options->wait ? options->wait : 5;
	for (int i = 0; i < options->size_count; i++)
		if (options->sizes[i] * options->window > PERF_MAX_BUFFER)
			return cli_error(CLI_USAGE, "size x window is over 8 GiB: lower --window");
	return check_tests(options);
}

int perf_parse_options(int argc, char **argv, struct perf_options *options)
{
	static const struct option known[] = { { "sizes", required_argument, NULL, 's' },
					       { "tests", required_argument, NULL, 't' },
					       { "device", required_argument, NULL, 'd' },
					       { "peer-device", required_argument, NULL, 'D' },
					       { "window", required_argument, NULL, 'w' },
					       { "batch", required_argument, NULL, 'b' },
					       { "time", required_argument, NULL, 'T' },
					       { "memory", required_argument, NULL, 'm' },
					       { "listen", optional_argument, NULL, 'l' },
					       { "matrix", no_argument, NULL, 'M' },
					       { "cross", no_argument, NULL, 'X' },
					       { "wait", required_argument, NULL, 'W' },
					       { "yield", no_argument, NULL, 'y' },
					       { "json", no_argument, NULL, 'j' },
					       { "help", no_argument, NULL, 'h' },
					       { 0 } };
	int option, status = CLI_OK;
	bool for_client = false;

	*options = (struct perf_options){ .window = 8, .batch = 1, .seconds = 0.2 };
	while (!status &&
	       (option = getopt_long(argc, argv, "s:t:d:D:w:b:T:m:h", known, NULL)) != -1) {
		status = parse_option(option, optarg, options);
		for_client |= option != 'l';
	}
	if (status || options->help)
		return status;
	if (optind < argc && options->listen && !*options->listen)
		options->listen = argv[optind++];
	else if (optind < argc && !options->listen)
		options->host = argv[optind++];
	if (optind < argc)
		return cli_bad_usage("perf", argv[optind]);
	if (options->listen && for_client)
		return cli_error(CLI_USAGE,
				 "--listen takes no other option: give them to the client");
	return check_and_complete(options);
}
