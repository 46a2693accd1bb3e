/* The rank and the rendezvous address that mpirun, srun or torchrun gives this process. */
#ifndef WEFT_TOOLS_BENCH_LAUNCH_H
#define WEFT_TOOLS_BENCH_LAUNCH_H

struct bench_job {
	int rank, ranks;      /* `ranks` is 0 without a launcher */
	char rendezvous[300]; /* the rendezvous address, as HOST:PORT on rank 0's host */
};

/* Returns an exit status. */
int bench_find_job(struct bench_job *job);

#endif
