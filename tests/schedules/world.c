/*
 * Drawing a world, its faults, and its clock. TEST_SCHEDULES says how many schedules each test
 * runs, and TEST_FIRST_SEED from which on; TEST_VERBOSE=1 prints the log.
 */
#include "tests/schedules/world.h"

#include <arpa/inet.h>
#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>

#include "net/cm/conn_list.h"
#include "net/data/target.h"
#include "tests/support/capture.h"
#include "tests/support/env.h"

struct world world = { .ctrl_depth = 8 };

static void print_connection(struct weft_conn *conn, void *arg)
{
	const struct weft_lane *lane;

	(void)arg;
	fprintf(stderr, "%s %llu on host %d: state %d, credit lane %d, round %u%s\n",
		conn->sender ? "sender" : "receiver", (unsigned long long)conn->serial,
		conn->device != &world.hosts[0].device, conn->state,
		conn->credits.lane ? (int)weft_lane_number(conn->credits.lane) : -1,
		conn->credits.switch_number, conn->credits.switching ? ", switching" : "");
	if (conn->target)
		fprintf(stderr, "  records: %u complete, %u visible, %u consumed%s\n",
			conn->target->complete, conn->target->visible, conn->target->consumed,
			conn->target->active ? "" : "; resting");
	WEFT_FOR_EACH_LANE(lane, conn, WEFT_ALL_LANES)
		if (lane->epoch)
			fprintf(stderr, "  lane %u: state %d, epoch %u, posted %u, retired %u\n",
				weft_lane_number(lane), lane->state, lane->epoch, lane->posted,
				lane->retired);
}

_Noreturn void world_fail(const char *what, const char *file, int line)
{
	world.running = false;
	capture_show();
	weft_conn_list_visit(0, false, print_connection, NULL);
	if (world.workload)
		world.workload->print();
	cr_assert_fail("seed %llu: %s:%d: %s", (unsigned long long)world.seed, file, line, what);
	abort();
}

static void inject_fault(void)
{
	struct weft_loop *host = &world.hosts[draw(2)];
	struct link *link = draw(2) ? &host->tcp_rails[draw(3) / 2] : &host->ports[draw(4) % PORTS];
	uint64_t until = world.now + (1 + draw(200)) * WEFT_MSEC;

	/* Only a backlog shows that a lane is slow. */
	if (world.bulk && draw(4))
		slow_a_wire(until);
	switch (draw(15)) {
	case 0:
		link->rx_drops_until = until;
		break;
	case 1:
		link->tx_drops_until = until;
		break;
	case 2:
		link->rx_drops_until = link->tx_drops_until = until;
		break;
	case 3:
		link->down_until = until;
		break;
	case 4:
		host->stopped_until = until;
		break;
	case 5:
		for (int i = 0; i < INTERFACES; i++)
			host->tcp_rails[i].rx_drops_until = until;
		break;
	case 6:
		break_a_dial();
		break;
	case 7:
	case 8:
		host->tcp_rails[draw(3) / 2].corrupts_until = until;
		break;
	case 9:
	case 10:
		slow_a_wire(until);
		break;
	case 11:
		world.jobs_held_until = until;
		break;
	default:
		break_a_wire();
	}
}

static void follow_links(void)
{
	for (int i = 0; i < 2 * (INTERFACES + PORTS); i++) {
		struct weft_loop *host = &world.hosts[i % 2];
		struct link *link = i / 2 < INTERFACES ? &host->tcp_rails[i / 2]
						       : &host->ports[i / 2 - INTERFACES];

		if (link->rail.down == (world.now < link->down_until))
			continue;
		link->rail.down = !link->rail.down;
		link->rail.outages += link->rail.down;
		weft_conn_list_kick_all();
	}
}

void world_lay_out_host(int number, bool rdma, int threads)
{
	struct weft_loop *host = &world.hosts[number];
	struct weft_device *device = &host->device;

	memset(host, 0, sizeof(*host));
	for (int i = 0; i < INTERFACES + PORTS; i++) {
		struct link *link =
			i < INTERFACES ? &host->tcp_rails[i] : &host->ports[i - INTERFACES];
		union weft_addr addr = { .v4 = { .sin_family = AF_INET } };

		link->host = number;
		link->index = i < INTERFACES ? i : i - INTERFACES;
		addr.v4.sin_addr.s_addr =
			htonl(0x0a000001u + (uint32_t)(link->index << 8 | number));
		link->rail = (struct weft_rail){
			.transport = i < INTERFACES ? &fake_sockets : &fake_ports,
			.config = &world.config,
			.name = { i < INTERFACES ? 'e' : 'r', (char)('0' + link->index) },
			.mbps = 100000,
			.hashed_paths = true,
			.lanes = 1 + !draw(8),
			.peer_memory = true,
			.addr = addr,
			.threads = threads
		};
		if (i < INTERFACES)
			device->tcp_rails[i] = &link->rail;
		if (rdma == (i >= INTERFACES))
			device->rails[link->index] = &link->rail;
	}
	device->mbps = 100000;
	device->rail_count = 1 + (int)draw(2);
	device->usable_rails = rdma ? device->rail_count + (int)draw(2) : device->rail_count;
	device->tcp_rail_count = rdma ? 1 : device->rail_count;
}

void world_draw(uint64_t seed, bool rdma, const void *buffers, size_t bytes)
{
	int threads;

	world.seed = world.random = seed;
	world.now += 1000 * WEFT_SEC;
	world.deadline = world.now + PATIENCE_NS;
	world.idle_steps = 0;
	world.gpu = bytes && !draw(4) ? buffers : NULL;
	world.gpu_bytes = world.gpu ? bytes : 0;
	world.has_stager = seed % 2;
	world.receiver_away = world.connected = false;
	world.config.transports = WEFT_IB | (rdma && !draw(6) ? 0 : WEFT_TCP);
	world.config.stall_ms = 40;
	world.config.connect_timeout = world.config.retry_timeout = 300;
	world.config.gdr_flush_disable = true;
	world.config.ib_split_data = draw(4) ? WEFT_AUTO : (int)draw(2);
	world.config.ib_timeout = WEFT_AUTO;
	world.config.multipath_lanes = draw(4) ? 1 + (int)draw(24) : 0;
	world.rtt_ns = draw(8) ? 0 : 200 * WEFT_MSEC;
	threads = (int)draw(3);
	for (int host = 0; host < 2; host++)
		world_lay_out_host(host, rdma, threads);
	world.faults = 1 + (int)draw(8);
	world.fault_odds = 8 << draw(5);
}

static bool observed(bool happened)
{
	world.workload->observe();
	return happened;
}

/* The clock takes small steps while things happen, and large ones when nothing does. */
void world_step(void)
{
	bool happened = step_wires();

	happened |= step_gpu_writes();
	happened |= draw(4) && observed(world.workload->step());
	happened |= draw(2) && observed(step_tasks());
	happened |= !draw(4) && observed(step_jobs());
	happened |= step_dials();
	if (happened && world.faults && !draw(world.fault_odds * (world.connected ? 1 : 4))) {
		world.faults--;
		inject_fault();
	}
	world.idle_steps = happened ? 0 : world.idle_steps + 1;
	world.now += world.idle_steps < 6 ? 20 * WEFT_USEC : WEFT_MSEC;
	follow_links();
	CHECK(world.now < world.deadline);
}

void world_settle(void)
{
	while (world.lanes)
		world_step();
	world.deadline = UINT64_MAX;
	for (int steps = 0; !kernel_is_idle(); steps++, world.now += 100 * WEFT_SEC) {
		world_step();
		CHECK(steps < 10000);
	}
	while (step_wires())
		;
	CHECK(!world.mrs && !world.lanes);
	world.seen[SLOW_LANE_REPLACED] += capture_count(WEFT_INFO, "is slow");
	world.seen[STRAGGLER_LEFT] += capture_count(WEFT_INFO, "held a message up");
}

void world_run(const struct workload *workload, bool rdma, uint64_t usual_count, uint64_t expected)
{
	uint64_t first = number_from("TEST_FIRST_SEED", 1),
		 count = number_from("TEST_SCHEDULES", usual_count);

	weft_log_use(capture_log);
	world.workload = workload;
	for (uint64_t seed = first; seed < first + count; seed++) {
		world.running = true;
		workload->run(seed, rdma);
		world.running = false;
		capture_clear();
	}
	for (int i = 0; i < RARE_EVENTS; i++) {
		cr_log_info("rare event %d: %llu times", i, (unsigned long long)world.seen[i]);
		cr_expect(!(expected & EVENT(i)) || world.seen[i] >= count / 500,
			  "event %d is too rare", i);
	}
}
