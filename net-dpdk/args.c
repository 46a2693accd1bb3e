/* Parsing WEFT_DPDK_ARGS and WEFT_DPDK_ADDR, and claiming one process's entry in them. */
#include "net-dpdk/args.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/text.h"

#define MAX_AUTOMATIC_QUEUES 4
#define SPACE " \t\r\n"

/* Put the reason in `why`, and yield false. As a macro it shows the analyser that result. */
#define refuse(why, ...) (snprintf(why, WEFT_WHY_BYTES, __VA_ARGS__), false)

struct weft_addr_text weft_ip_text(uint32_t ip)
{
	union weft_addr addr = { .v4 = { .sin_family = AF_INET, .sin_addr = { ip } } };

	return weft_addr_format(&addr);
}

/* Cut `text` into its parts that are not blank. Returns how many; only `capacity` are stored. */
static int split(char *text, const char *separators, char **parts, int capacity)
{
	int count = 0;

	while (text) {
		char *part = weft_text_trim(strsep(&text, separators));

		if (!*part)
			continue;
		if (count < capacity)
			parts[count] = part;
		count++;
	}
	return count;
}

static bool read_route(char *text, struct weft_dpdk_route *route, char *why)
{
	char *via = strcasestr(text, "via"), typed[64];
	struct weft_subnet subnet;

	weft_text_copy(typed, sizeof(typed), text);
	if (via)
		*via = '\0';
	*route = (struct weft_dpdk_route){ 0 };
	if (!weft_subnet_parse(&subnet, text) || subnet.addr.any.sa_family != AF_INET ||
	    (via && inet_pton(AF_INET, weft_text_trim(via + strlen("via")), &route->gateway) != 1))
		return refuse(why,
			      "WEFT_DPDK_ADDR has \"%s\". Write an IPv4 address and its prefix, as "
			      "10.0.0.5/24 or 10.0.0.5/24 via 10.0.0.1",
			      typed);
	route->ip = subnet.addr.v4.sin_addr.s_addr;
	route->mask = subnet.mask.v4.sin_addr.s_addr;
	if (via && ((route->gateway ^ route->ip) & route->mask || route->gateway == route->ip))
		return refuse(why,
			      "WEFT_DPDK_ADDR has \"%s\". A gateway must be another address of "
			      "that subnet",
			      typed);
	return true;
}

static bool read_routes(char *text, struct weft_dpdk_args *args, char *why)
{
	char *routes[WEFT_DPDK_MAX_PORTS];
	int count = split(text, ",", routes, WEFT_DPDK_MAX_PORTS);

	args->port_count = count;
	if (!count || count > WEFT_DPDK_MAX_PORTS)
		return refuse(why,
			      "WEFT_DPDK_ADDR gives a process %d addresses, and may give 1 to %d",
			      count, WEFT_DPDK_MAX_PORTS);
	for (int i = 0; i < count; i++)
		if (!read_route(routes[i], &args->routes[i], why))
			return false;
	return true;
}

static bool read_eal_args(char *text, struct weft_dpdk_args *args, char *why)
{
	args->argc = split(text, SPACE, args->argv, WEFT_DPDK_MAX_ARGS);
	if (args->argc > WEFT_DPDK_MAX_ARGS)
		return refuse(why, "WEFT_DPDK_ARGS gives a process %d arguments, and may give %d",
			      args->argc, WEFT_DPDK_MAX_ARGS);
	for (int i = 0; i < args->argc; i++) {
		char *word = weft_text_clean(args->argv[i]);

		args->argv[i] = word;
		/* The EAL would exit after printing help, and end the job. */
		if (!strcmp(word, "-h") || !strcmp(word, "--help") || !strcmp(word, "help") ||
		    !strcmp(word, "--log-level=help"))
			return refuse(why,
				      "WEFT_DPDK_ARGS has %s. Ask dpdk-testpmd for help instead",
				      word);
	}
	return true;
}

/* Check how many entries WEFT_DPDK_ADDR (`count`) and WEFT_DPDK_ARGS (`lists`) have. */
static bool check_entry_counts(int count, int lists, char *why)
{
	if (!count)
		return refuse(
			why, "WEFT_DPDK_ADDR is not set. Give the port an address, as 10.0.0.5/24");
	if (!lists)
		return refuse(why,
			      "WEFT_DPDK_ARGS is not set. Name the port there, as -a 0000:3b:00.0");
	if (count > WEFT_DPDK_MAX_PROCESSES)
		return refuse(why, "WEFT_DPDK_ADDR is for %d processes, and may be for %d", count,
			      WEFT_DPDK_MAX_PROCESSES);
	if (lists != 1 && lists != count)
		return refuse(
			why,
			"WEFT_DPDK_ARGS is for %d processes and WEFT_DPDK_ADDR for %d. Part both "
			"with ; alike, or give all the same arguments",
			lists, count);
	return true;
}

int weft_dpdk_args_parse(const struct weft_config *config, int index, struct weft_dpdk_args *args,
			 char why[WEFT_WHY_BYTES])
{
	char addr[WEFT_VALUE_BYTES], *addrs[WEFT_DPDK_MAX_PROCESSES],
		*eal_lists[WEFT_DPDK_MAX_PROCESSES];
	int count, lists;

	weft_text_copy(addr, sizeof(addr), config->dpdk_addr);
	weft_text_copy(args->text, sizeof(args->text), config->dpdk_args);
	count = split(addr, ";", addrs, WEFT_DPDK_MAX_PROCESSES);
	lists = split(args->text, ";", eal_lists, WEFT_DPDK_MAX_PROCESSES);
	if (!check_entry_counts(count, lists, why) ||
	    !read_routes(addrs[index % count], args, why) ||
	    !read_eal_args(eal_lists[index % count % lists], args, why))
		return 0;
	return count;
}

static int local_rank(void)
{
	static const char *const names[] = { "LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK",
					     "MPI_LOCALRANKID", "SLURM_LOCALID" };
	long long rank;

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(names); i++)
		if (getenv(names[i]) && weft_text_int(getenv(names[i]), &rank) && rank >= 0)
			return (int)(rank % UINT16_MAX);
	return 0;
}

/*
 * A claim is a name in the abstract namespace of Unix sockets. A forked child keeps the claim, as
 * it keeps the port's descriptors. Returns 0 or an errno.
 */
static int claim_address(uint32_t ip)
{
	struct sockaddr_un name = { .sun_family = AF_UNIX };
	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), err;

	snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "weft-dpdk/%s",
		 weft_ip_text(ip).text);
	if (fd < 0)
		return errno;
	err = bind(fd, (const struct sockaddr *)&name, sizeof(name)) ? errno : 0;
	if (err)
		close(fd);
	return err;
}

bool weft_dpdk_args_claim(const struct weft_config *config, struct weft_dpdk_args *args,
			  char why[WEFT_WHY_BYTES])
{
	int count = 1, first = local_rank(), err = EADDRINUSE;

	/* Every process reports a mistake in any entry. */
	for (int i = 0; i < count; i++) {
		count = weft_dpdk_args_parse(config, i, args, why);
		if (!count)
			return false;
	}
	for (int i = 0; i < count && err == EADDRINUSE; i++) {
		weft_dpdk_args_parse(config, first + i, args, why);
		err = claim_address(args->routes[0].ip);
	}
	if (err == EADDRINUSE)
		return refuse(why,
			      "WEFT_DPDK_ADDR is for %d process%s, and so many of this host are "
			      "using it. Add a ; "
			      "and an address for each more, and their ports to WEFT_DPDK_ARGS",
			      count, count == 1 ? "" : "es");
	if (err)
		return refuse(why, "cannot open a socket: %s", strerror(err));
	args->processes = count;
	return true;
}

/*
 * Each busy queue takes a core, and half of the process's cores are left to the application. The
 * host's processes share its cores, unless each is bound to fewer. Unpacking needs one mempool.
 */
unsigned weft_dpdk_args_queues(const struct weft_config *config, const struct weft_dpdk_args *args,
			       int cores, int host_cores)
{
	int each = WEFT_MIN(cores, host_cores / args->processes) / 2 / args->port_count;

	if (config->unpack)
		return 1;
	if (config->dpdk_queues != WEFT_AUTO)
		return (unsigned)config->dpdk_queues;
	return each < 1 ? 1 : (unsigned)WEFT_MIN(each, MAX_AUTOMATIC_QUEUES);
}
