/* How a large message is cut for the sockets of a connection. */
#include "net/data/stripe.h"

#include <criterion/criterion.h>

Test(stripe, a_message_takes_its_share_of_the_sockets)
{
	static struct weft_conn conn = { .cache = { .active = (uint64_t)0xf
							      << WEFT_FIRST_WORKER_LANE,
						    .width = 4,
						    .min_frag = 32 * WEFT_KIB,
						    .max_frag = WEFT_MIB } };
	struct weft_lane *busy = &conn.lanes[WEFT_FIRST_WORKER_LANE];

	cr_assert_eq(weft_stripe_frag_len(&conn, WEFT_MIB), WEFT_MIB / 4);
	busy->outstanding = WEFT_MIB;
	cr_assert_eq(weft_stripe_frag_len(&conn, WEFT_MIB), WEFT_MIB / 2);
	busy->outstanding = 3 * WEFT_MIB;
	cr_assert_eq(weft_stripe_frag_len(&conn, WEFT_MIB), WEFT_MIB);
}
