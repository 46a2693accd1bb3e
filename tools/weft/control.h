/*
 * The control sockets between two commands: `weft perf` and its server, the ranks of a matrix, and
 * two doctors. They block. They are plain sockets and not the plugin's, so that they can report its
 * faults.
 */
#ifndef WEFT_TOOLS_CONTROL_H
#define WEFT_TOOLS_CONTROL_H

#include <stddef.h>

#include "base/addr.h"

#define CONTROL_PORT 18516
#define CONTROL_MAX_ADDRS 8

/*
 * Listen at ADDRESS:PORT, or with no address on all. Returns the socket, or reports why not and -1.
 */
int control_listen(const char *address, union weft_addr *bound);
/* The same with another default port. Its error says to name another address with `cure`. */
int control_serve(const char *address, uint16_t port, const char *cure, union weft_addr *bound);
/*
 * Connect to the first address that answers within timeout_ms. Returns the socket, or a negative
 * errno that it does not report. *tried is the last address that it has tried.
 */
int control_dial(const union weft_addr *addrs, int count, int timeout_ms, union weft_addr *tried);

/* Write and read all of the bytes. They report nothing, and return 0 or a negative errno. */
int control_write(int fd, const void *data, size_t len);
int control_read(int fd, void *data, size_t len);
/* Make a read return -EAGAIN after that many seconds of silence. With 0 it waits for ever. */
void control_set_timeout(int fd, int seconds);

#endif
