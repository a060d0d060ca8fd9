"""What an operator can ask for. The app and the command line both call these.

shared        environments, dialogue, wording, parallel, places (the operator's own folders)
look          status, history, matrix, audit, audit_originals (the bytes that shipped)
plan a write  proposal (a wish), history (undo, redo), profiles (sync), restore; payloads fetches for them
make it       changes (plans, commits and retries), commit, nodes (all of them or none)
prove         verify: verify_runner, verify_child, proof; bisect: health_check
make a patch  scaffold (new), adopting (add): add_source; capturing; shelving saves for the last two
take away     export/, overlay/; output puts either on the disk
fetch         network, zips; releases: package_index, uv_settings, release_unpacking
try it        demo, sample: sample_sources, sample_wheel
"""
