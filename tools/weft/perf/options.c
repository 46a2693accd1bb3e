/* The options of `weft perf`. */
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "tools/weft/perf/options.h"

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
	"Each figure names the rails that carried it. A named device that did not fails the "
	"run.\n\n"
	"--matrix runs under mpirun, srun or torchrun, and tries each rail between each two "
	"hosts.\n"
	"It names what is unreachable or misses a pass mark, and then exits 1. It takes one size\n"
	"(default: 1M), -d for one rail alone, -w, -T, --json, and:\n\n"
	"      --min-bandwidth N   a share of the line rate (90%), a rate (22GB/s, 180Gbit/s), or\n"
	"                          0 (default: 70% for RDMA; else 10%, up to 5 Gbit/s)\n"
	"      --max-latency TIME  one way, such as 5us\n"
	"      --tolerance N%      how far below the usual, or the baseline (default: 25%)\n"
	"      --baseline FILE     an earlier run's JSON, to compare each pair with\n"
	"      --cross             also try each rail against each other rail\n"
	"      --wait SECONDS      for a pair to connect (default: 5)\n\n"
	"These flags of perftest work too. Give them to the client, and they apply at both "
	"ends:\n\n"
	"  -a, --all   -n, --iters N   -p, --port N   -i, --ib-port N   -l, --post_list N\n"
	"  -x, --gid-index N   -q, --qp N   -S, --sl N   -u, --qp-timeout N   -R, --rdma_cm\n"
	"  --tclass N   --tos N   --pkey_index N   --retry_count N   --tx-depth N   --duration N\n"
	"  --bidirectional   --reversed   --use_cuda N   --use_cuda_dmabuf   --use_rocm N\n"
	"  --report_gbits   -F\n\n"
	"Example: weft perf node2 --sizes 8,4M --tests latency,send --device mlx5_1\n"
	"Example: weft perf node2 --sizes 4K --tests put,signal --window 32 --batch 16\n"
	"Example: srun -N 16 weft perf --matrix --min-bandwidth 90% --max-latency 5us\n";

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
	char *rest, all[] = "2-8M";

	switch (option) {
	case 's':
		return parse_sizes(value, options);
	case 'a':
		return parse_sizes(all, options);
	case 't':
		return parse_tests(value, options);
	case 'm':
		return cli_choose(value, perf_memory_names, PERF_MEMORIES, &options->memory);
	case 'w':
		return perf_parse_count("--window", value, 1, PERF_MAX_WINDOW, &options->window);
	case 'b':
	case 'l':
		return perf_parse_count("--batch", value, 1, PERF_MAX_WINDOW, &options->batch);
	case 'T':
	case OPTION_TIME:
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
	case OPTION_LISTEN:
		options->listen = value ? value : "";
		break;
	case OPTION_WAIT:
		return cli_number(value, 1, 3600, &options->wait);
	case OPTION_MATRIX:
		options->matrix = true;
		break;
	case OPTION_CROSS:
		options->cross = true;
		break;
	case OPTION_YIELD:
		options->yields = true;
		break;
	case OPTION_JSON:
		options->json = true;
		break;
	case 'h':
		options->help = true;
		break;
	case OPTION_MIN_BANDWIDTH:
	case OPTION_MAX_LATENCY:
	case OPTION_TOLERANCE:
	case OPTION_BASELINE:
		return perf_parse_mark(option, value, &options->marks);
	default:
		return perftest_parse_option(option, value, options);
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
			if (perf_tests[test].latency && options->count > PERF_MAX_SAMPLES)
				return cli_error(CLI_USAGE,
						 "a test of latency takes --iters up to %d",
						 PERF_MAX_SAMPLES);
		}
	}
	return CLI_OK;
}

/* Refuse options that do not go together, and fill in the defaults that depend on --matrix. */
static int check_and_complete(struct perf_options *options)
{
	char sweep[] = "8,512,4K,64K,512K,4M", single[] = "1M";

	if (!options->matrix && (options->cross || options->wait || options->marks.given))
		return cli_error(CLI_USAGE, "--cross, --wait and the pass marks go with --matrix");
	if (options->matrix &&
	    (options->count || options->port || options->ib_port || options->gbits))
		return cli_error(CLI_USAGE,
				 "--matrix takes --time for --iters, NCCL_COMM_ID for --port and "
				 "-d NAME:PORT for --ib-port, and its tables are in GB/s");
	if (options->count && options->seconds)
		return cli_error(CLI_USAGE, "give --iters or --time, not both");
	options->seconds = options->seconds ? options->seconds : 0.2;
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

static const char letters[] = ":s:t:d:D:w:b:T:m:han:p:i:l:x:q:S:u:c:RFN";
static const struct option names[] = {
	{ "sizes", required_argument, NULL, 's' },
	{ "tests", required_argument, NULL, 't' },
	{ "device", required_argument, NULL, 'd' },
	{ "peer-device", required_argument, NULL, 'D' },
	{ "window", required_argument, NULL, 'w' },
	{ "batch", required_argument, NULL, 'b' },
	{ "time", required_argument, NULL, OPTION_TIME },
	{ "memory", required_argument, NULL, 'm' },
	{ "listen", optional_argument, NULL, OPTION_LISTEN },
	{ "matrix", no_argument, NULL, OPTION_MATRIX },
	{ "cross", no_argument, NULL, OPTION_CROSS },
	{ "wait", required_argument, NULL, OPTION_WAIT },
	{ "min-bandwidth", required_argument, NULL, OPTION_MIN_BANDWIDTH },
	{ "max-latency", required_argument, NULL, OPTION_MAX_LATENCY },
	{ "tolerance", required_argument, NULL, OPTION_TOLERANCE },
	{ "baseline", required_argument, NULL, OPTION_BASELINE },
	{ "yield", no_argument, NULL, OPTION_YIELD },
	{ "json", no_argument, NULL, OPTION_JSON },
	{ "help", no_argument, NULL, 'h' },
	/* The rest are perftest's. */
	{ "size", required_argument, NULL, 's' },
	{ "ib-dev", required_argument, NULL, 'd' },
	{ "tx-depth", required_argument, NULL, 'w' },
	{ "post_list", required_argument, NULL, 'l' },
	{ "duration", required_argument, NULL, OPTION_TIME },
	{ "all", no_argument, NULL, 'a' },
	{ "iters", required_argument, NULL, 'n' },
	{ "port", required_argument, NULL, 'p' },
	{ "ib-port", required_argument, NULL, 'i' },
	{ "gid-index", required_argument, NULL, 'x' },
	{ "qp", required_argument, NULL, 'q' },
	{ "sl", required_argument, NULL, 'S' },
	{ "qp-timeout", required_argument, NULL, 'u' },
	{ "connection", required_argument, NULL, 'c' },
	{ "rdma_cm", no_argument, NULL, 'R' },
	{ "tclass", required_argument, NULL, OPTION_TCLASS },
	{ "tos", required_argument, NULL, OPTION_TCLASS },
	{ "pkey_index", required_argument, NULL, OPTION_PKEY },
	{ "retry_count", required_argument, NULL, OPTION_RETRIES },
	{ "bidirectional", no_argument, NULL, OPTION_BIDIRECTIONAL },
	{ "reversed", no_argument, NULL, OPTION_REVERSED },
	{ "use_cuda", required_argument, NULL, OPTION_GPU },
	{ "use_rocm", required_argument, NULL, OPTION_GPU },
	{ "use_cuda_dmabuf", no_argument, NULL, OPTION_DMABUF },
	{ "use_rocm_dmabuf", no_argument, NULL, OPTION_DMABUF },
	{ "report_gbits", no_argument, NULL, OPTION_GBITS },
	{ "CPU-freq", no_argument, NULL, 'F' },
	{ "noPeak", no_argument, NULL, 'N' },
	{ "cpu_util", no_argument, NULL, 'N' },
	{ "perform_warm_up", no_argument, NULL, 'N' },
	{ 0 },
};

/* `word` is the argument that getopt_long() has just passed, which for a long option is its own. */
static int refuse_option(bool lacks_value, const char *word)
{
	bool unknown_letter =
		!lacks_value && optopt && optopt <= UCHAR_MAX && !strchr(letters + 1, optopt);
	bool is_long = !unknown_letter && !strncmp(word, "--", 2);
	char name[64] = { '-', (char)optopt };

	if (is_long)
		snprintf(name, sizeof(name), "%.*s", (int)strcspn(word, "="), word);
	if (lacks_value)
		cli_fail("%s needs a value", name);
	else if (is_long && optopt)
		cli_fail("%s takes no value", name);
	else
		cli_fail("there is no option %s", name);
	perftest_hint(is_long ? 0 : optopt, is_long ? name + 2 : NULL);
	return cli_bad_usage("perf", NULL);
}

static int parse_flags(int argc, char **argv, struct perf_options *options)
{
	bool for_client = false, short_time = false;
	int option, index = -1;

	for (; (option = getopt_long(argc, argv, letters, names, &index)) != -1; index = -1) {
		if (option == '?' || option == ':')
			return refuse_option(option == ':', argv[optind - 1]);
		if (parse_option(option, optarg, options)) {
			perftest_hint(index < 0 ? option : 0, NULL);
			return CLI_USAGE;
		}
		for_client |= option != OPTION_LISTEN && option != 'p';
		short_time |= option == 'T';
	}
	if (short_time && options->settings.rdma_cm) {
		cli_fail("beside -R, -T could be perftest's or Weft's");
		perftest_hint('T', NULL);
		return CLI_USAGE;
	}
	if (options->listen && for_client && !options->help)
		return cli_error(
			CLI_USAGE,
			"--listen takes no other option but --port: give them to the client");
	return CLI_OK;
}

int perf_parse_options(int argc, char **argv, struct perf_options *options)
{
	int status;

	*options = (struct perf_options){ .window = 8, .batch = 1, .marks.tolerance = 0.25 };
	status = parse_flags(argc, argv, options);
	if (status || options->help)
		return status;
	if (optind < argc && options->listen && !*options->listen)
		options->listen = argv[optind++];
	else if (optind < argc && !options->listen)
		options->host = argv[optind++];
	if (optind < argc)
		return cli_bad_usage("perf", argv[optind]);
	return check_and_complete(options);
}
