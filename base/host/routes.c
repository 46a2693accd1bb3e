#include "base/host/routes.h"

#include <linux/rtnetlink.h>
#include <net/if.h>
#include <string.h>
#include <unistd.h>

#include "base/util.h"

#define MAX_VISITED 8192 /* A host that speaks BGP may have a million routes. */

union netlink_buffer {
	struct nlmsghdr header;
	char bytes[8192];
};

static struct rtmsg *start_request(union netlink_buffer *request, int family, int flags)
{
	struct rtmsg *message = NLMSG_DATA(&request->header);

	request->header = (struct nlmsghdr){ .nlmsg_len = NLMSG_SPACE(sizeof(*message)),
					     .nlmsg_type = RTM_GETROUTE,
					     .nlmsg_flags = (uint16_t)(NLM_F_REQUEST | flags) };
	*message = (struct rtmsg){ .rtm_family = (unsigned char)family };
	return message;
}

static void add_attribute(union netlink_buffer *request, int type, const void *data, size_t len)
{
	struct rtattr *attribute = (struct rtattr *)(request->bytes + request->header.nlmsg_len);

	*attribute = (struct rtattr){ RTA_LENGTH(len), (unsigned short)type };
	memcpy(RTA_DATA(attribute), data, len);
	request->header.nlmsg_len += RTA_SPACE(len);
}

/* Returns the number of bits in the address. */
static unsigned char add_address(union netlink_buffer *request, int type,
				 const union weft_addr *addr)
{
	if (addr->any.sa_family == AF_INET) {
		add_attribute(request, type, &addr->v4.sin_addr, sizeof(addr->v4.sin_addr));
		return 32;
	}
	add_attribute(request, type, &addr->v6.sin6_addr, sizeof(addr->v6.sin6_addr));
	return 128;
}

/* Returns the socket from which to read the answer, or -1. */
static int send_request(const union netlink_buffer *request)
{
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);

	if (fd < 0 || send(fd, request, request->header.nlmsg_len, 0) > 0)
		return fd;
	close(fd);
	return -1;
}

static void read_address(const struct rtattr *attribute, union weft_addr *addr)
{
	if (RTA_PAYLOAD(attribute) == sizeof(addr->v4.sin_addr)) {
		*addr = (union weft_addr){ .v4.sin_family = AF_INET };
		memcpy(&addr->v4.sin_addr, RTA_DATA(attribute), sizeof(addr->v4.sin_addr));
	} else if (RTA_PAYLOAD(attribute) == sizeof(addr->v6.sin6_addr)) {
		weft_addr_unpack(addr, RTA_DATA(attribute));
	}
}

/* Returns the list of next hops, if the route has several. */
static struct rtattr *read_attributes(struct rtattr *attribute, int len, struct weft_route *route)
{
	struct rtattr *next_hops = NULL;

	for (; RTA_OK(attribute, len); attribute = RTA_NEXT(attribute, len)) {
		if (attribute->rta_type == RTA_OIF)
			memcpy(&route->ifindex, RTA_DATA(attribute), sizeof(route->ifindex));
		else if (attribute->rta_type == RTA_PREFSRC)
			read_address(attribute, &route->source);
		else if (attribute->rta_type == RTA_GATEWAY)
			read_address(attribute, &route->gateway);
		else if (attribute->rta_type == RTA_MULTIPATH)
			next_hops = attribute;
		if (attribute->rta_type == RTA_GATEWAY || attribute->rta_type == RTA_VIA)
			route->has_gateway = true;
	}
	return next_hops;
}

static struct rtattr *read_route(struct nlmsghdr *header, struct weft_route *route)
{
	struct rtmsg *message = NLMSG_DATA(header);

	*route = (struct weft_route){ .prefix_bits = message->rtm_dst_len };
	return read_attributes(RTM_RTA(message), (int)RTM_PAYLOAD(header), route);
}

bool weft_route_get(struct weft_route_query query, struct weft_route *route)
{
	union netlink_buffer buffer;
	struct rtmsg *message = start_request(&buffer, query.to->any.sa_family, 0);
	int fd, len;

	message->rtm_flags = query.wants_prefix ? RTM_F_FIB_MATCH : 0;
	message->rtm_dst_len = add_address(&buffer, RTA_DST, query.to);
	if (query.from)
		message->rtm_src_len = add_address(&buffer, RTA_SRC, query.from);
	if (query.ifindex)
		add_attribute(&buffer, RTA_OIF, &query.ifindex, sizeof(query.ifindex));
	fd = send_request(&buffer);
	if (fd < 0)
		return false;
	len = (int)recv(fd, &buffer, sizeof(buffer), 0);
	close(fd);
	if (len <= 0 || !NLMSG_OK(&buffer.header, (unsigned)len) ||
	    buffer.header.nlmsg_type != RTM_NEWROUTE)
		return false;
	read_route(&buffer.header, route);
	return true;
}

unsigned weft_route_egress_of(int fd)
{
	union weft_addr own = { 0 }, peer = { 0 };
	char bound[IF_NAMESIZE] = "";
	struct weft_route route;

	if (!getsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, bound, &(socklen_t){ sizeof(bound) }) &&
	    *bound)
		return if_nametoindex(bound);
	if (getsockname(fd, &own.any, &(socklen_t){ sizeof(own) }) ||
	    getpeername(fd, &peer.any, &(socklen_t){ sizeof(peer) }) ||
	    !weft_route_get((struct weft_route_query){ .to = &peer, .from = &own }, &route))
		return 0;
	return route.ifindex;
}

static void visit_next_hops(struct nlmsghdr *header,
			    void (*visit)(const struct weft_route *, void *), void *arg)
{
	struct weft_route route;
	struct rtattr *next_hops = read_route(header, &route);
	struct rtnexthop *hop = next_hops ? RTA_DATA(next_hops) : NULL;
	int len = next_hops ? (int)RTA_PAYLOAD(next_hops) : 0;

	if (route.has_gateway)
		visit(&route, arg);
	for (; len >= (int)sizeof(*hop) && RTNH_OK(hop, len); hop = RTNH_NEXT(hop)) {
		struct weft_route one = route;

		len -= RTNH_ALIGN(hop->rtnh_len);
		one.ifindex = (unsigned)hop->rtnh_ifindex;
		read_attributes(RTNH_DATA(hop), hop->rtnh_len - (int)sizeof(*hop), &one);
		if (one.has_gateway)
			visit(&one, arg);
	}
}

void weft_routes_visit_gateways(int family, void (*visit)(const struct weft_route *, void *),
				void *arg)
{
	union netlink_buffer buffer;
	int fd, len, visited = 0;
	bool more = true;

	start_request(&buffer, family, NLM_F_DUMP);
	fd = send_request(&buffer);
	if (fd < 0)
		return;
	while (more && (len = (int)recv(fd, &buffer, sizeof(buffer), 0)) > 0) {
		for (struct nlmsghdr *header = &buffer.header;
		     more && len > 0 && NLMSG_OK(header, (unsigned)len);
		     header = NLMSG_NEXT(header, len)) {
			more = header->nlmsg_type == RTM_NEWROUTE && visited++ < MAX_VISITED;
			if (more)
				visit_next_hops(header, visit, arg);
		}
	}
	close(fd);
}
