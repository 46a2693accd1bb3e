/* The contract of a lane, over the transport under test. This alone bypasses the plugin. */
#include <stdlib.h>
#include <unistd.h>

#include "base/socket.h"
#include "net/net.h"
#include "tests/support/lane_contract.h"
#include "tests/support/pair.h"

static void pause_briefly(void)
{
	usleep(100);
}

static struct weft_rail *first_rail_of(const char *variable)
{
	const char *name = getenv(variable);

	for (int i = 0; i < weft_device_count(WEFT_PORTS); i++)
		if (!name || !strcmp(weft_device_get(WEFT_PORTS, i)->name, name))
			return weft_device_get(WEFT_PORTS, i)->rails[0];
	fail_test(variable, __FILE__, __LINE__);
}

static void connect_sockets(struct lane_rig *rig)
{
	const struct weft_config *config = rig->rails[0]->config;
	union weft_addr addr = rig->rails[0]->addr, from;
	int listener = weft_socket_listen(&addr, config);

	rig->fds[0] = weft_socket_open(addr.any.sa_family, config);
	MUST(listener >= 0 && rig->fds[0] >= 0);
	MUST(!connect(rig->fds[0], &addr.any, weft_addr_len(&addr)) || errno == EINPROGRESS);
	UNTIL((rig->fds[1] = weft_socket_accept(listener, &from)) >= 0)
		;
	weft_socket_close(listener);
}

Test(lanes, keep_their_contract)
{
	struct lane_rig rig = { .fds = { -1, -1 }, .wait = pause_briefly };

	setenv("NCCL_SOCKET_IFNAME", "=lo", 0);
	weft_net_open(capture_log);
	rig.rails[0] = first_rail_of("TEST_SEND_DEVICE");
	rig.rails[1] = first_rail_of("TEST_RECV_DEVICE");
	cr_assert_str_eq(rig.rails[0]->transport->name, transport_under_test());
	if (over_tcp())
		connect_sockets(&rig);
	check_lane_contract(&rig);
}
