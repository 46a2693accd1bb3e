"""The Fortran module: that it says what nccl.h says, and that programs run on it."""

import re
import shutil

from common import LIB, SOURCE, Case

MODULE = SOURCE / "fortran/nccl.f90"
HEADER = SOURCE / "collectives/nccl.h"
FORTRAN_TYPES = {
    "size_t": "integer(c_size_t)",
    "ncclComm_t": "type(ncclComm)",
    "ncclUniqueId": "type(ncclUniqueId)",
}


def as_fortran(parameter):
    """Returns the name and the Fortran type of a C parameter, and whether it is passed by value."""
    kind, stars, name, array = re.search(r"(\w+) (\**)(\w+)(\[\])?$", parameter).groups()
    if kind in ("void", "cudaStream_t", "ncclConfig_t"):
        return name, "type(c_ptr)", stars != "**"
    return name, FORTRAN_TYPES.get(kind, "integer(c_int)"), not (stars or array)


class Declarations(Case):
    def test_the_constants_are_the_headers_and_no_enum_lacks_one(self):
        constants = dict(re.findall(r"\b(nccl\w+|NCCL_\w+) = (-?\d+)", MODULE.read_text()))
        checks = [f'_Static_assert({name} == {n}, "{name}");' for name, n in constants.items()]
        (self.folder / "check.c").write_text("\n".join(checks))
        self.run_program("cc", "-fsyntax-only", "-include", HEADER, self.folder / "check.c")
        for enum in "ncclResult_t", "ncclDataType_t", "ncclRedOp_t":
            members = re.search(rf"enum {{([^}}]*)}} {enum};", HEADER.read_text())[1]
            wanted = set(re.findall(r"nccl(?!Num|MaxRedOp)\w+", members))
            self.assertLessEqual(wanted, set(constants))

    def test_every_function_has_the_headers_parameters(self):
        prototypes = dict(re.findall(r"WEFT_CALL\([^,]+, (\w+),([^)]*)\);", HEADER.read_text()))
        source = MODULE.read_text().replace("&\n", "")
        pattern = r"function \w+\(([^)]*)\) +bind\(c, name='((?:nccl|weft)\w+)'\)(.*?)end function"
        functions = re.findall(pattern, source, re.S)
        self.assertEqual(len(functions), source.count("bind(c, name=") - 1)  # all but strlen
        for arguments, function, body in functions:
            declared = {
                name: (name, kind, ", value" in attributes)
                for kind, attributes, names in re.findall(r"(\w+\(\w+\))(.*) :: (.*)", body)
                for name in re.findall(r"\w+", names)
            }
            parameters = [p for p in prototypes[function].split(",") if p.strip() != "void"]
            self.assertEqual(
                [declared[name] for name in re.findall(r"\w+", arguments)],
                [as_fortran(parameter) for parameter in parameters],
                function,
            )


class Programs(Case):
    def build(self, compiler, source):
        if not shutil.which(compiler) or not shutil.which("gfortran"):
            self.skipTest(f"{compiler} is not installed")
        options = ("-std=f2018", "-O2", "-Wall", "-Werror", "-J", self.folder)
        linking = ("-L", LIB, f"-Wl,-rpath,{LIB}", "-lweft", "-o", self.folder / "program")
        self.run_program(compiler, *options, MODULE, SOURCE / source, *linking)
        return self.folder / "program"

    def test_ranks_gather_in_a_group_and_an_error_has_its_text(self):
        program = self.build("gfortran", "tests/cli/ranks.f90")
        output = self.run_program(program, WEFT_DEVICE="cpu").stdout
        self.assertRegex(output, r"^(122333\n){3}\[invalid argument[ -~]*\] .*\b7\b")

    def test_the_example_runs_under_mpi(self):
        program = self.build("mpifort", "examples/all_reduce.f90")
        mpirun = ("mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "3")
        local = ("--mca", "oob_tcp_if_include", "lo", "--mca", "pml", "ob1", "--mca", "btl", "^tcp")
        output = self.run_program(*self.host()[1], *mpirun, *local, program, WEFT_DEVICE="cpu")
        wanted = [f"rank {rank} has 6.0 60.0 600.0" for rank in range(3)]
        self.assertEqual(sorted(output.stdout.splitlines()), wanted)
