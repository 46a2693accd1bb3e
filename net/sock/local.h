/*
 * This process's place in the network: its id, its port, and its host's addresses and links. The
 * service thread follows their changes through rtnetlink. Where that is forbidden, a lost link
 * still shows as a stall.
 */
#ifndef WEFT_NET_SOCK_LOCAL_H
#define WEFT_NET_SOCK_LOCAL_H

#include "base/host/addrs.h"
#include "net/wire/handle.h"

/* Draw the id and read the addresses, on first use. Only the listener calls these two. */
int weft_local_open(struct weft_loop *service);
void weft_local_set_port(uint16_t port);

/* List where the process listens. The interfaces of a device come first. Thread-safe. */
void weft_local_list(const struct weft_device *device, struct weft_listen_addrs *list);
/* Get a copy of the host's addresses, which the caller frees; or NULL. Thread-safe. */
struct weft_host_addrs *weft_local_copy_addrs(void);
/* Kick the task whenever an address or a link changes. Thread-safe. */
void weft_local_subscribe(struct weft_task *task);

/* Only the service thread calls the rest. */

uint64_t weft_local_id(void);
/* The addresses stay valid until the calling task returns. */
const struct weft_host_addrs *weft_local_addrs(void);
/* Whether any permitted address is not loopback. */
bool weft_local_reaches_other_hosts(void);
bool weft_local_has(const union weft_addr *addr);
/* Whether the address is on one of the subnets that the rail has now. */
bool weft_local_is_on_link(const struct weft_rail *rail, const union weft_addr *addr);
/*
 * Get the rail of an interface, or with 0 of the interface that has the address. NULL on failure.
 */
struct weft_rail *weft_local_rail(unsigned ifindex, const union weft_addr *addr);

#endif
