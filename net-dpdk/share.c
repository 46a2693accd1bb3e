#include "net-dpdk/share.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/text.h"

#define SPACE " \t\r\n"
#define refuse(why, ...) (snprintf(why, WEFT_WHY_BYTES, __VA_ARGS__), 0)

struct weft_addr_text weft_ip_text(uint32_t ip)
{
	union weft_addr addr = { .v4 = { .sin_family = AF_INET, .sin_addr = { ip } } };

	return weft_addr_format(&addr);
}

/* Cut text into its parts that are not blank. Returns how many; only `most` are kept. */
static int split(char *text, const char *separators, char **parts, int most)
{
	int count = 0;

	while (text) {
		char *part = weft_text_trim(strsep(&text, separators));

		if (*part && count++ < most)
			parts[count - 1] = part;
	}
	return count;
}

static int read_route(char *text, struct weft_route *route, char *why)
{
	char *via = strcasestr(text, "via"), typed[64];
	struct weft_subnet subnet;

	weft_text_copy(typed, sizeof(typed), text);
	if (via)
		*via = '\0';
	*route = (struct weft_route){ 0 };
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
	return 1;
}

static int read_routes(char *text, struct weft_share *share, char *why)
{
	char *routes[WEFT_DPDK_PORTS];

	share->port_count = split(text, ",", routes, WEFT_DPDK_PORTS);
	if (!share->port_count || share->port_count > WEFT_DPDK_PORTS)
		return refuse(why,
			      "WEFT_DPDK_ADDR gives a process %d addresses, and may give 1 to %d",
			      share->port_count, WEFT_DPDK_PORTS);
	for (int i = 0; i < share->port_count; i++)
		if (!read_route(routes[i], &share->routes[i], why))
			return 0;
	return 1;
}

/* The EAL would exit after these, and take the job with it. */
static int read_words(char *text, struct weft_share *share, char *why)
{
	share->word_count = split(text, SPACE, share->words, WEFT_DPDK_WORDS);
	if (share->word_count > WEFT_DPDK_WORDS)
		return refuse(why, "WEFT_DPDK_ARGS gives a process %d arguments, and may give %d",
			      share->word_count, WEFT_DPDK_WORDS);
	for (int i = 0; i < share->word_count; i++) {
		const char *word = share->words[i] = weft_text_clean(share->words[i]);

		if (!strcmp(word, "-h") || !strcmp(word, "--help") || !strcmp(word, "help") ||
		    !strcmp(word, "--log-level=help"))
			return refuse(why,
				      "WEFT_DPDK_ARGS has %s. Ask dpdk-testpmd for help instead",
				      word);
	}
	return 1;
}

int weft_share_read(const struct weft_config *config, int number, struct weft_share *share,
		    char why[WEFT_WHY_BYTES])
{
	char addr[WEFT_VALUE_BYTES], *addrs[WEFT_DPDK_SHARES], *args[WEFT_DPDK_SHARES];
	int count, lists;

	weft_text_copy(addr, sizeof(addr), config->dpdk_addr);
	weft_text_copy(share->text, sizeof(share->text), config->dpdk_args);
	count = split(addr, ";", addrs, WEFT_DPDK_SHARES);
	lists = split(share->text, ";", args, WEFT_DPDK_SHARES);
	if (!count)
		return refuse(
			why, "WEFT_DPDK_ADDR is not set. Give the port an address, as 10.0.0.5/24");
	if (!lists)
		return refuse(why,
			      "WEFT_DPDK_ARGS is not set. Name the port there, as -a 0000:3b:00.0");
	if (count > WEFT_DPDK_SHARES)
		return refuse(why, "WEFT_DPDK_ADDR is for %d processes, and may be for %d", count,
			      WEFT_DPDK_SHARES);
	if (lists != 1 && lists != count)
		return refuse(
			why,
			"WEFT_DPDK_ARGS is for %d processes and WEFT_DPDK_ADDR for %d. Part both "
			"with ; alike, or give all the same arguments",
			lists, count);
	if (!read_routes(addrs[number % count], share, why) ||
	    !read_words(args[number % count % lists], share, why))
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

/* The claim is a socket's abstract name. A forked child keeps it, as it does the port's
 * descriptors. */
static int claim(uint32_t ip)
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

bool weft_share_claim(const struct weft_config *config, struct weft_share *share,
		      char why[WEFT_WHY_BYTES])
{
	int count = 1, first = local_rank(), err = EADDRINUSE;

	/* A mistake in any share is reported by every process. */
	for (int i = 0; i < count; i++)
		if (!(count = weft_share_read(config, i, share, why)))
			return false;
	for (int i = 0; i < count && err == EADDRINUSE; i++) {
		weft_share_read(config, first + i, share, why);
		err = claim(share->routes[0].ip);
	}
	if (err == EADDRINUSE)
		return refuse(why,
			      "WEFT_DPDK_ADDR is for %d process%s, and so many of this host are "
			      "using it. Add a ; "
			      "and an address for each more, and their ports to WEFT_DPDK_ARGS",
			      count, count == 1 ? "" : "es");
	return !err || refuse(why, "cannot open a socket: %s", strerror(err));
}
