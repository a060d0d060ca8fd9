"""Whether the writes since a server started have cancelled each other out."""

from __future__ import annotations

from contextlib import suppress

from ..core.digests import digest
from ..core.errors import PatchbayError
from ..core.install import Install
from ..packages import snapshots
from ..store.store_files import Store
from .code_version import CodeVersion


def files_are_as_at(install: Install, times: list[float]) -> bool:
    """Whether the code on disk is known to be what it was at each of these times."""
    with suppress(PatchbayError, OSError):
        return all(_is_as_at(install, time) for time in times)
    return False


def _is_as_at(install: Install, time: float) -> bool:
    store = Store(install.site_packages)
    then: dict[str, str] = {}
    number = store.state().last
    while number and (entry := store.finished(number).entry).time > time:
        then.update({path: before for path, before, _ in entry.files})
        number -= 1
    now = snapshots.snapshot(install, list(then))
    if not then or now.unreadable or any(digest(now.files[path]) != was for path, was in then.items()):
        return False
    # A file that a write found already edited may have been edited after the start.
    unproven = {path for path, was in then.items() if was != now.shipped.get(path)}
    while number and unproven:
        for path, _, after in store.finished(number).entry.files:
            if path in unproven and after != then[path]:
                return False
            unproven.discard(path)
        number -= 1
    code = CodeVersion(install, (path.partition("/")[0] for path in then))
    return not unproven and code.edited_since(time) <= then.keys()
