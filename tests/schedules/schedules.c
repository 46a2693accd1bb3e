/*
 * Seeded fault schedules. TEST_SCHEDULES says how many each test runs, and TEST_FIRST_SEED from
 * which on; TEST_VERBOSE=1 prints the log.
 *
 * Most messages are LL128 lines, each ending in a flag. Every buffer is overwritten the moment that
 * its request is done, so a fragment that is sent again blindly, or lands late, shows as a wrong
 * word.
 */
#include <arpa/inet.h>
#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>

#include "net/cm/conn_list.h"
#include "net/conn/conn.h"
#include "tests/schedules/world.h"
#include "tests/support/capture.h"
#include "tests/support/env.h"
#include "tests/support/lane_contract.h"

#define BUFFERS 6
#define MESSAGES 24
#define CAPACITY ((size_t)160 * LINE)
#define WORDS_A_LINE (LINE / 8)
#define POISON UINT64_C(0xa5a5a5a5a5a5a5a5)

struct world world;

static _Alignas(4096) uint64_t memory[2][BUFFERS + 2][CAPACITY / 8];

/* The owner of one end. Message k uses buffer k % BUFFERS, and a receive may be for two. */
struct owner {
	struct weft_scope *scope;
	struct weft_conn *conn;
	struct weft_mr *mr;
	struct weft_req *reqs[BUFFERS];
	int groups[BUFFERS];
	int started, done;
	bool closed, closes_at_once;
};

static struct run {
	struct owner owners[2];
	struct weft_listen *listen;
	char handle[WEFT_HANDLE_BYTES];
	int total, faults;
	size_t fault_odds, lens[MESSAGES];
	int tags[MESSAGES];
	bool has_flags, polled; /* Not all receives of messages with flags are marked as polled. */
	bool leaves;
	bool bulk; /* All the messages are large. */
} run;

static void print_state(const struct owner *owner)
{
	const struct weft_conn *conn = owner->conn;
	const struct weft_lane *lane;

	fprintf(stderr, "%s: %d started and %d done of %d; credit lane %d, round %u%s\n",
		conn->sender ? "sender" : "receiver", owner->started, owner->done, run.total,
		conn->credits.lane ? (int)weft_lane_number(conn->credits.lane) : -1,
		conn->credits.switch_number, conn->credits.switching ? ", switching" : "");
	WEFT_FOR_EACH_LANE(lane, conn, WEFT_ALL_LANES)
		if (lane->epoch)
			fprintf(stderr, "lane %u: state %d, epoch %u, posted %u, retired %u\n",
				weft_lane_number(lane), lane->state, lane->epoch, lane->posted,
				lane->retired);
}

_Noreturn void world_fail(const char *what, const char *file, int line)
{
	capture_show();
	for (int host = 0; host < 2; host++)
		if (run.owners[host].conn && !run.owners[host].closed)
			print_state(&run.owners[host]);
	cr_assert_fail("seed %llu: %s:%d: %s", (unsigned long long)world.seed, file, line, what);
	abort();
}

static uint64_t word_of(int message, size_t word)
{
	uint64_t flag = (uint64_t)message + 1;

	if (!run.has_flags)
		return (word + 1) << 32 | flag;
	return word % WORDS_A_LINE == WORDS_A_LINE - 1 ? flag : flag << 32 | word;
}

static void poison(uint64_t *buffer, size_t len)
{
	memset(buffer, (int)(POISON & 0xff), len);
}

/* Returns how many lines have their flag. */
static size_t check_buffer(int message)
{
	const uint64_t *buffer = memory[1][message % BUFFERS];
	size_t flags = 0;

	for (size_t word = 0; word < run.lens[message] / 8; word++) {
		size_t flag = word | (WORDS_A_LINE - 1);
		bool flagged = buffer[flag] == word_of(message, flag);

		CHECK(buffer[word] == word_of(message, word) ||
		      (buffer[word] == POISON && !flagged));
		flags += flagged && word == flag;
	}
	return flags;
}

static bool step_sender(struct owner *tx)
{
	int k = tx->started, err;

	if (k < run.total && k < tx->done + BUFFERS && (k == tx->done || draw(2))) {
		for (size_t word = 0; word < run.lens[k] / 8; word++)
			memory[0][k % BUFFERS][word] = word_of(k, word);
		err = weft_conn_send(tx->conn, memory[0][k % BUFFERS], run.lens[k], run.tags[k],
				     tx->mr, &tx->reqs[k % BUFFERS]);
		tx->started += !err;
	} else {
		err = weft_req_test(tx->reqs[tx->done % BUFFERS], NULL);
		if (!err) {
			memset(memory[0][tx->done % BUFFERS], 0xee, run.lens[tx->done]);
			tx->done++;
		}
	}
	CHECK(!err || err == -EAGAIN);
	return !err;
}

static int post(struct owner *rx, int count)
{
	int k = rx->started;
	void *data[] = { memory[1][k % BUFFERS], memory[1][(k + 1) % BUFFERS] };
	void *mrs[] = { rx->mr, rx->mr };
	const size_t capacity[] = { CAPACITY, CAPACITY };
	const struct weft_recv_args args = { count, data, capacity, &run.tags[k], mrs, run.polled };
	int err;

	for (int i = 0; i < count && k + i >= BUFFERS; i++)
		CHECK(all_bytes_are((char *)memory[1][(k + i) % BUFFERS], run.lens[k + i - BUFFERS],
				    POISON & 0xff));
	err = weft_conn_recv(rx->conn, &args, &rx->reqs[k % BUFFERS]);
	rx->groups[k % BUFFERS] = count;
	rx->started += err ? 0 : count;
	return err;
}

static int test_oldest(struct owner *rx)
{
	int sizes[2], count = rx->groups[rx->done % BUFFERS];
	int err = weft_req_test(rx->reqs[rx->done % BUFFERS], sizes);

	for (int i = 0; i < count && !err; i++, rx->done++) {
		size_t len = run.lens[rx->done];

		CHECK((size_t)sizes[i] == len && check_buffer(rx->done) == len / LINE);
		poison(memory[1][rx->done % BUFFERS], len);
	}
	return err;
}

static bool step_receiver(struct owner *rx)
{
	int free_buffers = WEFT_MIN(run.total, rx->done + BUFFERS) - rx->started, err;

	/*
	 * Some receivers post their last receives, and do not call again until the sender is done.
	 */
	world.receiver_away =
		run.leaves && rx->started == run.total && run.owners[0].done < run.total;
	if (world.receiver_away)
		return false;
	if (free_buffers && (rx->started == rx->done || draw(2)))
		err = post(rx, free_buffers > 1 && !draw(4) ? 2 : 1);
	else
		err = test_oldest(rx);
	CHECK(!err || err == -EAGAIN);
	return !err;
}

static bool step_set_up(struct owner *owner)
{
	struct weft_range range = { memory[world.host], sizeof(memory[0]), world.gpu,
				    .dmabuf_fd = -1 };
	int err = world.host ? weft_listen_accept(run.listen, &owner->conn)
			     : weft_conn_connect(owner->scope, 0, -1, run.handle, &owner->conn);

	CHECK(err == -EAGAIN || (!err && !weft_mr_register(owner->conn, &range, &owner->mr)));
	return !err;
}

static bool step_owner(int host)
{
	struct owner *owner = &run.owners[host];

	world.host = host;
	if (owner->closed || world.now < world.hosts[host].stopped_until)
		return false;
	if (!owner->conn)
		return step_set_up(owner);
	if (owner->done < run.total)
		return host ? step_receiver(owner) : step_sender(owner);
	world.receiver_away |= host;
	if (!owner->closes_at_once && run.owners[!host].done < run.total)
		return false;
	weft_mr_deregister(owner->mr);
	weft_conn_close(owner->conn);
	weft_scope_close(owner->scope);
	return owner->closed = true;
}

/* Play the GPU, which reads what has a flag, whether or not the receive is done. */
static void poll_flags(void)
{
	const struct owner *rx = &run.owners[1];

	if (run.has_flags && rx->started > rx->done)
		world.seen[FLAG_SEEN_EARLY] +=
			check_buffer(rx->done + (int)draw((size_t)(rx->started - rx->done))) > 0;
}

static void inject_fault(void)
{
	struct weft_loop *host = &world.hosts[draw(2)];
	struct link *link = draw(2) ? &host->tcp_rails[draw(3) / 2] : &host->ports[draw(4) % PORTS];
	uint64_t until = world.now + (1 + draw(200)) * WEFT_MSEC;

	/* Only a backlog shows that a lane is slow. */
	if (run.bulk && draw(4))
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

static void lay_out_host(int number, bool rdma, int threads)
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

static void draw_schedule(uint64_t seed, bool rdma)
{
	int threads;

	world.seed = world.random = seed;
	world.now += 1000 * WEFT_SEC;
	world.gpu = rdma && !draw(4) ? memory : NULL;
	world.gpu_bytes = world.gpu ? sizeof(memory) : 0;
	world.receiver_away = false;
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
		lay_out_host(host, rdma, threads);
	run = (struct run){ .total = 1 + (int)draw(MESSAGES) };
	run.faults = 1 + (int)draw(8);
	run.fault_odds = 8 << draw(5);
	run.has_flags = draw(3);
	run.polled = run.has_flags && draw(2);
	run.leaves = !draw(4);
	run.bulk = !draw(6);
	if (run.bulk)
		run.total = MESSAGES;
	for (int k = 0; k < run.total; k++) {
		run.lens[k] =
			LINE *
			(!run.bulk && draw(rdma ? 16 : 4) ? draw(12) : CAPACITY / LINE - draw(24));
		run.tags[k] = (int)draw(2);
	}
	for (int host = 0; host < 2; host++) {
		run.owners[host].closes_at_once = draw(2);
		CHECK(!weft_scope_open(WEFT_PORTS, -1, &run.owners[host].scope));
	}
	world.host = 1;
	CHECK(!weft_listen_open(run.owners[1].scope, 1, run.handle, &run.listen));
}

/* The clock takes small steps while things happen, and large ones when nothing does. */
static void step(unsigned *idle)
{
	bool happened = step_wires();

	happened |= draw(4) && step_owner((int)draw(2));
	happened |= draw(2) && step_tasks();
	happened |= !draw(4) && step_jobs();
	happened |= step_dials();
	if (happened && !draw(8))
		poll_flags();
	if (happened && run.faults && !draw(run.fault_odds * (run.owners[1].conn ? 1 : 4))) {
		run.faults--;
		inject_fault();
	}
	*idle = happened ? 0 : *idle + 1;
	world.now += *idle < 6 ? 20 * WEFT_USEC : WEFT_MSEC;
	follow_links();
}

static void run_schedule(uint64_t seed, bool rdma)
{
	unsigned idle = 0;
	uint64_t start;

	draw_schedule(seed, rdma);
	for (start = world.now; !run.owners[0].closed || !run.owners[1].closed || world.lanes;) {
		step(&idle);
		CHECK(world.now - start < 30 * WEFT_SEC);
	}
	CHECK(all_bytes_are((char *)memory[1], BUFFERS * CAPACITY, POISON & 0xff));
	for (int steps = 0; !kernel_is_idle(); steps++, world.now += 100 * WEFT_SEC) {
		step(&idle);
		CHECK(steps < 10000);
	}
	while (step_wires())
		;
	CHECK(!world.mrs && !world.lanes);
	world.seen[SLOW_LANE_REPLACED] += capture_count(WEFT_INFO, "is slow");
	world.seen[STRAGGLER_LEFT] += capture_count(WEFT_INFO, "held a message up");
	capture_clear();
}

/* Each rare event whose bit is in `expected` must happen at least once in 500 schedules. */
static void run_schedules(bool rdma, unsigned expected)
{
	uint64_t first = number_from("TEST_FIRST_SEED", 1),
		 count = number_from("TEST_SCHEDULES", 3000);

	weft_log_use(capture_log);
	poison(memory[1][0], sizeof(memory[1]));
	for (uint64_t seed = first; seed < first + count; seed++)
		run_schedule(seed, rdma);
	for (int i = 0; i < RARE_EVENTS; i++) {
		cr_log_info("rare event %d: %llu times", i, (unsigned long long)world.seen[i]);
		cr_expect(!(expected >> i & 1) || world.seen[i] >= count / 500,
			  "event %d is too rare", i);
	}
}

Test(schedules, over_rdma)
{
	run_schedules(true, ~0u);
}

Test(schedules, over_tcp)
{
	run_schedules(false, ~(1u << LATE_WRITE | 1u << FENCE_BY_RDMA | 1u << BACKUP_USED |
			       1u << DROPPED_TO_TCP));
}

static void move_wires(void)
{
	step_wires();
	world.now += 20 * WEFT_USEC;
}

Test(fakes, keep_the_contract_of_real_lanes)
{
	struct weft_loop *hosts = world.hosts;

	world.config.stall_ms = 40;
	for (world.seed = 1; world.seed <= 100; world.seed++) {
		bool rdma = world.seed % 2;
		struct lane_rig rig = { .fds = { -1, -1 }, .wait = move_wires };

		world.random = world.seed;
		for (int host = 0; host < 2; host++) {
			lay_out_host(host, rdma, 0);
			rig.rails[host] = hosts[host].device.rails[0];
		}
		if (!rdma) {
			rig.fds[0] = socket_pair(hosts[0].tcp_rails, hosts[1].tcp_rails);
			rig.fds[1] = rig.fds[0] + 1;
		}
		check_lane_contract(&rig);
		CHECK(!world.mrs && !world.lanes);
	}
	while (step_wires())
		;
}
