/* Questions to the kernel's routing tables. Where netlink is forbidden, no route is found. */
#ifndef WEFT_BASE_HOST_ROUTES_H
#define WEFT_BASE_HOST_ROUTES_H

#include "base/addr.h"

/* An address that the route does not have is of the family AF_UNSPEC. */
struct weft_route {
	unsigned ifindex;
	unsigned prefix_bits;
	bool has_gateway;
	union weft_addr gateway, source;
};

struct weft_route_query {
	const union weft_addr *to;
	const union weft_addr *from; /* or NULL */
	unsigned ifindex;            /* Only routes by this interface count, unless it is 0. */
	bool wants_prefix;           /* Without this, prefix_bits is that of a single address. */
};

/* Find the route that a packet would take. Returns false if there is none. */
bool weft_route_get(struct weft_route_query query, struct weft_route *route);

/* Get the interface by which a connected socket's packets leave, or 0 if that is not known. */
unsigned weft_route_egress_of(int fd);

/* Visit each next hop of the routes that have a gateway. Of a huge table only the start is read. */
void weft_routes_visit_gateways(int family, void (*visit)(const struct weft_route *, void *),
				void *arg);

#endif
