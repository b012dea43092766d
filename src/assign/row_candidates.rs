//! Groups candidate centers by row, in linked lists. When most rows have several candidates, sorting all
//! pairs would cost as much as computing their distances.

const END_OF_LIST: u32 = u32::MAX;

#[derive(Default)]
pub(super) struct CandidatesByRow {
    /// List nodes: a center index, and the index in `links` of the same row's previous candidate.
    links: Vec<(u32, u32)>,
    /// Per row, the index in `links` of its most recent candidate, or `END_OF_LIST`.
    heads: Vec<u32>,
    /// The rows that have at least one candidate.
    rows: Vec<u32>,
}

impl CandidatesByRow {
    #[inline]
    pub fn push(&mut self, row: u32, center: u32) {
        if self.heads.len() <= row as usize {
            self.heads.resize(row as usize + 1, END_OF_LIST);
        }
        let previous = std::mem::replace(&mut self.heads[row as usize], self.links.len() as u32);
        if previous == END_OF_LIST {
            self.rows.push(row);
        }
        self.links.push((center, previous));
    }

    /// Calls `visit(row, candidates)` in ascending row order, and clears all lists.
    #[inline]
    pub fn drain(&mut self, mut visit: impl FnMut(u32, CandidateIter)) {
        self.rows.sort_unstable();
        for row in self.rows.drain(..) {
            visit(
                row,
                CandidateIter {
                    links: &self.links,
                    next: std::mem::replace(&mut self.heads[row as usize], END_OF_LIST),
                },
            );
        }
        self.links.clear();
    }
}

pub(super) struct CandidateIter<'a> {
    links: &'a [(u32, u32)],
    next: u32,
}

impl Iterator for CandidateIter<'_> {
    type Item = u32;

    #[inline]
    fn next(&mut self) -> Option<u32> {
        let &(center, previous) = self.links.get(self.next as usize)?;
        self.next = previous;
        Some(center)
    }
}
