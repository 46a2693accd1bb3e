/* The copies of an isolated stager, and a spare adapter's trial, on a real GPU. */
#include "gdr/gdr.h"
#include "tests/gpu/adapter.h"
#include "tests/support/counters.h"

#define BYTES (3 * MIB)

TestSuite(staging, .init = gpu_setup);

/* The memory is cudaMalloc's, so Weft's own kernel copies it. */
Test(staging, copies_any_range_and_nothing_beside_it)
{
	char *expected = calloc(1, BYTES), *bytes = malloc(BYTES),
	     *gpu = gpu_upload(expected, BYTES);
	struct weft_stager *stager = weft_gdr_stager(gpu);
	uint64_t random = 1;

	weft_gdr_isolate(stager, gpu);
	for (uint64_t i = 0; i < 200; i++) {
		size_t unit = i % 2 ? 8 : 1, at = random_below(&random, 4096) / unit * unit;
		size_t len = unit + random_below(&random, (BYTES - 8192) >> i % 17) / unit * unit;

		pattern_fill(expected + at, len, i);
		for (size_t flag = 120; i % 3 == 0 && flag + 8 <= len; flag += 128)
			memcpy(expected + at + flag, &(uint64_t){ i + 1 }, 8);
		MUST(!weft_gdr_write(stager, gpu + at, expected + at, len));
		gpu_copy(bytes, gpu, BYTES);
		MUST(!memcmp(bytes, expected, BYTES));
		memset(bytes, 0, BYTES);
		MUST(!weft_gdr_read(stager, bytes + 1, gpu + at, len));
		MUST(!memcmp(bytes + 1, expected + at, len) && !bytes[0] && !bytes[len + 1]);
	}
	free(expected);
	free(bytes);
}

Test(staging, a_far_spare_adapter_passes_its_trial)
{
	char *bytes = calloc(1, MIB);
	struct pair pair;
	void *recv;

	adapters_add(ON_GPUS_SWITCH);
	connect_named(&pair, newest_net(), "a", "b", MIB);
	MUST(net_dereg(pair.rx.net, pair.rx.comm, pair.rx.mhandle) == OK);
	pair.rx.memory = gpu_upload(bytes, MIB);
	MUST(net_reg(pair.rx.net, pair.rx.comm, pair.rx.memory, MIB, GPU_MEMORY,
		     &pair.rx.mhandle) == OK);
	set_port(adapters[1], false);
	COUNTERS_AWAIT(runs_on(SELF, RECEIVERS, "ib/a"));
	recv = start_recv(&pair.rx, 0, MIB, 0);
	MUST(finish(&pair, start_send(&pair.tx, 0, MIB, 0, 1), recv, NULL) == MIB);
	gpu_copy(bytes, pair.rx.memory, MIB);
	MUST(pattern_holds(bytes, MIB, 1) && LINES_WITH(WEFT_INFO, "a: a trial", "arrived") == 1);
	cr_assert_eq(lanes_on(SELF, RECEIVERS, "ib/a").bytes, MIB);
	free(bytes);
}
