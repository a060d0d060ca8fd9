"""One module for each command, imported only when it runs: `EXAMPLES`, `configure(parser)`, `run(call)`."""

SUMMARIES = {
    "Look": {
        "envs": "list environments and their running vLLM processes",
        "status": "show each patch's state",
        "diff": "show what a patch would change, has changed, or expected",
        "audit": "check every installed file against what shipped",
        "log": "show who changed what, and when",
        "matrix": "show each patch's state on releases that are not installed",
    },
    "Change": {
        "apply": "put patches on, in one transaction",
        "revert": "take patches off, in one transaction",
        "sync": "make the applied set equal to a profile",
        "restore": "put files back as they shipped",
        "undo": "step back over the last write",
        "redo": "repeat the write that was undone",
        "recover": "settle a write that was interrupted",
    },
    "Prove": {
        "verify": "import the modules that patches touch, and run their probes",
        "bisect": "find the applied patch that makes a command fail",
    },
    "Make": {
        "new": "start a patch of your own",
        "add": "turn a diff, URL, mod or script into a patch",
        "capture": "turn unexplained edits, or what a command does, into a patch",
        "export": "write patches as a mod, diff, Dockerfile or Ansible role",
        "overlay": "build the patched files in a new folder",
        "completion": "print the completion script for a shell",
    },
}
COMMANDS = {name: summary for group in SUMMARIES.values() for name, summary in group.items()}
