"""Print the script that completes commands, options and patch ids in a shell."""

from __future__ import annotations

from argparse import ArgumentParser

from patchbay._cli.invocation import Invocation

EXAMPLES = """\
eval "$(patchbay completion bash)"    # in ~/.bashrc
eval "$(patchbay completion zsh)"     # in ~/.zshrc, after compinit
patchbay completion fish | source     # in ~/.config/fish/config.fish"""

# Each asks `patchbay __complete WORD...` for the last word, and falls back on file names.
_SCRIPTS = {
    "bash": """\
_patchbay() {
    local IFS=$'\\n'
    COMPREPLY=($(patchbay __complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null))
}
complete -o default -F _patchbay patchbay""",
    "zsh": """\
_patchbay() {
    local -a found=(${(f)"$(patchbay __complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
    if (( $#found )); then compadd -a found; else _files; fi
}
compdef _patchbay patchbay""",
    "fish": """\
function __patchbay_complete
    set -l word (commandline -ct)
    set -l before (commandline -opc)
    set -l found (patchbay __complete $before[2..] "$word" 2>/dev/null)
    if test (count $found) -gt 0; printf '%s\\n' $found; else; __fish_complete_path "$word"; end
end
complete -c patchbay -f -a '(__patchbay_complete)'""",
}


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("shell", choices=list(_SCRIPTS), help="the shell to complete in")


def run(call: Invocation) -> int:
    call.envelope["script"] = _SCRIPTS[call.args.shell]
    call.terminal.say(_SCRIPTS[call.args.shell])
    return 0
