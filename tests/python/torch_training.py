"""DDP and FSDP on the backend "weft", which must give Gloo's losses."""

import ctypes
import itertools
import json
import os
import subprocess

from pytorch import TorchCase, torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel
from torch.testing import assert_close

RANKS, STEPS, WIDTH = 4, 6, 256
GRADIENT_BYTES = 2 * WIDTH * WIDTH * 4  # at least


def ddp(model):
    return DistributedDataParallel(model, bucket_cap_mb=0.1)


def fsdp1(model):
    return FullyShardedDataParallel(model, device_id=torch.device("cpu"))


def fsdp2(model, shape=(RANKS,), names=("shard",)):
    mesh = init_device_mesh("cpu", shape, mesh_dim_names=names)
    fully_shard(model[2], mesh=mesh)
    return fully_shard(model, mesh=mesh)


def hybrid_fsdp2(model):
    return fsdp2(model, (2, 2), ("replicate", "shard"))


def train(rank, wrap, in_backward=None):
    """Returns the rank's losses. in_backward(step) comes when most gradients are on their way."""
    torch.manual_seed(0)
    layers = [nn.Linear(8, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH)]
    model = nn.Sequential(*layers, nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 1))
    losses = []
    if in_backward:
        model[0].weight.register_hook(lambda _: in_backward(len(losses)))
    model = wrap(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.005)
    torch.manual_seed(rank + 1)
    inputs = torch.randn(16, 8)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 100)
        optimizer.step()
        losses.append(loss.item())
    return losses


def sent_bytes():
    """Returns what the caller's host has sent on each rail."""
    links = json.loads(subprocess.check_output(["ip", "-json", "-stats", "link"]))
    sent = {link["ifname"]: link["stats64"]["tx"]["bytes"] for link in links}
    return sent["eth0"], sent["eth1"]


class Training(TorchCase):
    def assert_same_losses(self, losses, expected):
        """The order of a sum's terms differs, and so does its rounding."""
        assert_close(losses, expected, rtol=1e-5, atol=0)

    def test_ddp_and_fsdp_give_gloos_losses(self):
        def body(rank):
            return {w.__name__: train(rank, w) for w in (ddp, fsdp1, fsdp2, hybrid_fsdp2)}

        losses = self.in_group(RANKS, body)
        self.assert_same_losses(losses, self.in_group(RANKS, body, "gloo"))
        for series in losses[0].values():
            self.assertLess(series[-1], series[0] * 0.9)

    def two_hosts_with_two_rails(self):
        """Returns the hosts' pids."""
        hosts = [self.host() for _ in range(2)]
        for n in range(2):
            self.ip(hosts[0][1], f"link add eth{n} type veth peer eth{n} netns {hosts[1][0]}")
        for (number, (_, prefix)), n in itertools.product(enumerate(hosts), range(2)):
            self.ip(prefix, f"addr add 10.9.{n}.{number + 1}/24 dev eth{n}", f"link set eth{n} up")
        for (_, prefix), n in itertools.product(hosts, range(2)):
            self.await_carrier(prefix, f"eth{n}")
        return [pid for pid, _ in hosts]

    def test_ddp_survives_a_pulled_cable(self):
        pids = self.two_hosts_with_two_rails()

        def enter_host(rank):
            with open(f"/proc/{pids[rank // 2]}/ns/net") as namespace:
                self.assertEqual(ctypes.CDLL(None).setns(namespace.fileno(), 0), 0)
            os.environ["NCCL_HOSTID"] = f"host{rank // 2}"

        def body(rank):
            before = []

            def pull(step):
                if (rank, step) == (0, STEPS // 2):
                    before.extend(sent_bytes())
                    self.ip([], f"link set eth{before.index(max(before))} down")

            return train(rank, ddp, pull), before, sent_bytes()

        settings = {"NCCL_SOCKET_IFNAME": "eth", "WEFT_TRANSPORTS": "tcp"}
        results = self.in_group(RANKS, body, prepare=enter_host, **settings)
        expected = self.in_group(RANKS, lambda rank: train(rank, ddp), "gloo")
        self.assert_same_losses([losses for losses, _, _ in results], expected)
        # Each step sends every gradient to the other host at least once, on one rail or the other.
        _, before, after = results[0]
        pulled = before.index(max(before))
        self.assertGreater(before[pulled], STEPS // 2 * GRADIENT_BYTES / 2)
        self.assertLess(after[pulled] - before[pulled], 2 * GRADIENT_BYTES)
        self.assertGreater(after[1 - pulled] - before[1 - pulled], 2 * GRADIENT_BYTES)
