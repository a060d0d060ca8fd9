"""What `status` asks of a target: each call is a round trip, and a scan reads every process."""

from patchbay._transports.link import LocalLink, PsutilTable
from tests.support.command import run_patchbay
from tests.support.servers import serving
from tests.support.venvs import unified


def test_status_makes_as_many_calls_for_ten_diffs_as_for_one(venv, catalog, patchbay, monkeypatch):
    venv.ship({f"vllm/layers/m{number}.py": "x = 1\n" for number in range(10)})
    calls, call = [], LocalLink.call

    def counted(link, function, *args, **kwargs):
        calls.append(function.__name__)
        return call(link, function, *args, **kwargs)

    def calls_with(count):
        for number in range(count):  # Their paths leave out vllm/, so each has to be looked up.
            catalog.diff(f"d{number}", unified(f"layers/m{number}.py", "x = 1\n", "x = 2\n"))
        calls.clear()
        assert patchbay("status", "--json").ok().patches[f"d{count - 1}"]["state"] == "pristine"
        return sorted(calls)

    monkeypatch.setattr(LocalLink, "call", counted)
    assert calls_with(1) == calls_with(10)


def test_one_scan_finds_both_the_environment_and_its_server(venv, monkeypatch):
    scans, pids = [], PsutilTable.pids
    monkeypatch.setattr(PsutilTable, "pids", lambda table: scans.append(table) or pids(table))
    with serving(venv) as pid:
        environments = run_patchbay("status", "--json").json["environments"]
    (found,) = [found for found in environments if found["site_packages"] == str(venv.site)]
    assert ([server["pid"] for server in found["processes"]], len(scans)) == ([pid], 1)
