"""Runs before each `sed -i` of a script, with its arguments, and logs which of its edits would change a file.

It is copied into the script's system, so it imports nothing of ours.
"""

from __future__ import annotations

import getopt
import os
import re
import subprocess
import sys

_LONG_OPTIONS = ["expression=", "in-place", "regexp-extended", "null-data", "separate", "follow-symlinks"]
# Where the next command may start. A wrong guess leaves a script that sed refuses.
_BREAK = re.compile(r"(?<!\\)[;\n](?=\s*(?:s[^\w\s]|[/\d$]))")
_EDIT = re.compile(r"(?s)(?:.*[\W\d])?(?:s[^\w\s].*|[aic][\\ ].*|r .*|d)")


def main(arguments: list[str]) -> None:
    words = [re.sub(r"(?s)^(--in-place|-[Ernsuz]*i).*", r"\1", word) for word in arguments]  # no suffix
    options, files = getopt.gnu_getopt(words, "e:Ernsuzi", _LONG_OPTIONS)
    flags = [name for name, value in options if not value and name not in ("-i", "--in-place")]
    if not any(name in ("-i", "--in-place") for name, _ in options):
        return
    script = "\n".join(value for _, value in options if value) or files.pop(0)

    def result(end: int) -> bytes | None:
        argv = ["sed", "--sandbox", "-s", *flags, "-e", script[:end], "--", *filter(os.path.isfile, files)]
        done = subprocess.run(argv, capture_output=True, check=False)
        return None if done.returncode else done.stdout

    start, before = 0, result(0)
    for end in [*(found.start() for found in _BREAK.finditer(script)), len(script)]:
        if (after := result(end)) is None:
            continue
        if _EDIT.fullmatch(edit := script[start:end].strip("; \n")):
            with open(f"{os.environ['PATCHBAY_STEPS']}.sed", "ab", 0) as log:
                log.write(os.fsencode(f"{'-' if after == before else '+'}{edit}\0"))
        start, before = end, after


if __name__ == "__main__":
    main(sys.argv[1:])
