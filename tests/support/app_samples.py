"""The files and patches that the app's tests share."""

from tests.support.venvs import numbered

A, B = numbered(40), numbered(40, "other")
FIVE = A.replace("line_5 = 5", "line_5 = 'five'")
APPEND = '[[edit]]\nkind = "append"\nfile = "vllm/a.py"\ncode = "{}"\n'


def downloading(catalog, url):
    catalog.folder("aaa", f'[[edit]]\nkind = "add-file"\nfile = "vllm/model.py"\nurl = "{url}"\n')
