/*
 * The paths by which a peer may be reached, in the order in which to try them, and the process's
 * memory of how each has fared. Only the service thread calls these functions.
 */
#ifndef WEFT_NET_SOCK_PATHS_H
#define WEFT_NET_SOCK_PATHS_H

#include "net/sock/socket.h"

/* A port that refuses for this long is no longer the peer's. A firewall may reject for less. */
#define WEFT_REFUSED_NS (400 * WEFT_MSEC)

#define WEFT_MAX_PATHS 96
#define WEFT_ANY_RAIL (-1)

/*
 * How a path fared when the peer was last reached. It is kept by address, and so for a whole host.
 */
enum weft_path_health {
	WEFT_PATH_UNKNOWN,
	WEFT_PATH_WORKS,
	WEFT_PATH_SILENT, /* It did not connect, so it gets no head start. */
	/* It refused although the peer was there, so its refusals prove nothing. */
	WEFT_PATH_REJECTS,
	WEFT_PATH_MUTE, /* It connected and then passed nothing, so it is tried last. */
};

struct weft_candidate {
	struct weft_path path;
	enum weft_path_health health;
	/*
	 * This host has the peer's address too, as it has a container bridge's. It leads back here.
	 */
	bool leads_here;
	/*
	 * Nobody else is likely to answer there. That cannot be said of the peer's container
	 * bridge.
	 */
	bool leads_to_peer;
	bool link_down;
	uint64_t rtt; /* Its round trip in nanoseconds when it last connected, or 0. */
	int cost;     /* Lower is tried sooner. */
};

enum weft_path_scope {
	WEFT_ALL_PATHS,
	WEFT_OWN_PATHS, /* Those that are no detour. */
	WEFT_ONE_PATH,  /* Only `first`. */
};

struct weft_path_query {
	enum weft_path_scope scope;
	const struct weft_device *device; /* Its interfaces are preferred. It may be NULL. */
	/* With WEFT_OWN_PATHS: the one of each device's tcp_rails to use, or WEFT_ANY_RAIL. */
	int tcp_rail, peer_tcp_rail;
	struct weft_path first; /* A path to try before all others, if there is one. */
	struct weft_listen_addrs addrs;
};

struct weft_candidates {
	unsigned count;
	bool incomplete; /* The peer has addresses, or this host links, that are left out. */
	struct weft_candidate at[WEFT_MAX_PATHS];
};

void weft_paths_list(const struct weft_path_query *query, struct weft_candidates *list);
/* Get the path to an address at which the peer has answered a broadcast. */
struct weft_candidate weft_path_to_located(const union weft_addr *addr, uint16_t port);

/* Where a socket on a path will really start from. */
struct weft_egress {
	unsigned ifindex; /* It is 0 if the peer is on this host, or if routing does not say. */
	union weft_addr source;
	bool needs_binding; /* Routing would choose another interface. */
};

/* Ask routing. Returns 0, -ENETDOWN, or -ENOLINK if the path lacks the gateway that it needs. */
int weft_path_resolve(const struct weft_path *path, struct weft_egress *egress);

/* Whether a socket that leaves by the rail for the address avoids the devices' own interfaces. */
bool weft_path_is_detour(const struct weft_path_query *query, const union weft_addr *peer,
			 const struct weft_rail *rail);

/* Remember how a path has fared. For one that works, that includes its segment size. */
void weft_path_remember(const struct weft_path *path, enum weft_path_health health);
void weft_path_remember_rtt(const struct weft_path *path, uint64_t rtt);
/*
 * Remember a refusal after which the peer was still there. It is soon forgotten, unless another
 * that comes WEFT_REFUSED_NS later confirms it.
 */
void weft_path_remember_rejection(const struct weft_path *path, uint64_t refused_at);
bool weft_path_would_confirm_rejection(const struct weft_path *path, uint64_t refused_at);

#endif
