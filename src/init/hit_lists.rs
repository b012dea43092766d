//! Stores the hits of each candidate of a pass for the following seeding steps.
//!
//! All stripes allocate from one arena, which is reused across passes. Separate lists would have to be freed,
//! and the allocator returns memory to the operating system serially.

use crate::Result;
use crate::kernel::query::range::RangeHits;
use crate::runtime::memory;
use std::mem::MaybeUninit;
use std::sync::{Mutex, PoisonError};

#[derive(Default)]
pub(super) struct HitLists {
    hits: RangeHits,
    /// For each stripe, the offset in `hits` of each candidate's list, followed by the end offset.
    starts: Vec<ListOffsets>,
}

pub(super) struct ListOffsets(Vec<usize>);

/// A bump allocator in which the stripes of a pass store their hits, in completion order.
pub(super) struct HitArena<'a>(Mutex<FreeSpace<'a>>);

struct FreeSpace<'a> {
    start: usize,
    rows: &'a mut [MaybeUninit<u32>],
    distances: &'a mut [MaybeUninit<f32>],
}

impl HitLists {
    /// Replaces the lists with those that `pass` stores in an arena of `capacity` hits. `pass` returns the
    /// offsets of each stripe, or `None` if any stripe did not fit. Returns whether lists were stored.
    pub fn rebuild(
        &mut self,
        capacity: usize,
        pass: impl FnOnce(&HitArena) -> Result<Option<Vec<ListOffsets>>>,
    ) -> Result<bool> {
        if self.hits.rows.capacity().min(self.hits.distances.capacity()) < capacity {
            self.hits = RangeHits::default();
            memory::reserve(&mut self.hits.rows, capacity)?;
            memory::reserve(&mut self.hits.distances, capacity)?;
        }
        let RangeHits { rows, distances } = &mut self.hits;
        rows.clear();
        distances.clear();
        self.starts.clear();
        let arena = HitArena(Mutex::new(FreeSpace {
            start: 0,
            rows: &mut rows.spare_capacity_mut()[..capacity],
            distances: &mut distances.spare_capacity_mut()[..capacity],
        }));
        let Some(starts) = pass(&arena)? else { return Ok(false) };
        let len = arena.0.into_inner().unwrap_or_else(PoisonError::into_inner).start;
        // SAFETY: only `HitArena::store_lists` advances `start`, and it initializes every element below it.
        unsafe {
            rows.set_len(len);
            distances.set_len(len);
        }
        self.starts = starts;
        Ok(true)
    }

    pub fn stripe_count(&self) -> usize {
        self.starts.len()
    }

    /// Returns the hit rows of `candidate`, relative to the start of `stripe`, and their squared distances.
    pub fn get_hits(&self, stripe: usize, candidate: usize) -> (&[u32], &[f32]) {
        let ListOffsets(starts) = &self.starts[stripe];
        let span = starts[candidate]..starts[candidate + 1];
        (&self.hits.rows[span.clone()], &self.hits.distances[span])
    }
}

impl HitArena<'_> {
    /// Stores one stripe's `lists`, or returns `None` if they do not fit. Which stripe fails depends on
    /// thread timing, but whether any stripe fails does not.
    pub fn store_lists(&self, lists: &[RangeHits]) -> Option<ListOffsets> {
        let len = lists.iter().map(|list| list.rows.len()).sum();
        let mut free_space = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let rows = free_space.rows.split_off_mut(..len)?;
        let distances = free_space.distances.split_off_mut(..len)?;
        let first_offset = free_space.start;
        free_space.start += len;
        drop(free_space);
        let mut end = 0;
        let mut starts = Vec::with_capacity(lists.len() + 1);
        starts.push(first_offset);
        for list in lists {
            let span = end..end + list.rows.len();
            end = span.end;
            rows[span.clone()].write_copy_of_slice(&list.rows);
            distances[span].write_copy_of_slice(&list.distances);
            starts.push(first_offset + end);
        }
        Some(ListOffsets(starts))
    }
}
