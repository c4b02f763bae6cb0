import json
import subprocess
import sys

from gitwitness.kernel import fanotify, records
from gitwitness.kernel.compiler import source_directory
from gitwitness.model import events
from support.tools import need


def test_c_and_python_agree_on_the_records(tmp_path):
    constants = (
        "RECORD_FORK",
        "RECORD_EXEC",
        "RECORD_EXIT",
        "FLAG_LABELLED",
        "FLAG_GIT",
        "FLAG_ARGV_CUT",
        "VARIABLE_NAME_BYTES",
    )
    expected = {name: getattr(records, name) for name in constants} | {
        "sizeof(struct header)": records.HEADER.size,
        "sizeof(struct fork_record)": records.FORK.size,
        "sizeof(struct exit_record)": records.EXIT.size,
        "__builtin_offsetof(struct exec_record, text)": records.EXEC.size,
    }
    source = '#include "include/linux/types.h"\n#include "records.h"\n'
    source += "".join(f'_Static_assert({c} == {value}, "{c}");\n' for c, value in expected.items())
    command = [need("gcc"), "-fsyntax-only", f"-I{source_directory()}", "-xc", "-"]
    compiled = subprocess.run(command, input=source, text=True, capture_output=True)
    assert compiled.returncode == 0, compiled.stderr


def test_the_models_operations_are_fanotifys():
    pairs = {
        "MODIFIED": "MODIFY",
        "ATTRIBUTES": "ATTRIB",
        "CLOSED": "CLOSE_WRITE",
        "OPENED": "OPEN",
        "CREATED": "CREATE",
    }
    for ours, theirs in (pairs | {"DELETED": "DELETE", "DIRECTORY": "ONDIR"}).items():
        assert getattr(events, ours) == getattr(fanotify, f"FAN_{theirs}")


TRACE = """
import json, os, subprocess, threading
from gitwitness.engine.processes import ProcessFeed
here = os.getcwd()
feed = ProcessFeed()
environment = {"A": "x" * 5000 + "GIT_DIR=tail", "GIT_DIRTY": "no", "TOKEN": "no", "GITWITNESS_TEST": "a=b"}
def spawn():
    for _ in range(53):
        subprocess.run(["/bin/true", "", "é"], env=environment, cwd=here)
thread = threading.Thread(target=spawn); thread.start(); thread.join()
feed.drain()
ours = [t for t in feed.tree.tasks.values() if t.parent and t.parent.tid == thread.native_id]
images = [feed.tree.image(task) for task in ours]
print(json.dumps([[i.exe, i.argv, i.cwd, i.variables, t.ended > t.born] for t, i in zip(ours, images)]))
"""


def test_a_prime_number_of_execs_gives_exactly_those_records(world):
    seen = world.start(sys.executable, "-c", TRACE).wait().json()
    assert seen == [["/usr/bin/true", ["/bin/true", "", "é"], str(world.live), {"GITWITNESS_TEST": "a=b"}, True]] * 53


def test_a_thread_that_execs_or_outlives_its_leader_keeps_its_test(world):
    execs = "import os, threading, time; threading.Thread(target=os.execvp, args=('git', ['git', 'tag', 'a'])).start(); time.sleep(60)"
    outlives = (
        "import ctypes, os, threading, time; "
        "threading.Thread(target=lambda: (time.sleep(0.2), os.system('git tag b'), os._exit(0))).start(); "
        "ctypes.CDLL(None).pthread_exit(0)"
    )
    result = world.as_test(f"python -c {json.dumps(execs)}; python -c {json.dumps(outlives)}")
    assert result.expect(it=["ref refs/tags/a", "ref refs/tags/b"]).report["survivors"] == []
