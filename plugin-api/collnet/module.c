/* The table that the CollNet module gives its host. */
#include "base/module.h"

#include "plugin-api/collnet/listen.h"
#include "plugin-api/collnet/ring.h"

static const struct weft_collnet_ops ops = {
	.listen = weft_collnet_listen_open,
	.connect = weft_collnet_listen_connect,
	.close_listen = weft_collnet_listen_close,
	.close_listens_of = weft_collnet_listen_close_owned,
	.post = weft_collnet_ring_post,
	.test = weft_collnet_req_test,
	.close = weft_collnet_ring_close,
};

WEFT_MODULE(&ops);
