use super::*;

const SCALING: Scaling = Scaling {
    min_replicas: 0,
    max_replicas: 5,
    target_concurrency: 10,
    idle_timeout: Duration::from_secs(3),
};

/// One sight a second, and the replicas after each. A digit is that many tens of calls in flight;
/// `c` is a short call, `?` a silent pod, `v` a version on its way and `x` a door that stays shut.
fn replay(scaling: &Scaling, mut replicas: u32, story: &str) -> String {
    let (mut scaler, start, mut is_door_open) = (Scaler::default(), Instant::now(), false);
    let step = |(second, event): (u64, char)| {
        let sight = Sight {
            replicas,
            in_flight: event.to_digit(10).unwrap_or(0) * 10,
            was_called: event == 'c',
            is_blind: event == '?',
            is_proven: event != 'v' && replicas > 0,
            is_door_open: is_door_open && event != 'x',
        };
        let decision = scaler.decide(scaling, sight, start + Duration::from_secs(second));
        (replicas, is_door_open) = (decision.replicas, decision.opens_door);
        replicas.to_string()
    };
    (0..).zip(story.chars()).map(step).collect()
}

#[test]
fn replicas_follow_calls() {
    for (what, first, story, expected) in [
        ("it sleeps after the timeout and the overlap", 1, "........", "11111100"),
        ("it stays asleep, and wakes at once", 0, "...1....", "00011111"),
        ("up is at once, and down is late", 1, "1419111.", "14455511"),
        ("a call at the edge starts the wait again", 1, ".....c......", "111111111110"),
        ("a version is proven first", 1, "vvvvvvvv......", "11111111111110"),
        ("a silent pod is not idle", 3, "????????....", "333333333311"),
        ("the door comes first", 1, "xxxxxxxx...", "11111111110"),
        ("a restart forgets no load", 4, "11111", "44411"),
    ] {
        assert_eq!(replay(&SCALING, first, story), expected, "{what}");
    }
    assert_eq!(replay(&Scaling { min_replicas: 2, ..SCALING }, 0, "..3......."), "2233322222");
}

#[test]
fn no_history_breaks_a_promise() {
    let mut sleeps = 0;
    for seed in 0..500 {
        let mut random = fastrand::Rng::with_seed(seed);
        let min_replicas = random.u32(0..2) * random.u32(0..4);
        let scaling = Scaling {
            min_replicas,
            max_replicas: random.u32(min_replicas.max(1)..9),
            target_concurrency: random.u32(1..20),
            idle_timeout: Duration::from_secs(random.u64(1..6)),
        };
        let (mut scaler, mut now) = (Scaler::default(), Instant::now());
        let (mut replicas, mut opens_door) = (random.u32(0..12), false);
        let (mut busy_at, mut shut_at) = (now, now);
        for _ in 0..300 {
            now += Duration::from_millis(random.u64(0..900));
            let calls = random.u32(1..200);
            let mut rarely = || random.u8(0..60) == 0;
            let sight = Sight {
                replicas,
                in_flight: if rarely() { calls } else { 0 },
                was_called: rarely(),
                is_blind: rarely(),
                is_proven: replicas > 0 && !rarely(),
                is_door_open: opens_door && !rarely(),
            };
            if sight.in_flight > 0 || sight.was_called || sight.is_blind || !sight.is_proven {
                busy_at = now;
            }
            if !sight.is_door_open {
                shut_at = now;
            }
            let decision = scaler.decide(&scaling, sight, now);
            let (most, story) = (scaling.max_replicas, format!("seed {seed}: {sight:?}"));
            assert!((min_replicas..=most).contains(&decision.replicas), "{story}");
            let room = decision.replicas * scaling.target_concurrency;
            assert!(room >= sight.in_flight || decision.replicas == most, "{story}");
            assert!(!sight.is_blind || decision.replicas >= replicas.min(most), "{story}");
            assert!(decision.replicas > 0 || decision.opens_door, "{story}");
            if decision.replicas == 0 && replicas > 0 {
                assert!(now - busy_at >= scaling.idle_timeout + OVERLAP, "{story}");
                assert!(now - shut_at >= OVERLAP, "{story}");
                sleeps += 1;
            }
            Decision { replicas, opens_door } = decision;
            // The activator restarts.
            if rarely() {
                scaler = Scaler::default();
            }
        }
    }
    assert!(sleeps > 100, "only {sleeps} histories reached the edge");
}
