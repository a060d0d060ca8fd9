import gzip
import os
import time

import pytest

from patchbay._ops.dialogue import CancelledError, Dialogue
from patchbay._ops.fetch import http_client
from patchbay._ops.fetch.access import Access
from patchbay._ops.fetch.addresses import fetch
from patchbay._target.core.errors import PatchbayError
from tests.support.watching import Watcher
from tests.support.web import Web, self_signed

HUB_PATH = "/org/model/resolve/main/model.py"
HUB_URL = f"https://huggingface.co{HUB_PATH}"


@pytest.fixture(autouse=True)
def no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def one_retry(monkeypatch):
    """The first retry has no pause before it."""
    monkeypatch.setattr(Access, "retries", 1)


@pytest.fixture
def hub(monkeypatch):
    with Web() as server:
        monkeypatch.setenv("HF_ENDPOINT", f"{server.url}/")
        monkeypatch.setenv("HF_TOKEN", "hf_secret\n")
        yield server


def refusal(url, **options):
    with pytest.raises(PatchbayError) as caught:
        fetch(url, Dialogue(), **options)
    assert caught.value.next_step
    return str(caught.value)


def half_then_silence(web):
    def answer(request):
        request.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 10\r\n\r\n12345")
        web.closing.wait()

    return web.route("/half", answer)


def test_the_body_arrives_with_progress_up_to_its_size(web):
    watcher, body = Watcher(), os.urandom(300_000)
    assert fetch(web.serve("/a.py", body), watcher) == body
    assert watcher.steps[-1] == ("Downloading a.py", len(body), len(body))


def test_the_requests_of_one_access_share_a_connection(web):
    clients = []

    def answer(request):
        clients.append(request.client_address)
        request.close_connection = False
        request.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\nx")

    url, access = web.route("/a", answer), Access()
    assert [http_client.get(url, access, lambda *_: None).body for _ in range(3)] == [b"x"] * 3
    access.session.close()
    assert len(set(clients)) == 1


def test_a_name_with_spaces_and_accents_is_quoted_once(web):
    web.serve("/caf%C3%A9%20a%2Bb.py", "x")
    assert fetch(f"{web.url}/café a%2Bb.py#top", Dialogue()) == b"x"


def test_a_hub_address_goes_to_the_endpoint_with_the_token(hub):
    hub.serve(f"{HUB_PATH}?download=true", "x")
    assert fetch(f"{HUB_URL}?download=true", Dialogue()) == b"x"
    assert hub.seen[0].headers["authorization"] == "Bearer hf_secret"


def test_another_host_never_sees_the_token(hub, web):
    fetch(web.serve("/huggingface.co/a.py", "x"), Dialogue())
    assert "authorization" not in web.seen[0].headers
    assert hub.seen == []


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_redirect_is_followed_without_the_token(hub, web, status):
    hub.serve(HUB_PATH, "", status, {"Location": web.serve("/blob", "x")})
    assert fetch(HUB_URL, Dialogue()) == b"x"
    assert "authorization" not in web.seen[0].headers


def test_a_redirect_within_the_hub_keeps_the_token(hub):
    hub.serve(HUB_PATH, "", 307, {"Location": hub.serve("/renamed", "x")})
    assert fetch(HUB_URL, Dialogue()) == b"x"
    first, second = (request.headers["authorization"] for request in hub.seen)
    assert first == second


def test_a_malformed_token_is_refused_without_being_shown(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret\nX-More: 1")
    assert "hf_secret" not in refusal(HUB_URL)
    assert hub.seen == []


def test_an_endpoint_that_is_no_web_address_is_named():
    assert "HF_ENDPOINT" in refusal(HUB_URL)


def test_a_proxy_is_used_unless_no_proxy_names_the_host(web, monkeypatch):
    url = web.serve("/a.py", "direct")
    with Web() as proxy:
        proxy.serve(url, "proxied")
        monkeypatch.setenv("http_proxy", proxy.url)
        assert fetch(url, Dialogue()) == b"proxied"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        assert fetch(url, Dialogue()) == b"direct"


def test_an_https_proxy_is_asked_for_a_tunnel_and_not_given_the_token(hub, web, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", hub.url.replace("http:", "https:"))
    monkeypatch.setenv("https_proxy", web.url)
    assert "Tunnel connection failed" in refusal(HUB_URL)
    assert {seen.path for seen in web.seen} == {hub.url.removeprefix("http://")}
    assert "authorization" not in web.seen[0].headers


@pytest.mark.parametrize(
    ("body", "status", "headers", "cause"),
    [
        ("no", 404, {}, "404 Not Found"),
        ("no", 401, {}, "HF_TOKEN"),
        ("no", 503, {}, "Try again later"),
        ("part", 206, {}, "not the whole file"),
        ("12345", 200, {"Content-Length": 10}, "5 of 10 bytes"),
        ("5\r\n12345\r\n", 200, {"Content-Length": None, "Transfer-Encoding": "chunked"}, "broke off"),
        ("", 200, {}, "sent nothing"),
        ("Please log in", 200, {"Content-Type": "text/html; charset=utf-8"}, "web page"),
        ("\ufeff\n<!DOCTYPE html><p>", 200, {"Content-Type": "text/plain"}, "web page"),
        ("not gzip", 200, {"Content-Encoding": "gzip"}, "encoded"),
        ("x", 200, {"Content-Encoding": "rot13"}, "encoded"),
        (gzip.compress(bytes(101), mtime=0), 200, {"Content-Encoding": "gzip"}, "limit of 100 bytes"),
        ("x", 200, {"Content-Length": 101}, "limit of 100 bytes"),
        ("x" * 101, 200, {"Content-Length": None}, "limit of 100 bytes"),
        ("", 302, {"Location": "/a.py"}, "circle"),
        ("", 302, {"Location": "file:///dev/null"}, "less secure"),
        ("", 302, {"Location": "ftp://127.0.0.1:1/a.py"}, "less secure"),
    ],
)
def test_a_bad_answer_is_refused_with_its_cause(web, body, status, headers, cause):
    assert cause in refusal(web.serve("/a.py", body, status, headers), limit=100)


def test_a_retry_waits_as_long_as_the_server_asks(web):
    url, asked = web.serve("/a.py", "x"), []

    def busy_once(request):
        asked.append(time.monotonic())
        return (429, {"Retry-After": "1"}) if len(asked) == 1 else None

    web.intercept("/a.py", busy_once)
    assert fetch(url, Dialogue()) == b"x"
    assert asked[1] - asked[0] >= 1


@pytest.mark.parametrize(
    ("status", "retry_after", "tries"), [(503, None, 2), (503, "soon", 2), (503, "3600", 1), (404, None, 1)]
)
def test_only_a_passing_fault_is_tried_again(web, status, retry_after, tries):
    assert str(status) in refusal(web.serve("/a.py", "", status, {"Retry-After": retry_after}))
    assert len(web.seen) == tries


def test_a_body_that_breaks_off_is_fetched_again_from_its_start(web):
    def answer(request):
        request.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: 6\r\n\r\n" + b"abc" * len(web.seen))

    assert fetch(web.route("/a.py", answer), Dialogue()) == b"abcabc"


def test_netrc_is_not_used_for_an_address_that_was_pasted(web, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login ada password secret\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    fetch(web.redirect("/a.py", web.serve("/b.py", "x")), Dialogue())
    assert [seen.headers.get("authorization") for seen in web.seen] == [None, None]


def test_https_does_not_follow_a_redirect_to_http(web, monkeypatch, tmp_path):
    tls, certificate = self_signed(tmp_path, "secure")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", certificate)
    with Web(tls) as secure:
        assert "less secure" in refusal(secure.redirect("/a.py", web.serve("/a.py", "x")))
    assert web.seen == []


def test_an_answer_that_is_not_http_is_refused(web):
    assert "malformed" in refusal(web.route("/a", lambda request: request.wfile.write(b"SSH-2.0\r\n")))


def test_a_closed_port_is_refused_and_the_query_is_not_shown():
    with Web() as gone:
        url = f"{gone.url}/a.py?signature=secret"
    message = refusal(url)
    assert "Connection refused" in message
    assert "secret" not in message


@pytest.mark.parametrize("url", ["file:///dev/null", "a.py", "http://", "http://[", "http://127.0.0.1:x/"])
def test_only_a_web_address_is_fetched(url):
    assert "not an http or https address" in refusal(url)


def test_a_password_in_the_address_is_neither_sent_nor_shown(web):
    assert "hunter2" not in refusal(web.serve("/a.py", "x").replace("//", "//ada:hunter2@"))
    assert web.seen == []


def test_a_silent_server_times_out(web, monkeypatch):
    monkeypatch.setenv(http_client.TIMEOUT_VARIABLE, "0.3")
    assert "silent for 0.3 seconds" in refusal(half_then_silence(web))


def test_a_trickle_does_not_hold_the_download_for_ever(web, monkeypatch):
    def trickle(request):
        request.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")
        while not web.closing.wait(0.01):
            request.wfile.write(b"x")

    monkeypatch.setattr(http_client, "PATIENCE", 0.01)
    assert "not done after" in refusal(web.route("/slow", trickle))


@pytest.mark.parametrize("value", ["soon", "0", "-1", "inf"])
def test_a_timeout_that_is_no_duration_is_named(web, monkeypatch, value):
    monkeypatch.setenv(http_client.TIMEOUT_VARIABLE, value)
    assert http_client.TIMEOUT_VARIABLE in refusal(web.serve("/a.py", "x"))


def test_a_download_can_be_cancelled_while_the_server_is_silent(web):
    watcher = Watcher(cancel_when=lambda label, done: done == 5)
    with pytest.raises(CancelledError):
        fetch(half_then_silence(web), watcher)
    assert watcher.steps[-1][1:] == (5, 10)


@pytest.mark.parametrize("home", ["XDG_CACHE_HOME", "HF_HOME"])
def test_the_token_that_a_login_saved_is_sent_unless_that_is_turned_off(hub, monkeypatch, tmp_path, home):
    (tmp_path / "huggingface").mkdir()
    (tmp_path / "huggingface/token").write_text("hf_saved\n")
    monkeypatch.setenv(home, str(tmp_path / "huggingface" if home == "HF_HOME" else tmp_path))
    monkeypatch.delenv("HF_TOKEN")
    hub.serve(HUB_PATH, "x")
    for turned_off in ("", "1"):
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", turned_off)
        fetch(HUB_URL, Dialogue())
    assert [seen.headers.get("authorization") for seen in hub.seen] == ["Bearer hf_saved", None]
