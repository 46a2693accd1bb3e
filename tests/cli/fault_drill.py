"""Seeded draws of one fault at a time on eight hosts, each answered by one `weft why`.

    TEST_BIN=build/bin TEST_LIB=build/lib python3 tests/cli/fault_drill.py [SEED [FAULTY [HEALTHY]]]

It needs root, and takes about ten minutes. The traces of earlier draws stay on the hosts.
"""

import random
import sys
import time
import unittest

from fleet import LINK_FAULTS, RAILS, RANK_FAULTS, Fleet

HOSTS = 8
SECONDS = 6  # from planting a fault to asking


class Draws(Fleet):
    seed, faulty, healthy = 1, 50, 20

    def draw(self, fault, host, rail, fused):
        self.start(host if fault == "missing" else None, WEFT_FUSE="eth0,eth1" if fused else None)
        self.plant(fault, host, rail)
        time.sleep(SECONDS)
        document = self.ask()
        self.stop()
        self.heal()
        right = self.named(document) == self.expected(fault, host, rail)
        where = f"node{host} eth{rail}" if fault in LINK_FAULTS else f"node{host}" if fault else ""
        print("right" if right else "WRONG", fault or "healthy", where, "(fused)" * fused)
        for culprit in document["culprits"]:
            print(f"    {culprit['verdict']}. {culprit['evidence']}", flush=True)
        return right

    def test_every_draw_is_answered_rightly(self):
        self.build(HOSTS)
        dice, kinds = random.Random(self.seed), LINK_FAULTS + RANK_FAULTS
        faults = [kinds[i % len(kinds)] for i in range(self.faulty)] + [None] * self.healthy
        dice.shuffle(faults)
        right = sum(
            self.draw(fault, dice.randrange(HOSTS), dice.randrange(RAILS), dice.random() < 0.5)
            for fault in faults
        )
        print(f"{right} of {len(faults)} draws were answered rightly")
        self.assertEqual(right, len(faults))


if __name__ == "__main__":
    for name, text in zip(("seed", "faulty", "healthy"), sys.argv[1:]):
        setattr(Draws, name, int(text))
    unittest.main(argv=sys.argv[:1], defaultTest="Draws")
