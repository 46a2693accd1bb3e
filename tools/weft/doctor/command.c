/* `weft doctor`: what would break a job on this host, or between two. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tools/weft/doctor/doctor.h"

static const char help[] =
	"Usage: weft doctor [--json] [--listen[=ADDRESS:PORT] | HOST[:PORT]]\n\n"
	"Checks this host as a job with these settings would find it, moves data through each "
	"NIC,\n"
	"also in GPU memory if there is some, and gives the cure for what it finds. Exits 1 only\n"
	"for what would break a job, or take from it the RDMA that it was set up for.\n\n"
	"  --listen   wait for one other doctor, on TCP port 18516 unless another is given\n"
	"  HOST       call that one, and try every pair of the two hosts' NICs, both ways\n"
	"  --json     print one JSON document\n\n"
	"Example: weft doctor --listen    (on node1)\n"
	"         weft doctor node1       (on node2)\n";

struct doctor_options {
	const char *host, *listen;
	bool json, help;
};

static int parse(int argc, char **argv, struct doctor_options *options)
{
	static const struct option known[] = { { "listen", optional_argument, NULL, 'l' },
					       { "json", no_argument, NULL, 'j' },
					       { "help", no_argument, NULL, 'h' },
					       { 0 } };

	for (int option; (option = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
		if (option == '?')
			return cli_bad_usage("doctor", NULL);
		if (option == 'l')
			options->listen = optarg ? optarg : "";
		options->json |= option == 'j';
		options->help |= option == 'h';
	}
	options->host = argv[optind];
	if (options->host && options->listen)
		return cli_error(CLI_USAGE,
				 "give either --listen or a host; an address to listen on "
				 "is written --listen=ADDRESS:PORT");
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
	}
	check_host(&report, link.seconds);
	if (connected)
		check_peer(&report, &link);
	return doctor_report(&report, options.json);
}
