#include "device/driver.h"

#include <pthread.h>
#include <stdio.h>

#include "device/calls.h"

struct weft_driver weft_driver;
static const char *missing_call;

static void *look_up(const char *name)
{
	void *call = NULL;

#if CUDART_VERSION >= 12050
	failed(cudaGetDriverEntryPointByVersion(name, &call, 12000, cudaEnableLegacyStream, NULL));
#else
	failed(cudaGetDriverEntryPoint(name, &call, cudaEnableLegacyStream, NULL));
#endif
	if (!call)
		missing_call = name;
	return call;
}

static void look_up_all(void)
{
#define LOOK_UP(name) weft_driver.name = look_up("cu" #name)
	WEFT_DRIVER_CALLS(LOOK_UP);
}

bool weft_driver_open(char *why, size_t size)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, look_up_all);
	if (missing_call)
		snprintf(why, size, "the driver lacks %s; install that of CUDA 12 or later",
			 missing_call);
	return !missing_call;
}

int weft_driver_check(CUresult result, const char *name)
{
	const char *text = NULL;

	if (!result)
		return 0;
	weft_driver.GetErrorString(result, &text);
	return weft_refuse(ENOEXEC, "cu%s: %s", name, text ? text : "an unknown error");
}

bool weft_driver_supports(int device, int attribute)
{
	int value = 0;

	return !weft_driver.DeviceGetAttribute(&value, (CUdevice_attribute)attribute, device) &&
	       value;
}
