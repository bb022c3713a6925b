//! Handlers that use Bottle's own globals.

use super::server::Project;

/// As much of Bottle as the worker touches, so that the test needs no package index.
const BOTTLE: &str = r#"
class BaseResponse:
    def __init__(self, body="", status=200):
        self.body, self._status_code, self._headers = body, status, {}
    status_code = property(lambda self: self._status_code)
    headers = property(lambda self: self._headers)
    headerlist = property(lambda self: list(self._headers.items()))
class LocalResponse(BaseResponse): bind = BaseResponse.__init__
class LocalRequest: pass
class HTTPResponse(BaseResponse, Exception): pass
class HTTPError(HTTPResponse): pass
request, response = LocalRequest(), LocalResponse()
"#;

const HANDLER: &str = r#"
import asyncio
met = []
async def main(event, context):
    import bottle
    if event["data"]: raise bottle.HTTPError("<b>", 404)
    bottle.response.headers["x-early"] = bottle.request.environ["PATH_INFO"]
    met.append(1)
    while len(met) < 2: await asyncio.sleep(0.01)
    return bottle.request.environ["SCRIPT_NAME"] + bottle.request.environ["PATH_INFO"]
"#;

#[test]
fn the_globals_follow_each_call_from_the_first_and_errors_are_plain_text() {
    let project = Project::function("handler.py", HANDLER, "");
    project.save("bottle.py", BOTTLE);
    let server = &project.serve();
    std::thread::scope(|threads| {
        for path in ["/a", "/b"] {
            threads.spawn(move || {
                let whole = format!("/functions/f{path}");
                let answer = server.get(&whole);
                assert_eq!((answer.ok(), answer.header("x-early")), (whole, path));
            });
        }
    });
    let answer = server.call("abort");
    assert_eq!(answer.parts(), (404, "<b>"));
    assert_eq!(answer.header("content-type"), "text/plain; charset=UTF-8");
}
