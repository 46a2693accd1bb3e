/*
 * A simulated RDMA adapter: a stand-in libibverbs for what Soft-RoCE lacks. It is stricter than
 * hardware: a call that breaks a rule of verbs aborts the process with the rule.
 *
 * All its state is in one shared file under SIM_ROOT, so processes that inherit that variable are
 * on one fabric. Tests set the fabric up and inspect it through these structs. If they add no
 * device, there are four, sim0 to sim3: RoCE, or InfiniBand with SIM_INFINIBAND=1. SIM_SCATTER=1
 * sets `scatter` on them.
 *
 * SIM_DRIVER gives RoCE devices their personality: mlx5 (the default), bnxt_re or ofed-pod.
 * drivers.c has their rules, and the source of each.
 */
#ifndef WEFT_TESTS_SIM_H
#define WEFT_TESTS_SIM_H

#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdbool.h>

#define SIM_DEVICES 48
#define SIM_GIDS 16
#define SIM_QPS 4096
#define SIM_MRS 32768
#define SIM_DEPTH 1024
#define SIM_CQ_DEPTH 2048
#define SIM_INLINE 128
#define SIM_READS 16 /* that a queue pair may have outstanding */

enum sim_driver {
	SIM_MLX5,
	SIM_BNXT_RE,
	SIM_OFED_POD, /* mlx5 under MLNX_OFED, seen from a pod that shares it with the host */
};

struct sim_gid {
	union ibv_gid gid;
	enum ibv_gid_type type;
	enum {
		SIM_HOLE,
		SIM_PRESENT,
		SIM_FOREIGN /* of another network namespace, under OFED */
	} state;
};

struct sim_port {
	struct ibv_port_attr attr;
	int network;         /* ports reach only others of the same number */
	uint32_t switch_mtu; /* unless 0, larger packets to or from it vanish */
	/* What crosses its cable waits, as with an adapter that retries for ever. */
	bool black_hole;
	bool loses_acks; /* its writes land, and never complete */
	struct sim_gid gids[SIM_GIDS];
	int address_index;         /* of the RoCE v2 entry for its IPv4 address */
	uint32_t unreachable_gids; /* a bit for each entry that no peer has a route to */
};

struct sim_counts {
	uint64_t work_requests, doorbells, completions; /* of both queues */
	_Atomic uint64_t bytes; /* as the requester, like those below; tests read it at any time */
	uint64_t plain_writes, reads, reordered;
};

struct sim_device {
	char name[32];
	enum sim_driver driver;
	enum ibv_transport_type transport;
	uint64_t guid;
	int port_count;
	struct sim_port ports[2];
	uint32_t ece_options; /* 0 if it has no ECE */
	uint32_t max_inline;  /* a limit below its driver's */
	bool dmabuf;
	bool refuses_dmabufs; /* it has the call, and the exporter refuses to attach */
	/*
	 * Relaxed writes to dma-bufs complete before they land, and land when a strict one does, as
	 * on AMD GPUs (ROCm/rccl pull request 1570). Both ends must be in one process.
	 */
	bool holds_relaxed_writes;
	/* Writes land in the background, bit by bit, back to front, and overtaking one another. */
	bool scatter;
	/* sim_gpu_move moves all its bytes, since the kernel's copy is in no order. */
	bool in_order;
	bool works_when_polled; /* a work request waits until its completion queue is polled */
	int arp_timeouts;       /* so many moves to RTR time out */
	enum ibv_wc_status fail_next; /* the next work request ends so */
	int post_result;              /* unless 0, the next send is refused with this */
	struct sim_counts counts;
};

struct sim_mr {
	uint32_t key; /* 0 while free */
	pid_t pid;
	uintptr_t pd;
	unsigned access;
	uint64_t iova, len;
	char *memory; /* in its process */
	bool dmabuf;
};

struct sim_wr {
	uint64_t id, remote_addr;
	struct ibv_sge sge;
	enum ibv_wr_opcode opcode;
	uint32_t rkey, imm, placed;
	bool signalled, is_inline, landed;
	char bytes[SIM_INLINE];
};

struct sim_qp {
	uint32_t number; /* 0 while free */
	pid_t pid;
	uintptr_t pd;
	int device, send_cq, recv_cq;
	struct ibv_qp_cap cap;
	struct ibv_qp_attr attr; /* as last set, with the state */
	uint32_t ece_asked, ece_reported, ece_in_force;
	uint32_t pinned_bytes;
	/* freed <= executed <= posted. An entry is freed when a completion at or after it is
	 * polled. */
	uint32_t freed, executed, posted;
	uint32_t recvs_used, recvs_posted;
	struct sim_wr sends[SIM_DEPTH];
	uint64_t recvs[SIM_DEPTH];
};

#define SIM_NOBODY (-1)
#define SIM_SEVERAL (-2)

struct sim_cq {
	uint32_t size; /* 0 while free */
	uint32_t head, tail;
	uint32_t users, pinned_bytes;
	int sender; /* the queue pair whose sends it completes; or SIM_NOBODY, or SIM_SEVERAL */
	uint32_t blind_polls; /* so many find nothing: its entries are still crossing the bus */
	struct sim_cqe {
		struct ibv_wc wc;
		uint32_t frees; /* the send queue up to here, or 0 for a receive */
	} entries[SIM_CQ_DEPTH];
};

/* The part of a table that is in use. */
struct sim_slots {
	uint32_t first_free; /* none before it is free */
	uint32_t end;        /* none from here on has ever been used */
};

struct sim_fabric {
	pthread_mutex_t lock;
	_Atomic int busy_qps; /* with work not yet executed */
	int device_count;
	uint32_t serial;
	enum ibv_fork_status fork_status;
	int large_refusals; /* so many registrations of 1 MiB or more fail */
	struct sim_slots mr_slots, qp_slots, cq_slots;
	struct sim_device devices[SIM_DEVICES];
	struct sim_mr mrs[SIM_MRS];
	struct sim_qp qps[SIM_QPS];
	struct sim_cq cqs[SIM_QPS];
};

/* If set, any pointer can be registered, and this moves what the CPU cannot, within the process. */
extern void (*sim_gpu_move)(void *to, const void *from, size_t len);
/* If set, it is called before each registration by address, where an adapter would take its time.
 */
extern void (*sim_before_registration)(void);

/* The fabric, made on first use. */
struct sim_fabric *sim_fabric(void);
void sim_lock(void);
void sim_unlock(void);

/* What the calling process holds, and how often it has made a call that enters the kernel. */
struct sim_usage {
	size_t pinned_bytes, queue_pairs, completion_queues, regions, control_calls;
};

struct sim_usage sim_usage(void);

/* A device of active 100 Gbit/s ports; on RoCE, the n-th port of the fabric has 10.0.0.n. */
struct sim_device *sim_add_device(const char *name, bool infiniband, int ports);

/* These change the GID table of port 1. */
/* Fill an entry, or with NULL empty it. A RoCE version of 0 is for InfiniBand. */
void sim_set_gid(struct sim_device *device, int index, const char *address, int roce_version);
/* Replace the IPv4 address that the device was given, or with NULL remove it. */
void sim_set_address(struct sim_device *device, const char *address);
/* Give an entry to another network namespace. */
void sim_hide_gid(struct sim_device *device, int index);
void sim_clear_gids(struct sim_device *device);

/* Send an event about port 1 to this process's contexts of the device. */
void sim_raise(const struct sim_device *device, enum ibv_event_type type);

/* In the tree that stands for /: write a file, or make a link, with the folders above it. */
void sim_write(const char *path, const char *text);
void sim_link(const char *path, const char *target);

#endif
