/* The assertions on which the schedules rely must be compiled in, and must fire. */
#include <criterion/criterion.h>
#include <criterion/redirect.h>
#include <signal.h>

#include "net/cm/cm.h"
#include "tests/schedules/world.h"

static struct weft_conn *conn;

/* A mistake in here is a failure, and not the abort that a test expects. */
static void make_connecting_sender(void)
{
	static struct weft_rail rail = { .transport = &fake_sockets, .config = &world.config };
	static const struct weft_device device = { .rails = { &rail }, .tcp_rails = { &rail } };

	cr_redirect_stderr();
	cr_assert(!weft_conn_create(&device, true, &conn));
	weft_conn_lock(conn);
	weft_conn_set_state(conn, WEFT_CONN_CONNECTING);
	weft_lane_start_connecting(&conn->lanes[WEFT_FIRST_PRIMARY_LANE], 0, 0, 1);
	weft_conn_unlock(conn);
}

TestSuite(assertions, .init = make_connecting_sender);

Test(assertions, allow_legal_transitions)
{
	weft_conn_lock(conn);
	weft_conn_fail(conn, -ENOTCONN, "the test says so");
	cr_assert_eq(conn->state, WEFT_CONN_FAILING);
	weft_conn_shut_down(conn);
	cr_assert_eq(conn->state, WEFT_CONN_ENDED);
	cr_assert_eq(conn->lanes[WEFT_FIRST_PRIMARY_LANE].state, WEFT_LANE_FENCED);
	weft_conn_unlock(conn);
	weft_conn_destroy(conn);
}

Test(assertions, catch_a_connection_that_moves_backward, .signal = SIGABRT)
{
	weft_conn_lock(conn);
	weft_conn_set_state(conn, WEFT_CONN_HANDSHAKING);
}

Test(assertions, catch_a_lane_that_is_reset_without_a_fence, .signal = SIGABRT)
{
	weft_conn_lock(conn);
	weft_lane_reset(&conn->lanes[WEFT_FIRST_PRIMARY_LANE]);
}

Test(assertions, catch_a_change_without_the_lock, .signal = SIGABRT)
{
	weft_lane_fence(&conn->lanes[WEFT_FIRST_PRIMARY_LANE]);
}

Test(assertions, catch_a_stale_cache, .signal = SIGABRT)
{
	weft_conn_lock(conn);
	conn->agreed.worker_lanes = 4;
	weft_conn_unlock(conn);
}
