/* MSCCL schedules under the library. */
#include "tests/support/schedules.h"

#include "tests/library/algo_choice.h"
#include "tests/support/data.h"

static char folder[] = "/tmp/weft-msccl-XXXXXX";
static char
	path[64]; /* of the schedule, whose suffix is in capitals to show that case is ignored */

static void setup(void)
{
	algo_choice_setup();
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

/* Make the text the only schedule in the folder. */
static void install_schedule(const char *text)
{
	FILE *file = fopen(path, "w");

	MUST(file && fputs(text, file) >= 0 && !fclose(file));
}

/* Run the trial by the schedule in the file. With two calls, the second is on unaligned buffers. */
static void check_schedule(const char *file, int ranks, enum layout layout, int calls,
			   struct trial trial)
{
	struct trial trials[] = { trial, trial };
	struct world world;

	trials[1].seed = 1;
	trials[1].skew = 1;
	unlink(path);
	MUST(!symlink(file, path));
	world_open(&world, ranks, layout);
	world_try(&world, trials, calls);
	cr_assert_eq(traced_calls_by(WEFT_MSCCL), calls * ranks, "%s", file);
	world_close(&world);
}

Test(schedules, from_the_public_data_give_right_results)
{
	check_schedule(public_file("msccl", "ag_hier_4_Simple.xml"), 4, PAIRS, 2,
		       (struct trial){ WEFT_ALL_GATHER, ncclFloat, .count = 4 * 17001 });
	check_schedule(
		public_file("msccl", "allreduce-1step-4n-ll-1pass.xml"), 4, PAIRS, 2,
		(struct trial){ WEFT_ALL_REDUCE, ncclHalf, .count = 8 * 333, .in_place = true });
	check_schedule(public_file("msccl", "alltoall-8n-0-9kb.xml"), 8, PAIRS, 2,
		       (struct trial){ WEFT_ALL_TO_ALL, ncclInt8, .count = 1001 });
	check_schedule(public_file("msccl", "ar_tree_12_LL.xml"), 4, SHARED, 2,
		       (struct trial){ WEFT_ALL_REDUCE, ncclInt32, ncclMax, .count = 24 * 301,
				       .in_place = true });
	check_schedule(public_file("msccl", "r48ll128.xml"), 8, SHARED, 1,
		       (struct trial){ WEFT_ALL_REDUCE, ncclDouble, .count = 64 * 4061,
				       .in_place = true });
}

Test(schedules, from_the_repository_give_right_results)
{
	check_schedule(own_file("msccl", "allgather-rings-4.xml"), 4, PAIRS, 2,
		       (struct trial){ WEFT_ALL_GATHER, ncclFloat, .count = 2 * 34001 });
	check_schedule(
		own_file("msccl", "allreduce-allpairs-4.xml"), 4, PAIRS, 2,
		(struct trial){ WEFT_ALL_REDUCE, ncclHalf, .count = 8 * 333, .in_place = true });
	check_schedule(own_file("msccl", "alltoall-pairs-8.xml"), 8, PAIRS, 2,
		       (struct trial){ WEFT_ALL_TO_ALL, ncclInt8, .count = 1001 });
	check_schedule(own_file("msccl", "allreduce-trees-4.xml"), 4, SHARED, 2,
		       (struct trial){ WEFT_ALL_REDUCE, ncclInt32, ncclMax, .count = 6 * 1201,
				       .in_place = true });
	check_schedule(own_file("msccl", "allreduce-rings-8.xml"), 8, SHARED, 1,
		       (struct trial){ WEFT_ALL_REDUCE, ncclDouble, .count = 16 * 16243,
				       .in_place = true });
}

/* Every rank sends eight messages before it reads one, and the calls need more and more scratch. */
Test(schedules, that_fill_their_fifos_run_in_slices_on_shared_memory_and_the_network)
{
	const struct trial trials[] = {
		{ WEFT_REDUCE_SCATTER, ncclBfloat16, .count = 8, .seed = 0 },
		{ WEFT_REDUCE_SCATTER, ncclBfloat16, .count = 8 * 2102, .seed = 1 },
		{ WEFT_REDUCE_SCATTER, ncclDouble, .count = 8 * 8405, .seed = 2 },
	};
	const int ranks = 3;

	install_schedule(scatter_schedule(ranks, 8));
	setenv("RCCL_INJECT_FAULTS", "1", 1);
	for (enum layout layout = SHARED; layout <= NETWORK; layout++) {
		struct world world;

		setenv("NCCL_MAX_CTAS", layout == SHARED ? "0" : "2", 1);
		world_open(&world, ranks, layout);
		world_try(&world, trials, 3);
		world_try(&world, trials, 2);
		cr_assert_eq(traced_calls_by(WEFT_MSCCL), (3 + 2) * ranks);
		world_close(&world);
	}
}

Test(schedules, serve_only_the_calls_that_they_match)
{
	struct trial trial = { WEFT_REDUCE_SCATTER, ncclFloat, .count = 6 };
	struct trial unmatched[] = { trial, trial, trial, trial };
	struct world world;

	install_schedule(scatter_schedule(2, 3));
	unmatched[0].count = 7;
	unmatched[1].in_place = true;
	unmatched[2].op = ncclAvg;
	unmatched[3].op = PREMULSUM;
	world_open(&world, 2, SHARED);
	world_try(&world, unmatched, 4);
	cr_assert_eq(traced_calls_by(WEFT_MSCCL), 0);
	world_try(&world, &trial, 1);
	cr_assert_eq(traced_calls_by(WEFT_MSCCL), 2);
	world_close(&world);
	cr_assert_eq(ranks_choosing(WEFT_MSCCL, 3, SHARED, trial), 0);
	setenv("NCCL_ALGO", "Ring", 1);
	cr_assert_eq(ranks_choosing(WEFT_RING, 2, SHARED, trial), 2);
}

#ifndef ON_GPU
Test(schedules, that_are_wrong_or_differ_between_ranks_fail_the_init)
{
	install_schedule(scatter_schedule(2, 9));
	check_init_fails("MSCCL_ALGO_DIR", folder,
			 "Only.XML: rank 0, block 0, step 0 (line 4) waits for ever");
	install_schedule(scatter_schedule(2, 2));
	check_init_fails("MSCCL_ALGO_DIR", folder, "ranks 0 and 1 would choose differently");
	check_init_fails("MSCCL_ALGO_DIR", path, "cannot read the folder MSCCL_ALGO_DIR");
	/* A schedule for a collective that NCCL lacks is no error, and serves no call. */
	install_schedule("<algo coll='custom' ngpus='2'/>");
	setenv("MSCCL_ALGO_DIR", folder, 1);
	cr_assert_eq(ranks_choosing(WEFT_MSCCL, 2, SHARED, (struct trial){ .count = 4 }), 0);
}
#else
Test(schedules, replay_in_cuda_graphs)
{
	struct world world;

	install_schedule(scatter_schedule(3, 2));
	world_open(&world, 3, PAIRS);
	gpu_replay(&world, (struct trial){ WEFT_REDUCE_SCATTER, ncclFloat, .count = 2 * 20001 });
	cr_assert_eq(traced_calls_by(WEFT_MSCCL), GPU_REPLAY_CALLS * 3);
	world_close(&world);
}
#endif
