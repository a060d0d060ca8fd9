"""The one package that touches an environment.

It runs in our process, through `docker exec` or `ssh`, and inside an exported mod. So it needs only the
standard library of Python 3.9, imports itself relatively, and its public functions take and return only what
crosses a link: None, bool, int, float, str, bytes, lists, tuples, sets, dicts and its own named tuples.
"""
