#include "net/cm/long_path.h"

#include "net/cm/cm.h"
#include "net/conn/tx.h"

/* Between these round trips a queue may be the cause, which other paths would get round. */
#define SHORT_NS (2 * WEFT_MSEC)
#define LONG_NS (100 * WEFT_MSEC)

void weft_long_path_step(struct weft_conn *conn)
{
	struct weft_lane *ctrl = weft_ctrl_lane(conn);
	struct weft_tx *tx = conn->tx;
	uint64_t rtt;

	if (conn->agreed.has_one_sided || conn->agreed.fused_tcp || !weft_lane_is_up(ctrl))
		return;
	rtt = ctrl->ep->ops->get_acks(ctrl->ep).min_rtt_ns;
	if (rtt < SHORT_NS)
		tx->on_long_path = false;
	else if (rtt >= LONG_NS || conn->cm->multipath.lacks_backlog)
		tx->on_long_path = true;
}
