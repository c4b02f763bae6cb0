"""The classifier against what git really does."""

import os
import random
import shlex

from gitwitness.git.aim import is_aimed_at
from gitwitness.git.command_line import parse_command
from gitwitness.git.discovery import discover
from gitwitness.git.files import LOCAL
from gitwitness.git.layout import Layout
from gitwitness.git.state import State, disk_source
from gitwitness.model.events import Effect, Role

# Words are drawn at random from each group after the first.
FORMS = """
add | -n --dry-run -v -vn -f | new
rm | -n --cached -q | src/code.txt
mv | -n -v | app.txt~moved
commit | --dry-run --short -q --allow-empty | -am-n -a~-m~--dry-run
config | --local --bool --type~bool --get --add -l --unset --get-all | core.bare core.bare~true user.x~-l
branch | -v -vv -a -r --list -l -f -q --contains~HEAD --merged~HEAD --sort~refname --show-current -D -m -c --cont~HEAD | . old made
tag | -l -n -n3 -f -d --contains~HEAD --points-at~HEAD -m~-l --sort~refname | . made v1
stash | . list show create push pop drop -q -m~list
worktree | list prune~-n add~../made lock~../wt remove~../sibling
remote | . -v show~-n~origin get-url~origin add~two~x remove~origin prune~-n~origin set-url~origin~x
notes | . list add~-m~x --ref~list~add~-m~x prune~-n get-ref
replace | . -l HEAD~HEAD^ -l~HEAD
symbolic-ref | . -q --short -m~why | HEAD HEAD~refs/heads/old
update-ref | refs/heads/made~HEAD -d~refs/heads/old
update-index | . -q | --refresh --add~new --assume-unchanged~app.txt
clean | -n -f -fn -nd --dry-run --dry -fe~-n | .
push | . -n --dry-run -q | origin~HEAD:made
reflog | . show expire~--expire=now~--all expire~-n~--all delete~HEAD@{0}
apply | . --check --stat --stat~--apply --cached | ../patch
sparse-checkout | list set~src
submodule | . status
bisect | log start
checkout | -q . | -b~made old --~app.txt
switch | old -c~made
restore | app.txt --staged~-s~HEAD^~app.txt
reset | --hard~HEAD^ --soft~HEAD^
merge | --no-ff~ahead
cherry-pick | --allow-empty~ahead
rebase | ahead
gc | -q
pack-refs | --all
fetch | origin origin~main:made
init | . -q
status | . -s --porcelain
describe | --always~--dirty
diff | . --cached HEAD^
log | -1 -p
write-tree | .
hash-object | -w~new
"""
IDLE = ("stash", "restore", "checkout")
GLOBALS = ["", "", "-c a.b=commit", "-C src -C ..", "--no-pager", "--git-dir .git", "--git-dir=.git --work-tree=."]
PREPARE = """git tag v1; git checkout -q -b ahead; git commit -q --allow-empty -m ahead; git checkout -q main
echo stashed > app.txt; git stash -q; git config maintenance.auto false
echo other > src/code.txt; git diff > ../patch; git checkout -q .; touch new"""


def observable(world, layout):
    """Everything but what is harmless to write."""
    files = world.image("live", "sibling", "origin.git/refs")
    slots = {path: layout.slot(str(path)) for path in files}
    kept = {
        path: image
        for path, image in files.items()
        if image[1] is not False and (not slots[path] or slots[path].role is Role.GUARDED)
    }
    stamps = {path: path.stat().st_mtime_ns for path in kept if slots[path]}
    return kept, stamps, set(State(disk_source(str(world.common))).index(""))


def test_it_agrees_with_git(make_world, any_git):
    world, rng = make_world(git=any_git), random.Random(str(any_git is None))
    world.sh(PREPARE)
    world.sh("mkdir saved; cp -a live sibling wt origin.git saved", at=".")
    layout = Layout(discover(str(world.live), {}), {})
    before, checked, wrong = observable(world, layout), {Effect.READS: 0, Effect.WRITES: 0}, []
    for form in FORMS.strip().splitlines() * (int(os.environ.get("GITWITNESS_TEST_EXAMPLES", 100)) // 14):
        subcommand, *groups = (group.split() for group in form.split(" | "))
        words = [part for group in groups for part in rng.choice(group).split("~") if part != "."]
        argv = ["git", *shlex.split(rng.choice(GLOBALS)), *subcommand, *words]
        command = parse_command(argv)
        result = world.start(*argv, env={"GIT_EDITOR": "true"}).wait()
        changed = observable(world, layout) != before
        assert command.effect is not Effect.UNKNOWN, argv
        checked[command.effect] += 1
        # A command that would write may fail first, or find nothing to do.
        has_no_work = result.status != 0 or command.subcommand in IDLE
        if changed != (command.effect is Effect.WRITES) and (changed or not has_no_work):
            wrong.append((shlex.join(argv), command.effect))
        if changed:
            assert is_aimed_at(layout, command, str(world.live), {}, LOCAL), argv
            world.sh("rm -rf live sibling wt origin.git made; cp -a saved/* .", at=".")
            before = observable(world, layout)
    assert wrong == []
    assert min(checked.values()) > 50
