"""The kernel-facing tests again, on the distribution's kernels under QEMU.

CI boots each for a short selection. GITWITNESS_TEST_KERNEL_ARGS gives pytest another.
"""

import os
import shlex
import subprocess
import sys

import pytest

from support.tools import PATH, PROJECT, TOOLS, need, unavailable

SMOKE = "tests/kernel/test_probes.py::test_a_prime_number_of_execs_gives_exactly_those_records tests/scenarios/test_smoke.py"
SELECTIONS = {"6.1": SMOKE, "6.12": f"{SMOKE} tests/kernel/guest_faults.py"}


@pytest.mark.parametrize("series", SELECTIONS)
def test_on(series, scratch):
    kernel = TOOLS / "kernels" / series
    if not (kernel / "initramfs").exists():
        unavailable(f"needs Linux {series}; run tests/run")
    arguments = os.environ.get("GITWITNESS_TEST_KERNEL_ARGS", SELECTIONS[series])
    (scratch / "job").write_text(
        f"""export PATH={shlex.quote(PATH)} HOME=/tmp GITWITNESS_NO_SKIPS=1 GITWITNESS_TEST_SLOWNESS=20 GITWITNESS_TEST_GUEST=1
        mkdir /dev/shm; mount -t tmpfs none /dev/shm; /run/busybox ip link set lo up; uname -r; cd /run/project
        {sys.executable} -B -m pytest -q -p no:cacheprovider --tb=short {arguments}; echo "exit $?"
        """
    )
    shares = {"host": "/,readonly=on,multidevs=remap", "project": f"{PROJECT},readonly=on", "shared": scratch}
    is_short = arguments == SELECTIONS[series]
    # Two processors meet more races, and one is emulated twice as fast.
    machine = f"-accel tcg -smp {1 + is_short} -m 2G -nic none -nographic -no-reboot".split()
    command = [need("qemu-system-x86_64"), *machine, "-kernel", kernel / "vmlinuz", "-initrd", kernel / "initramfs"]
    command += ["-append", "console=ttyS0 quiet panic=-1 mitigations=off"]
    for tag, path in shares.items():
        command += ["-virtfs", f"local,path={path},mount_tag={tag},security_model=none"]
    seconds = 600 if is_short else None
    console = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds).stdout
    assert (scratch / "output").exists(), console.decode(errors="replace")[-3000:]
    output = (scratch / "output").read_text()
    print(output)
    assert output.startswith(f"{series}.")
    assert output.endswith("exit 0\n")
