"""Small builds for the tests of the three-way merge."""

from textwrap import dedent

from patchbay._ops.port.merge.outline import Outline

PATH = "vllm/a.py"

WORKER = dedent("""\
    import os

    from vllm.b import helper


    class Worker:
        def start(self, config):
            # Read the settings first.
            size = config.size
            timeout = config.timeout
            retries = config.retries
            engine = helper(size, timeout=10, eager=False)
            engine.warm_up(retries)
            engine.report(os.getpid())
            return engine

        def stop(self, engine):
            engine.drain()
            engine.close()
            return True


    def describe(worker):
        name = type(worker).__name__
        parts = [name, str(id(worker))]
        return " ".join(parts)
    """)
HELPER = "def helper(size, **options):\n    return size\n\n\ndef spare():\n    return 0\n"


def changed(text, *pairs):
    """`pairs` is old, new, old, new and so on. Each old text must occur once."""
    for old, new in zip(pairs[::2], pairs[1::2], strict=True):
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    return text


class Files:
    """A new build, from texts by path."""

    def __init__(self, texts):
        self.bytes = {path: text.encode() if isinstance(text, str) else text for path, text in texts.items()}

    def outline(self, path):
        content = self.bytes.get(path)
        return None if content is None else Outline(path, content.splitlines(keepends=True))

    def ending_with(self, tail):
        return [path for path in self.bytes if path.endswith(f"/{tail}")]

    def files_with(self, text, package):
        return [path for path, content in self.bytes.items() if text in content]
