/* The flags of perftest: those that `weft perf` honours, and hints for the others. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/text.h"
#include "tools/weft/perf/options.h"

/* A flag that stands for a setting. A peer can name only these, by their place here. */
static const struct {
	int option;
	const char *flag, *variable;
	long long min, max;
} settings[PERF_SETTINGS] = {
	{ 'x', "--gid-index", "NCCL_IB_GID_INDEX", 0, 255 },
	{ 'q', "--qp", "NCCL_IB_QPS_PER_CONNECTION", 1, 16 },
	{ 'S', "--sl", "NCCL_IB_SL", 0, 15 },
	{ 'u', "--qp-timeout", "NCCL_IB_TIMEOUT", 0, 31 },
	{ OPTION_TCLASS, "--tclass or --tos", "NCCL_IB_TC", 0, 255 },
	{ OPTION_PKEY, "--pkey_index", "NCCL_IB_PKEY", 0, 65535 },
	{ OPTION_RETRIES, "--retry_count", "NCCL_IB_RETRY_CNT", 0, 7 },
};

/* A letter that Weft uses too has its hint when its value is refused. */
static const struct {
	char letter;
	const char *name, *hint;
} hints[] = {
	{ 'b', NULL, "for both ways at once, write --bidirectional" },
	{ 'm', "mtu",
	  "Weft takes the largest MTU that crosses the path, and `weft doctor HOST` shows it" },
	{ 't', NULL, "for the depth of the queue, write --tx-depth or --window" },
	{ 'T', NULL, "for a type of service write --tos, and for a number of seconds --time" },
	{ 'w', "limit_bw", "for a pass mark, write --matrix --min-bandwidth" },
	{ 'y', "limit_msgrate", "for a pass mark, write --matrix --min-bandwidth" },
	{ 'r', "rx-depth", "--window sets the depth at both ends" },
	{ 'o', "outs", "--window sets how many gets are in flight" },
	{ 'e', "events", "Weft polls, and --yield gives up the core while it waits" },
	{ 'z', "comm_rdma_cm", "Weft sets connections up over TCP, and -R connects by rdma_cm" },
	{ 'O', "dualport", "name both ports in WEFT_FUSE at each end" },
	{ 'f', "margin", "short trials warm up each measurement, and --time sets its length" },
	{ 'I', "inline_size", "Weft chooses what to send inline" },
	{ 'Q', "cq-mod", "Weft chooses which requests have a completion" },
	{ 'A', "atomic_type", "the nearest test is --tests signal" },
	{ 'H', "report-histogram", "--tests latency prints quantiles" },
	{ 'U', "report-unsorted", "--tests latency prints quantiles" },
	{ 'C', "report-cycles", "Weft gives times in microseconds" },
	{ 'W', "report-counters", "`weft stats` prints the counters of a running test" },
	{ 'V', "version", "write `weft --version`" },
	{ 0, "out_json", "write --json" },
	{ 0, "out_json_file", "write --json, and redirect the output" },
	{ 0, "output", "write --json, and choose the figure from that" },
	{ 0, "report-both", "write --tests send,receive,both" },
	{ 0, "run_infinitely", "write --time, which takes up to 3600 seconds" },
	{ 0, "write_with_imm", "--tests send is a stream of writes with immediate data" },
	{ 0, "use_cuda_bus_id", "write --use_cuda=N, or set CUDA_VISIBLE_DEVICES at each end" },
	{ 0, "disable_pcie_relaxed", "set NCCL_IB_PCI_RELAXED_ORDERING=0 at each end" },
	{ 0, "ipv6", "set NCCL_IB_ADDR_FAMILY=AF_INET6 at each end" },
	{ 0, "ipv6-addr", "give an IPv6 address as HOST" },
	{ 0, "bind_source_ip", "set NCCL_SOCKET_IFNAME, or write --listen=ADDRESS" },
	{ 0, "pin_cores", "run each end under taskset" },
	{ 0, "numa_node", "run each end under numactl" },
};

void perftest_hint(int letter, const char *name)
{
	for (size_t i = 0; i < WEFT_ARRAY_SIZE(hints); i++) {
		if (name && hints[i].name && !strcmp(name, hints[i].name))
			cli_fail("in place of perftest's --%s: %s", name, hints[i].hint);
		else if (letter && letter == hints[i].letter)
			cli_fail("in place of perftest's -%c: %s", letter, hints[i].hint);
	}
}

void perf_settings_apply(const struct perf_settings *given)
{
	char text[16];

	for (int i = 0; i < PERF_SETTINGS; i++) {
		snprintf(text, sizeof(text), "%u", given->values[i]);
		if (given->mask & WEFT_BIT(i))
			setenv(settings[i].variable, text, 1);
	}
	if (given->rdma_cm)
		setenv("WEFT_IB_CONNECT", "rdma_cm", 1);
}

static int parse_setting(int option, char *value, struct perf_settings *given)
{
	int i = 0;

	while (i < PERF_SETTINGS - 1 && settings[i].option != option)
		i++;
	given->mask |= 1u << i;
	return perf_parse_count(settings[i].flag, value, settings[i].min, settings[i].max,
				&given->values[i]);
}

int perftest_parse_option(int option, char *value, struct perf_options *options)
{
	switch (option) {
	case 'n':
		return perf_parse_count("--iters", value, 1, 1000000000, &options->count);
	case 'p':
		return perf_parse_count("--port", value, 1, UINT16_MAX, &options->port);
	case 'i':
		return perf_parse_count("--ib-port", value, 1, UINT8_MAX, &options->ib_port);
	case 'c':
		if (strcasecmp(weft_text_trim(value), "RC") != 0)
			return cli_error(CLI_USAGE, "Weft's queue pairs are all RC, not '%s'",
					 value);
		return CLI_OK;
	case 'R':
		options->settings.rdma_cm = true;
		return CLI_OK;
	case OPTION_BIDIRECTIONAL:
	case OPTION_REVERSED:
		options->tests |= 1u << (option == OPTION_REVERSED ? PERF_RECEIVE : PERF_BOTH);
		return CLI_OK;
	case OPTION_GPU:
		options->memory = WEFT_MAX(options->memory, PERF_GPU);
		return perf_parse_count("--use_cuda or --use_rocm", value, 0, UINT8_MAX,
					&options->gpu);
	case OPTION_DMABUF:
		options->memory = PERF_DMABUF;
		return CLI_OK;
	case OPTION_GBITS:
		options->gbits = true;
		return CLI_OK;
	case 'F':
	case 'N':
		return CLI_OK; /* They ask for what Weft always does. */
	default:
		return parse_setting(option, value, &options->settings);
	}
}
