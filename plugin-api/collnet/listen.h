/* Connecting the ranks of a ring. struct weft_collnet_ops has each function's contract. */
#ifndef WEFT_PLUGIN_API_COLLNET_LISTEN_H
#define WEFT_PLUGIN_API_COLLNET_LISTEN_H

#include "plugin-api/collnet/ops.h"

int weft_collnet_listen_open(const struct weft_collnet_host_ops *host, const void *owner,
			     enum weft_view view, int device, void *handle,
			     struct weft_collnet_listen **out);
int weft_collnet_listen_connect(struct weft_collnet_listen *listen, void *const *handles, int ranks,
				int rank, struct weft_collnet_ring **out);
void weft_collnet_listen_close(struct weft_collnet_listen *listen);
void weft_collnet_listen_close_owned(const void *owner);

#endif
