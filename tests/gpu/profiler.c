/* A profiler for NVTX to load. It appends each range to TEST_RANGES, as "name()". */
#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>
#include <stdio.h>
#include <stdlib.h>

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table);

static int append(const char *name, const char *mark)
{
	char text[256];

	snprintf(text, sizeof(text), "%s%s%s", getenv("TEST_RANGES"), name, mark);
	return setenv("TEST_RANGES", text, 1);
}

static int push(const char *name)
{
	return append(name, "(");
}

static int pop(void)
{
	return append("", ")");
}

int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table)
{
	const NvtxExportTableCallbacks *callbacks = get_table(NVTX_ETID_CALLBACKS);
	NvtxFunctionTable table;

	if (!callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE, &table, &(unsigned){ 0 }))
		return 0;
	*table[NVTX_CBID_CORE_RangePushA] = (NvtxFunctionPointer)push;
	*table[NVTX_CBID_CORE_RangePop] = (NvtxFunctionPointer)pop;
	return 1;
}
