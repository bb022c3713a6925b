//! Decides what a pod reports of its calls, and when.
//!
//! A kubelet records 25 warnings of a pod and then one in five minutes, and drops the rest. So
//! reports are few, and one that the operator has not confirmed is repeated.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// After a success, this many failures in a row make a function a failing one.
const STREAK: u32 = 5;
/// Longer than a kubelet takes to bring a mounted ConfigMap up to date.
const CONFIRMATION: Duration = Duration::from_secs(90);
/// Before an error that has changed is reported. It doubles each time.
const FIRST_PAUSE: Duration = Duration::from_secs(2);
/// Also how often a trigger's error is repeated, as nothing confirms it and Events expire.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// Any caller can claim to be a trigger.
const MOST_TRIGGERS: usize = 64;

/// What to report, with an error as the worker gave it.
#[derive(Debug, PartialEq)]
pub(super) enum Due {
    Succeeding,
    Failing(String),
    RunFailed { trigger: String, error: String },
}

/// Successes are counted outside, without a lock, and each method is given their number.
#[derive(Default)]
pub(super) struct Outcomes {
    error: String,
    streak: u32,
    successes_before_streak: u64,
    /// Whether a call has failed since the status last said that calls fail.
    has_unconfirmed_failure: bool,
    /// The successes when the status last said no such thing.
    confirmed_successes: u64,
    sent: Option<Sent>,
    runs: BTreeMap<String, Run>,
}

#[derive(Default)]
struct Run {
    unsent: Option<String>,
    sent: Option<Sent>,
}

struct Sent {
    /// None for a report of success.
    error: Option<String>,
    at: Instant,
    pause: Duration,
}

impl Sent {
    fn after(earlier: Option<&Self>, error: Option<String>, at: Instant) -> Option<Self> {
        let earlier = earlier.filter(|it| it.error.is_some());
        let pause = earlier.map_or(FIRST_PAUSE, |it| (it.pause * 2).min(LONGEST_PAUSE));
        Some(Self { error, at, pause })
    }

    fn is_outdated_by(&self, error: &str, now: Instant) -> bool {
        self.error.as_deref().is_none_or(|sent| sent != error && now - self.at >= self.pause)
    }
}

impl Outcomes {
    pub(super) fn note_failure(&mut self, error: String, trigger: Option<&str>, successes: u64) {
        if let Some(trigger) = trigger {
            if self.runs.len() == MOST_TRIGGERS && !self.runs.contains_key(trigger) {
                self.runs.pop_first();
            }
            self.runs.entry(trigger.to_owned()).or_default().unsent = Some(error.clone());
        }
        let earlier = if successes == self.successes_before_streak { self.streak } else { 0 };
        (self.streak, self.successes_before_streak) = (earlier.saturating_add(1), successes);
        (self.error, self.has_unconfirmed_failure) = (error, true);
    }

    /// Takes in whether the function's status says that calls fail, and gives what it should hear.
    pub(super) fn due(&mut self, successes: u64, is_marked: bool, now: Instant) -> Option<Due> {
        match is_marked {
            true => self.has_unconfirmed_failure = false,
            false => self.confirmed_successes = successes,
        }
        self.change(successes, now).or_else(|| self.failed_run(now))
    }

    pub(super) fn note_sent(&mut self, report: &Due, now: Instant) {
        let (sent, error) = match report {
            Due::Succeeding => (&mut self.sent, None),
            Due::Failing(error) => (&mut self.sent, Some(error.clone())),
            Due::RunFailed { trigger, .. } => {
                let Some(run) = self.runs.get_mut(trigger) else { return };
                (&mut run.sent, run.unsent.take())
            }
        };
        *sent = Sent::after(sent.as_ref(), error, now);
    }

    fn change(&self, successes: u64, now: Instant) -> Option<Due> {
        let may_repeat = self.sent.as_ref().is_none_or(|sent| now - sent.at >= CONFIRMATION);
        // A sleeper's pod may get only one call in its life.
        let needed = if successes == 0 { 1 } else { STREAK };
        if self.streak >= needed && successes == self.successes_before_streak {
            let is_news = self.sent.as_ref().is_none_or(|it| it.is_outdated_by(&self.error, now));
            let is_due = is_news || (self.has_unconfirmed_failure && may_repeat);
            return is_due.then(|| Due::Failing(self.error.clone()));
        }
        let is_news = self.sent.as_ref().is_some_and(|sent| sent.error.is_some());
        (is_news || (successes > self.confirmed_successes && may_repeat)).then_some(Due::Succeeding)
    }

    fn failed_run(&self, now: Instant) -> Option<Due> {
        self.runs.iter().find_map(|(trigger, Run { unsent, sent })| {
            let error = unsent.as_ref()?;
            let is_due = |it: &Sent| it.is_outdated_by(error, now) || now - it.at >= LONGEST_PAUSE;
            let report = || Due::RunFailed { trigger: trigger.clone(), error: error.clone() };
            sent.as_ref().is_none_or(is_due).then(report)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A probe follows each step: `.` is a success, a letter a failure with that error (a
    /// trigger's if it is a capital), `+` and `-` change the status, and `_` takes 100 seconds.
    fn reports(steps: &str) -> String {
        let (mut outcomes, mut said) = (Outcomes::default(), String::new());
        let (mut successes, mut is_marked, mut now) = (0, false, Instant::now());
        for step in steps.chars() {
            match step {
                '.' => successes += 1,
                '+' | '-' => is_marked = step == '+',
                '_' => now += Duration::from_secs(100),
                _ => outcomes.note_failure(
                    step.into(),
                    step.is_uppercase().then_some("t"),
                    successes,
                ),
            }
            while let Some(due) = outcomes.due(successes, is_marked, now) {
                outcomes.note_sent(&due, now);
                said += match &due {
                    Due::Succeeding => ".",
                    Due::Failing(error) | Due::RunFailed { error, .. } => error,
                };
            }
        }
        said
    }

    #[test]
    fn only_what_the_status_lacks_is_reported() {
        for (steps, expected, case) in [
            ("..._..._", "", "a healthy pod"),
            (".aaaa.aaaa._", "", "some calls fail"),
            ("a+aaa_a_", "a", "every call fails"),
            (".aaaaa+_.-_..", "a.", "it breaks, and recovers"),
            ("a_+_", "aa", "the first report was dropped"),
            ("a+._.-_", "a..", "the report of its recovery was dropped"),
            ("a+b_", "ab", "the error changes"),
            ("+.-._", ".", "a new pod of a failing function succeeds"),
            ("..+_", "", "successes from before another pod failed"),
            ("a+-_", "a", "failures from before another pod succeeded"),
            (".A.A._.A.B.", "AB", "only a trigger's calls fail"),
            (".A.______A", "AA", "a trigger's error is repeated"),
        ] {
            assert_eq!(reports(steps), expected, "{case}");
        }
    }

    #[test]
    fn errors_that_all_differ_stay_within_the_kubelets_allowance() {
        // Three hours allow 25 warnings and 36 more.
        assert!(reports(&format!("a+{}", "b_c_d_".repeat(36))).len() < 30);
    }
}
