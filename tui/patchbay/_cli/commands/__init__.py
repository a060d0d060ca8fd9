"""One module for each command, imported only when it runs: `EXAMPLES`, `configure(parser)`, `run(call)`."""

SUMMARIES = {
    "Look": {
        "envs": "list environments and their running vLLM processes",
        "status": "show each patch's state",
        "diff": "show what a patch would change, has changed, or expected",
        "audit": "compare every installed file with its original",
        "blame": "name the patch behind a crash, from the server's log",
        "log": "show who changed what, and when",
        "matrix": "show each patch's state on releases that are not installed",
    },
    "Change": {
        "apply": "put patches on: all of them or none",
        "revert": "take patches off: all of them or none",
        "sync": "apply exactly the patches of a profile or recipe",
        "restore": "put the original files back",
        "undo": "take back the last change",
        "redo": "repeat the change that was undone",
        "recover": "finish or cancel an interrupted change",
        "caches": "set aside vLLM caches that may hold old code",
    },
    "Prove": {
        "verify": "import the modules that patches touch, and run their probes",
        "bisect": "find the applied patch that makes a command fail",
    },
    "Make": {
        "new": "start a patch of your own",
        "add": "turn a diff, URL, mod, script or recipe into patches",
        "capture": "turn unexplained edits, or what a command does, into a patch",
        "edit": "change a patch, or start one, in your editor",
        "port": "carry a drifted patch over to this release",
        "remove": "delete one of your own patches",
        "export": "write patches as a mod, diff, mail, Dockerfile or Ansible role",
        "overlay": "build the patched files in a new folder",
        "targets": "name a set of nodes, for --on @NAME",
        "completion": "print the completion script for a shell",
    },
}
COMMANDS = {name: summary for group in SUMMARIES.values() for name, summary in group.items()}
