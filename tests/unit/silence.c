/* How long a lane has been silent, when its callers have read the clock at different times. */
#include <criterion/criterion.h>

#include "net/data/stall.h"

static struct weft_ep_progress always_owed(struct weft_ep *ep)
{
	(void)ep;
	return (struct weft_ep_progress){ .owed = true };
}

static void send_nothing(struct weft_ep *ep)
{
	(void)ep;
}

Test(silence, is_not_changed_by_a_caller_with_an_older_time)
{
	static const struct weft_lane_ops ops = { .get_progress = always_owed,
						  .keepalive = send_nothing };
	struct weft_ep ep = { .ops = &ops };
	struct weft_lane lane = { .ep = &ep };

	cr_assert_eq(weft_lane_measure_silence(&lane, 1000), 0);
	cr_assert_eq(weft_lane_measure_silence(&lane, 999), 0);
	cr_assert_eq(weft_lane_measure_silence(&lane, 1500), 500);
	cr_assert_eq(weft_lane_measure_silence(&lane, 1200), 500);
}
