/*
 * The service thread. It accepts and dials sockets, and makes and repairs connections. It also
 * drives those whose owners have stopped calling, since NCCL gives a plugin no CPU once its last
 * request is done.
 */
#ifndef WEFT_NET_SOCK_THREAD_H
#define WEFT_NET_SOCK_THREAD_H

#include "base/loop.h"

/* Get its loop, which starts on first use; or NULL, with a warning, if that fails. Thread-safe. */
struct weft_loop *weft_service_loop(void);

#endif
