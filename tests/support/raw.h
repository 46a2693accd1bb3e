/* Plain sockets at a handle's door, for tests that play a stranger, a broken peer or the network.
 */
#ifndef WEFT_TESTS_RAW_H
#define WEFT_TESTS_RAW_H

#include "net/wire.h"
#include "tests/support/pair.h"

/* A blocking socket, connected to the handle's first door. */
int raw_dial(const void *handle);
/* Listen on loopback, and make the handle name that instead of its own doors. */
int raw_redirect(void *handle);
void raw_send(int fd, const void *data, size_t len);
/* Wait until the other end closes fd; then close it. */
void raw_await_close(int fd);

#endif
