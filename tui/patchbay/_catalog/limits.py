"""Limits on a catalog, far above real use. Past one, a patch is refused before it can cost much."""

MAX_PATCHES = 10_000  # in one catalog folder
MAX_MANIFEST_BYTES = 4 * 1024 * 1024
MAX_PATCH_BYTES = 64 * 1024 * 1024  # all the files of one patch
MAX_PATCH_FILES = 10_000
MAX_FORMS = 200  # of one patch
MAX_EDITS = 10_000
MAX_TREE_DEPTH = 32
MAX_ID_LENGTH = 100
