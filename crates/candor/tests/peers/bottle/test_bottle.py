"""One handler answers under Candor and under Bottle. Each difference is one that the docs list."""

import base64
import http.client
import json
import os
import random
import shutil
import sys
from pathlib import Path
from urllib.parse import quote, urlencode

import pytest
from servers import HOST, PATIENCE_SECONDS, Servers

HERE = Path(__file__).resolve().parent
HTML, JSON, TEXT = "text/html; charset=UTF-8", "application/json", "text/plain; charset=UTF-8"
WORDS = ["", "a", "q", "é", "日本", "🙂", "a b", "a+b", "a&b=c", "50%", "<b>", "'", "a/b", ";"]
# Each server words these for itself.
UNCOMPARED = {"date", "server", "connection", "content-length", "transfer-encoding"}
MANIFEST = {
    "service": "test",
    "provider": {"name": "kubeless", "runtime": "python3"},
    "functions": {"f": {"handler": "handler.main", "events": [{"http": {"path": "/"}}]}},
}


@pytest.fixture(scope="module")
def ports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bottle")
    project = folder / "project"
    project.mkdir()
    shutil.copy(HERE / "handler.py", project)
    (project / "serverless.yml").write_text(json.dumps(MANIFEST))
    (folder / "page.txt").write_text("0123456789")
    with Servers(folder) as servers:
        ours, theirs = servers.ports(2)
        variables = {"CANDOR_CACHE_DIR": str(folder / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
        command = [os.environ["CANDOR"], "run", project, f"--listen={HOST}:{ours}"]
        servers.start(command, [ours], "bottle", **variables)
        servers.start([sys.executable, HERE / "app.py", theirs], [theirs], "bottle", **variables)
        servers.wait()
        yield ours, theirs


def send(port, method, target, headers, body):
    connection = http.client.HTTPConnection(HOST, port, timeout=PATIENCE_SECONDS)
    if body and "X-Chunked" in headers:
        body = iter([body[:1], body[1:]])
    connection.request(method, target, body, {"Host": "localhost", **headers})
    with connection.getresponse() as answer:
        named = [(name.lower(), value) for name, value in answer.getheaders()]
        content = answer.read()
    connection.close()
    return answer.status, sorted(pair for pair in named if pair[0] not in UNCOMPARED), content


def evaluate(port, expression, **headers):
    return send(port, "GET", "/", {"X-Do": quote(expression), **headers}, None)


def some_json(rng, depth=0):
    scalars = [None, True, 0, -1.5, 1e300, 2**70, float("nan"), float("inf"), *WORDS]
    if depth > 2 or rng.random() < 0.3:
        return rng.choice(scalars)
    items = [some_json(rng, depth + 1) for _ in range(rng.randrange(4))]
    return items if rng.random() < 0.5 else {rng.choice(WORDS): item for item in items}


def some_fields(rng):
    return [(rng.choice(["q", *WORDS[1:]]), rng.choice(WORDS)) for _ in range(rng.randrange(5))]


def some_multipart(rng):
    parts = [(f'name="{name}"', value.encode()) for name, value in some_fields(rng)]
    for _ in range(rng.randrange(1, 3)):
        filename = rng.choice(["a.txt", "../my file.PNG", "é.bin", "C:/docs/b.pdf"])
        disposition = f'name="doc"; filename="{filename}"\r\nContent-Type: image/png'
        parts.append((disposition, rng.randbytes(rng.choice([0, 9, 150_000])) + b"\r\n"))
    opening = "--Xx\r\nContent-Disposition: form-data; {}\r\n\r\n"
    body = b"".join(opening.format(head).encode() + content + b"\r\n" for head, content in parts)
    return "multipart/form-data; boundary=Xx", body + b"--Xx--\r\n"


def some_body(rng):
    text = " ".join(rng.choices(WORDS, k=4))
    as_json = json.dumps(some_json(rng), ensure_ascii=rng.random() < 0.5).encode()
    return rng.choice(
        [
            (None, None),
            (None, text.encode()),
            (JSON, as_json),
            (JSON, b""),
            (rng.choice(["application/json; charset=utf-8", "Application/JSON"]), as_json),
            ("application/vnd.api+json", as_json),
            ("text/plain; charset=utf-16", text.encode("utf-16")),
            ("text/plain; charset=iso-8859-1", text.encode("latin-1", "replace")),
            ("application/octet-stream", rng.randbytes(rng.choice([1, 300, 120_000]))),
            ("application/x-www-form-urlencoded", urlencode(some_fields(rng)).encode()),
            some_multipart(rng),
        ]
    )


def some_request(rng):
    content_type, body = some_body(rng)
    login = base64.b64encode(f"{rng.choice(WORDS)}:{rng.choice(WORDS)}:".encode()).decode()
    optional = {
        "Cookie": rng.choice(["q=1; b=2", 'q="a b"; q=last', "q=%C3%A9", "broken", "q=é".encode()]),
        "Authorization": rng.choice([f"Basic {login}", "Bearer token", "Basic !!", "basic"]),
        "X-Forwarded-For": "192.0.2.1, 192.0.2.2",
        "X-Forwarded-Proto": "https",
        "X-Forwarded-Host": "public.example:8443",
        "X-Requested-With": "XMLHttpRequest",
        "Event-Id": rng.choice(["7", "é".encode()]),
        "Event-Type": "order.placed",
        "X-Chunked": "yes",
    }
    headers = {name: value for name, value in optional.items() if rng.random() < 0.3}
    if content_type:
        headers["Content-Type"] = content_type
    if not body or len(body) < 2:
        headers.pop("X-Chunked", None)
    target = "/" + "/".join(quote(rng.choice(WORDS[1:])) for _ in range(rng.randrange(3)))
    query = rng.choice([urlencode(some_fields(rng)), "q", "q=%ff&&=1", "q[a]=1;b=2", ""])
    method = rng.choice(["POST", "PUT", "PATCH", "DELETE"]) if body is not None else "GET"
    return method, f"{target}?{query}" if query else target, headers, body


@pytest.mark.parametrize("seed", range(400))
def test_a_request_looks_the_same(ports, seed):
    request = some_request(random.Random(seed))
    ours, theirs = (send(port, *request) for port in ports)
    assert ours[:2] == theirs[:2] == (200, [("content-type", JSON)])
    assert json.loads(ours[2]) == json.loads(theirs[2])


PAGE = "static_file('page.txt', os.environ['TMPDIR'])"


@pytest.mark.parametrize(
    "expression",
    [
        "'é'",
        "bytes(range(256))",
        "None",
        "''",
        "{}",
        "{'é': [1.5, None, float('nan'), float('-inf')], 1: (2, 3)}",
        "[b'a', b'b']",
        "(c for c in 'aé')",
        "iter([])",
        "created()",
        "file([1])",
        "HTTPResponse('made', 201, {'X-A': 'é'}, Location='/there')",
        "HTTPResponse({'a': 1}, '404 Gone Fishing')",
        "HTTPResponse(status=204)",
        "HTTPResponse(file(1), content_type='image/png')",
        "fail(HTTPResponse('raised', 409))",
        "iter([HTTPResponse('yielded', 202)])",
        "redirect('../é?a=1')",
        "then(response.set_cookie('a', 'b'), redirect('/in', 307))",
        "then(response.set_header('X-A', 1), HTTPResponse('replaced'))",
        "then(mine.add_header('X-A', 1), response.add_header('x_a', 2), 'twice')",
        "then(setattr(mine, 'status', '418 Teapot'), {'code': response.status_code})",
        "then(setattr(mine, 'content_type', 'text/plain; charset=latin9'), 'é€')",
        "then(setattr(mine, 'content_type', 'text/csv'), ['a,b\\n', '1,2\\n'])",
        "then(setattr(mine, 'content_type', 'text/csv'), {'a': 1})",
        "then(setattr(mine, 'expires', 86400), setattr(response, 'body', 'own'), response)",
        "then(mine.set_cookie('a', 'b c', max_age=60, httponly=True, samesite='lax'), '')",
        "then(mine.set_cookie('a', 'b', secret='s', expires=0), mine.delete_cookie('c'), '')",
        "template('<p>{{a}}</p>', a='<b>')",
        PAGE,
    ],
)
def test_a_result_is_sent_the_same(ports, expression):
    ours, theirs = (evaluate(port, expression) for port in ports)
    assert ours == theirs
    assert ours[0] < 500


def test_a_range_of_a_file_is_sent_the_same(ports):
    ours, theirs = (evaluate(port, PAGE, Range="bytes=2-4") for port in ports)
    assert ours == theirs
    assert (ours[0], ours[2]) == (206, b"234")


@pytest.mark.parametrize(
    ("expression", "status"),
    [
        ("abort(403, 'no')", 403),
        ("HTTPError(404)", 404),
        ("static_file('../x', '.')", 403),
        ("1 / 0", 500),
        ("object()", 500),
        ("mine.set_header('X-A', 'a\\r\\nb')", 500),
    ],
)
def test_an_error_has_the_same_status(ports, expression, status):
    assert [evaluate(port, expression)[0] for port in ports] == [status, status]


def test_broken_json_has_the_same_status(ports):
    request = ("POST", "/", {"Content-Type": JSON}, b"{oops")
    assert [send(port, *request)[0] for port in ports] == [400, 400]


def use(module):
    return f"__import__('{module}')"


@pytest.mark.parametrize(
    ("expression", "status", "content_type", "body"),
    [
        ("['a', 'b']", 200, JSON, '["a", "b"]'),
        ("[]", 200, JSON, "[]"),
        ("0", 200, JSON, "0"),
        ("('gone', 404)", 404, HTML, "gone"),
        ("abort(404, '<b>')", 404, TEXT, "<b>"),
        ("(['a'], [])", 200, "application/json", '[["a"], []]'),
        ("then(mine.set_header('Content-Type', 'a/b+json'), {})", 200, "a/b+json", "{}"),
        (f"{use('numpy')}.array([[1.5], [2]])", 200, JSON, "[[1.5], [2.0]]"),
        (f"{{'n': {use('numpy')}.int64(3)}}", 200, JSON, '{"n": 3}'),
        (f"{use('numpy')}.datetime64(1, 'ns')", 200, JSON, '"1970-01-01T00:00:00.000000001"'),
        (f"{use('flask')}.Response('é', 201, content_type='a/b')", 201, "a/b", "é"),
        (f"({use('flask')}.Response(iter('ab'), content_type='a/b'), 202)", 202, "a/b", "ab"),
    ],
)
def test_where_candor_differs_on_purpose(ports, expression, status, content_type, body):
    ours, theirs = (evaluate(port, expression) for port in ports)
    assert ours == (status, [("content-type", content_type)], body.encode())
    assert ours != theirs


@pytest.mark.parametrize(
    "fetch",
    [
        f"{use('requests')}.get(URL, headers=HEADERS, proxies={{'http': ''}})",
        f"{use('urllib3')}.request('GET', URL, headers=HEADERS)",
        "then(c := httplib.HTTPConnection(URL[7:]), c.request('GET', '/', None, HEADERS),"
        " c.getresponse())",
    ],
)
def test_another_servers_answer_is_passed_on_without_its_cookies(ports, fetch):
    answer = quote("HTTPResponse('é', 404, content_type='a/b', set_cookie='private=1')")
    fetch = fetch.replace("URL", f"'http://{HOST}:{ports[1]}'")
    fetch = fetch.replace("HEADERS", repr({"X-Do": answer}))
    assert evaluate(ports[0], fetch) == (404, [("content-type", "a/b")], "é".encode())
