/*
 * How long a checked stream stands still after a fault, with default settings: the longest time
 * between two completed sends. Each round has a new connection, and must end on the stated path.
 *
 * Run one test of it at a time, with --filter: those of the suite tcp as root, and those of the
 * suite rdma through tests/guest/boot. It prints the median and the worst round. A lost link gets
 * 50 rounds, since its long stalls would be rare.
 */
#include "tests/bench/stalls.h"
#include "tests/faults/lan.h"
#include "tests/guest/guest.h"
#include "tests/support/resets.h"

struct fault {
	const char *title;
	enum place place;
	const char *inject; /* a shell command, or NULL to reset the sockets */
	const char *repair, *outcome;
};

/* Measure one round. If peer_settings is not NULL, the round runs in the guest. */
static uint64_t stall_of(const struct fault *fault, const char *peer_settings, int round)
{
	struct job job;
	uint64_t stall;

	if (peer_settings)
		guest_start(&job, peer_settings);
	else
		lan_start(&job, NULL);
	job_run(&job, 100 + 13 * (uint64_t)(round % 11));
	capture_clear();
	job.stream.longest_gap = 0;
	if (!fault->inject)
		MUST(reset_connections() > 0);
	else if (peer_settings)
		job_shell(&job, fault->inject);
	else
		lan_shell(&job, fault->place, "%s", fault->inject);
	if (fault->outcome)
		job_await(&job, 1, fault->outcome);
	job_run(&job, 300);
	job_move(&job, STREAM_BYTES);
	stall = job.stream.longest_gap;
	job_end(&job);
	if (peer_settings)
		job_shell(NULL, fault->repair);
	else
		lan_shell(NULL, fault->place, "%s", fault->repair);
	usleep(peer_settings ? 1200000 : 100000);
	return stall;
}

static void measure(const struct fault *faults, size_t count, const char *peer_settings)
{
	for (const struct fault *fault = faults; fault < faults + count; fault++) {
		int rounds = strstr(fault->title, "down") ? ROUNDS : 5;
		uint64_t stalls[ROUNDS];

		for (int round = 0; round < rounds; round++)
			stalls[round] = stall_of(fault, peer_settings, round);
		report(fault->title, fault->outcome, stalls, (size_t)rounds);
	}
}

Test(tcp, two_interfaces)
{
	static const struct fault faults[] = {
		{ "None", SWITCH, "true", "true", NULL },
		{ "Reset", SWITCH, NULL, "true", "on TCP from eth0" },
		{ "Sender's link down", SWITCH, "ip link set n0 down", "ip link set n0 up",
		  "on TCP from eth1" },
		{ "Receiver's link down", SWITCH, "ip link set f0 down", "ip link set f0 up",
		  "on TCP from eth1" },
		{ "Black hole", SWITCH, "ip link set f0 nomaster", "ip link set f0 master br0",
		  "on TCP from eth1" },
	};

	lan_open_with(2);
	measure(faults, WEFT_ARRAY_SIZE(faults), NULL);
}

/* The spine that has carried most in the last moments goes silent, in both directions. */
Test(tcp, spines)
{
	uint64_t stalls[ROUNDS];

	lan_open_spines(200);
	for (int round = 0; round < ROUNDS; round++) {
		uint64_t bytes[LAN_SPINES];
		struct job job;
		int busiest = 0;

		lan_start(&job, NULL);
		job_run(&job, 1500 + 13 * (uint64_t)round);
		for (int i = 0; i < LAN_SPINES; i++)
			bytes[i] = lan_spine_bytes(i);
		job_run(&job, 50);
		for (int i = 0; i < LAN_SPINES; i++) {
			bytes[i] = lan_spine_bytes(i) - bytes[i];
			busiest = bytes[i] > bytes[busiest] ? i : busiest;
		}
		job.stream.longest_gap = 0;
		lan_silence_spine(&job, busiest);
		job_run(&job, 500);
		job_move(&job, STREAM_BYTES);
		stalls[round] = job.stream.longest_gap;
		job_end(&job);
		lan_silence_spine(NULL, -1);
	}
	report("One of four spines silent", "on the others", stalls, ROUNDS);
}

static void measure_port(const char *outcome, const char *peer_settings)
{
	const struct fault faults[] = {
		{ "None", NEAR, "ip link show a0 >/dev/null", "true", NULL },
		{ "Link down", NEAR, "ip link set a0 down", "ip link set a0 up", outcome },
		{ "Black hole", NEAR, "tc filter add dev b0 ingress matchall action drop",
		  "tc filter del dev b0 ingress", outcome },
	};

	job_shell(NULL, "tc qdisc add dev b0 clsact");
	measure(faults, WEFT_ARRAY_SIZE(faults), peer_settings);
}

Test(rdma, fused, .fini = guest_restore)
{
	setenv("WEFT_FUSE", "rxe_a0,rxe_a1", 1);
	measure_port("on RDMA from rxe_a1", "NCCL_IB_HCA=rxe_b WEFT_FUSE=rxe_b0,rxe_b1");
}

Test(rdma, unfused, .fini = guest_restore)
{
	measure_port("on RDMA from rxe_a1", "NCCL_IB_HCA=rxe_b");
}

Test(rdma, to_tcp, .fini = guest_restore)
{
	measure_port("dropped to TCP", "NCCL_IB_HCA=rxe_b0");
}
