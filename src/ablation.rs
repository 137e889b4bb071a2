//! Switches that turn single speed-ups off, so that a benchmark can measure what each one gains end to end.
//!
//! They exist only in a build with `--cfg leveret_ablation`, where the variable `LEVERET_WITHOUT` names the speed-up to
//! leave out. In any other build each check is a constant, and costs nothing.

use std::sync::LazyLock;

/// `docs/reference/design.md` describes each one, and `results/ablations.md` has what it gains.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Speedup {
    Pool,
    LateDrop,
    HeaderReuse,
    Prefetch,
    Gathering,
    Backoff,
    Runs,
    Bulk,
}

impl Speedup {
    #[inline(always)]
    pub(crate) fn is_on(self) -> bool {
        use Speedup::*;
        static LEFT_OUT: LazyLock<Option<Speedup>> = LazyLock::new(|| {
            let name = std::env::var("LEVERET_WITHOUT").ok()?;
            let all = [Pool, LateDrop, HeaderReuse, Prefetch, Gathering, Backoff, Runs, Bulk];
            Some(all.into_iter().find(|speedup| format!("{speedup:?}") == name).expect("the name of a speed-up"))
        });
        !cfg!(leveret_ablation) || *LEFT_OUT != Some(self)
    }
}
