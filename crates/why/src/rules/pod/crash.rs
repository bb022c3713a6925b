//! Why a container keeps ending.

use std::path::Path;

use candor_api::{Code, LastWords, Origin};
use serde_json::Value;

use super::{Container, probe};
use crate::inquiry::Inquiry;
use crate::json::{Json, join};
use crate::logs::{Fatal, Log, Sign, capture, pattern};
use crate::render::span;
use crate::report::{Finding, Report};
use crate::rules::{dependency, log_line, permission, refusal};

pub(super) fn examine<'a>(ask: &Inquiry<'a>, container: &Container<'a>) -> Option<Report> {
    let Some(run) = container.failed_run(ask) else {
        return probe::kills_again(ask, container).map(Report::from);
    };
    let log = log_of(ask, container, run);
    let known = out_of_memory(container, run)
        .or_else(|| last_words(ask, container, run))
        .or_else(|| cannot_start(container, start_error(container, run)?))
        .or_else(|| probe::killed(ask, container, run, &log))
        .or_else(|| finished(container, run, &log))
        .or_else(|| in_log(ask, container, run, &log));
    let report = match known {
        Some(finding) => finding.into(),
        None => {
            // A termination message may be terser than the log.
            let more = container.log(ask, container.is_running()).decisive();
            let more = more.into_iter().take(if run.has("message") { 2 } else { 0 }).map(log_line);
            upstream(ask, container, &log).and(crashed(container, run, &log).quote_all(more))
        }
    };
    let history = match container.restarts() {
        0 => String::new(),
        restarts => {
            let age = span(ask.since(container.pod.created()));
            format!("; {restarts} restart{} in {age}", if restarts == 1 { "" } else { "s" })
        }
    };
    Some(report.noting(format!("{container} {}{history}", ending(run))))
}

fn ending(run: &Value) -> String {
    run.number("exitCode").map_or("ended".to_owned(), |code| format!("exited with {code}"))
}

/// The failed run's output: its termination message, or whichever log the node still has.
fn log_of<'a>(ask: &Inquiry<'a>, container: &Container, run: &'a Value) -> Log<'a> {
    let current = container.log(ask, false);
    let previous = (container.restarts() > 0).then(|| container.log(ask, true));
    let message = Log::new(run.text("message"));
    match previous.filter(|previous| !previous.is_empty()) {
        _ if !message.is_empty() => message,
        Some(previous) if container.is_running() || current.is_empty() => previous,
        _ => current,
    }
}

fn out_of_memory(container: &Container, run: &Value) -> Option<Finding> {
    // The runtime can miss the kernel's notice of one kill, and report only the signal.
    let was_before = container.status.text("lastState.terminated.reason") == "OOMKilled";
    if run.text("reason") != "OOMKilled" && !(was_before && run.count("exitCode") == 137) {
        return None;
    }
    let finding = match container.spec.text("resources.limits.memory") {
        "" => Finding::new(
            Code::OutOfMemory,
            format!("{container} is killed as its node runs out of memory"),
        )
        .fix("request as much memory as it uses"),
        limit => Finding::new(
            Code::OutOfMemory,
            format!("{container} outgrows its memory limit of {limit}"),
        )
        .fix(format!("raise resources.limits.memory above {limit}, or make it use less")),
    };
    Some(finding.quote("OOMKilled"))
}

fn last_words(ask: &Inquiry, container: &Container, run: &Value) -> Option<Finding> {
    let LastWords { code, summary, evidence, fix } = run.text("message").parse().ok()?;
    let is_certain = match Origin::of(run.text("message")) {
        Origin::Revision => true,
        Origin::RevisionOrConfig => !container.reads_config(),
        Origin::Unknown => false,
    };
    let finding = Finding::new(code, summary).quote_all(evidence).fix(fix).certain_if(is_certain);
    Some(match code {
        Code::DnsFailing => dependency::with_dns_health(ask, container.pod, finding),
        _ => finding,
    })
}

fn start_error<'a>(container: &Container<'a>, run: &'a Value) -> Option<&'a str> {
    match (run.text("reason"), container.waiting_reason()) {
        ("StartError" | "ContainerCannotRun", _) => Some(run.text("message")),
        (_, "RunContainerError") => Some(container.waiting_message()),
        _ => None,
    }
}

/// `message` is the container runtime's.
pub(super) fn cannot_start(container: &Container, message: &str) -> Option<Finding> {
    if message.contains("OOM-killed") {
        let limit = container.spec.text("resources.limits.memory");
        let summary = format!("the memory limit of {container}, {limit}, is too small to start it");
        let finding = Finding::new(Code::MemoryLimitTooSmall, summary).quote(message);
        // A limit that is merely tight can be enough at the next try.
        return Some(finding.certain_if(limit.ends_with('m')));
    }
    let failure = pattern!(r#"exec: "([^"]*)": .*|executable file `?([^` ]*)`? not found.*"#);
    let (reason, [command]) = failure.captures(message)?.extract();
    let image = container.spec.text("image");
    let finding =
        Finding::new(Code::CommandNotFound, format!("image {image:?} cannot run {command:?}"));
    let mut mounts = container.spec.items("volumeMounts").iter();
    let is_mounted = mounts.any(|mount| Path::new(command).starts_with(mount.text("mountPath")));
    let finding = finding.quote(reason.trim_end_matches(": unknown")).certain_if(!is_mounted);
    Some(if command.contains(' ') {
        finding.fix("give the command and each argument as separate items of the list")
    } else if reason.contains("permission denied") {
        finding.fix("make the file executable (defaultMode: 0755, if it is mounted), or name its interpreter")
    } else {
        finding
    })
}

fn finished(container: &Container, run: &Value, log: &Log) -> Option<Finding> {
    (run.number("exitCode") == Some(0)).then(|| {
        Finding::new(
            Code::ProcessFinished,
            format!("{container} finishes, and is restarted each time"),
        )
        .quote("it exits with 0, but its restartPolicy is Always")
        .quote_all(log.latest(2).map(log_line))
        .transient_if(container.restarts() == 0)
    })
}

/// The causes that only the program's own words reveal.
fn in_log(ask: &Inquiry, container: &Container, run: &Value, log: &Log) -> Option<Finding> {
    let pod = container.pod;
    let finding = shell_lacks_command(container, run, log)
        .or_else(|| request_refused(ask, pod.namespace(), log))
        .or_else(|| dependency::service_link(ask, container, log))
        .or_else(|| port_conflict(container, log))
        .or_else(|| file_access(container, log))
        .or_else(|| {
            let Fatal { line, is_doubtful } = log.fatal(Sign::LookupFailed)?;
            let context = format!("{} {}", join(log.latest(50), " "), container.invocation());
            Some(dependency::dns_failing(ask, pod, line, &context).inferred_if(is_doubtful))
        })?;
    // A program that a signal ended had no last word.
    let was_killed = matches!(run.count("exitCode"), 137 | 143);
    Some(
        finding.inferred_if(was_killed).quote_all(log.decisive().into_iter().take(2).map(log_line)),
    )
}

fn request_refused(ask: &Inquiry, namespace: &str, log: &Log) -> Option<Finding> {
    let fatal = log.fatal(Sign::RequestRefused);
    // A controller may write much between a denial and the timeout that it ends with.
    let denial =
        permission::denial_in(ask, log, usize::MAX).filter(|_| !log.outlived(Sign::RequestRefused));
    let finding = denial.or_else(|| refusal::explain(ask, namespace, fatal?.line))?;
    Some(finding.inferred_if(fatal.is_none_or(|it| it.is_doubtful)))
}

fn shell_lacks_command(container: &Container, run: &Value, log: &Log) -> Option<Finding> {
    let line = match run.count("exitCode") {
        126 | 127 => log.fatal(Sign::CannotExecute)?.line,
        _ => log
            .latest(1)
            .find(|line| pattern!(r"^exec \S+: (exec format|no such file)").is_match(line))?,
    };
    let summary =
        format!("image {:?} cannot run a command of {container}", container.spec.text("image"));
    let finding = Finding::new(Code::CommandNotFound, summary).quote(log_line(line));
    Some(finding.certain_if(!container.reads_config()))
}

fn port_conflict(container: &Container, log: &Log) -> Option<Finding> {
    let Fatal { line, is_doubtful } = log.fatal(Sign::AddressInUse)?;
    let pod = container.pod;
    let mut others = Container::all(pod);
    others.retain(|other| other.name() != container.name() && !other.blocks_start());
    let logged = capture(pattern!(r"(?i)(?:[\d\]: ]:|port |', )(\d{2,5})\b[^:]*(?:$|: )"), line);
    let numbers = |it: &Container| -> Vec<i64> {
        let invocation = it.invocation();
        let written =
            invocation.split(|c: char| !c.is_ascii_digit()).filter_map(|it| it.parse().ok());
        it.declared_ports().chain(written.filter(|port| (80..65536).contains(port))).collect()
    };
    let mut own = numbers(container);
    own.extend(logged.and_then(|port| port.parse::<i64>().ok()));
    let shared = others.iter().find_map(|other| {
        Some((other, numbers(other).into_iter().find(|port| own.contains(port))?))
    });
    let port = own.first().map_or("its port".to_owned(), |port| format!("port {port}"));
    let finding = match (shared, others.first()) {
        (Some((other, port)), _) => Finding::new(
            Code::PortConflict,
            format!("{container} and {other} both use port {port}"),
        ),
        _ if pod.is("spec.hostNetwork") => {
            let summary = format!("{container} shares the node's network, where {port} is taken");
            Finding::new(Code::PortConflict, summary).fix("use another port, or drop hostNetwork")
        }
        (None, Some(other)) => {
            let summary = format!("{container} finds {port} taken, probably by {other}");
            Finding::new(Code::PortConflict, summary).inferred()
        }
        (None, None) => return None,
    };
    Some(finding.quote(log_line(line)).inferred_if(is_doubtful))
}

fn file_access(container: &Container, log: &Log) -> Option<Finding> {
    let finding = |fatal: Fatal, restriction: &str, fix: &str| {
        let summary = format!("{container} may not use a file, because {restriction}");
        let finding = Finding::new(Code::FileAccessDenied, summary).quote(log_line(fatal.line));
        finding.fix(fix).inferred_if(fatal.is_doubtful)
    };
    if let Some(fatal) = log.fatal(Sign::ReadOnlyFileSystem) {
        let paths = pattern!(r"[\w./-]+").find_iter(fatal.line);
        let paths: Vec<_> = paths.map(|it| Path::new(it.as_str())).collect();
        let mounts = container.spec.items("volumeMounts").iter().map(|it| it.text("mountPath"));
        let mounts = mounts.filter(|mount| paths.iter().any(|path| path.starts_with(mount)));
        let restriction = match mounts.max_by_key(|mount| mount.len()) {
            Some(path) => format!("the volume at {path} is read-only"),
            None if container.security("readOnlyRootFilesystem") == true => {
                "readOnlyRootFilesystem is set".to_owned()
            }
            None => "the file system is read-only".to_owned(),
        };
        return Some(finding(
            fatal,
            &restriction,
            "mount a writable volume where it writes: an emptyDir for scratch files, a claim for data",
        ));
    }
    if container.security("readOnlyRootFilesystem") == true
        && let Some(fatal) = log.fatal(Sign::NoTemporaryDirectory)
    {
        return Some(finding(fatal, "readOnlyRootFilesystem is set", "mount an emptyDir at /tmp"));
    }
    let fatal = log.fatal(Sign::FileDenied)?;
    let restriction = match container.security("runAsUser").as_i64() {
        Some(user @ 1..) => format!("it runs as user {user} (runAsUser)"),
        _ if container.security("runAsNonRoot") == true => "runAsNonRoot is set".to_owned(),
        _ if container.security("capabilities").has("drop") => "it drops capabilities".to_owned(),
        _ => return None,
    };
    let fix = "set fsGroup so that it may use its volumes, or mount an emptyDir for scratch files";
    Some(finding(fatal, &restriction, fix))
}

/// What is wrong with a Service that the program's last error says it cannot reach.
pub(super) fn upstream(ask: &Inquiry, container: &Container, log: &Log) -> Report {
    let mut lines = log.decisive();
    lines.retain(|line| Sign::CannotConnect.is_in(line));
    let Some(line) = lines.first() else { return Report::healthy() };
    let mut text = lines.join(" ");
    if dependency::hosts(&text).is_empty() {
        text += &format!(" {}", join(dependency::hosts(&container.invocation()), " "));
    }
    let services = dependency::services_in(ask, container.pod, &text);
    let reports = services.into_iter().map(|service| ask.examine(service));
    let report: Report = reports.filter(Report::is_stuck).collect();
    report.noting(format!("{container} needs it: {}", line.trim()))
}

fn crashed(container: &Container, run: &Value, log: &Log) -> Finding {
    let code = if container.blocks_start() { Code::InitFailed } else { Code::ApplicationCrashed };
    let is_message = !run.text("message").trim().is_empty();
    let quote = |line: &str| if is_message { line.to_owned() } else { log_line(line) };
    let mut finding = Finding::new(code, format!("{container} fails"))
        .quote_all(log.decisive().into_iter().map(quote));
    if log.is_empty() {
        finding = finding.quote(format!("it {}", ending(run))).fix(format!(
            "read its log: kubectl logs of the pod, with -c {} and --previous",
            container.name()
        ));
    }
    // One failure may be bad luck, and a run that the kubelet has forgotten proves little.
    let may_recover = container.restarts() < 2 && !container.pod.has_ended();
    finding.inferred_if(run.is_null()).transient_if(may_recover || run.is_null())
}
