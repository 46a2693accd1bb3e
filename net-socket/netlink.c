/*
 * Link events from rtnetlink, so that a connection leaves a lost link at once, and not after a
 * timeout.
 */
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/text.h"
#include "net-socket/tcp.h"

static struct weft_rail *rails[WEFT_MAX_TCP_RAILS];
static int rail_count;

/*
 * An event is only a prompt to read every interface's flags, because events can be lost and most
 * are about other interfaces.
 */
static bool handle_link_events(struct weft_async_events *events)
{
	bool changed = false;
	char unread;

	while (recv(events->fd, &unread, 1, 0) >= 0 || errno == ENOBUFS)
		;
	for (int i = 0; i < rail_count; i++) {
		struct ifreq request = { 0 };
		bool down;

		weft_text_copy(request.ifr_name, sizeof(request.ifr_name), rails[i]->name);
		if (ioctl(events->fd, SIOCGIFFLAGS, &request))
			down = errno == ENODEV;
		else
			down = !(request.ifr_flags & IFF_RUNNING);
		if (down == rails[i]->down)
			continue;
		changed = true;
		if (down)
			rails[i]->outages++;
		rails[i]->down = down;
	}
	return changed;
}

/* Where netlink is forbidden, a lost link still shows as a stall. */
void weft_tcp_watch_link(struct weft_rail *rail)
{
	static struct weft_async_events events = { .fd = -1, .handle = handle_link_events };
	const struct sockaddr_nl links = { .nl_family = AF_NETLINK, .nl_groups = RTMGRP_LINK };

	if (!rail_count) {
		int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_ROUTE);

		if (fd >= 0 && bind(fd, (const struct sockaddr *)&links, sizeof(links)))
			close(fd);
		else
			events.fd = fd;
	}
	rails[rail_count++] = rail;
	rail->async_events = events.fd < 0 ? NULL : &events;
}
