"""`blame` for a container that is gone: its image, with a recipe or a profile applied in memory."""

from __future__ import annotations

from patchbay._catalog.catalog import Catalog
from patchbay._ops.blame.blame import Blame, Suspect, blame, with_dependents
from patchbay._ops.blame.server_log import ServerLog
from patchbay._ops.dialogue import Dialogue
from patchbay._ops.environments import Environment
from patchbay._ops.recipes.patch_set import load_set
from patchbay._ops.status import read
from patchbay._ops.write.proposal import propose_from
from patchbay._planning.change.intent import Intent


def blame_as_launched(
    environment: Environment, catalog: Catalog, path: str, log: ServerLog, dialogue: Dialogue
) -> Blame:
    wanted = load_set(path, catalog, [environment.install])
    wanted.require_ready()
    reading = read(environment, catalog)
    (write,) = propose_from([reading], Intent(on=wanted.ids), None)
    assert write.plan
    survey, applied = write.plan.after, write.plan.applied
    found = blame(reading._replace(survey=survey), log, dialogue)

    def with_advice(suspect: Suspect) -> Suspect:
        if suspect.id in applied:
            ids = ", ".join(with_dependents(survey, suspect.id))
            return suspect._replace(hint=f"Take {ids} out of {path}, and launch it again.")
        if environment.link.is_image:
            return suspect._replace(hint=f"This is in the image itself, not in {path}. Use another image.")
        return suspect

    unmanaged = [f"Not looked at: {each.id}: {each.sentence}" for each in wanted.unmanaged]
    return found._replace(suspects=list(map(with_advice, found.suspects)), notes=[*found.notes, *unmanaged])
