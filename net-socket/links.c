/* Following the interfaces, so that a lost link is left at once and not after a timeout. */
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/text.h"
#include "net-socket/tcp.h"

static struct weft_rail *rails[WEFT_MAX_TCP_RAILS];
static int rail_count;

/* An event only says that it is time to look: events can be lost, and most are about others. */
static bool hear_links(struct weft_async_events *alerts)
{
	bool changed = false;
	char unread;

	while (recv(alerts->fd, &unread, 1, 0) >= 0 || errno == ENOBUFS)
		;
	for (int i = 0; i < rail_count; i++) {
		struct ifreq request = { 0 };
		bool down;

		weft_text_copy(request.ifr_name, sizeof(request.ifr_name), rails[i]->name);
		down = ioctl(alerts->fd, SIOCGIFFLAGS, &request)
			       ? errno == ENODEV
			       : !(request.ifr_flags & IFF_RUNNING);
		changed |= down != rails[i]->down;
		rails[i]->outages += down && !rails[i]->down;
		rails[i]->down = down;
	}
	return changed;
}

/* Where netlink is forbidden, a lost link still shows as a stall. */
void weft_tcp_follow_link(struct weft_rail *rail)
{
	static struct weft_async_events alerts = { .fd = -1, .handle = hear_links };
	const struct sockaddr_nl links = { .nl_family = AF_NETLINK, .nl_groups = RTMGRP_LINK };

	if (!rail_count) {
		int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);

		if (fd >= 0 && bind(fd, (const struct sockaddr *)&links, sizeof(links)))
			close(fd);
		else
			alerts.fd = fd;
	}
	rails[rail_count++] = rail;
	rail->async_events = alerts.fd < 0 ? NULL : &alerts;
}
