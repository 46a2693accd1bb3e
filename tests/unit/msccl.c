/* Importing MSCCL schedules: what is proved, what is refused, and folding. */
#include <errno.h>
#include <string.h>

#include "collectives/plans/schedule.h"
#include "tests/support/data.h"
#include "tests/support/schedules.h"

static struct weft_schedule schedule;
static char why[400];

static int read_from(FILE *file, int ranks)
{
	int err = weft_schedule_read(&schedule, file, ranks, why, sizeof(why));

	fclose(file);
	return err;
}

static int read_text(const char *text)
{
	return read_from(fmemopen((void *)text, strlen(text), "r"), 0);
}

/* Read the schedule for two ranks, with the first occurrence of `from` replaced by `to`. */
static int read_changed(const char *from, const char *to)
{
	const char *text = scatter_schedule(2, 2), *at = strstr(text, from);
	char changed[4096];

	cr_assert(at, "%s", from);
	snprintf(changed, sizeof(changed), "%.*s%s%s", (int)(at - text), text, to,
		 at + strlen(from));
	return read_text(changed);
}

static void check_folds(void)
{
	for (int workers = 1; workers <= WEFT_PLAN_WORKERS; workers += 1 + workers / 2) {
		struct weft_plan *plans[WEFT_SCHEDULE_RANKS];

		for (int rank = 0; rank < schedule.ranks; rank++) {
			plans[rank] = weft_plan_fold(schedule.plans[rank], 0, workers);
			cr_assert_leq(plans[rank]->worker_count, workers);
		}
		cr_assert(weft_plans_check(plans, schedule.ranks, schedule.supports[true],
					   WEFT_FIFO_SLOTS, why, sizeof(why)),
			  "%s in %d workers: %s", schedule.name, workers, why);
		for (int rank = 0; rank < schedule.ranks; rank++)
			weft_plan_free(plans[rank]);
	}
	weft_schedule_free(&schedule);
}

/* No file is for five ranks. */
static void check_file(const char *path)
{
	cr_assert_eq(read_from(fopen(path, "r"), 0), 0, "%s: %s", path, why);
	check_folds();
	cr_assert_eq(read_from(fopen(path, "r"), 5), -ESRCH);
}

Test(msccl, own_files_are_right_and_stay_so_in_fewer_workers)
{
	static const char *const names[] = { "allgather-rings-4.xml", "allreduce-allpairs-4.xml",
					     "allreduce-rings-8.xml", "allreduce-trees-4.xml",
					     "alltoall-pairs-8.xml" };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(names); i++)
		check_file(own_file("msccl", names[i]));
}

Test(msccl, public_files_are_right_and_stay_so_in_fewer_workers)
{
	static const char *const names[] = { "ag_hier_4_Simple.xml",
					     "allreduce-1step-4n-ll-1pass.xml",
					     "alltoall-8n-0-9kb.xml", "ar_tree_12_LL.xml",
					     "r48ll128.xml" };

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(names); i++)
		check_file(public_file("msccl", names[i]));
}

Test(msccl, microsofts_dialect_has_its_defaults)
{
	cr_assert_eq(read_text(scatter_schedule(5, 3)), 0, "%s", why);
	cr_assert(weft_schedule_matches(&schedule, WEFT_REDUCE_SCATTER, 3, 4, false));
	cr_assert(!weft_schedule_matches(&schedule, WEFT_REDUCE_SCATTER, 3, 4, true));
	cr_assert(!weft_schedule_matches(&schedule, WEFT_REDUCE_SCATTER, 4, 4, false));
	cr_assert(!weft_schedule_matches(&schedule, WEFT_ALL_GATHER, 3, 4, false));
	cr_assert(!weft_schedule_matches(&schedule, WEFT_REDUCE_SCATTER, 9 << 20, 4, false));
	check_folds();
	cr_assert_eq(read_changed("inplace='0'",
				  "inplace='0' outofplace='1' minBytes='32' maxBytes='0'"),
		     0);
	cr_assert(weft_schedule_matches(&schedule, WEFT_REDUCE_SCATTER, 9 << 20, 4, false));
	cr_assert(weft_schedule_matches(&schedule, WEFT_REDUCE_SCATTER, 4, 4, false));
	cr_assert(!weft_schedule_matches(&schedule, WEFT_REDUCE_SCATTER, 2, 4, false));
	weft_schedule_free(&schedule);
}

Test(msccl, a_fifo_has_eight_slots)
{
	cr_assert_eq(read_text(scatter_schedule(2, 8)), 0, "%s", why);
	weft_schedule_free(&schedule);
	cr_assert_eq(read_text(scatter_schedule(2, 9)), -EINVAL);
	cr_assert_str_eq(why, "rank 0, block 0, step 0 (line 4) waits for ever to send to rank 1");
}

Test(msccl, faults_are_named_with_their_rank_step_and_line)
{
	static const char *const cases[][3] = {
		{ "srcoff='2'", "srcoff='0'",
		  "rank 1 ends with a wrong chunk 0: rank 1, block 1, step 2 (line " },
		{ "srcoff='2'", "srcoff='3'",
		  "rank 0, block 0, step 0 (line 4) goes past the end" },
		{ "depid='0' deps='1'", "depid='1' deps='2'",
		  "rank 0, block 1, step 1 (line 9) waits for ever for block 1" },
		{ "deps='1'/>", "deps='0'/>",
		  "rank 0, block 0, step 1 (line 5) and rank 0, block 1, step 2 (line 10) race" },
		{ "type='re' srcbuf='s' srcoff='0' dstbuf='o'",
		  "type='re' srcbuf='s' srcoff='0' dstbuf='i'", "(line 10) writes to the input" },
		{ "type='cpy'", "type='nop'",
		  "rank 0, block 1, step 2 (line 10) reads a chunk that nothing has written" },
		{ "</tb>", "<step type='s' srcbuf='i' srcoff='0' cnt='1'/></tb>",
		  "rank 0, block 0, step 2 (line 6) sends what is never received" },
		{ "</tb>", "<step type='r' dstbuf='s' dstoff='0' cnt='1'/></tb>",
		  "step 2 (line 6) waits for ever to receive from rank 1" },
		{ "deps='1'/>", "deps='7'/>",
		  "line 9: rank 0, step 1 depends on step 7 of block 0, which does not exist" },
		{ "hasdep='1'", "hasdep='0'",
		  "line 10: rank 0, step 2 depends on step 0 of block 0, which needs hasdep" },
		{ "send='1'", "send='0'", "line 3: send=\"0\" is the rank itself" },
		{ "send='1'", "send='2'",
		  "line 3: <tb> has send=\"2\", which must be a number from -1 to 1" },
		{ "send='1'", "send='-1'", "line 4: type=\"s\" needs a peer" },
		{ "send='-1'", "send='1'", "line 7: chan=\"0\" has another tb for the same peer" },
		{ "<tb id='1'", "<tb id='2'", "line 2: rank 0 has no steps in a block 1" },
		{ "<tb id='1'", "<tb id='0'", "line 7: id=\"0\" is that of an earlier tb" },
		{ "<gpu id='1'", "<gpu id='0'", "line 12: id=\"0\" is that of an earlier gpu" },
		{ "ngpus='2'", "ngpus='4'", "line 1: there is no <gpu> for rank 2" },
		{ "ngpus='2'", "ngpus='257'", "line 1: ngpus=\"257\" is over the limit of 256" },
		{ "nchunksperloop='4'", "nchunksperloop='5'",
		  "line 1: nchunksperloop=\"5\" must be a multiple" },
		{ "cnt='2'", "cnt='72'", "line 4: <step> has cnt=\"72\"" },
		{ "type='s'", "s='1' type='s'", "line 4: s=\"1\" is out of turn" },
		{ "type='s'", "type='x'", "line 4: <step> has type=\"x\", which must be one of" },
		{ "</algo>", "", "line 23: " },
		{ "<algo", "<!DOCTYPE a [<!ENTITY e 'x'>]><algo", "line 1: " },
		{ "<algo", "<system", "line 1: an MSCCL file begins with <algo>" },
	};

	for (size_t i = 0; i < WEFT_ARRAY_SIZE(cases); i++) {
		cr_expect_eq(read_changed(cases[i][0], cases[i][1]), -EINVAL, "%s", cases[i][1]);
		cr_expect(strstr(why, cases[i][2]), "%s: %s", cases[i][1], why);
	}
	cr_assert_eq(read_changed("reduce_scatter", "custom"), -EOPNOTSUPP);
	cr_assert_eq(read_changed("type='re'", "type='ra'"), -EOPNOTSUPP);
}

Test(msccl, too_many_steps_are_refused_before_the_rest_is_read)
{
	FILE *file = tmpfile();

	fputs("<algo coll='allreduce' ngpus='2' nchannels='1' nchunksperloop='71' inplace='1'><gpu "
	      "id='0'>",
	      file);
	for (int i = 0; i < 16 * 256; i++) {
		if (i % 256 == 0)
			fprintf(file, "%s<tb id='%d' send='-1' recv='-1' chan='0'>",
				i ? "</tb>" : "", i / 256);
		fprintf(file, STEP, "cpy", "i", 0, "i", 0, 71, -1);
	}
	rewind(file);
	cr_assert_eq(read_from(file, 0), -EINVAL);
	cr_assert_str_eq(why, "line 3693: its steps move over 262144 chunks, which is the limit");
}
