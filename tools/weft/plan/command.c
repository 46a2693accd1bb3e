/* `weft plan`: proving a schedule, and explaining a choice. */
#include <string.h>

#include "tools/weft/plan/plan.h"

int plan_help(void)
{
	fputs("Usage: weft plan check FILE...\n"
	      "       weft plan show COLLECTIVE [OPTIONS]\n\n"
	      "`check` proves that MSCCL schedules end, with the right result and no race, or "
	      "names the rank\n"
	      "and the step at fault.\n\n"
	      "`show` explains what the cost model would choose on hosts that are all alike: the "
	      "time of each\n"
	      "algorithm and its blocks on a GPU, the rings, and the load on each NIC. It follows "
	      "NCCL_ALGO,\n"
	      "NCCL_CROSS_NIC, NCCL_PXN_DISABLE and the limits on channels. COLLECTIVE is as for\n"
	      "`weft bench`.\n\n"
	      "  --topo FILE    a host's topology (default: this host's)\n"
	      "  --hosts N      (default: 2)\n"
	      "  --per-host N   ranks, on the first N GPUs (default: all, or 1 without any)\n"
	      "  --size SIZE    of the larger buffer (default: 64M)\n"
	      "  --json         the same, for programs\n\n"
	      "Example: weft plan show all_reduce --topo node7.xml --hosts 16 --size 1G\n",
	      stdout);
	return CLI_OK;
}

int cli_plan(int argc, char **argv)
{
	if (argc > 1 && (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h")))
		return plan_help();
	if (argc > 1 && !strcmp(argv[1], "check"))
		return plan_check(argc - 1, argv + 1);
	if (argc > 1 && !strcmp(argv[1], "show"))
		return plan_show(argc - 1, argv + 1);
	return cli_bad_usage("plan", argv[1]);
}
