"""What `--output` names: it appears whole or not at all, outside the environment, and never over anything."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from patchbay._ops.environments import Environment
from patchbay._target.core.errors import PatchbayError
from patchbay._target.system import signals
from patchbay._target.system.safe_reads import is_within


def refuse_inside(output: str, environment: Environment) -> None:
    link, install = environment
    roots = map(os.path.realpath, (install.site_packages, install.package_dir, *install.other_sites))
    if link.name == "local" and any(is_within(os.path.realpath(output), root) for root in roots):
        raise PatchbayError(f"{output} is inside the environment.", [], "Give --output a place outside it.")


@contextmanager
def staged(output: str, refuse_taken: Callable[[str], None]) -> Iterator[str]:
    """A path out of sight to make a file or folder at. It becomes `output` only if the block ends well."""
    nearest = os.path.dirname(output)
    while not os.path.lexists(nearest):
        nearest = os.path.dirname(nearest)
    try:
        scratch = tempfile.mkdtemp(prefix=".patchbay-", dir=nearest)
        remove = partial(shutil.rmtree, scratch, ignore_errors=True)
        signals.before_dying.append(remove)
        try:
            path = os.path.join(scratch, "output")
            yield path
            # Whatever the umask: the user in a container is seldom the one who made it.
            for folder, _, _ in os.walk(path):
                os.chmod(folder, 0o755)
            refuse_taken(output)
            os.makedirs(os.path.dirname(output), exist_ok=True)
            os.rename(path, output)
        finally:
            remove()
            signals.before_dying.remove(remove)
    except OSError as error:
        raise PatchbayError(
            f"Cannot write {output}: {error.strerror}.", next_step="Give --output another place."
        ) from error
