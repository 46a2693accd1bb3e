/* Plain sockets, for tests that play a stranger, a broken peer or the network. */
#ifndef WEFT_TESTS_RAW_H
#define WEFT_TESTS_RAW_H

#include "net/wire/handshake.h"
#include "tests/support/pair.h"

/* Connect a blocking socket to the handle's first address. */
int raw_dial(const void *handle);
/* Listen on loopback, and make the handle name that instead of its own addresses. */
int raw_redirect(void *handle);
void raw_send(int fd, const void *data, size_t len);
/* Wait until the other end closes fd; then close it. */
void raw_await_close(int fd);

#endif
