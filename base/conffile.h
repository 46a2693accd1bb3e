/* NCCL's configuration files, so that a program without NCCL sees the settings a job would. */
#ifndef WEFT_BASE_CONFFILE_H
#define WEFT_BASE_CONFFILE_H

/*
 * Copy the NAME=value lines of NCCL_CONF_FILE (else ~/.nccl.conf) and then /etc/nccl.conf into the
 * environment, never overriding what is set. Call this before any thread starts. It reports each
 * unusable file or line as one sentence, and returns the number of reports.
 */
int weft_conffile_load(void (*report)(const char *problem));

#endif
