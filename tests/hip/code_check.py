"""Read the machine code that the compiler makes of probes.cu for each AMD GPU of the build."""

import functools
import os
import re
import subprocess
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent
TARGETS = os.environ["TEST_HIP_TARGETS"].split()
# The invalidation that an acquire of system scope has, on GPUs whose L2 cache needs one.
SYSTEM_ACQUIRE = {
    "gfx90a": "buffer_invl2",
    "gfx942": "buffer_inv sc0 sc1",
    "gfx950": "buffer_inv sc0 sc1",
}
INVALIDATION = r"buffer_(?:inv|wbinv)"


@functools.cache
def assembly(target: str) -> str:
    command = [*os.environ["TEST_HIP_COMPILE"].split(), f"--offload-arch={target}", "-std=c++17"]
    command += ["-O3", "--cuda-device-only", "-S", f"-I{HERE.parents[1]}", "-o", "-"]
    return subprocess.check_output([*command, str(HERE / "probes.cu")], text=True)


def kernel(target: str, name: str) -> str:
    return assembly(target).split(f"\n{name}:")[1].split(".Lfunc_end")[0]


def split_by_loop(code: str) -> tuple[str, str]:
    """Return the basic blocks that are in a loop, as their comments say, and the others."""
    blocks = re.split(r"\n(?=\.LBB\d+_\d+:|; %bb\.\d+:)", code)
    looped = [block for block in blocks if re.search(r"in Loop:|Loop Header:", block)]
    return "\n".join(looped), "\n".join(block for block in blocks if block not in looped)


class Code(unittest.TestCase):
    def test_a_poll_invalidates_no_cache(self) -> None:
        for target in TARGETS:
            with self.subTest(target):
                loop, _ = split_by_loop(kernel(target, "wait_for_message"))
                self.assertIn("s_sleep", loop)
                self.assertRegex(loop, r"global_load_dwordx2 .* (glc|sc0 sc1)")
                self.assertEqual(re.findall(INVALIDATION, loop), [])

    def test_a_wait_ends_with_one_acquire(self) -> None:
        for target in TARGETS:
            with self.subTest(target):
                _, rest = split_by_loop(kernel(target, "wait_for_message"))
                acquire = SYSTEM_ACQUIRE.get(target.split(":")[0], "buffer_wbinvl1")
                self.assertEqual(rest.count(acquire), 1, "open_source() needs one after_flag()")

    def test_each_gpu_has_rccls_formats_of_8_bits(self) -> None:
        for target in TARGETS:
            with self.subTest(target):
                ones = "0xf8f8383c" if target.startswith("gfx950") else "0xf8f84040"
                self.assertIn(ones, kernel(target, "encode_ones"))


if __name__ == "__main__":
    unittest.main()
