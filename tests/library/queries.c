/* Asking for a communicator's properties and for settings. */
#include <stdio.h>

#include "tests/library/world.h"

TestSuite(queries, .init = library_setup);

Test(queries, properties_are_written_as_far_as_their_size_goes)
{
	ncclCommProperties_t all[2] = { NCCL_COMM_PROPERTIES_INITIALIZER,
					NCCL_COMM_PROPERTIES_INITIALIZER },
			     old;
	struct world world;

	world_open(&world, 2, SHARED);
	for (int rank = 0; rank < 2; rank++) {
		all[rank].deviceApiSupport = all[rank].cftCountedSupport = true;
		OK_OR_WHY(ncclCommQueryProperties(world.comms[rank], &all[rank]));
		cr_assert(all[rank].rank == rank && all[rank].nRanks == 2 &&
			  all[rank].nLsaTeams == 2);
		cr_assert(!all[rank].deviceApiSupport && all[rank].hostRmaSupport &&
			  !all[rank].cftCountedSupport);
	}
	cr_assert(all[0].commHash && all[0].commHash == all[1].commHash);
	memset(&old, 1, sizeof(old));
	cr_assert_eq(ncclCommQueryProperties(world.comms[1], &old), ncclInvalidUsage);
	old.size = offsetof(ncclCommProperties_t, nLsaTeams);
	old.magic = NCCL_API_MAGIC;
	OK_OR_WHY(ncclCommQueryProperties(world.comms[1], &old));
	cr_assert(old.rank == 1 && old.ginType == NCCL_GIN_TYPE_NONE &&
		  old.nLsaTeams == 0x01010101);
	world_close(&world);
}

Test(queries, a_setting_is_read_by_any_type_that_holds_it)
{
	ncclParamHandle_t handle;
	const char *text;
	int64_t wide;
	uint8_t narrow;
	int number, len;

	setenv("NCCL_IB_TC", " 200 ", 1);
	OK_OR_WHY(ncclParamBind(&handle, "NCCL_IB_TC"));
	OK_OR_WHY(ncclParamGetI64(handle, &wide));
	OK_OR_WHY(ncclParamGetU8(handle, &narrow));
	OK_OR_WHY(ncclParamGet(handle, &number, sizeof(number), &len));
	cr_assert(wide == 200 && narrow == 200 && number == 200 && len == sizeof(number));
	cr_assert_eq(ncclParamGetI8(handle, &(int8_t){ 0 }), ncclInvalidArgument);
	cr_assert_eq(ncclParamGet(handle, &narrow, 1, &len), ncclInvalidArgument);
	OK_OR_WHY(ncclParamBind(&handle, "NCCL_SOCKET_IFNAME"));
	OK_OR_WHY(ncclParamGetStr(handle, &text));
	cr_assert_str_eq(text, "=lo");
	cr_assert_eq(ncclParamGetI64(handle, &wide), ncclInvalidArgument);
	cr_assert_eq(ncclParamGetI64((ncclParamHandle_t)&wide, &wide), ncclInvalidArgument);
	cr_assert_eq(ncclParamBind(&handle, "NCCL_NO_SUCH_THING"), ncclInvalidArgument);
	cr_assert_eq(ncclParamGetParameter("NCCL_NO_SUCH_THING", &text, &len), ncclInvalidArgument);
	cr_assert(!text && !len);
}

Test(queries, the_dump_has_every_key_with_its_value)
{
	const char *path = set_file("TEST_DUMP", ""), **keys, *value;
	char line[300], wanted[300];
	int count, len;
	FILE *dump;

	MUST(freopen(path, "w", stdout));
	ncclParamDumpAll();
	fflush(stdout);
	dump = fopen(path, "r");
	MUST(dump);
	OK_OR_WHY(ncclParamGetAllParameterKeys(&keys, &count));
	cr_assert_gt(count, 50);
	for (int i = 0; i < count; i++) {
		OK_OR_WHY(ncclParamGetParameter(keys[i], &value, &len));
		snprintf(wanted, sizeof(wanted), "%s=%.*s\n", keys[i], len, value);
		MUST(fgets(line, sizeof(line), dump));
		cr_assert_str_eq(line, wanted);
	}
	fclose(dump);
}

Test(queries, every_result_has_a_text)
{
	for (ncclResult_t result = ncclSuccess; result < ncclNumResults; result++)
		cr_assert_str_neq(ncclGetErrorString(result), ncclGetErrorString(ncclNumResults));
}
