/*
 * Shows ThreadSanitizer the reads of sendmsg() in their true order. It records them once the call
 * has returned, but by then a peer may have received a get's answer and put to the same bytes,
 * which would seem a race. This sendmsg() has them recorded before the bytes leave.
 */
#include <dlfcn.h>
#include <sys/socket.h>

#include "base/util.h"

/* The sanitizer's runtime has these, and GCC has no header for them. */
void record_read(const void *data, size_t len) __asm__("__tsan_read_range");
void ignore_reads(const char *file, int line) __asm__("AnnotateIgnoreReadsBegin");
void heed_reads(const char *file, int line) __asm__("AnnotateIgnoreReadsEnd");

static ssize_t (*next_sendmsg)(int fd, const struct msghdr *message, int flags);

__attribute__((constructor)) static void find_next_sendmsg(void)
{
	*(void **)&next_sendmsg = dlsym(RTLD_NEXT, "sendmsg");
}

WEFT_EXPORT ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
	ssize_t sent;

	for (size_t i = 0; i < message->msg_iovlen; i++)
		record_read(message->msg_iov[i].iov_base, message->msg_iov[i].iov_len);
	ignore_reads(__FILE__, __LINE__);
	sent = next_sendmsg(fd, message, flags);
	heed_reads(__FILE__, __LINE__);
	return sent;
}
