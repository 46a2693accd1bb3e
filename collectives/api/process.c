/* What belongs to the whole process: the log, the version, encryption, and the text of errors. */
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "base/conffile.h"
#include "base/console.h"
#include "base/text.h"
#include "collectives/api/handles.h"
#include "collectives/comm/error.h"
#include "net/net.h"

static weft_logger console;
/* The files of settings may configure the log, so their problems wait here until it is open. */
static char conffile_problems[WEFT_LINE_BYTES];

WEFT_PRINTF(5, 6)
static void log_line(int level, unsigned long subsystems, const char *file, int line,
		     const char *fmt, ...)
{
	char text[WEFT_LINE_BYTES];
	va_list args;

	va_start(args, fmt);
	vsnprintf(text, sizeof(text), fmt, args);
	va_end(args);
	if (level == WEFT_WARN)
		weft_thread_warning_keep(text);
	console(level, subsystems, file, line, "%s", text);
}

static void keep_conffile_problem(const char *problem)
{
	weft_text_append(conffile_problems, sizeof(conffile_problems), "%s%s",
			 *conffile_problems ? "; " : "", problem);
}

static void open_once(void)
{
	static struct weft_config config;

	weft_conffile_load(keep_conffile_problem, NULL);
	weft_config_read(&config, environ);
	console = weft_console_open(&config);
	weft_net_open_settings(log_line);
	if (*conffile_problems)
		weft_warn("%s", conffile_problems);
	weft_api_log_lost_name();
}

void weft_api_open(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, open_once);
	/* A forked child reads its own settings. */
	weft_net_open_settings(log_line);
}

/* A remote error is always a communicator's, whose text any thread may have logged. */
ncclResult_t weft_api_error_result(int err)
{
	if (err != -EINPROGRESS && err != -ENOTCONN)
		weft_last_error_set();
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
	static const char *const texts[] = {
		"no error",
		"a GPU call failed (ncclGetLastError has the cause)",
		"a system call failed (ncclGetLastError has the cause)",
		"internal error",
		"invalid argument (ncclGetLastError has the cause)",
		"invalid usage (ncclGetLastError has the cause)",
		"another rank has exited or failed (ncclGetLastError names it)",
		"the operation is in progress",
		"the operation has timed out",
	};

	return (size_t)result < WEFT_ARRAY_SIZE(texts) ? texts[result] : "unknown result code";
}
WEFT_ALIAS(ncclGetErrorString);

/*
 * Without a valid handle this gives the process's last error. With one, it
 * gives the text with which that communicator failed, or else the calling thread's last warning. So
 * ranks that are threads of one process do not get each other's text.
 */
const char *pncclGetLastError(ncclComm_t comm)
{
	static _Thread_local char copy[WEFT_LINE_BYTES];
	struct weft_comm *asked;

	if (weft_comm_try_get(comm, &asked)) {
		const char *failure = weft_comm_error_text(asked);

		weft_text_copy(copy, sizeof(copy), *failure ? failure : weft_thread_warning());
		weft_comm_put(asked);
		return copy;
	}
	weft_last_error_get(copy);
	return copy;
}
WEFT_ALIAS(ncclGetLastError);

weftWaitHook_t pweftSetWaitHook(weftWaitHook_t hook)
{
	return weft_wait_set_hook(hook);
}
WEFT_ALIAS(weftSetWaitHook);

/* NCCL has deprecated this function. It resets nothing, since the log is configured only once. */
void pncclResetDebugInit(void)
{
	weft_api_open();
}
WEFT_ALIAS(ncclResetDebugInit);

static int check_encryption(const ncclEncryptionConfig_t *config)
{
	if (!config || config->magic != NCCL_API_MAGIC || config->size < sizeof(*config))
		return weft_refuse(
			EINVAL,
			"ncclEncryptionConfig_t must start as NCCL_ENCRYPTION_CONFIG_INITIALIZER");
	if (config->mode == NCCL_ENCRYPTION_MODE_NONE)
		return 0;
	if (config->mode != NCCL_ENCRYPTION_MODE_PSK)
		return weft_refuse(EINVAL, "ncclSetEncryption: %d is not a mode", config->mode);
	return weft_refuse(EPERM, "ncclSetEncryption: Weft cannot encrypt. Encrypt the network "
				  "under it, as with IPsec or WireGuard, and set no key");
}

ncclResult_t pncclSetEncryption(const ncclEncryptionConfig_t *config)
{
	weft_api_open();
	return weft_api_result(check_encryption(config));
}
WEFT_ALIAS(ncclSetEncryption);
