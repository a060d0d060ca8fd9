"""Says why a part does not go on: each hunk that does not fit, and the patches that are in its way."""

from __future__ import annotations

from patchbay._edits.edit import MATCHES_NEITHER, EditState, Finding
from patchbay._planning.state.layers import UNEXPLAINED, Layers
from patchbay._planning.state.part import Part, id_of
from patchbay._planning.state.placing import Blocked

_UNSURE = (
    "its place is unsure: the file has edits that no patch explains, and they may have moved or hidden it."
)


def unsure_finding(part: Part, is_there: bool) -> Finding:
    return Finding(EditState.NEITHER, part.paths[0], cause=_UNSURE, partly_made=is_there)


def findings_of(layers: Layers, part: Part, blocked: Blocked) -> list[Finding]:
    """Returns the reasons why a blocked part does not go on. Never empty."""
    if blocked.unsure:
        return [unsure_finding(part, is_there=False)]
    is_alone = part.by_text and not blocked.rivals - {UNEXPLAINED}
    names = layers.written_for(part) | {UNEXPLAINED} if is_alone else layers.everything
    if found := part.misfits(layers.files(names)):
        return found
    if UNEXPLAINED in blocked.rivals:
        cause = "its place holds edits that no patch explains."
    elif blocked.rivals:
        cause = "another patch changes the same lines, or adds lines at the same place."
    else:
        cause = MATCHES_NEITHER
    return [Finding(EditState.NEITHER, part.paths[0], cause=cause)]


def rivals_of(layers: Layers, part: Part, blocked: Blocked) -> list[str]:
    """The ids of the patches that have to come off first. Empty if that would not help."""
    keys = [key for key in layers.by_key if key in blocked.rivals]
    home = layers.written_for(part)
    others = [key for key in layers.by_key if key not in home]
    if others and not blocked.rivals and not blocked.unsure and part.fits(layers.files(home | {UNEXPLAINED})):
        keys = [
            key
            for key in others
            if part.fits(layers.files(layers.everything - {key, *layers.resting_on(key)}))
        ][-1:] or others
    above = [each for key in keys for each in (*layers.resting_on(key), key)]
    return [each for each in dict.fromkeys(map(id_of, above)) if each != part.id]
