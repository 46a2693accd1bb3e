/*
 * The rails of the host's interfaces: those that discovery has made devices of, and any other that
 * a socket has used since. They last as long as the process. The functions are thread-safe.
 */
#ifndef WEFT_NET_DEV_TCP_RAILS_H
#define WEFT_NET_DEV_TCP_RAILS_H

#include "net/net.h"

/* Add a rail that discovery has found. Returns false if there is no memory. */
bool weft_tcp_rails_add(struct weft_rail *rail);
/* Get the rail of an interface, and make it if there is none. Returns NULL without memory. */
struct weft_rail *weft_tcp_rails_get(const struct weft_config *config, const char *name);
/* Visit every rail. The visitor must not call these functions. */
void weft_tcp_rails_visit(void (*visit)(struct weft_rail *rail, void *arg), void *arg);

#endif
