/* `weft doctor`: what would break a job on this host, between two, or on a launcher's. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tools/weft/doctor/fleet/fleet.h"

static const char help[] =
	"Usage: weft doctor [--json] [--local | --wait SECONDS]\n"
	"       weft doctor [--json] --listen[=ADDRESS:PORT] | HOST[:PORT]\n\n"
	"Checks this host as a job with these settings would find it, and gives the cure for\n"
	"what it finds. It moves data through each NIC, in GPU memory too if there is some.\n"
	"Exits 1 only for what would break a job, or take from it the RDMA that it was set up\n"
	"for. Under srun, mpirun or torchrun, rank 0 prints one report on all the hosts.\n\n"
	"  --listen   wait for one other doctor, on TCP port 18516 unless another is given\n"
	"  HOST       call that one, and try every pair of the two hosts' NICs, both ways\n"
	"  --wait     how long a launcher's ranks wait for each other; 60 s by default\n"
	"  --local    report on this host alone, even under a launcher\n"
	"  --json     print one JSON document\n\n"
	"Example: srun -N 16 --ntasks-per-node 1 weft doctor\n"
	"         weft doctor --listen    (on node1)\n"
	"         weft doctor node1       (on node2)\n";

#define MAX_WAIT_SECONDS 86400

struct doctor_options {
	const char *host, *listen;
	size_t wait; /* 0 unless it was given */
	bool json, local, help;
};

static int parse(int argc, char **argv, struct doctor_options *options)
{
	static const struct option known[] = {
		{ "listen", optional_argument, NULL, 'l' }, { "local", no_argument, NULL, 'L' },
		{ "wait", required_argument, NULL, 'w' },   { "json", no_argument, NULL, 'j' },
		{ "help", no_argument, NULL, 'h' },         { 0 }
	};

	for (int option; (option = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
		if (option == '?')
			return cli_bad_usage("doctor", NULL);
		if (option == 'l')
			options->listen = optarg ? optarg : "";
		if (option == 'w' && cli_number(optarg, 1, MAX_WAIT_SECONDS, &options->wait))
			return CLI_USAGE;
		options->local |= option == 'L';
		options->json |= option == 'j';
		options->help |= option == 'h';
	}
	options->host = argv[optind];
	if (options->host && options->listen)
		return cli_error(CLI_USAGE,
				 "give either --listen or a host; an address to listen on "
				 "is written --listen=ADDRESS:PORT");
	options->local |= options->host || options->listen;
	if (options->local && options->wait)
		return cli_error(CLI_USAGE,
				 "--wait is for the ranks of a launcher, so it does not go "
				 "with --local, --listen or a host");
	return optind + 1 < argc ? cli_bad_usage("doctor", argv[optind + 1]) : CLI_OK;
}

static struct doctor report;

static void report_bad_setting(const char *problem)
{
	doctor_cure(doctor_add_finding(&report, DOCTOR_WARNING, "settings", "%s", problem),
		    "Correct it or unset it; `weft env` lists what each setting takes");
}

static void check_host(struct doctor *doctor, int seconds)
{
	weft_config_check(environ, true, report_bad_setting);
	doctor_check_loader(doctor);
	doctor_check_shared_memory(doctor);
	doctor_configure_plugin(&doctor->config);
	doctor_find_gpu_runtime(doctor);
	weft_net_open(NULL);
	doctor_describe_host(doctor);
	doctor_check_limits(doctor);
	doctor_check_ports(doctor);
	doctor_check_lists(doctor);
	doctor_check_arp(doctor);
	doctor_try_loopback(doctor, seconds);
	doctor_judge(doctor, DOCTOR_LOOPBACK);
	doctor_try_gpus(doctor, seconds);
	doctor_judge_gpus(doctor);
	doctor_check_pci(doctor);
}

static void check_peer(struct doctor *doctor, const struct doctor_link *link)
{
	if (!doctor_link_exchange_findings(doctor, link) || !doctor_try_pairs(doctor, link))
		doctor_cure(doctor_add_finding(doctor, DOCTOR_FAILURE, "peer",
					       "the other doctor has gone, or stopped answering"),
			    "Look at its output, and run both again");
	doctor_judge(doctor, DOCTOR_SEND);
	doctor_judge(doctor, DOCTOR_RECEIVE);
	close(link->in);
}

int cli_doctor(int argc, char **argv)
{
	struct doctor_options options = { 0 };
	struct doctor_launch launch = { 0 };
	struct doctor_link link = { 0 };
	int status = parse(argc, argv, &options);
	bool connected = false;

	if (status)
		return status;
	if (options.help) {
		fputs(help, stdout);
		return CLI_OK;
	}
	weft_config_read(&report.config, environ);
	/*
	 * The plugin gives up on a lane after 16 times WEFT_STALL_MS, and ARP may add some seconds.
	 */
	link.seconds = 10 + report.config.stall_ms / 50;
	if (options.listen) {
		status = doctor_link_serve(&link, options.listen);
		if (status)
			return status;
		connected = true;
	} else if (options.host) {
		connected = doctor_link_dial(&report, &link, options.host);
	} else if (!options.local) {
		status = doctor_launch_open(&launch, &report, (int)options.wait);
		if (status)
			return status;
	}
	check_host(&report, link.seconds);
	if (connected)
		check_peer(&report, &link);
	if (launch.job.ranks > 1)
		return doctor_launch_report(&launch, &report, options.json);
	return doctor_report(&report, options.json);
}
