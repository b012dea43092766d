//! Groups rows by hash, as a database does in a partitioned hash aggregation.
//!
//! ```text
//! for each block of rows:     combine rows of equal hash into entries, and sort those by partition
//! for each partition:         find the first entry of each hash in all blocks, and add the weights to it
//! for each block of rows:     number the first entries in row order, and give each row that number
//! ```
//!
//! Each loop is parallel, and each task's hash table fits in a cache. Combining rows within a block keeps a
//! very frequent row from making one partition large. Weights are added in an order that depends only on the
//! rows.

use super::hash::{HashIndex, RowHasher};
use crate::data::View;
use crate::kernel::{TILE, prefetch, simd};
use crate::runtime::memory::{self, with_scratch};
use crate::{Error, Result};
use bytemuck::{Pod, Zeroable};
use std::collections::hash_map;
use std::hint::select_unpredictable;

/// The entries of a block fit in an L2 cache, and an index into them fits in a `u16`.
const BLOCK_ROWS: usize = 1 << 14;
/// The size of the direct-mapped cache that finds duplicates within a block.
const CACHE_SLOTS: usize = 1 << 14;
const PARTITION_COUNT: usize = 128;
/// The approximate cost of each loop, for each row.
const CYCLES_PER_ROW: usize = 10;
const WORD_BITS: usize = u64::BITS as usize;
const WORDS_PER_BLOCK: usize = BLOCK_ROWS / WORD_BITS;

/// The groups of equal rows, in the order of their first rows.
pub(crate) struct RowGroups {
    pub first_rows: Vec<u32>,
    /// The total weight of each group.
    pub weights: Vec<f64>,
    pub group_by_row: Vec<u32>,
}

/// Rows of one block that have the same hash. Packed, so that it fits in the guaranteed memory per row.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed(4))]
struct Entry {
    /// The hash. [`merge_partition`] replaces it with the first row that has this hash in any block.
    key: u64,
    weight: f64,
    /// The first of the rows.
    row: u32,
}

impl Entry {
    /// Uses the bits that neither the cache of a block nor a `HashIndex` uses.
    #[inline(always)]
    fn get_partition(&self) -> usize {
        (self.key >> 40) as usize % PARTITION_COUNT
    }

    #[inline(always)]
    fn is_first(&self) -> bool {
        self.key == u64::from(self.row)
    }
}

impl RowGroups {
    /// Groups the rows of `data` by their hashes. Returns `None` if there are more than `max_groups` groups.
    pub(super) fn from_hashes(data: &View, hasher: &RowHasher, max_groups: usize) -> Result<Option<Self>> {
        data.count_pass();
        let exec = data.exec;
        let cycles = CYCLES_PER_ROW * data.n_rows;
        let mut entries = memory::allocate_zeroed::<Entry>(data.n_rows)?;
        let mut group_by_row = memory::allocate_zeroed::<u32>(data.n_rows)?;

        let blocks = entries.chunks_mut(BLOCK_ROWS).zip(group_by_row.chunks_mut(BLOCK_ROWS)).enumerate();
        let partition_lens =
            exec.map(blocks, cycles + data.estimate_read_cycles(), |(block, (entries, offsets))| {
                with_scratch!(combined: Vec<Entry> => {
                    let combined = memory::get_scratch_slice(combined, BLOCK_ROWS)?;
                    let len = combine_block(data, hasher, block * BLOCK_ROWS, combined, offsets)?;
                    Ok(sort_by_partition(&combined[..len], entries))
                })
            })?;
        exec.try_for_each(split_into_partitions(&mut entries, &partition_lens)?, cycles, merge_partition)?;

        let blocks = entries.chunks(BLOCK_ROWS).zip(&partition_lens);
        let blocks: Vec<&[Entry]> = blocks.map(|(entries, lens)| &entries[..lens.iter().sum()]).collect();
        let mut first_row_sets =
            exec.map(&blocks, cycles, |entries| Ok(FirstRowSet::from_entries(entries)))?;
        let mut group_count = 0;
        for set in &mut first_row_sets {
            set.first_group = group_count;
            group_count += set.len;
        }
        if group_count > max_groups {
            return Ok(None);
        }

        let mut first_rows = memory::allocate_zeroed(group_count)?;
        let mut weights = memory::allocate_zeroed(group_count)?;
        let group_counts = || first_row_sets.iter().map(|set| set.len);
        let outputs = split_by_lens(&mut first_rows, group_counts())
            .zip(split_by_lens(&mut weights, group_counts()))
            .zip(group_by_row.chunks_mut(BLOCK_ROWS));
        exec.try_for_each(
            blocks.iter().zip(&first_row_sets).zip(outputs),
            cycles,
            |((entries, set), ((first_rows, weights), groups))| {
                let mut group_by_offset = [0; BLOCK_ROWS];
                simd!(_ => for entry in *entries {
                    let first_row = entry.key as usize;
                    let group = first_row_sets[first_row / BLOCK_ROWS].get_group(first_row % BLOCK_ROWS);
                    group_by_offset[entry.row as usize % BLOCK_ROWS] = group as u32;
                    if entry.is_first() {
                        first_rows[group - set.first_group] = entry.row;
                        weights[group - set.first_group] = entry.weight;
                    }
                });
                groups.iter_mut().for_each(|offset| *offset = group_by_offset[*offset as usize]);
                Ok(())
            },
        )?;
        memory::release_pages(entries);
        Ok(Some(Self { first_rows, weights, group_by_row }))
    }
}

/// Combines the `offsets.len()` rows from `first_row` into `entries`, and returns the entry count. Writes the
/// offset within the block of each row's `Entry::row` to `offsets`.
///
/// A duplicate gets an entry of its own if its hash was evicted from the cache. That needs no branch.
fn combine_block(
    data: &View,
    hasher: &RowHasher,
    first_row: usize,
    entries: &mut [Entry],
    offsets: &mut [u32],
) -> Result<usize> {
    let mut cache = [0_u16; CACHE_SLOTS];
    let mut hashes = [0; TILE];
    let mut entry_count = 0;
    data.for_each_tile(first_row..first_row + offsets.len(), |tile_row, tile| {
        hasher.hash_tile(tile, &mut hashes);
        let mut len = entry_count;
        for row in tile_row..tile_row + tile.len() {
            let key = hashes[row - tile_row];
            let slot = &mut cache[key as usize % CACHE_SLOTS];
            entries[len] = Entry { key, weight: 0.0, row: row as u32 };
            let cached = usize::from(*slot);
            let index = select_unpredictable(entries[cached].key == key, cached, len);
            entries[index].weight += data.weight(row);
            offsets[row - first_row] = entries[index].row - first_row as u32;
            *slot = index as u16;
            len += usize::from(index == len);
        }
        entry_count = len;
        Ok(())
    })?;
    Ok(entry_count)
}

/// A stable counting sort of `entries` into `out`. Returns the entry count of each partition.
fn sort_by_partition(entries: &[Entry], out: &mut [Entry]) -> [usize; PARTITION_COUNT] {
    let mut lens = [0; PARTITION_COUNT];
    entries.iter().for_each(|entry| lens[entry.get_partition()] += 1);
    let mut positions = [0; PARTITION_COUNT];
    (1..PARTITION_COUNT).for_each(|i| positions[i] = positions[i - 1] + lens[i - 1]);
    for entry in entries {
        let position = &mut positions[entry.get_partition()];
        out[*position] = *entry;
        *position += 1;
    }
    lens
}

/// Splits the start of `values` into consecutive slices of the lengths `lens`.
fn split_by_lens<T>(
    mut values: &mut [T],
    lens: impl Iterator<Item = usize>,
) -> impl Iterator<Item = &mut [T]> {
    lens.map(move |len| values.split_off_mut(..len).expect("lens must sum to at most values.len()"))
}

/// Returns, for each partition, its entries in each block.
fn split_into_partitions<'a>(
    entries: &'a mut [Entry],
    partition_lens: &[[usize; PARTITION_COUNT]],
) -> Result<Vec<Vec<&'a mut [Entry]>>> {
    let mut partitions: Vec<Vec<_>> = (0..PARTITION_COUNT).map(|_| Vec::new()).collect();
    partitions.iter_mut().try_for_each(|segments| memory::reserve(segments, partition_lens.len()))?;
    for (block, lens) in entries.chunks_mut(BLOCK_ROWS).zip(partition_lens) {
        let segments = split_by_lens(block, lens.iter().copied());
        partitions.iter_mut().zip(segments).for_each(|(partition, segment)| partition.push(segment));
    }
    Ok(partitions)
}

/// Adds the weight of each entry to the first entry with the same hash, and sets its key to that entry's row.
fn merge_partition(segments: Vec<&mut [Entry]>) -> Result<()> {
    let mut first_entries = HashIndex::<&mut Entry>::default();
    let mut segments = segments.into_iter().peekable();
    while let Some(segment) = segments.next() {
        segments.peek().inspect(|next| next.iter().step_by(3).for_each(|entry| prefetch(entry)));
        first_entries
            .try_reserve(segment.len())
            .map_err(|_| Error::OutOfMemory(2 * first_entries.capacity() * size_of::<(u64, &Entry)>()))?;
        for entry in segment {
            match first_entries.entry(entry.key) {
                hash_map::Entry::Occupied(mut first) => {
                    first.get_mut().weight += entry.weight;
                    entry.key = first.get().key;
                }
                hash_map::Entry::Vacant(slot) => {
                    entry.key = entry.row.into();
                    slot.insert(entry);
                }
            }
        }
    }
    Ok(())
}

/// The rows of one block that are the first of their groups, as a bit set with constant-time ranks.
struct FirstRowSet {
    words: [u64; WORDS_PER_BLOCK],
    /// The number of set bits before each word.
    ranks: [u16; WORDS_PER_BLOCK],
    len: usize,
    /// The number of groups whose first row is in an earlier block.
    first_group: usize,
}

impl FirstRowSet {
    fn from_entries(entries: &[Entry]) -> Self {
        let mut set =
            Self { words: [0; WORDS_PER_BLOCK], ranks: [0; WORDS_PER_BLOCK], len: 0, first_group: 0 };
        for entry in entries {
            let offset = entry.row as usize % BLOCK_ROWS;
            set.words[offset / WORD_BITS] |= u64::from(entry.is_first()) << (offset % WORD_BITS);
        }
        for (rank, word) in set.ranks.iter_mut().zip(set.words) {
            *rank = set.len as u16;
            set.len += word.count_ones() as usize;
        }
        set
    }

    /// Returns the group whose first row is at `offset` in the block.
    #[inline(always)]
    fn get_group(&self, offset: usize) -> usize {
        let word = offset / WORD_BITS;
        let lower_bits = self.words[word] & ((1 << (offset % WORD_BITS)) - 1);
        self.first_group + usize::from(self.ranks[word]) + lower_bits.count_ones() as usize
    }
}
