/*
 * Finding the route that a link's data took. A connection counts its bytes by rail, which shows
 * what it chose. Where interfaces share a subnet, routing and ARP may choose otherwise, so the
 * kernel is asked too.
 */
#include <net/if.h>
#include <string.h>
#include <unistd.h>

#include "base/host/routes.h"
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
	enum matrix_state state = route_of(link->send_comm, weft_route_egress_of, via);

	return state == MATRIX_OK ? route_of(link->recv_comm, ingress_interface, via) : state;
}
