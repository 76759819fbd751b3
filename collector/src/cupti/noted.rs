//! The launches that records may yet refer to.
//!
//! Both launches and records come nearly in order of correlation id, so the latest launches lie in a sorted
//! ring, where the next one is usually beside the last. A hash map alone took most of the intake's time.

use std::collections::VecDeque;

use super::launches::Launch;
use super::names::Name;
use super::recent::Recent;

const LATEST: usize = 1 << 15;
/// Of those that have left the ring, how many are kept that have had no record.
pub const UNREPORTED: usize = 1 << 15;
/// Likewise, how many launches of graphs that have had some of their records.
const GRAPHS: usize = 1 << 12;

pub struct Noted {
    latest: VecDeque<(Launch, Expects)>,
    /// Where in `latest` the last one was found.
    found: usize,
    older: Recent<Launch>,
}

/// Which records are still to come for a launch.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Expects {
    First,
    More,
    None,
}

impl Noted {
    pub fn new() -> Self {
        Self { latest: VecDeque::with_capacity(LATEST), found: 0, older: Recent::new(UNREPORTED, GRAPHS) }
    }

    #[inline]
    pub fn insert(&mut self, launch: Launch) {
        if launch.origin.time == 0 {
            self.get(launch.correlation_id, false);
            return;
        }
        if self.latest.len() == LATEST
            && let Some((oldest, expects)) = self.latest.pop_front()
        {
            self.found = self.found.saturating_sub(1);
            if expects != Expects::None {
                self.older.insert(oldest.correlation_id, oldest, expects == Expects::More);
            }
        }
        let later =
            self.latest.iter().rev().take_while(|noted| noted.0.correlation_id > launch.correlation_id);
        match later.count() {
            0 => self.latest.push_back((launch, Expects::First)),
            later => self.latest.insert(self.latest.len() - later, (launch, Expects::First)),
        }
    }

    /// The launch of a record, which is one of many if it is `of_graph`.
    #[inline]
    pub fn get(&mut self, correlation_id: u64, of_graph: bool) -> Option<Launch> {
        let is_at = |index: &usize| {
            self.latest.get(*index).is_some_and(|noted| noted.0.correlation_id == correlation_id)
        };
        let index = [self.found + 1, self.found].into_iter().find(is_at).or_else(|| {
            self.latest.binary_search_by_key(&correlation_id, |noted| noted.0.correlation_id).ok()
        });
        let Some(index) = index else { return self.older.get(correlation_id).copied() };
        self.found = index;
        let (launch, expects) = &mut self.latest[index];
        *expects = if of_graph { Expects::More } else { Expects::None };
        Some(*launch)
    }

    /// The oldest launches of kernels that have had no record, and how many there are.
    pub fn unreported(&self, listed: usize) -> (Vec<Launch>, u64) {
        let latest = self.latest.iter().filter(|noted| noted.1 == Expects::First).map(|noted| &noted.0);
        let mut all: Vec<_> =
            self.older.unused().chain(latest).filter(|launch| launch.kernel != Name::EMPTY).collect();
        all.sort_by_key(|launch| launch.correlation_id);
        (all.iter().take(listed).map(|&&launch| launch).collect(), all.len() as u64)
    }

    /// How many were forgotten before any record of theirs came.
    pub fn forgotten(&self) -> u64 {
        self.older.forgotten
    }
}

#[cfg(test)]
mod tests {
    use gprofcollect_format::records::Origin;

    use super::*;

    #[test]
    fn held_back_work_and_graphs_find_their_launches_after_any_number_of_others() {
        let launch =
            |id| Launch { origin: Origin { time: id, ..Origin::default() }, ..Launch::withdrawn(id) };
        let mut noted = Noted::new();
        let (held, graph) = (1, 2);
        [held, graph].into_iter().for_each(|id| noted.insert(launch(id)));
        assert!(noted.get(graph, true).is_some());
        for base in (1..100_000).map(|step| 10 * step) {
            [base + 2, base, base + 1].into_iter().for_each(|id| noted.insert(launch(id)));
            let times = [base + 1, base + 5, base + 2, base]
                .map(|id| noted.get(id, false).map(|launch| launch.origin.time));
            assert_eq!(times, [Some(base + 1), None, Some(base + 2), Some(base)]);
        }
        assert_eq!([held, graph, 10].map(|id| noted.get(id, false).is_some()), [true, true, false]);
        assert_eq!((noted.latest.len(), noted.forgotten()), (LATEST, 0));
    }
}
