/*
 * An exact check for leaked descriptors and threads in this process. Call it at quiescent points,
 * when no call is running and no fault is being injected.
 *
 * Both ends of every connection must be in this process. Each TCP lane that a sender's trace shows
 * as up then accounts for two sockets, and there may be no other TCP socket but listeners. All
 * other descriptors, and the threads, must not exceed those of the previous check.
 */
#ifndef WEFT_TESTS_LIBRARY_RESOURCES_H
#define WEFT_TESTS_LIBRARY_RESOURCES_H

struct resources {
	int tcp_sockets; /* not counting listeners */
	int other_descriptors;
	int threads;
	int copy_threads;    /* threads named weft-copy, which are included in `threads` */
	int connect_threads; /* threads named weft-connect, which are included in `threads` */
};

/* Wait until the sockets are accounted for, and return what the process then holds. */
struct resources resources_baseline(void);
/* Wait until the process holds no more than the baseline, which is then set to what it holds. */
void resources_check(struct resources *baseline);

#endif
