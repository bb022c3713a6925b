//! Handlers that use Bottle. The suite `peers` compares their answers with a Bottle app's.

use super::server::Project;

const HANDLER: &str = r#"
import asyncio
met = []
async def main(event, context):
    import bottle
    if event["data"]: bottle.abort(404, "<b>")
    bottle.response.headers["x-early"] = bottle.request.path
    met.append(1)
    while len(met) < 2: await asyncio.sleep(0.01)
    return bottle.request.fullpath
"#;

#[test]
fn the_globals_follow_each_call_from_the_first_and_errors_are_plain_text() {
    let server = &Project::function("handler.py", HANDLER, "").serve();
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

#[test]
fn the_real_objects_are_made_when_they_are_first_looked_at() {
    let code = r#"
import copy, pickle, sys
def main(event, context):
    extensions = event["extensions"]
    return eval(event["data"])
"#;
    let server = Project::function("handler.py", code, "").serve();
    let both = r#"["request", "response"]"#;
    for (expression, expected) in [
        ("[name in sys.modules for name in ('bottle', 'prometheus_client')]", "[false, false]"),
        ("type(extensions['request']) is sys.modules['bottle'].BaseRequest", "true"),
        ("type(extensions.get('response')) is sys.modules['bottle'].BaseResponse", "true"),
        ("list({**extensions})", both),
        ("list(extensions.keys())", both),
        ("['request' in extensions, 'other' in extensions, len(extensions)]", "[true, false, 2]"),
        ("extensions['request']['REQUEST_METHOD']", "POST"),
        ("pickle.loads(pickle.dumps(event))['extensions']['request'].body.read(6)", "pickle"),
        ("copy.deepcopy(event)['extensions']['request'].method", "POST"),
    ] {
        assert_eq!(server.call(expression).ok(), expected, "{expression}");
    }
}

#[test]
fn a_package_that_the_function_lists_wins_over_ours() {
    let code = "import prometheus_client\ndef main(e, c): return prometheus_client.OWN";
    let project = Project::function("handler.py", code, "");
    // A backend that hands pip a finished wheel needs no index.
    let backend = r#"
import zipfile
def build_wheel(folder, *_, **__):
    name, info = "prometheus_client-99-py3-none-any.whl", "prometheus_client-99.dist-info/"
    with zipfile.ZipFile(f"{folder}/{name}", "w") as wheel:
        wheel.writestr("prometheus_client.py", "OWN = 'own'")
        wheel.writestr(info + "METADATA", "Metadata-Version: 2.1\nName: prometheus_client\nVersion: 99\n")
        wheel.writestr(info + "WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(info + "RECORD", "")
    return name
"#;
    let system = "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']";
    project.save("own/backend.py", backend);
    project.save("own/pyproject.toml", system);
    project.save("requirements.txt", "./own");
    assert_eq!(project.serve().call("").ok(), "own");
}
