/* Large messages on a path whose round trip is long. */
#include <linux/tcp.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/support/counters.h"

static _Atomic uint32_t added_us;

/* This takes the place of libc's for the plugin, since a kernel need not have netem. */
__attribute__((visibility("default"))) int getsockopt(int fd, int level, int optname, void *optval,
						      socklen_t *optlen)
{
	int result = (int)syscall(SYS_getsockopt, fd, level, optname, optval, optlen);

	if (!result && level == IPPROTO_TCP && optname == TCP_INFO && added_us) {
		((struct tcp_info *)optval)->tcpi_rtt += added_us;
		((struct tcp_info *)optval)->tcpi_min_rtt += added_us;
	}
	return result;
}

Test(long_path, takes_megabytes_before_their_receives_are_posted)
{
	const size_t len = 700 * KIB;
	struct pair pair;

	added_us = 150000;
	pair_open(&pair, newest_net(), MIB);
	for (uint64_t first = 0; first < 30; first += 10) {
		for (uint64_t i = first; i < first + 10; i++)
			finish(&pair, start_send(&pair.tx, 0, len, 0, i), NULL, NULL);
		for (uint64_t i = first; i < first + 10; i++) {
			MUST(finish(&pair, NULL, start_recv(&pair.rx, 0, MIB, 0), NULL) ==
			     (int)len);
			MUST(pattern_holds(pair.rx.memory, len, i));
		}
	}
	pair_close(&pair);
	cr_assert_eq(lanes_numbered(SELF, RECEIVERS, 0).bytes, 30 * len);
}
