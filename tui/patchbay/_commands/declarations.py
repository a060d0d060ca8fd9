"""The commands: their help, their examples and their options.

Every run imports this module, so it must import no operation that is slow to load.
"""

from __future__ import annotations

from patchbay._commands.options import TRAILING, Command, Option, Takes
from patchbay._ops.option_values import (
    MOD_SECONDS,
    START_SECONDS,
    VERIFY_SECONDS,
    parse_seconds,
    parse_variable,
)

ONE, MANY, LIST = Takes.ONE, Takes.MANY, Takes.LIST

# The commands of a usual day, which --help lists first.
EVERYDAY = ("status", "diff", "apply", "revert", "undo", "blame", "audit", "add")


def _ids(help: str, required: bool = False) -> Option:
    return Option("ids", help, MANY, "ID", required, label="Patches", hint="ids, with spaces between")


def _timeout(help: str, default: float) -> Option:
    help = f"{help} (default {default:g})"
    return Option("--timeout", help, ONE, "SECONDS", default=default, parse=parse_seconds)


_KEEP_CACHES = Option(
    "--keep-caches", "leave vLLM's compile cache as it is, though the next start may then run the old code"
)
_TEST = Option(
    "--test",
    "runs on this machine once the server answers, and must exit 0",
    ONE,
    "COMMAND",
    label="Test",
    hint="a command that must exit 0",
)
_RESTART_WITH = Option(
    "--restart-with",
    "a command for this machine that restarts the server, where Patchbay cannot",
    ONE,
    "COMMAND",
    label="Restart with",
    hint="a command that restarts the server",
)
_START_TIMEOUT = Option(
    "--timeout",
    f"for a start, and for the test (default {START_SECONDS:g})",
    ONE,
    "SECONDS",
    parse=parse_seconds,
)
_RESTART = Option("--restart", "restart the server, and take the write back unless it answers")
_OF_EVERY_WRITE = (
    _KEEP_CACHES,
    Option("--dry-run -n", "show the diff and check it; write nothing"),
    _RESTART,
    _TEST,
    _RESTART_WITH,
)
_FORCE = Option("--force", "overwrite other edits, or apply what cannot run; undo takes it back")
_FORCE_UNSOUND = Option("--force", "even if a patch cannot run")
_FORCE_STEP = Option("--force", "overwrite edits made since, keeping a copy")
_VERIFY_TIMEOUT = _timeout("for one patch's imports and probe", VERIFY_SECONDS)
_PUBLIC = Option(
    "--public",
    "let the patch hold this variable's value, or the ARGUMENTS; repeatable",
    MANY,
    "NAME",
    label="Not secret",
    hint="variables that the patch may hold",
)
_CUT_FROM = Option(
    "--from",
    "the release that whole files were cut from; by default the one that differs least",
    ONE,
    "VERSION",
    label="Cut from",
    hint="for whole files: a release",
)
_TITLE = Option(
    "--title", "a line to show beside the id", ONE, label="Title", hint="a line to show beside it"
)
_LOCAL_FILE = Option(
    "--file",
    "a local copy of a file that a patch downloads",
    MANY,
    "PATH",
    label="Local file",
    hint="in place of a patch's download",
    is_path=True,
)
_ORIGINALS = (
    Option(
        "--wheel",
        "take original files from this wheel",
        MANY,
        "FILE",
        label="Wheel",
        hint="e.g. ./vllm.whl",
        is_path=True,
    ),
    Option("--fetch", "download the original files that are needed", label="Download originals"),
)

_DECLARED = (
    Command(
        "status",
        "look",
        "show each patch's state",
        description="""\
Show each patch's state, read from the files: pristine, patched, drifted,
upstream or inapplicable. With several targets, a table of patches by nodes.""",
        examples="""\
patchbay status
patchbay status hybrid-loader --check
patchbay status --on docker:vllm_node --on ssh:spark2/docker:vllm_node""",
        options=(
            _ids("the patches to explain; without any, all are listed"),
            Option("--check", "fail on a drifted, lost or broken patch, or on unlike nodes"),
        ),
    ),
    Command(
        "diff",
        "look",
        "show what a patch would change, has changed, or expected",
        description="""\
Show what applying a patch would change, what an applied one has changed,
or for a drifted one, what was expected against what is there.""",
        examples="""\
patchbay diff hybrid-loader
patchbay diff hybrid-loader --context 10""",
        options=(
            _ids("the patches to show", required=True),
            Option("--context -U", "lines around each change", ONE, "N", default=3, parse=int),
        ),
    ),
    Command(
        "envs",
        "look",
        "list environments and their running vLLM processes",
        description="""\
List the vLLM environments on this machine and in its running containers,
and the processes that serve from each.""",
        examples="""\
patchbay envs
patchbay envs --on ssh:spark2 --json""",
    ),
    Command(
        "log",
        "change",
        "show who changed what, and when",
        description="Show who changed what, and when, the newest first.",
        examples="""\
patchbay log
patchbay log --limit 5 --json""",
        options=(Option("--limit -n", "show only the newest N", ONE, "N", parse=int),),
    ),
    Command(
        "targets",
        "look",
        "name a set of nodes, for --on @NAME",
        description="""\
Name a set of targets once, then use it in any command as --on @NAME. With no
targets, show the set; with no name, show them all.""",
        examples="""\
patchbay targets sparks docker:vllm_node ssh:spark2/docker:vllm_node
patchbay status --on @sparks
patchbay targets
patchbay targets sparks --remove""",
        options=(
            Option("name", "the set's name", ONE, "NAME"),
            Option("members", "what --on takes, another @NAME too", MANY, "TARGET"),
            Option("--remove", "forget the set; its nodes are not touched"),
        ),
    ),
    Command(
        "completion",
        "look",
        "print the completion script for a shell",
        description="Print the script that completes commands, options and patch ids in a shell.",
        examples="""\
eval "$(patchbay completion bash)"    # in ~/.bashrc
eval "$(patchbay completion zsh)"     # in ~/.zshrc, after compinit
patchbay completion fish | source     # in ~/.config/fish/config.fish""",
        options=(
            Option("shell", "the shell to complete in", ONE, required=True, choices=("bash", "zsh", "fish")),
        ),
    ),
    Command(
        "apply",
        "change",
        "put patches on: all of them or none",
        description="""\
Put patches on, with the patches that they need, in one transaction: every
file compiles and is written, or nothing changes. A repeat changes nothing.""",
        examples="""\
patchbay apply hybrid-loader --dry-run
patchbay apply hybrid-loader kv-scale-remap --verify
patchbay apply sarvam-models --file ./sarvam.py
patchbay apply hybrid-loader --restart --test ./smoke-test.sh
patchbay apply --wiped""",
        options=(
            _ids("the patches to put on"),
            Option("--wiped", "put back what was wiped; fail if any stays off"),
            _FORCE,
            Option("--verify", "import what it touches and run its probe; roll back on failure"),
            _START_TIMEOUT._replace(help=f"{_START_TIMEOUT.help}; {_VERIFY_TIMEOUT.help}"),
            _LOCAL_FILE,
            *_OF_EVERY_WRITE,
        ),
    ),
    Command(
        "revert",
        "change",
        "take patches off: all of them or none",
        description="""\
Take patches off, in any order, in one transaction. Other edits in the same
files stay. A repeat changes nothing.""",
        examples="""\
patchbay revert hybrid-loader
patchbay revert --all --dry-run
patchbay revert draft-page --force""",
        options=(
            _ids("the patches to take off"),
            Option("--all", "take off every applied patch"),
            _FORCE,
            *_OF_EVERY_WRITE,
            _START_TIMEOUT,
        ),
    ),
    Command(
        "undo",
        "change",
        "take back the last change",
        description="""\
Take back the last write, whoever made it and however long ago. Refuses if
that would erase an edit made since, or if vLLM has been upgraded since.""",
        examples="""\
patchbay undo --dry-run
patchbay undo
patchbay undo --last-good --restart""",
        options=(
            Option("--last-good", "go back to the newest state that has served, as one write"),
            _FORCE_STEP,
            *_OF_EVERY_WRITE,
            _START_TIMEOUT,
        ),
    ),
    Command(
        "redo",
        "change",
        "repeat the change that was undone",
        description="Repeat the write that was last undone.",
        examples="""\
patchbay redo --dry-run
patchbay redo""",
        options=(_FORCE_STEP, *_OF_EVERY_WRITE, _START_TIMEOUT),
    ),
    Command(
        "sync",
        "change",
        "apply exactly the patches of a profile or recipe",
        description="""\
Make the applied set equal to a profile or a recipe, on every target, in one
transaction: its patches and their needs go on, and all others come off.

A profile is a TOML file: patches = ["hybrid-loader", "draft-page"]
A recipe is a launcher's .yaml file; adopt its mods first with `add`.""",
        examples="""\
patchbay sync production.toml --save
patchbay --on ssh:a/docker:vllm_node --on docker:vllm_node sync prod.toml
patchbay sync recipes/qwen.yaml --on docker:vllm_node
patchbay sync production.toml --check && vllm serve ...""",
        options=(
            Option("profile", "the profile or recipe", ONE, "FILE", required=True),
            Option("--check", "write nothing; fail on any difference"),
            Option("--save", "write what should be on to FILE, in its order"),
            _FORCE,
            _LOCAL_FILE,
            *_OF_EVERY_WRITE,
            _START_TIMEOUT,
        ),
    ),
    Command(
        "restart",
        "change",
        "restart the server, and wait until it answers",
        description="""\
Stop the server on every node, start it as it was started, and wait until it
answers a real request. It changes no code.""",
        examples="""\
patchbay restart --on docker:vllm_node
patchbay restart --test ./smoke-test.sh
patchbay restart --restart-with 'supervisorctl restart vllm'""",
        options=(_TEST, _RESTART_WITH, _START_TIMEOUT),
    ),
    Command(
        "recover",
        "change",
        "finish or cancel an interrupted change",
        description="""\
Finish or cancel a write that was interrupted, so that all of it stands or
none. The next write does this by itself.""",
        examples="patchbay recover",
        options=(_KEEP_CACHES,),
    ),
    Command(
        "caches",
        "change",
        "show vLLM's cache folders, or set them aside",
        description="""\
Show which cache folder vLLM's next start uses, or set the cache aside. A write
needs neither; use --set-aside after a change that Patchbay did not make.""",
        examples="""\
patchbay caches
patchbay caches --set-aside --on docker:vllm_node
patchbay caches --set-aside --cache-root /data/vllm-cache""",
        options=(
            Option("--set-aside", "make the next start compile anew"),
            Option(
                "--cache-root",
                "a VLLM_CACHE_ROOT to look in, in place of your own",
                MANY,
                "DIR",
            ),
        ),
    ),
    Command(
        "blame",
        "diagnose",
        "name the patch behind a crash, from the server's log",
        description="""\
Name the patch behind a crash, from the log that you give or the server's own.
It lists the suspects, the likeliest first, each with the command that takes it
off. It imports nothing and writes nothing. Exit status 1: no patch is involved.""",
        examples="""\
patchbay blame server.log
patchbay blame --on docker:vllm_node
patchbay blame vllm/model_executor/models/llama.py:183
patchbay blame server.log recipes/qwen.yaml --on image:vllm-node""",
        options=(
            Option("log", "a log, - for stdin, or one line of a file", ONE, "LOG | - | PATH:LINE"),
            Option(
                "recipe",
                "if the container is gone: what was applied to its image, which --on image:NAME names",
                ONE,
                "RECIPE | PROFILE",
            ),
        ),
    ),
    Command(
        "audit",
        "diagnose",
        "compare every installed file with its original",
        module="audit",
        description="""\
Check every file of vLLM, and of each package that a patch touches, against
the checksums from install time. Say which patch explains each change, and list
the start-up hooks, plugins and second copies that change vLLM from outside.
With several nodes, also show how they differ from each other.""",
        examples="""\
patchbay audit
patchbay audit flashinfer transformers --check
patchbay audit --fetch
patchbay audit --on docker:vllm_node --on ssh:spark2/docker:vllm_node --diff""",
        options=(
            Option(
                "packages",
                "other packages to check too",
                MANY,
                "PACKAGE",
                label="Packages",
                hint="e.g. flashinfer transformers",
            ),
            Option("--check", "fail unless patches explain every change, and the nodes are alike"),
            Option("--diff", "print every diff, hook and backup, however long"),
            *_ORIGINALS,
        ),
    ),
    Command(
        "restore",
        "diagnose",
        "put the original files back",
        description="""\
Put the original files back, in one step that undo takes back. A file that the
package never had is removed, and so is a start-up hook that no package owns. A
folder means those of its files that no patch explains.""",
        examples="""\
patchbay restore vllm/envs.py --fetch
patchbay restore unknown_hook.pth
patchbay restore vllm --wheel vllm-0.35.0-*.whl --dry-run""",
        options=(
            Option("paths", "as audit names it, or absolute", MANY, "PATH", required=True),
            *_ORIGINALS,
            Option("--force", "even if a patch is left half applied"),
            *_OF_EVERY_WRITE,
            _START_TIMEOUT,
        ),
    ),
    Command(
        "verify",
        "diagnose",
        "import the modules that patches touch, and run their probes",
        description="""\
Check patches by running them: in a child process under the environment's
Python, import each module that a patch touches and run its probe. With no ID,
every applied patch. Each one passes, fails, or is not verifiable, as when its
module does not import here without the patch either. Writes nothing.""",
        examples="""\
patchbay verify
patchbay verify hybrid-loader --on docker:vllm_node
patchbay verify --strict --json""",
        options=(
            _ids("the patches to check"),
            Option("--strict", "also fail on a patch that is not verifiable"),
            _VERIFY_TIMEOUT,
        ),
    ),
    Command(
        "bisect",
        "diagnose",
        "find the applied patch that makes a command fail",
        description="""\
Find the applied patch that makes a command fail, in about log2(n) + 2 runs.

The command runs on this machine and starts its own vLLM. Status 0 passes, 125
cannot tell, and any other fails. What it leaves running is stopped after each
run. The files come back byte for byte, and the history gains nothing.

With --restart it needs no command: each run restarts the server itself, and
is a write and its undo in the history.""",
        examples="""\
patchbay bisect --restart
patchbay bisect -- ./smoke-test.sh
patchbay bisect --log server.log -- ./smoke-test.sh
patchbay bisect --timeout 600 -- python -c 'import vllm.v1.engine.core'
patchbay --on docker:vllm_node bisect -- docker exec vllm_node /check.sh""",
        options=(
            Option("stray", "the health check, after --", MANY, "COMMAND"),
            Option(
                "--timeout",
                "a longer run counts as a failure",
                ONE,
                "SECONDS",
                parse=parse_seconds,
                label="Timeout",
                hint="seconds for each run; empty for no limit",
            ),
            Option("--log", "the crash log, or - for stdin: its suspect is tried first", ONE, "LOG"),
            _RESTART._replace(help="restart the server for each run; a failed start or test is the failure"),
            _TEST,
            _RESTART_WITH,
            _KEEP_CACHES,
            Option(TRAILING, "the health check", MANY, label="Command", hint="e.g. ./smoke-test.sh"),
        ),
        usage="patchbay bisect [options] (--restart | -- COMMAND...)",
    ),
    Command(
        "add",
        "make",
        "turn a diff, URL, mod, script or recipe into patches",
        description="""\
Turn diffs, mods, recipes and edited copies of files into patches in your
catalog (the first --patches, else your own). A folder is sorted into those,
and every file is accounted for. A script runs in a sandbox with no network,
and what it changes there becomes the patch. The environment is untouched until
`apply` or `sync`. Arguments after -- go to the script.""",
        examples="""\
patchbay add fix.patch --id kv-fix
git diff | patchbay add - --id my-change
patchbay add https://github.com/vllm-project/vllm/pull/123
patchbay add slow.diff --reverse --id undo-slow
patchbay add their-repository --on image:vllm-node --yes
patchbay add scheduler.py --from 0.22.1
patchbay add recipes/qwen.yaml --on docker:vllm_node
patchbay add --changed --on image:vllm-node""",
        options=(
            Option(
                "sources",
                "a diff, - for stdin, a URL, a recipe, a script, an edited copy of a file, "
                "a mod's or patch's zip, or a folder of any of them",
                MANY,
                "SOURCE",
                label="Source",
                hint="e.g. fix.patch, mods, mods/gpu-*, https://…",
                is_path=True,
            ),
            Option("--in-order", "adopt each source on top of those before it", label="Run mods in order"),
            Option("--changed", "adopt again each mod whose files have changed"),
            Option("--unmanaged", "do not run this mod of a recipe; repeatable", MANY, "MOD"),
            Option(
                "--id",
                "the new patch's id; by default its source's name",
                ONE,
                label="Id",
                hint="by default, the source's name",
            ),
            Option("--replace", "replace your patch of that id", label="Replace same id"),
            _TITLE,
            Option("--reverse -R", "the patch takes the diff out", label="Reverse the diff"),
            Option(
                "--exclude",
                "leave these files out of a diff; repeatable",
                MANY,
                "GLOB",
                label="Leave out",
                hint="a diff's files, as globs",
            ),
            Option(
                "--set",
                "a variable for the script, which inherits none; repeatable",
                MANY,
                "NAME=VALUE",
                parse=parse_variable,
                label="Variables",
                hint="for a script: NAME=VALUE",
            ),
            _PUBLIC,
            Option(
                "--at",
                "where a script expects its folder, as /etc/fixes; or what a copy replaces, as vllm/envs.py",
                ONE,
                "PATH",
                label="Expected at",
                hint="/etc/fixes, or vllm/envs.py for a copy",
            ),
            _CUT_FROM,
            _timeout("how long the script may run", MOD_SECONDS),
            Option(TRAILING, "the script's arguments", MANY, label="Arguments", hint="for a script"),
        ),
        changes_catalog=True,
    ),
    Command(
        "new",
        "make",
        "start a patch of your own",
        description="""\
Start a patch: a folder with a working patch.toml and probe, in the first
--patches folder or else in your own catalog.""",
        examples="""\
patchbay new longer-timeout
patchbay new longer-timeout --patches ./patches""",
        options=(
            Option("id", "the new patch's id", ONE, "ID", required=True, label="Id", hint="the patch's name"),
        ),
        changes_catalog=True,
    ),
    Command(
        "capture",
        "make",
        "turn unexplained edits, or what a command does, into a patch",
        description="""\
Turn the edits that `audit` cannot explain into a patch in your catalog.
With a command after --, run it for real instead: what it changes in the
environment becomes a patch and one undoable write, or is rolled back if the
command fails. What it does outside the environment is not watched.""",
        examples="""\
patchbay capture --id my-edits
patchbay capture --id attention vllm/v1/attention --wheel ./vllm.whl
patchbay capture --into my-edits
patchbay --on docker:vllm capture --all --fetch
patchbay capture --id hotfix -- bash run.sh""",
        options=(
            Option(
                "paths",
                "only these files or folders, such as vllm/envs.py",
                MANY,
                "PATH",
                label="Only these files",
                hint="files or folders; empty for all",
            ),
            Option("--id", "the new patch's id", ONE, label="Id", hint="the patch's name"),
            Option("--into", "add the edits to this patch, which is applied", ONE, "ID"),
            Option("--all", "make a patch for each origin of a container's edits"),
            _TITLE,
            Option("--package", "another package to look at; repeatable", MANY, "NAME"),
            *_ORIGINALS,
            _CUT_FROM,
            _PUBLIC,
            Option(TRAILING, "the command to run", MANY, label="Command", hint="e.g. bash run.sh"),
        ),
        one_of=("id", "into", "all"),
        changes_catalog=True,
    ),
    Command(
        "edit",
        "make",
        "change a patch, or start one, in your editor",
        description="""\
Open copies of a patch's files, with the patch on, in $EDITOR. What you save
becomes the patch; a new id makes a new patch. If the patch is on, the change
is applied too, as one write that undo takes back.""",
        examples="""\
patchbay edit longer-timeout vllm/envs.py
patchbay edit my-fix
patchbay edit my-fix --on docker:vllm_node""",
        options=(
            Option("id", "the patch to change, or a new id", ONE, "ID", required=True, label="Patch"),
            Option(
                "paths",
                "the files to open; by default, all that the patch changes",
                MANY,
                "PATH",
                label="Files",
                hint="e.g. vllm/envs.py; empty for all that it changes",
            ),
            Option("--start-over", "throw away the copies that a failed edit left", label="Start over"),
            _KEEP_CACHES,
        ),
        changes_catalog=True,
    ),
    Command(
        "remove",
        "make",
        "delete one of your own patches",
        description="""\
Delete patches of your own from their catalog. A patch that is on, built in,
or needed by another is refused. A copy is kept, and the command says where.""",
        examples="""\
patchbay remove my-fix
patchbay remove first-try second-try --patches ./patches""",
        options=(_ids("the patches to delete", required=True),),
        changes_catalog=True,
    ),
    Command(
        "export",
        "make",
        "write patches as a mod, diff, mail, Dockerfile, role or image",
        description="""\
Write patches, with those that they need, for use without Patchbay. Every
edit becomes hunks. The environment is only read. On another build, a mod
fits exactly or changes nothing. The image format takes no patches: it has
a container's packages exactly as they are.""",
        examples="""\
patchbay export hybrid-loader --format mod --output mods/hybrid-loader
patchbay --on docker:vllm_node export --all --format mod --output mods/mine
patchbay export hybrid-loader --release 0.35.0 --format mod --output mod
patchbay export hybrid-loader --format mail --output hybrid-loader.mbox
patchbay export hybrid-loader --format dockerfile --base IMAGE --output ctx
patchbay export hybrid-loader --format ansible --output roles/vllm_patches
patchbay --on docker:vllm export --format image --output my-vllm:fixed
patchbay export hybrid-loader --format diff --output -""",
        options=(
            _ids("patches, a profile or a recipe"),
            Option("--all", "every patch that is applied here"),
            Option(
                "--format",
                "what to write",
                ONE,
                required=True,
                choices=("mod", "diff", "mail", "dockerfile", "ansible", "image"),
                label="Format",
            ),
            Option(
                "--output -o",
                "a new folder or .zip; diff, mail: a file or -; image: a tag",
                ONE,
                "PATH",
                required=True,
                label="Output",
                hint="a new folder or .zip; for a diff, a file",
                is_path=True,
            ),
            Option(
                "--base",
                "the image that a Dockerfile starts from by default",
                ONE,
                "IMAGE",
                label="Base image",
                hint="for a dockerfile",
            ),
            Option(
                "--release",
                "further vLLM releases that it is to fit",
                LIST,
                "VERSION",
                label="Also for releases",
                hint="e.g. 0.34.0 0.35.0",
            ),
            _FORCE_UNSOUND,
            _LOCAL_FILE,
        ),
    ),
    Command(
        "overlay",
        "make",
        "build the patched files in a new folder",
        description="""\
Build the patched files in a new folder, with a receipt, and print the
bind mounts that use it. The environment is only read.""",
        examples="""\
patchbay overlay hybrid-loader --on image:vllm-node --output overlay
patchbay overlay hybrid-loader --full --output whole
patchbay overlay --check overlay""",
        options=(
            _ids("the patches; those that they need come too"),
            Option(
                "--output -o",
                "the folder to make",
                ONE,
                "DIR",
                label="Output",
                hint="a new folder",
                is_path=True,
            ),
            Option("--full", "write the whole package, for PYTHONPATH", label="Whole package"),
            Option(
                "--check",
                "fail if that overlay, or the install beneath it, has changed",
                ONE,
                "DIR",
                label="Overlay",
                hint="its folder",
                is_path=True,
            ),
            _FORCE_UNSOUND,
            _LOCAL_FILE,
        ),
    ),
    Command(
        "port",
        "upgrade",
        "carry a drifted patch over to this release",
        description="""\
Carry patches that no longer fit to this build, or to a release that is not
installed. Each is merged from the build that it fitted. You are asked about
every hunk that is not certain; --yes takes the proposals. A patch keeps its
id and its earlier form. Only the catalog is written to.""",
        examples="""\
patchbay port my-fix
patchbay port --wiped
patchbay port --applied --release 0.35.0
patchbay port my-fix --from 0.26.0 --yes""",
        options=(
            _ids("the patches to port, or a profile or recipe"),
            Option("--applied", "every patch that is on; use it with --release"),
            Option("--wiped", "every patch that an upgrade wiped"),
            Option("--from", "the release that the patch was written for", ONE, "VERSION"),
            Option("--release", "port to this release instead of the installed build", ONE, "VERSION"),
            Option("--start-over", "forget the answers of an unfinished port"),
        ),
        changes_catalog=True,
    ),
    Command(
        "matrix",
        "upgrade",
        "show each patch's state on releases that are not installed",
        description="""\
Show each patch's state on releases that are not installed. Only the files
that they touch are downloaded, from the index that pip or uv is set to use.
With --image, judge all that a container runs on its next image. Its start
script is run in throw-away containers, after a question or --yes.""",
        examples="""\
patchbay --on docker:vllm matrix --image vllm/vllm-openai:v0.36.0 --check
patchbay matrix --release 0.34.0 0.35.0
patchbay matrix prod.toml --release 0.36.0 --check
patchbay matrix --applied --check --release 0.35.0""",
        options=(
            _ids("patches, a profile or a recipe; all by default"),
            Option(
                "--release",
                "the vLLM releases",
                LIST,
                "VERSION",
                label="Releases",
                hint="e.g. 0.34.0 0.35.0",
            ),
            Option("--image", "a container's next image", ONE, "IMAGE", label="Image", hint="already pulled"),
            Option("--package", "with --image, another package to look at; repeatable", MANY, "NAME"),
            Option(
                "--applied", "judge the patches that are applied, on any of the targets", label="Only applied"
            ),
            Option("--check", "fail unless every one is pristine or upstream"),
        ),
        one_of=("release", "image"),
    ),
)
COMMANDS = {command.name: command for command in _DECLARED}
