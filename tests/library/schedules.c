/* MSCCL schedules under the engine. */
#include "tests/support/schedules.h"

#include "tests/library/planned.h"
#include "tests/support/data.h"

static char folder[] = "/tmp/weft-msccl-XXXXXX", path[64];

static void setup(void)
{
	planned_setup();
	MUST(mkdtemp(folder));
	setenv("MSCCL_ALGO_DIR", folder, 1);
	snprintf(path, sizeof(path), "%s/Only.XML", folder);
}

static void remove_folder(void)
{
	unlink(path);
	rmdir(folder);
}

TestSuite(schedules, .init = setup, .fini = remove_folder);

static void install(const char *text)
{
	FILE *file = fopen(path, "w");

	MUST(file && fputs(text, file) >= 0 && !fclose(file));
}

Test(schedules, every_public_one_gives_right_results)
{
	static const struct {
		const char *name;
		int ranks;
		struct trial trial;
	} cases[] = {
		{ "ag_hier_4_Simple.xml", 4, { WEFT_ALL_GATHER, ncclFloat, .count = 4 * 17001 } },
		{ "allreduce-1step-4n-ll-1pass.xml",
		  4,
		  { WEFT_ALL_REDUCE, ncclHalf, .count = 8 * 333, .in_place = true } },
		{ "alltoall-8n-0-9kb.xml", 8, { WEFT_ALL_TO_ALL, ncclInt8, .count = 1001 } },
		{ "ar_tree_12_LL.xml",
		  4,
		  { WEFT_ALL_REDUCE, ncclInt32, ncclMax, .count = 24 * 301, .in_place = true } },
		{ "r48ll128.xml",
		  8,
		  { WEFT_ALL_REDUCE, ncclDouble, .count = 64 * 4061, .in_place = true } },
	};

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(cases); i++) {
		struct trial trials[] = { cases[i].trial, cases[i].trial };
		struct world world;

		unlink(path);
		MUST(!symlink(public_file("msccl", cases[i].name), path));
		world_open(&world, cases[i].ranks, i < 3 ? PAIRS : SHARED);
		trials[1].seed = trials[1].skew = 1;
		world_try(&world, trials, i < 4 ? 2 : 1);
		world_close(&world);
		cr_assert_eq(log_count("by MSCCL"), cases[i].ranks, "%s", cases[i].name);
	}
}

/* Every rank sends eight messages before it reads one, and the calls need more and more scratch. */
Test(schedules, that_fill_their_fifos_run_in_slices_on_every_path)
{
	install(scatter_schedule(3, 8));
	setenv("RCCL_INJECT_FAULTS", "1", 1);
	for (enum layout layout = SHARED; layout <= NETWORK; layout++) {
		struct trial trials[3];
		struct world world;

		setenv("NCCL_MAX_CTAS", layout == SHARED ? "0" : "2", 1);
		world_open(&world, 3, layout);
		for (size_t i = 0; i < 3; i++)
			trials[i] = (struct trial){ WEFT_REDUCE_SCATTER,
						    i < 2 ? ncclBfloat16 : ncclDouble,
						    .count = 8 * (1 + i * i * 2101), .seed = i };
		world_try(&world, trials, 3);
		world_try(&world, trials, 2);
		world_close(&world);
		cr_assert_eq(log_count("plans ReduceScatter by MSCCL"), 3);
	}
}

Test(schedules, serve_only_the_calls_that_they_match)
{
	struct trial trial = { WEFT_REDUCE_SCATTER, ncclFloat, .count = 6 },
		     others[] = { trial, trial, trial, trial };
	struct world world;

	install(scatter_schedule(2, 3));
	others[0].count = 7;
	others[1].in_place = true;
	others[2].op = ncclAvg;
	others[3].op = PREMULSUM;
	world_open(&world, 2, SHARED);
	world_try(&world, others, 4);
	cr_assert_eq(log_count("by MSCCL"), 0);
	world_try(&world, &trial, 1);
	cr_assert_eq(log_count("by MSCCL"), 2);
	world_close(&world);
	cr_assert_eq(ranks_that_plan("MSCCL", 3, SHARED, trial), 0);
	setenv("NCCL_ALGO", "Ring", 1);
	cr_assert_eq(ranks_that_plan("Ring", 2, SHARED, trial), 2);
}

#ifndef ON_GPU
Test(schedules, that_are_wrong_or_differ_between_ranks_stop_the_start)
{
	install(scatter_schedule(2, 9));
	check_refusal("MSCCL_ALGO_DIR", folder, ncclInvalidUsage,
		      "Only.XML: rank 0, block 0, step 0 (line 4) waits for ever");
	install(scatter_schedule(2, 2));
	check_refusal("MSCCL_ALGO_DIR", folder, ncclInvalidUsage,
		      "ranks 0 and 1 would choose differently");
	check_refusal("MSCCL_ALGO_DIR", path, ncclInvalidUsage,
		      "cannot read the folder MSCCL_ALGO_DIR");
	install("<algo coll='custom' ngpus='2'/>");
	setenv("MSCCL_ALGO_DIR", folder, 1);
	cr_assert_eq(ranks_that_plan("MSCCL", 2, SHARED, (struct trial){ .count = 4 }), 0);
}
#else
Test(schedules, replay_in_graphs)
{
	struct world world;

	install(scatter_schedule(3, 2));
	world_open(&world, 3, PAIRS);
	gpu_replay(&world, (struct trial){ WEFT_REDUCE_SCATTER, ncclFloat, .count = 2 * 20001 });
	world_close(&world);
	cr_assert_eq(log_count("by MSCCL"), 3);
}
#endif
