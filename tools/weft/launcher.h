/* The rank and the rendezvous address that mpirun, srun or torchrun gives this process. */
#ifndef WEFT_TOOLS_LAUNCHER_H
#define WEFT_TOOLS_LAUNCHER_H

struct launcher_job {
	int rank, ranks;      /* `ranks` is 0 without a launcher */
	char rendezvous[300]; /* the rendezvous address, as HOST:PORT on rank 0's host */
};

/* Returns an exit status. */
int launcher_find_job(struct launcher_job *job);

#endif
