/*
 * Seeded fault schedules of messages.
 *
 * Most messages are LL128 lines, each ending in a flag. Every buffer is overwritten the moment that
 * its request is done, so a fragment that is sent again blindly, or lands late, shows as a wrong
 * word.
 */
#include <criterion/criterion.h>
#include <stdio.h>

#include "base/clock.h"
#include "tests/schedules/world.h"
#include "tests/support/lane_contract.h"

#define BUFFERS 6
#define MESSAGES 24
#define CAPACITY ((size_t)160 * LINE)
#define WORDS_A_LINE (LINE / 8)
#define POISON UINT64_C(0xa5a5a5a5a5a5a5a5)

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
	int total;
	size_t lens[MESSAGES];
	int tags[MESSAGES];
	bool has_flags, polled; /* Not all receives of messages with flags are marked as polled. */
	bool leaves;
} run;

static void print_state(void)
{
	for (const struct owner *owner = run.owners; owner < run.owners + 2; owner++)
		fprintf(stderr, "%d started and %d done of %d\n", owner->started, owner->done,
			run.total);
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
	world.connected = run.owners[1].conn;
	return !err;
}

static bool step_owner(void)
{
	int host = (int)draw(2);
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

	if (run.has_flags && rx->started > rx->done && !draw(16))
		world.seen[FLAG_SEEN_EARLY] +=
			check_buffer(rx->done + (int)draw((size_t)(rx->started - rx->done))) > 0;
}

static void draw_schedule(uint64_t seed, bool rdma)
{
	world_draw(seed, rdma, memory, rdma ? sizeof(memory) : 0);
	run = (struct run){ .total = 1 + (int)draw(MESSAGES) };
	run.has_flags = draw(3);
	run.polled = run.has_flags && draw(2);
	run.leaves = !draw(4);
	world.bulk = !draw(6);
	if (world.bulk)
		run.total = MESSAGES;
	for (int k = 0; k < run.total; k++) {
		run.lens[k] =
			LINE * (!world.bulk && draw(rdma ? 16 : 4) ? draw(12)
								   : CAPACITY / LINE - draw(24));
		run.tags[k] = (int)draw(2);
	}
	for (int host = 0; host < 2; host++) {
		run.owners[host].closes_at_once = draw(2);
		CHECK(!weft_scope_open(WEFT_PORTS, -1, &run.owners[host].scope));
	}
	world.host = 1;
	CHECK(!weft_listen_open(run.owners[1].scope, 1, run.handle, &run.listen));
}

static void run_schedule(uint64_t seed, bool rdma)
{
	draw_schedule(seed, rdma);
	while (!run.owners[0].closed || !run.owners[1].closed)
		world_step();
	world_settle();
	CHECK(all_bytes_are((char *)memory[1], BUFFERS * CAPACITY, POISON & 0xff));
}

static void run_schedules(bool rdma, uint64_t expected)
{
	static const struct workload messages = { run_schedule, step_owner, poll_flags,
						  print_state };

	poison(memory[1][0], sizeof(memory[1]));
	world_run(&messages, rdma, 3000, expected & (EVENT(FIRST_ONE_SIDED_EVENT) - 1));
}

Test(schedules, over_rdma)
{
	run_schedules(true, UINT64_MAX);
}

Test(schedules, over_tcp)
{
	run_schedules(false, ~(EVENT(LATE_WRITE) | EVENT(FENCE_BY_RDMA) | EVENT(BACKUP_USED) |
			       EVENT(DROPPED_TO_TCP)));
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
			world_lay_out_host(host, rdma, 0);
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
