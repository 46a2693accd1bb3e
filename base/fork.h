/*
 * A forked child has its parent's variables, but none of its threads. So a file whose state belongs
 * with a thread starts afresh in the child, and so does a lock that such a thread may have held.
 */
#ifndef WEFT_BASE_FORK_H
#define WEFT_BASE_FORK_H

#include <pthread.h>

/* Define a function that runs in every forked child, before fork() returns there. */
#define WEFT_IN_FORKED_CHILD(name)                                                                 \
	static void name(void);                                                                    \
	__attribute__((constructor)) static void register_##name(void)                             \
	{                                                                                          \
		pthread_atfork(NULL, NULL, name);                                                  \
	}                                                                                          \
	static void name(void)

#endif
