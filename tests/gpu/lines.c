/* The simulated GPU must keep a line of 128 bytes whole, as LL128 expects of a real one. */
#include <sys/mman.h>
#include <unistd.h>

#include "tests/gpu/harness.h"
#include "tests/sim/fibres.h"

#define CHANGES 200 /* of the line that the reader waits to see */

/* This is shared between the two processes. Each thread of a warp has two words of the line. */
static struct {
	uint64_t line[SIM_WARP][2];
	uint64_t reader_is_done;
} *shared;

static void write_line(const void *unused)
{
	uint64_t *own = shared->line[sim_thread_number()];

	(void)unused;
	for (uint64_t value = 1;
	     !sim_any(__atomic_load_n(&shared->reader_is_done, __ATOMIC_ACQUIRE), true); value++) {
		__atomic_store_n(&own[0], value, __ATOMIC_RELEASE);
		__atomic_store_n(&own[1], value, __ATOMIC_RELEASE);
	}
}

static unsigned torn_lines;

/* The first thread dawdles, so that the writer runs before the last thread loads. */
static void read_line(const void *unused)
{
	static uint64_t seen[SIM_WARP][2], last_flag;
	static unsigned changes;
	unsigned thread = sim_thread_number();

	(void)unused;
	while (!sim_any(changes == CHANGES, true)) {
		sim_load_line(shared->line[thread], seen[thread]);
		if (!thread)
			usleep(1);
		sim_any(false, true);
		if (thread == SIM_WARP - 1) {
			torn_lines += seen[0][0] < seen[thread][1];
			changes += seen[thread][1] != last_flag;
			last_flag = seen[thread][1];
		}
	}
	__atomic_store_n(&shared->reader_is_done, 1, __ATOMIC_RELEASE);
}

static void read_or_write(int rank)
{
	sim_run_grid(1, 1, rank ? write_line : read_line, NULL);
}

Test(lines, from_another_process_are_never_older_than_their_flags)
{
	shared = mmap(NULL, sizeof(*shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1,
		      0);
	MUST(shared != MAP_FAILED);
	gpu_in_processes(2, read_or_write);
	cr_assert_eq(torn_lines, 0, "%u lines were torn", torn_lines);
}
