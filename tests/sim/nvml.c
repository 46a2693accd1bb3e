/*
 * A stand-in for NVML, for two simulated GPUs. Each has four NVLinks to switches, two NVLinks to
 * the other GPU, and three C2C links of which two are up. Both are in one clique. Structs are
 * written by offset, so that device/nvml.c's declarations of them are tested too.
 */
#include <stdint.h>
#include <string.h>

#define NOT_SUPPORTED 3
#define SWITCH_LINKS 4
#define LINKS 6

/* The ids of NVML's fields. */
#define NVLINK_STATE 165
#define C2C_COUNT 170
#define C2C_STATUS 171
#define C2C_RATE 172

static unsigned buses[] = { 0, 1 };

// NOLINTBEGIN(misc-unused-parameters): the signatures are NVML's

int nvmlInit_v2(void)
{
	return 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *bus, unsigned **gpu)
{
	*gpu = &buses[bus[6] == '1'];
	return 0;
}

int nvmlDeviceGetCudaComputeCapability(const unsigned *gpu, int *major, int *minor)
{
	*major = 9;
	*minor = 0;
	return 0;
}

/* Only the links to switches have their state in a field, so both ways of asking are tested. */
int nvmlDeviceGetFieldValues(const unsigned *gpu, int count, uint32_t *field)
{
	uint32_t id = field[0], link = field[1], *status = &field[7], *value = &field[8];

	*status = id == NVLINK_STATE && link >= SWITCH_LINKS ? NOT_SUPPORTED : 0;
	switch (id) {
	case NVLINK_STATE:
		*value = 1;
		break;
	case C2C_COUNT:
		*value = 3;
		break;
	case C2C_STATUS:
		*value = link < 2 ? 1 : 0;
		break;
	case C2C_RATE:
		*value = 45000;
		break;
	default:
		*value = 0;
	}
	return 0;
}

int nvmlDeviceGetNvLinkState(const unsigned *gpu, unsigned link, int *active)
{
	*active = link < LINKS;
	return link < SWITCH_LINKS ? NOT_SUPPORTED : 0;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(const unsigned *gpu, unsigned link, int *type)
{
	*type = link < SWITCH_LINKS ? 2 : 0;
	return 0;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(const unsigned *gpu, unsigned link, uint32_t *pci)
{
	pci[5] = link < SWITCH_LINKS ? 0x50 + link : 1 - *gpu; /* the bus */
	return 0;
}

int nvmlDeviceGetGpuFabricInfo(const unsigned *gpu, uint8_t *info)
{
	memset(info, 0x5a, 16); /* the cluster's UUID */
	info[20] = 7;           /* the clique */
	info[24] = 3;           /* the state: completed */
	return 0;
}

// NOLINTEND(misc-unused-parameters)
