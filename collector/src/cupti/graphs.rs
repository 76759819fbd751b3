//! The range that was open when each graph node was captured.

use std::sync::Arc;

use super::recent::Recent;

/// An inference server holds a hundred graphs of a thousand nodes, each as captured and as instantiated.
const NODES_NOT_YET_RUN: usize = 1 << 17;
const NODES_IN_USE: usize = 1 << 18;

pub struct Graphs {
    ranges: Recent<Arc<[u8]>>,
    /// Nodes in a row share their range's name.
    last: Arc<[u8]>,
}

impl Graphs {
    pub fn new() -> Self {
        Self { ranges: Recent::new(NODES_NOT_YET_RUN, NODES_IN_USE), last: Arc::default() }
    }

    pub fn captured(&mut self, node_id: u64, range: &[u8]) {
        if *self.last != *range {
            self.last = range.into();
        }
        self.ranges.insert(node_id, self.last.clone(), false);
    }

    pub fn cloned(&mut self, original: u64, clone: u64) {
        if let Some(range) = self.ranges.get(original).cloned() {
            self.ranges.insert(clone, range, false);
        }
    }

    #[inline]
    pub fn capture_range(&mut self, node_id: u64) -> Option<&[u8]> {
        if node_id == 0 { None } else { self.ranges.get(node_id).map(|range| &**range) }
    }
}
