"""Patchbay takes the wheel that the real pip or uv takes, from servers on loopback, or fails as they do."""

import base64
import contextlib
import json
import platform
import ssl
import subprocess
import sys
import zipfile

import pytest
from uv import find_uv_bin

from patchbay._ops.dialogue import Dialogue
from patchbay._ops.fetch import releases
from patchbay._target.core.errors import PatchbayError
from tests.support.index import Index, wheel_bytes
from tests.support.web import Web, self_signed

pytestmark = pytest.mark.slow

PAGE = "/simple/vllm/"
NATIVE = f"py3-none-manylinux2014_{platform.machine()}"
LOGIN = "Basic " + base64.b64encode(b"ada:secret").decode()


class Scene:
    """Three empty indexes, of which pip knows the first, and a home of its own."""

    def __init__(self, stack, monkeypatch, home):
        self._stack, self._monkeypatch, self.home = stack, monkeypatch, home
        self.a, self.b, self.c = (self.index() for _ in range(3))
        for name in ("NETRC", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE", "SSL_CERT_DIR"):
            monkeypatch.delenv(name, raising=False)
        self.set(HOME=home, XDG_CONFIG_DIRS=home / "system", PIP_INDEX_URL=self.a.address)
        self.set(PYTHON_KEYRING_BACKEND="keyring.backends.null.Keyring")  # never the machine's own

    def index(self, tls=None):
        return self._stack.enter_context(Index(self._monkeypatch, tls))

    def set(self, **variables):
        for name, value in variables.items():
            self._monkeypatch.setenv(name, self._filled(str(value)))

    def write(self, name, text):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self._filled(text))
        return path

    def use_uv(self, toml="", **variables):
        self._monkeypatch.delenv("PIP_INDEX_URL")
        self.set(XDG_CONFIG_HOME=self.home / "user", UV_HTTP_RETRIES=0, **variables)
        self.write("user/uv/uv.toml", toml)

    def keyring(self, service):
        """Puts a `keyring` on PATH that knows ada's password for that service alone."""
        script = f"""#!/bin/sh
case "$* " in
  *json*" {service} "*) echo '{{"username": "ada", "password": "secret"}}';;
  *" {service} ada "*) echo secret;;
  *) exit 1;;
esac
"""
        self.write("bin/keyring", script).chmod(0o755)
        self.set(PATH=f"{self.home}/bin:/usr/bin:/bin")

    def agreed_with_pip(self):
        pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-cache-dir", "--no-input"]
        self._run(*pip, "--disable-pip-version-check", "--dest=pip", "vllm==1.0")
        taken = [zipfile.Path(wheel, "vllm/a.py").read_text() for wheel in self.home.glob("pip/*.whl")]
        return self._agreed(taken)

    def agreed_with_uv(self):
        uv = [find_uv_bin(), "pip", "install", "--no-cache", "--python", sys.executable]
        self._run(*uv, "--target=uv", "vllm==1.0")
        return self._agreed([path.read_text() for path in self.home.glob("uv/vllm/a.py")])

    def _agreed(self, taken):
        """The text of the wheel that both took, or None if both failed."""
        for index in (self.a, self.b, self.c):
            index.seen.clear()
        try:
            ours = [releases.Release("1.0", Dialogue()).files(["vllm/a.py"])["vllm/a.py"].decode()]
        except PatchbayError as error:
            assert error.next_step and "secret" not in str(error)
            ours = []
        assert ours == taken
        return ours[0] if ours else None

    def _run(self, *command):
        subprocess.run(command, cwd=self.home, stdin=subprocess.DEVNULL)

    def _filled(self, text):
        return (
            text.replace("<a>", self.a.address).replace("<b>", self.b.address).replace("<c>", self.c.address)
        )


@pytest.fixture
def scene(monkeypatch, tmp_path):
    with contextlib.ExitStack() as stack:
        yield Scene(stack, monkeypatch, tmp_path)


def offer(index, text, version="1.0", tag="py3-none-any", attributes=""):
    return index.offer(f"vllm-{version}-{tag}.whl", wheel_bytes(version, {"vllm/a.py": text}), attributes)


def require_login(index, *paths, status=401):
    for path in paths:
        index.intercept(path, lambda request: request.headers["Authorization"] != LOGIN and (status, {}))


def test_both_rank_the_local_version_then_the_platform_then_the_build(scene):
    offer(scene.a, "plain", tag=f"9-{NATIVE}")
    offer(scene.a, "any platform", "1.0+cu1", "9-py3-none-any")
    offer(scene.a, "best", "1.0+cu1", f"2-{NATIVE}")
    offer(scene.a, "older build", "1.0+cu1", f"1-{NATIVE}")
    offer(scene.a, "another Python", "1.0+cu1", f"9-cp27-none-manylinux_2_28_{platform.machine()}")
    assert scene.agreed_with_pip() == "best"
    scene.use_uv(UV_DEFAULT_INDEX="<a>")
    assert scene.agreed_with_uv() == "best"


def test_pip_passes_over_a_yanked_file(scene):
    offer(scene.a, "kept", tag="1-py3-none-any")
    offer(scene.a, "yanked", tag="2-py3-none-any", attributes='data-yanked=""')
    assert scene.agreed_with_pip() == "kept"


def test_a_yanked_release_is_fetched_only_by_name(scene):
    offer(scene.a, "yanked", attributes='data-yanked="broken"')
    offer(scene.a, "kept", "2.0")
    assert (scene.agreed_with_pip(), releases.published(Dialogue())) == ("yanked", ["2.0"])


def test_a_wheel_for_another_python_is_read_since_it_is_never_installed(scene):
    offer(scene.a, "a", attributes='data-requires-python="&lt;3"')
    assert releases.published(Dialogue()) == ["1.0"]


def test_a_cookie_from_the_page_goes_with_the_request_for_the_wheel(scene):
    wheel = offer(scene.a, "a")
    page = f'<a href="{wheel}">{wheel.rpartition("/")[2]}</a>'
    scene.a.serve(PAGE, page, headers={"Content-Type": "text/html", "Set-Cookie": "session=1; Path=/"})
    scene.a.intercept(wheel, lambda request: request.headers["Cookie"] != "session=1" and (403, {}))
    assert scene.agreed_with_pip() == "a"


def test_an_index_that_speaks_only_json(scene):
    files = [
        {"url": offer(scene.a, text, tag=f"{build}-py3-none-any"), "hashes": {}, "yanked": yanked}
        for build, text, yanked in [(1, "kept", False), (2, "yanked", "broken")]
    ]
    page = {"meta": {"api-version": "1.0"}, "name": "vllm", "files": files}
    scene.a.serve(PAGE, json.dumps(page), headers={"Content-Type": "application/vnd.pypi.simple.v1+json"})
    assert scene.agreed_with_pip() == "kept"


@pytest.mark.parametrize(("extras", "expected"), [("<b> <c>", "c"), ("", "a")])
def test_pip_takes_the_last_of_equal_wheels(scene, extras, expected):
    for name in "abc":
        offer(getattr(scene, name), name)
    scene.set(PIP_EXTRA_INDEX_URL=extras, PIP_FIND_LINKS="<b>/vllm/")
    assert scene.agreed_with_pip() == expected


def test_pip_goes_on_past_an_index_that_is_down(scene):
    scene.a.serve(PAGE, "", 503)
    offer(scene.b, "b")
    scene.set(PIP_EXTRA_INDEX_URL="<b>")
    assert scene.agreed_with_pip() == "b"


@pytest.mark.parametrize(("retries", "expected"), [(0, None), (1, "a")])
def test_pips_retries_count_and_a_fault_does_not_cost_the_whole_wheel(scene, retries, expected):
    wheel = offer(scene.a, "a")
    scene.a.intercept(wheel, lambda _: [seen.path for seen in scene.a.seen].count(wheel) == 1 and (503, {}))
    scene.set(PIP_RETRIES=retries)
    assert scene.agreed_with_pip() == expected
    assert all("range" in seen.headers for seen in scene.a.seen if seen.path == wheel)


@pytest.mark.parametrize("status", [400, 416, 501])
def test_a_server_that_rejects_ranges_is_read_whole(scene, status):
    scene.a.intercept(offer(scene.a, "a"), lambda request: request.headers["Range"] and (status, {}))
    assert releases.Release("1.0", Dialogue()).files(["vllm/a.py"]) == {"vllm/a.py": b"a"}


@pytest.mark.parametrize(("trusted", "expected"), [("first", None), ("first second", "moved")])
def test_trust_in_one_host_does_not_follow_its_redirect(scene, trusted, expected):
    servers = {name: scene.index(self_signed(scene.home, name)[0]) for name in ("first", "second")}
    wheel = offer(servers["second"], "moved")
    servers["first"].redirect(offer(servers["first"], "moved"), servers["second"].url + wheel)
    hosts = [servers[name].url.removeprefix("https://") for name in trusted.split()]
    scene.set(PIP_INDEX_URL=servers["first"].address, PIP_TRUSTED_HOST=" ".join(hosts))
    assert scene.agreed_with_pip() == expected


@pytest.mark.parametrize(("has_client", "expected"), [(True, "a"), (False, None)])
def test_pips_certificate_and_client_certificate(scene, has_client, expected):
    (tls, certificate), (_, client) = self_signed(scene.home, "index"), self_signed(scene.home, "client")
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_verify_locations(client)
    index = scene.index(tls)
    offer(index, "a")
    scene.set(PIP_INDEX_URL=index.address, PIP_CERT=certificate, PIP_CLIENT_CERT=client if has_client else "")
    assert scene.agreed_with_pip() == expected


@pytest.mark.parametrize(
    ("setting", "expected"), [("SSL_CERT_FILE", "a"), ("UV_INSECURE_HOST", "a"), ("UNRELATED", None)]
)
def test_uvs_certificates(scene, setting, expected):
    tls, certificate = self_signed(scene.home, "index")
    index = scene.index(tls)
    offer(index, "a")
    value = certificate if setting == "SSL_CERT_FILE" else index.url
    scene.use_uv(UV_DEFAULT_INDEX=index.address, **{setting: value})
    assert scene.agreed_with_uv() == expected


def test_pips_proxy_outranks_the_variables(scene):
    wheel = offer(scene.a, "direct")
    with Web() as proxy:
        page = f'<a href="{wheel}">wheel</a>'
        proxy.serve(scene.a.url + PAGE, page, headers={"Content-Type": "text/html"})
        proxy.serve(scene.a.url + wheel, wheel_bytes("1.0", {"vllm/a.py": "proxied"}))
        scene.set(PIP_PROXY=proxy.url, http_proxy=scene.b.url)
        assert scene.agreed_with_pip() == "proxied"


def test_each_host_gets_only_its_own_login_from_netrc(scene):
    wheel = offer(scene.b, "moved")
    scene.a.redirect(offer(scene.a, "moved"), scene.b.url.replace("127.0.0.1", "localhost") + wheel)
    require_login(scene.a, PAGE, wheel)
    scene.b.intercept(wheel, lambda request: request.headers["Authorization"] != "Basic Yjpj" and (403, {}))
    scene.write(
        ".netrc", "machine 127.0.0.1 login ada password secret\nmachine localhost login b password c\n"
    )
    assert scene.agreed_with_pip() == "moved"
    assert {seen.headers.get("authorization") for seen in scene.b.seen} == {None, "Basic Yjpj"}


def test_netrc_gives_the_password_for_a_bare_user_name(scene):
    require_login(scene.a, offer(scene.a, "a"), PAGE)
    scene.write(".netrc", "machine 127.0.0.1 login ada password secret\n")
    scene.use_uv(UV_DEFAULT_INDEX=scene.a.address.replace("//", "//ada@"))
    assert scene.agreed_with_uv() == "a"


@pytest.mark.parametrize(
    ("provider", "kept_under", "expected"),
    [("subprocess", "address", "a"), ("subprocess", "host", "a"), ("disabled", "host", None)],
)
def test_pips_keyring(scene, provider, kept_under, expected):
    require_login(scene.a, offer(scene.a, "a"), PAGE)
    scene.keyring("<a>/" if kept_under == "address" else scene.a.url.removeprefix("http://"))
    scene.set(PIP_INDEX_URL=scene.a.address.replace("//", "//ada@"), PIP_KEYRING_PROVIDER=provider)
    assert scene.agreed_with_pip() == expected


def test_the_keyring_can_give_the_user_name_too(scene):
    require_login(scene.a, offer(scene.a, "a"), PAGE)
    scene.keyring("<a>/")
    assert releases.published(Dialogue()) == ["1.0"]


@pytest.mark.parametrize(("provider", "expected"), [("subprocess", "a"), ("disabled", None)])
def test_uvs_keyring(scene, provider, expected):
    require_login(scene.a, offer(scene.a, "a"), PAGE, status=403)
    scene.keyring("<a>")
    scene.use_uv(f'keyring-provider = "{provider}"', UV_DEFAULT_INDEX=scene.a.address.replace("//", "//ada@"))
    assert scene.agreed_with_uv() == expected


def test_a_login_that_uv_saved(scene):
    require_login(scene.a, offer(scene.a, "a"), PAGE)
    scene.use_uv(UV_DEFAULT_INDEX="<a>")
    login = ["auth", "login", scene.a.address, "--username=ada", "--password=secret"]
    subprocess.run([find_uv_bin(), *login], check=True)
    assert scene.agreed_with_uv() == "a"


def test_uvs_login_variables(scene):
    require_login(scene.a, offer(scene.a, "a"), PAGE)
    scene.use_uv(
        UV_DEFAULT_INDEX="my-own=<a>", UV_INDEX_MY_OWN_USERNAME="ada", UV_INDEX_MY_OWN_PASSWORD="secret"
    )
    assert scene.agreed_with_uv() == "a"


@pytest.mark.parametrize(
    ("toml", "variables", "expected"),
    [
        ("", {"UV_INDEX": "<a> <c>", "UV_DEFAULT_INDEX": "<b>"}, "a"),
        ("", {"UV_INDEX": "<a>", "UV_EXTRA_INDEX_URL": "<c>", "UV_DEFAULT_INDEX": "<b>"}, "a"),
        ("", {"UV_DEFAULT_INDEX": "<a>", "UV_INDEX_URL": "<b>"}, "a"),
        ("", {"UV_DEFAULT_INDEX": "<b>", "UV_FIND_LINKS": "<a>/vllm/"}, "a"),
        ('[[index]]\nurl = "<a>"', {"UV_EXTRA_INDEX_URL": "<c>", "UV_DEFAULT_INDEX": "<b>"}, "c"),
        ('extra-index-url = ["<c>"]\n[[index]]\nurl = "<a>"', {"UV_DEFAULT_INDEX": "<b>"}, "a"),
        ('index-url = "<a>"\n[pip]\nindex-url = "<c>"', {}, "c"),
        ('index-url = "<c>"\n[[index]]\nurl = "<a>"\ndefault = true', {}, "a"),
        ('[[index]]\nurl = "<a>"\ndefault = true', {"UV_INDEX_URL": "<c>"}, "c"),
        ('[[index]]\nname = "x"\nurl = "<a>"\nexplicit = true', {"UV_DEFAULT_INDEX": "<b>"}, "b"),
        (
            '[[index]]\nname = "x"\nurl = "<a>"\nexplicit = true',
            {"UV_INDEX": "x", "UV_INDEX_URL": "<b>"},
            "a",
        ),
        ('[[index]]\nname = "x"\nurl = "<a>"', {"UV_DEFAULT_INDEX": "x=<b>"}, "b"),
        ('[[index]]\nurl = "<a>/vllm/"\nformat = "flat"', {"UV_DEFAULT_INDEX": "<b>"}, "a"),
        ('[[index]]\nurl = "<a>"', {"UV_DEFAULT_INDEX": "<b>", "UV_NO_CONFIG": "1"}, "b"),
        ('no-index = true\nindex-url = "<a>"', {}, None),
        ('index-url = "<a>"', {"UV_OFFLINE": "1"}, None),
    ],
)
def test_uvs_order_of_indexes(scene, toml, variables, expected):
    for name in "abc":
        offer(getattr(scene, name), name)
    scene.use_uv(toml, **variables)
    assert scene.agreed_with_uv() == expected


@pytest.mark.parametrize(
    ("first_has", "strategy", "expected"),
    [
        ("2.0", "first-index", None),
        ("2.0", "unsafe-first-match", "b"),
        ("1.0", "unsafe-first-match", "a"),
        ("1.0", "unsafe-best-match", "b"),
        ("1.0+cu1", "unsafe-best-match", "a"),
    ],
)
def test_uvs_strategies(scene, first_has, strategy, expected):
    offer(scene.a, "a", first_has)
    offer(scene.b, "b", "1.0+cu1", NATIVE)
    scene.use_uv(UV_INDEX="<a>", UV_DEFAULT_INDEX="<b>", UV_INDEX_STRATEGY=strategy)
    assert scene.agreed_with_uv() == expected


@pytest.mark.parametrize(
    ("status", "ignored", "expected"), [(404, [], "b"), (403, [], None), (403, [403], "b"), (500, [], None)]
)
def test_uv_goes_past_an_index_only_if_it_lacks_vllm(scene, status, ignored, expected):
    scene.a.serve(PAGE, "", status)
    offer(scene.b, "b")
    scene.use_uv(f'[[index]]\nurl = "<a>"\nignore-error-codes = {ignored}', UV_DEFAULT_INDEX="<b>")
    assert scene.agreed_with_uv() == expected


def test_pips_variable_outranks_uvs_settings(scene):
    offer(scene.a, "a")
    offer(scene.b, "b")
    scene.set(UV_INDEX="<b>")
    assert scene.agreed_with_pip() == "a"


def test_plain_http_from_another_host_is_refused_with_the_cause(scene):
    scene.set(PIP_INDEX_URL="http://ada:secret@index.invalid/simple", PIP_PROXY=scene.b.url)
    with pytest.raises(PatchbayError, match="PIP_TRUSTED_HOST") as raised:
        releases.published(Dialogue())
    assert ("secret" in str(raised.value), scene.b.seen) == (False, [])


def test_a_page_cannot_point_at_a_file_on_this_machine(scene):
    wheel = scene.home / "vllm-1.0-py3-none-any.whl"
    wheel.write_bytes(wheel_bytes("1.0", {}))
    scene.a.serve(PAGE, f'<base href="{scene.home.as_uri()}/"><a href="{wheel.name}">wheel</a>')
    assert releases.published(Dialogue()) == []
