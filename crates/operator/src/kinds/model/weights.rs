//! The weights to put in force, while those of the manifest would send calls to the wrong pods.

use candor_api::model::{Share, Split};

/// The manifest's weights or, failing that, the nearest under which no predictor gains calls
/// before it `is_current`: ready, and with no pod of an earlier model.
///
/// One that loses its pods keeps its share, since the splitter passes over it by itself.
pub(super) fn choose(wanted: &Split, former: &Split, is_current: impl Fn(&Share) -> bool) -> Split {
    let had = |share: &Share| {
        let before = former.live.iter().find(|it| it.address.host == share.address.host);
        before.map_or(0, |it| it.percent)
    };
    let may_have = |share: &Share| share.percent <= had(share) || is_current(share);
    let admitted = wanted.live.iter().filter(|share| may_have(share) || had(share) > 0);
    let live = if wanted.live.iter().all(may_have) {
        Some(wanted.live.clone())
    } else {
        scaled_to_all(admitted.cloned().collect())
    };
    match live.filter(|live| live.iter().all(may_have)) {
        Some(live) => {
            let is_known = |it: &Share| {
                former.shadow.as_ref().is_some_and(|known| known.address == it.address)
            };
            let shadow = wanted.shadow.clone().filter(|it| is_known(it) || is_current(it));
            Split { live, shadow, ..wanted.clone() }
        }
        None => former.clone(),
    }
}

/// Brings the shares to 100 in proportion, unless none has any.
fn scaled_to_all(mut shares: Vec<Share>) -> Option<Vec<Share>> {
    let total: u32 = shares.iter().map(|it| u32::from(it.percent)).sum();
    let (mut sum, mut given) = (0, 0);
    for share in &mut shares {
        sum += u32::from(share.percent);
        let due = (sum * 100).checked_div(total)?;
        share.percent = u8::try_from(due - given).ok()?;
        given = due;
    }
    (total > 0).then_some(shares)
}

/// Such as `main 90%, canary 10%`.
pub(super) fn describe(split: &Split) -> String {
    let live = split.live.iter().map(|it| format!("{} {}%", it.predictor, it.percent));
    let shadow = split.shadow.iter().map(|it| format!("shadow {} {}%", it.predictor, it.percent));
    live.chain(shadow).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use candor_api::model::Address;

    use super::*;

    fn split(text: &str) -> Split {
        let mut split = Split::default();
        for part in text.split(", ") {
            let (name, percent) = part.trim_start_matches("shadow ").split_once(' ').unwrap();
            let share = Share {
                predictor: name.into(),
                percent: percent.trim_end_matches('%').parse().unwrap(),
                address: Address { host: name.into(), http_port: 1, grpc_port: 2 },
                no_engine: false,
            };
            match part.starts_with("shadow") {
                true => split.shadow = Some(share),
                false => split.live.push(share),
            }
        }
        split
    }

    #[test]
    fn no_predictor_gains_calls_before_it_is_current() {
        for (former, wanted, current, expected) in [
            ("a 100%", "a 90%, b 10%", "a", "a 100%"),
            ("a 100%", "a 90%, b 10%", "ab", "a 90%, b 10%"),
            ("a 100%", "a 0%, b 100%", "a", "a 100%"),
            ("a 100%", "b 100%", "", "a 100%"),
            ("a 100%", "a 0%, b 50%, c 50%", "ab", "a 0%, b 100%"),
            ("a 50%, b 50%", "a 20%, b 40%, c 40%", "ab", "a 33%, b 67%"),
            ("a 50%, b 50%", "a 50%, b 50%", "", "a 50%, b 50%"),
            ("a 50%, b 50%", "a 100%, b 0%", "a", "a 100%, b 0%"),
            // The first predictor is getting a new model.
            ("a 0%, b 100%", "a 100%", "", "a 0%, b 100%"),
            ("a 10%, b 90%", "a 50%, b 50%", "b", "a 10%, b 90%"),
            ("a 50%, b 50%", "a 50%, c 50%", "", "a 50%, b 50%"),
            ("a 0%, b 100%", "a 100%", "a", "a 100%"),
            ("a 100%", "a 50%, b 50%, shadow s 100%", "ab", "a 50%, b 50%"),
            ("a 100%, shadow s 100%", "a 100%, shadow s 5%", "", "a 100%, shadow s 5%"),
            ("a 100%, shadow s 100%", "a 0%, s 100%", "s", "a 0%, s 100%"),
        ] {
            let is_current = |share: &Share| current.contains(&share.predictor);
            let chosen = choose(&split(wanted), &split(former), is_current);
            assert_eq!(describe(&chosen), expected, "{former} to {wanted}");
            assert_eq!(choose(&split(wanted), &chosen, is_current), chosen, "it must settle");
        }
    }
}
