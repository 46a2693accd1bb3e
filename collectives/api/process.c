/* What belongs to the process: the log, the version and the words for results. */
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/conffile.h"
#include "base/console.h"
#include "base/text.h"
#include "collectives/api/api.h"
#include "net/net.h"

static weft_logger console;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char last_warning[1024];

WEFT_PRINTF(5, 6)
static void log_line(int level, unsigned long subsystems, const char *file, int line,
		     const char *fmt, ...)
{
	char text[sizeof(last_warning)];
	va_list args;

	va_start(args, fmt);
	vsnprintf(text, sizeof(text), fmt, args);
	va_end(args);
	if (level == WEFT_WARN) {
		pthread_mutex_lock(&lock);
		weft_text_copy(last_warning, sizeof(last_warning), text);
		pthread_mutex_unlock(&lock);
	}
	console(level, subsystems, file, line, "%s", text);
}

/* The files may set the log's own settings, so what is wrong with them has to wait for it. */
static void keep(const char *problem)
{
	weft_text_append(last_warning, sizeof(last_warning), "%s%s", *last_warning ? "; " : "",
			 problem);
}

static void open_once(void)
{
	static struct weft_config config;
	char problems[sizeof(last_warning)];

	pthread_mutex_lock(&lock);
	weft_conffile_load(keep);
	weft_text_copy(problems, sizeof(problems), last_warning);
	pthread_mutex_unlock(&lock);
	weft_config_read(&config, environ);
	console = weft_console_open(&config);
	weft_net_open_alone(log_line);
	if (*problems)
		weft_warn("%s", problems);
}

void weft_api_open(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, open_once);
}

ncclResult_t weft_api_failure(int err)
{
	switch (-err) {
	case EINPROGRESS:
		return ncclInProgress;
	case EINVAL:
		return ncclInvalidArgument;
	case EPERM:
	case ECANCELED:
		return ncclInvalidUsage;
	case ENOEXEC:
		return ncclUnhandledCudaError;
	case ENOTCONN:
		return ncclRemoteError;
	default:
		return ncclSystemError;
	}
}

ncclResult_t pncclGetVersion(int *version)
{
	if (!version)
		return ncclInvalidArgument;
	*version = NCCL_VERSION_CODE;
	return ncclSuccess;
}
WEFT_ALIAS(ncclGetVersion);

const char *pncclGetErrorString(ncclResult_t result)
{
	static const char *const words[] = {
		"no error",
		"a GPU call failed (ncclGetLastError has the cause)",
		"a system call failed (ncclGetLastError has the cause)",
		"internal error",
		"invalid argument (ncclGetLastError has the cause)",
		"invalid usage (ncclGetLastError has the cause)",
		"another rank has exited or failed (ncclGetLastError names it)",
		"the operation is in progress",
	};

	return (size_t)result < WEFT_ARRAY_SIZE(words) ? words[result] : "unknown result code";
}
WEFT_ALIAS(ncclGetErrorString);

const char *pncclGetLastError(ncclComm_t comm)
{
	static _Thread_local char copy[sizeof(last_warning)];

	(void)comm;
	pthread_mutex_lock(&lock);
	weft_text_copy(copy, sizeof(copy), last_warning);
	pthread_mutex_unlock(&lock);
	return copy;
}
WEFT_ALIAS(ncclGetLastError);

/* NCCL has deprecated it, and here the log's settings are read only once. */
void pncclResetDebugInit(void)
{
	weft_api_open();
}
WEFT_ALIAS(ncclResetDebugInit);
