"""The one package that touches an environment.

It runs in our process, through `docker exec` or `ssh`, and inside an exported mod. So it needs only the
standard library of Python 3.9, imports itself relatively, and its public functions take and return only what
crosses a link: None, bool, int, float, str, bytes, lists, tuples, sets, dicts and its own named tuples.

It is one flat folder because a link and an export ship its modules by name.

shared words     errors, install, request, paths
finding vLLM     discovery, usual_places, interpreters, editables; running ones: processes, attribution
reading it       reading, copying (whole packages), packages (logical to real paths), safe_reads
what shipped     evidence, distributions (RECORD), checkout (git)
writing          transaction: vetting, compiling, staging, slots, bytecode, locking, signals, disk, threads
the store        store, history, recovery (an interrupted write), mending (a damaged store)
audit            auditing: inventory, hashing, influences
running things   commands; for `verify`, verifying; for `capture`, recording: baseline, watchdog
a mod's script   sandbox: sandbox_view, sandbox_kernel; effects sorts what it, or a capture, changed
an exported mod  mod_main: mod_bundle, mod_fitting; hunks, which diffs use too
a link's end     boot, serve, wire
"""
