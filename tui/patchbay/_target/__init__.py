"""Everything that runs where vLLM is: in our process, through `docker exec` or `ssh`, or in an exported mod.

So it needs only the standard library of Python 3.9, and imports itself relatively. Its public functions take
and return only what crosses a link: None, bool, int, float, str, bytes, lists, tuples, sets, dicts and its
own named tuples. A folder's `__init__.py` holds no code, because links and exports do not send it.
"""
