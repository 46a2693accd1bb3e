/* What the tools may ask about a connection. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "base/host/routes.h"
#include "net/cm/endpoint.h"

#define LOOPBACK_IFINDEX 1 /* in every network namespace */

const struct weft_device *weft_conn_device(const struct weft_conn *conn)
{
	return conn->device;
}

int weft_conn_get_traffic(struct weft_conn *conn, struct weft_rail_bytes traffic[WEFT_MAX_TRAFFIC])
{
	int count;

	weft_conn_lock(conn);
	count = weft_conn_list_traffic(conn, traffic);
	weft_conn_unlock(conn);
	return count;
}

/* The interface by which an accepted IPv4 socket's handshake came, or 0. IPv6 has no ARP flux. */
static unsigned ingress_of(int fd)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(struct in_pktinfo))];
	} options = { 0 };
	struct in_pktinfo info;

	if (setsockopt(fd, IPPROTO_IP, IP_PKTINFO, &(int){ 1 }, sizeof(int)) ||
	    getsockopt(fd, IPPROTO_IP, IP_PKTOPTIONS, &options, &(socklen_t){ sizeof(options) }) ||
	    options.header.cmsg_type != IP_PKTINFO)
		return 0;
	memcpy(&info, CMSG_DATA(&options.header), sizeof(info));
	return (unsigned)info.ipi_ifindex;
}

/* For a packet from this host, the kernel gives as its ingress the interface that has the address.
 */
static unsigned interface_of(int fd, bool sender)
{
	unsigned egress = weft_route_egress_of(fd);

	return sender || egress == LOOPBACK_IFINDEX ? egress : ingress_of(fd);
}

static int dup_socket(const struct weft_lane *lane)
{
	int fd;

	if (!weft_lane_is_up(lane) || lane->rail->transport->one_sided)
		return -1;
	lane->ep->ops->poll_events(lane->ep, &fd);
	return fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

/* The kernel is asked through copies of the sockets, so that the lock is not held meanwhile. */
int weft_conn_get_routes(struct weft_conn *conn, struct weft_route_bytes routes[WEFT_MAX_TRAFFIC])
{
	struct weft_rail_bytes traffic[WEFT_MAX_TRAFFIC];
	int sockets[WEFT_MAX_LANES], lanes = 0, count;
	const struct weft_lane *lane;

	weft_conn_lock(conn);
	count = weft_conn_list_traffic(conn, traffic);
	WEFT_FOR_EACH_LANE(lane, conn, WEFT_ALL_LANES)
		if (lane->rail)
			sockets[lanes++] = dup_socket(lane);
	weft_conn_unlock(conn);
	for (int i = 0; i < count; i++)
		routes[i] = (struct weft_route_bytes){ traffic[i].rail, traffic[i].bytes, 0 };
	for (int i = 0; i < lanes; i++) {
		if (sockets[i] < 0)
			continue;
		routes[i].ifindex = interface_of(sockets[i], conn->sender);
		close(sockets[i]);
	}
	return count;
}
