//! Runs indexed tasks by recursively splitting their index range in half.

use super::pool;
use crate::Result;
use std::ops::Range;

/// A fork-join tree. `leaf(index)` runs one task. `join(left_start, right_start)` is called when two adjacent
/// index ranges have both completed.
///
/// Uses trait objects instead of generics, so that the rayon code is instantiated only once.
pub(super) struct TaskTree<'a> {
    pub leaf: &'a (dyn Fn(usize) -> Result<()> + Sync),
    pub join: &'a (dyn Fn(usize, usize) + Sync),
}

impl TaskTree<'_> {
    /// Runs `tasks`. Ranges longer than `grain_size` are forked, so that other threads can steal one half.
    pub fn run_tasks(&self, tasks: Range<usize>, grain_size: usize) -> Result<()> {
        if tasks.len() < 2 {
            return tasks.into_iter().try_for_each(self.leaf);
        }
        let start = tasks.start;
        let middle = start.midpoint(tasks.end);
        let left = || self.run_tasks(start..middle, grain_size);
        let right = || self.run_tasks(middle..tasks.end, grain_size);
        let (left, right) =
            if tasks.len() > grain_size { pool::join(left, right) } else { (left(), right()) };
        left.and(right).map(|()| (self.join)(start, middle))
    }
}
