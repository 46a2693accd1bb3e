/* Checksums, the validation of frames, and the settings that name the ports. */
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "net-dpdk/args.h"
#include "net-dpdk/frame.h"
#include "tests/support/pair.h"

#define OWN 0x0100000a

static _Alignas(8) char bytes[10000];
static struct weft_frame *const frame = (void *)bytes;

static size_t make_frame(enum weft_frame_kind kind, size_t len)
{
	weft_frame_init(frame, &(struct weft_dpdk_host){ .ip = 0x0200000a }, OWN, 7, 0);
	frame->kind = (uint8_t)kind;
	pattern_fill(bytes + sizeof(*frame), len, len);
	return weft_frame_finish(frame, len, false);
}

Test(frames, that_are_damaged_do_not_pass_for_those_of_another_flow)
{
	size_t len = make_frame(WEFT_FRAME_FRAG, 131);

	for (unsigned flow = 1; flow < WEFT_FRAME_MAX_FLOWS; flow++) {
		frame->key += 1 << WEFT_FRAME_FLOW_SHIFT;
		MUST(weft_frame_check(bytes, len, OWN) == WEFT_FRAME_CORRUPT);
	}
}

Test(frames, any_cut_is_a_runt_and_any_flipped_bit_is_dropped)
{
	size_t len = make_frame(WEFT_FRAME_FRAG, 131);

	MUST(weft_frame_check(bytes, len, OWN) == WEFT_FRAME_RECEIVED);
	MUST(weft_frame_check(bytes, len + 4, OWN) == WEFT_FRAME_RECEIVED);
	MUST(weft_frame_check(bytes, len, OWN + 1) == WEFT_FRAME_FOREIGN);
	for (size_t cut = 0; cut < len; cut++)
		MUST(weft_frame_check(bytes, cut, OWN) == WEFT_FRAME_RUNT);
	/* A wrong key names no endpoint, so the checksum need not cover it. */
	for (size_t bit = offsetof(struct weft_frame, checksum) * 8; bit < len * 8; bit++) {
		((uint8_t *)bytes)[bit / 8] ^= 1u << bit % 8;
		MUST(weft_frame_check(bytes, len, OWN) == WEFT_FRAME_CORRUPT);
		((uint8_t *)bytes)[bit / 8] ^= 1u << bit % 8;
	}
}

Test(frames, a_payload_must_fit_its_kind_and_a_version_be_ours)
{
	static const size_t wrong[][2] = {
		{ WEFT_FRAME_CTRL, 0 },       { WEFT_FRAME_CTRL, 57 }, { WEFT_FRAME_CTRL, 504 },
		{ WEFT_FRAME_ACK, 4 },        { WEFT_FRAME_ACK, 264 }, { WEFT_FRAME_KEEPALIVE, 1 },
		{ WEFT_FRAME_MTU_ACK + 1, 0 }
	};
	size_t len;

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(wrong); i++)
		MUST(weft_frame_check(bytes, make_frame(wrong[i][0], wrong[i][1]), OWN) ==
		     WEFT_FRAME_CORRUPT);
	len = make_frame(WEFT_FRAME_KEEPALIVE, 0);
	frame->version++;
	MUST(weft_frame_check(bytes, len, OWN) == WEFT_FRAME_FOREIGN);
}

static struct weft_dpdk_args args;
static char why[WEFT_WHY_BYTES];

static int parse_entry(const char *eal_args, const char *addr, int index)
{
	static struct weft_config config;
	char one[3000], other[3000];

	snprintf(one, sizeof(one), "WEFT_DPDK_ARGS=%s", eal_args);
	snprintf(other, sizeof(other), "WEFT_DPDK_ADDR=%s", addr);
	weft_config_read(&config, (char *[]){ one, other, NULL });
	return weft_dpdk_args_parse(&config, index, &args, why);
}

Test(args, are_parsed_the_same_however_they_are_typed)
{
	static const char *const typed[][2] = {
		{ "-a a;-a b --no-huge", "10.0.0.1/24;10.0.0.2/24 via 10.0.0.9,10.1.0.2/16" },
		{ "\xef\xbb\xbf  -a a ;\t-a   \"b\"\r\n--no-huge ; # two ports\r\n",
		  "\" 10.0.0.1/24 ; 10.0.0.2 / 24  VIA\t10.0.0.9 , 10.1.0.2/16, ;\"\r" },
	};

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(typed); i++) {
		cr_assert_eq(parse_entry(typed[i][0], typed[i][1], 1), 2, "%s", why);
		MUST(args.argc == 3 && !strcmp(args.argv[1], "b") &&
		     !strcmp(args.argv[2], "--no-huge"));
		MUST(args.port_count == 2 && args.routes[0].gateway == htonl(0x0a000009));
		MUST(args.routes[1].ip == htonl(0x0a010002) &&
		     args.routes[1].mask == htonl(0xffff0000));
		MUST(!args.routes[1].gateway);
	}
}

Test(args, mistakes_are_named_with_their_cure)
{
	static const char *const mistakes[][3] = {
		{ "-a x", "", "WEFT_DPDK_ADDR is not set" },
		{ "", "10.0.0.1/24", "WEFT_DPDK_ARGS is not set" },
		{ "-a x", "10.0.0.1", "has \"10.0.0.1\". Write an IPv4 address and its prefix" },
		{ "-a x", "fe80::1/64", "IPv4" },
		{ "-a x", "10.0.0.1/24 via", "IPv4" },
		{ "-a x", "10.0.0.1/24 via 10.0.1.1", "another address of that subnet" },
		{ "-a x", ",", "0 addresses" },
		{ "a;b;c", "10.0.0.1/8;10.0.0.2/8", "is for 3 processes and WEFT_DPDK_ADDR for 2" },
		{ "-a x --help", "10.0.0.1/8", "has --help" },
	};
	char many[3][2000] = { "" };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(mistakes); i++)
		cr_assert(!parse_entry(mistakes[i][0], mistakes[i][1], 0) &&
				  strstr(why, mistakes[i][2]),
			  "%s", why);
	for (int i = 0; i < 65; i++) {
		weft_text_append(many[0], sizeof(many[0]), "-v ");
		weft_text_append(many[1], sizeof(many[1]), "10.0.0.%d/8,", i);
		weft_text_append(many[2], sizeof(many[2]), "10.0.0.%d/8;", i);
	}
	MUST(!parse_entry(many[0], "10.0.0.1/8", 0) &&
	     strstr(why, "65 arguments, and may give 64"));
	MUST(!parse_entry("-v", many[1], 0) && strstr(why, "65 addresses, and may give 1 to 16"));
	MUST(!parse_entry("-v", many[2], 0) && strstr(why, "65 processes, and may be for 64"));
}

Test(args, give_the_queues_half_of_the_cores_that_a_process_has_to_itself)
{
	/* The process's cores, the host's cores, the processes, the ports, and the queues. */
	static const int cases[][5] = { { 2, 2, 1, 1, 1 },    { 3, 64, 1, 1, 1 },
					{ 4, 64, 8, 1, 2 },   { 16, 16, 2, 1, 4 },
					{ 16, 16, 8, 1, 1 },  { 12, 12, 1, 2, 3 },
					{ 200, 200, 1, 1, 4 } };
	static struct weft_config config = { .dpdk_queues = WEFT_AUTO };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(cases); i++) {
		args.processes = cases[i][2];
		args.port_count = cases[i][3];
		cr_assert_eq(weft_dpdk_args_queues(&config, &args, cases[i][0], cases[i][1]),
			     (unsigned)cases[i][4], "case %zu", i);
	}
	config.unpack = true;
	cr_assert_eq(weft_dpdk_args_queues(&config, &args, 200, 200), 1);
}
