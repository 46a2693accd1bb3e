/*
 * Finding the route that a link's data took. A connection counts its bytes by rail, which shows
 * what it chose. Where interfaces share a subnet, routing and ARP may choose otherwise, so the
 * kernel is asked too.
 */
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "net/net.h"
#include "tools/weft/perf/matrix/matrix.h"

static const struct weft_rail *other_rail(struct weft_conn *conn, const struct weft_rail *own)
{
	struct weft_rail_bytes traffic[WEFT_MAX_TRAFFIC];
	int count = weft_conn_get_traffic(conn, traffic);

	for (int i = 0; i < count; i++)
		if (traffic[i].rail != own && traffic[i].bytes)
			return traffic[i].rail;
	return NULL;
}

static void add_attribute(struct nlmsghdr *message, int type, const void *data, size_t len)
{
	struct rtattr *attribute = (struct rtattr *)((char *)message + message->nlmsg_len);

	*attribute = (struct rtattr){ RTA_LENGTH(len), (unsigned short)type };
	memcpy(RTA_DATA(attribute), data, len);
	message->nlmsg_len += RTA_SPACE(len);
}

static void add_address(struct nlmsghdr *message, int type, const union weft_addr *addr)
{
	if (addr->any.sa_family == AF_INET)
		add_attribute(message, type, &addr->v4.sin_addr, sizeof(addr->v4.sin_addr));
	else
		add_attribute(message, type, &addr->v6.sin6_addr, sizeof(addr->v6.sin6_addr));
}

/* The interface by which a socket's packets leave, or 0 if that is not known. */
static unsigned egress_interface(int fd)
{
	union {
		struct nlmsghdr header;
		char bytes[1024];
	} message = { .header = { NLMSG_SPACE(sizeof(struct rtmsg)), RTM_GETROUTE, NLM_F_REQUEST, 0,
				  0 } };
	struct rtmsg *route = NLMSG_DATA(&message);
	union weft_addr own = { 0 }, peer = { 0 };
	char bound[IF_NAMESIZE] = "";
	int kernel, len;

	if (!getsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, bound, &(socklen_t){ sizeof(bound) }) &&
	    *bound)
		return if_nametoindex(bound);
	if (getsockname(fd, &own.any, &(socklen_t){ sizeof(own) }) ||
	    getpeername(fd, &peer.any, &(socklen_t){ sizeof(peer) }) ||
	    (kernel = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE)) < 0)
		return 0;
	route->rtm_family = (unsigned char)own.any.sa_family;
	route->rtm_src_len = route->rtm_dst_len = own.any.sa_family == AF_INET ? 32 : 128;
	add_address(&message.header, RTA_SRC, &own);
	add_address(&message.header, RTA_DST, &peer);
	len = send(kernel, &message, message.header.nlmsg_len, 0) < 0
		      ? 0
		      : (int)recv(kernel, &message, sizeof(message), 0);
	close(kernel);
	len = message.header.nlmsg_type == RTM_NEWROUTE ? len - (int)NLMSG_SPACE(sizeof(*route))
							: 0;
	for (struct rtattr *attribute = RTM_RTA(route); RTA_OK(attribute, len);
	     attribute = RTA_NEXT(attribute, len))
		if (attribute->rta_type == RTA_OIF)
			return *(unsigned *)RTA_DATA(attribute);
	return 0;
}

/* The interface by which an accepted IPv4 socket's handshake came, or 0. IPv6 has no ARP flux. */
static unsigned ingress_interface(int fd)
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

static enum matrix_state route_of(struct weft_conn *conn, unsigned (*interface_of)(int fd),
				  char via[WEFT_NAME_BYTES])
{
	const struct weft_rail *own = weft_conn_device(conn)->rails[0],
			       *other = other_rail(conn, own);
	unsigned interface;
	int fd;

	if (other) {
		weft_text_copy(via, WEFT_NAME_BYTES, other->name);
		return other->transport == own->transport ? MATRIX_DETOUR : MATRIX_TCP;
	}
	fd = own->transport->one_sided ? -1 : weft_conn_dup_ctrl_socket(conn);
	if (fd < 0)
		return MATRIX_OK;
	interface = interface_of(fd);
	close(fd);
	if (!if_indextoname(interface, via))
		return MATRIX_OK;
	/* Indices are compared, and not names, because an alias such as eth0:1 is on eth0. */
	return interface == if_nametoindex(own->name) ? MATRIX_OK : MATRIX_DETOUR;
}

enum matrix_state matrix_route(const struct perf_link *link, char via[WEFT_NAME_BYTES])
{
	enum matrix_state state = route_of(link->send_comm, egress_interface, via);

	return state == MATRIX_OK ? route_of(link->recv_comm, ingress_interface, via) : state;
}
