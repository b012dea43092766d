//! The planner's thresholds. Each is the break-even point of two plans, and none affects a label.
//!
//! `cargo bench --bench mechanisms --features ablation` measures the speedup of each [`Mechanism`].

/// An optimization that can be disabled for an ablation benchmark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mechanism {
    /// The int16 scorer.
    Int16,
    /// Shortlisting the int16 candidates of ambiguous rows instead of rescoring those rows in float32.
    Int16Shortlist,
    /// Pruning rows by bounds in int16 passes.
    Int16Bounds,
    /// Caching a prefix of the rows as int16 when a full copy exceeds the memory budget.
    PartialInt16Copy,
    /// The int8 scorer.
    Int8,
    /// Caching the rows as int8 for the duration of a fit.
    Int8Copy,
    /// Bounding the int8 quantization error per center instead of per group.
    Int8CenterErrors,
    /// The row-major scorer.
    RowMajor,
    /// Caching the rows as float32 strips during seeding.
    Float32Copy,
    /// Quantizing the center table for sparse rows to 16 bits.
    SparseInt16,
    /// Pruning rows by triangle-inequality bounds.
    Bounds,
    /// More than one lower bound per row.
    Groups,
    /// Loosening bounds by the shifts of a center's nearest neighbors only.
    Neighbors,
    /// A lower bound for each row and center, with a scorer for listed pairs.
    Elkan,
    /// Pruning by a lower bound from the principal components of the centers.
    Projection,
    /// Excluding duplicate centers from scoring.
    HideDuplicates,
    /// Labeling a small number of rows without packing the centers.
    SmallQuery,
    /// Copying a column-major array.
    Repack,
    /// Merging duplicate rows into weights.
    MergeDuplicates,
}

#[cfg(feature = "ablation")]
static SWITCHED_OFF: std::sync::RwLock<Option<Mechanism>> = std::sync::RwLock::new(None);

/// Disables `mechanism` in all later calls, to measure its speedup. `None` enables all mechanisms.
#[cfg(feature = "ablation")]
pub fn switch_off(mechanism: Option<Mechanism>) {
    *SWITCHED_OFF.write().expect("SWITCHED_OFF lock must not be poisoned") = mechanism;
}

/// Returns the disabled mechanism. Always `None` without the `ablation` feature.
pub(crate) fn get_disabled_mechanism() -> Option<Mechanism> {
    #[cfg(feature = "ablation")]
    return *SWITCHED_OFF.read().expect("SWITCHED_OFF lock must not be poisoned");
    #[cfg(not(feature = "ablation"))]
    None
}

// The cost model that compares int16 with bounds.

/// Int16 column-pair products per cycle: approximate rates of the 256-bit and 512-bit kernels.
pub(crate) const INT16_RATE_256_BITS: f32 = 32.0;
pub(crate) const INT16_RATE_512_BITS: f32 = 64.0;
/// Cost of an int8 score relative to int16. Int8 halves the multiplications but also computes bounds, and
/// 16-bit sums need a separate addition.
pub(crate) const INT8_COST_WITH_16_BIT_SUMS: f32 = 1.0;
pub(crate) const INT8_COST_WITH_32_BIT_SUMS: f32 = 0.8;
/// Cost of a float32 score relative to int16, which has twice as many columns per instruction.
pub(crate) const FLOAT32_COST: f32 = 2.0;
/// Ranking an int16 score costs at least as much as this many of its column-pair products.
pub(crate) const INT16_MIN_RANKING_PRODUCTS: f32 = 4.0;
/// Cycles to load one cache line of the int16 copy.
pub(crate) const CACHE_LINE_LOAD_CYCLES: f32 = 4.0;
/// Cycles to copy one word of an active row out of its strip.
pub(crate) const LANE_COPY_CYCLES: f32 = 1.0;
/// Cycles to loosen and compare the bounds of one row, which every row needs in every pass.
pub(crate) const BOUND_UPDATE_CYCLES: f32 = 6.0;
/// Cycles to gather an active row for one group: a fixed cost for the random access and the bounds, and a
/// cost per column for the transpose.
pub(crate) const GATHER_CYCLES_PER_ROW: f32 = 30.0;
pub(crate) const GATHER_CYCLES_PER_COLUMN: f32 = 0.75;
/// Cost of a row that int16 leaves ambiguous, relative to an active row. It is gathered for the fallback and
/// again for the rerank.
pub(crate) const AMBIGUOUS_ROW_COST: f32 = 2.0;

// Block lengths.

/// Minimum elements per block, which amortize the task, within `TILE..=MIN_BLOCK_ROWS_UNGROUPED` rows.
pub(crate) const MIN_BLOCK_ELEMENTS: usize = 1 << 14;
pub(crate) const MIN_BLOCK_ROWS_UNGROUPED: usize = 256;
/// Minimum rows per block with several lower bounds per row. Each group's active rows must fill SIMD lanes.
pub(crate) const MIN_BLOCK_ROWS_GROUPED: usize = 512;
/// Maximum elements per block that is read from the dataset, so that its rows are still in a per-core cache
/// when they are reranked. The row count is clamped to `UNCOPIED_BLOCK_ROWS`.
pub(crate) const MAX_UNCOPIED_BLOCK_ELEMENTS: usize = 1 << 17;
pub(crate) const UNCOPIED_BLOCK_ROWS: std::ops::RangeInclusive<usize> = 512..=2048;

// Quantized scorers.

/// Minimum `n_rows` that amortizes packing the centers twice, as floats and as integers.
pub(crate) const QUANTIZED_MIN_ROWS: usize = 256;
/// Preprocessing the centers (probing a scorer, grouping) costs little relative to a pass
/// if `n_rows >= AMORTIZATION_BASE_ROWS + AMORTIZATION_ROWS_PER_CENTER * k`.
pub(crate) const AMORTIZATION_ROWS_PER_CENTER: usize = 32;
pub(crate) const AMORTIZATION_BASE_ROWS: usize = 4096;
/// Minimum `n_rows` that amortizes the search for duplicate centers. The search and a pass are both about
/// proportional to `k`, and the search takes a few percent of the time at this size.
pub(crate) const HIDE_DUPLICATES_MIN_ROWS: usize = 2048;
/// Approximate cost of one float64 distance, in float32 scores.
pub(crate) const RERANK_COST: usize = 4;
/// For a row with more than `k / CENTERS_PER_CANDIDATE` candidates, rescoring in float32 is faster than
/// reranking.
pub(crate) const CENTERS_PER_CANDIDATE: usize = 8;
/// Candidates per row that are reranked at any `k`, because rescoring first has to gather the row.
const MIN_CANDIDATE_LIMIT: usize = 2;

/// Returns the maximum candidate count at which reranking is faster than rescoring `center_count` centers.
pub(crate) fn compute_candidate_limit(center_count: usize) -> usize {
    MIN_CANDIDATE_LIMIT + center_count / CENTERS_PER_CANDIDATE
}

// Int16.

/// `(max_dim, max_k)` entries for the int16 scorer. Int8 needs half the multiplications but more work per
/// score, and at large `k` bounds prune most centers.
pub(crate) const INT16_MAX_K: [(usize, usize); 3] = [(16, 1024), (128, 384), (usize::MAX, 128)];
/// Maximum `k` at which int16 replaces an int8 scorer whose rerank overhead is too high.
pub(crate) const INT16_REPLACES_INT8_MAX_K: usize = 384;
/// Minimum `k` for int16 in a single pass. Below it, quantizing the rows costs more than scoring in float32.
pub(crate) const INT16_ONE_PASS_MIN_K: usize = 16;
/// Maximum rerank overhead of int16, which is about 3 times as fast as float32.
pub(crate) const INT16_MAX_OVERHEAD: f32 = 0.4;
/// Minimum cycles per row of an int16 pass that keeps bounds. Below it, they cost more than they prune.
pub(crate) const INT16_BOUNDS_MIN_CYCLES: f32 = 10.0;
/// Minimum fraction of the rows in a partial int16 copy. Every pass quantizes the remaining rows again.
pub(crate) const INT16_MIN_COPIED_FRACTION: f64 = 0.6;
/// For `dim <= SPATIAL_MAX_DIM` (coordinates, colors) and `k >= SPATIAL_BOUNDS_MIN_K`, bounds prune enough
/// groups to be faster than int16 from the first iterations.
pub(crate) const SPATIAL_MAX_DIM: usize = 3;
pub(crate) const SPATIAL_BOUNDS_MIN_K: usize = 384;
/// Gathering replaces int16 once its estimated cost is below this fraction of the int16 cost. The margin
/// amortizes the extra pass that the switch needs.
pub(crate) const BOUNDS_MAX_COST_RATIO: f32 = 0.6;

// Int8.

/// Minimum `dim` for int8. Below it, converting a dot product to a score costs as much as scoring in float32.
pub(crate) const INT8_MIN_DIM: usize = 12;
/// Minimum `k` that amortizes quantizing each row on every pass.
pub(crate) const INT8_UNCOPIED_MIN_K: usize = 64;
/// Minimum dataset row count that amortizes an int8 copy.
pub(crate) const INT8_COPY_MIN_ROWS: usize = 2048;
/// Minimum `k` that amortizes an int8 copy when `dim < LONG_ROW_DIM`.
pub(crate) const INT8_COPY_MIN_K: usize = 40;
/// Maximum rerank overhead at which int8 is faster than float32.
pub(crate) const INT8_MAX_OVERHEAD: f32 = 0.6;
/// Maximum int8 rerank overhead in a single pass. Above it, int16 is faster.
pub(crate) const INT8_ONE_PASS_MAX_OVERHEAD: f32 = 0.1;
/// Minimum `dim` and maximum rerank overhead at which int8 is faster than int16 in a single pass with 256-bit
/// kernels. It halves the multiplications, but costs twice as much to quantize.
pub(crate) const INT8_PREFERRED_MIN_DIM: usize = 256;
pub(crate) const INT8_PREFERRED_MAX_OVERHEAD: f32 = 0.25;
/// Minimum `dim` at which extra instructions per score cost little relative to the dot product. They subtract
/// a per-center error bound and shortlist more than one candidate.
pub(crate) const INT8_LONG_ROW_DIM: usize = 128;
/// Maximum group count for int8 shortlists in a full scan. With more groups, rescoring a group at the end is
/// faster than listing the candidates of every group.
pub(crate) const INT8_SHORTLIST_MAX_GROUPS: usize = 16;
/// An estimate is rescored if its lower bound is below this fraction of its upper bound. Actual errors are
/// much smaller than their bounds, so the other estimates are accurate to a few percent.
pub(crate) const ESTIMATE_MIN_BOUND_RATIO: f32 = 0.25;
/// Minimum number of chosen seeds, or of priced centers, for int8. With fewer, too many rows are near a
/// candidate for int8 to prune.
pub(crate) const INT8_MIN_SEEDS: usize = 32;

// Float32.

/// Minimum `dim` at which reading a row costs more than locating it. A compact copy is then faster at any
/// `k`, and reranking an ambiguous row is faster than rescoring it.
pub(crate) const LONG_ROW_DIM: usize = 48;
/// The row-major scorer does more work per center but avoids the transpose, so it is used for
/// `k <= dim / ROW_MAJOR_COLUMNS_PER_CENTER`.
pub(crate) const ROW_MAJOR_COLUMNS_PER_CENTER: usize = 32;
/// Minimum `dim` for the row-major scorer, which needs rows of several SIMD vectors.
pub(crate) const ROW_MAJOR_MIN_DIM: usize = 96;
/// Maximum `k` for the row-major scorer, which needs its centers in the L1 cache.
pub(crate) const ROW_MAJOR_MAX_K: usize = 24;
/// Minimum seed count that amortizes a float32 strip copy. Seeding makes one pass for each of its first
/// centers.
pub(crate) const FLOAT32_COPY_MIN_K: usize = 6;
/// Maximum size of the float32 copy. A larger copy exceeds the cache and is no faster to read than the
/// dataset.
pub(crate) const FLOAT32_COPY_MAX_BYTES: usize = 32 << 20;

// Sparse rows.

/// Minimum nonzeros per column that amortize the scan that computes each center's quantization step.
pub(crate) const SPARSE_INT16_MIN_ENTRIES_PER_COLUMN: usize = 4;

// Bounds.

/// `(max_dim, centers_per_group)` entries. A group is large enough that scoring it costs more than gathering
/// a row.
pub(crate) const GROUP_SIZE: [(usize, usize); 3] = [(159, 128), (511, 64), (usize::MAX, 32)];
/// Minimum group count. With fewer groups, nearly all of a row's groups are active whenever one is.
pub(crate) const MIN_GROUPS: usize = 3;
/// Maximum group count. Each group adds one bound update per row and pass.
pub(crate) const MAX_GROUPS: usize = 256;
/// Maximum fraction of active (row, group) pairs for gathering. Above it, scoring all pairs sequentially is
/// faster.
pub(crate) const MAX_ACTIVE_FRACTION: f32 = 0.8;
/// Number of nearest centers that count as a center's neighbors.
pub(crate) const NEIGHBOR_COUNT: usize = 12;
/// Maximum `dim` for neighbor bounds. Above it, center-to-center distances are too similar to prune by.
pub(crate) const NEIGHBORS_MAX_DIM: usize = 64;
/// Minimum `n_rows / k` that amortizes the k² float64 distances of the neighbor search.
pub(crate) const NEIGHBORS_MIN_ROWS_PER_CENTER: usize = 500;

// Bounds for each row and center.

/// Minimum `dim` at which one dot product outweighs the fixed cost of an active row, so that the bounds are
/// faster at any `k`.
const ELKAN_ANY_K_MIN_DIM: usize = 512;
/// Maintaining the bound of a center costs about as much as scoring this many of its columns.
const ELKAN_COLUMNS_PER_BOUND: usize = 96;
/// Minimum products per row, net of the bounds, that amortize the fixed cost of an active row.
const ELKAN_MIN_PRODUCTS: usize = 20_000;
/// Maximum centers per bound. Larger groups prune too little for a scorer that is slower per pair.
pub(crate) const ELKAN_MAX_GROUP_SIZE: usize = 4;
/// Maximum rerank overhead, relative to a pass that scores every pair. At half of this limit, the bounds are
/// still twice as fast as the other plans.
pub(crate) const ELKAN_MAX_OVERHEAD: f32 = 0.6;
/// Cost of a listed pair relative to a pair of the tiled int8 scorer. The first is measured. The second is
/// scaled from it by the instruction rates.
pub(crate) const LISTED_PAIR_COST_WITH_16_BIT_SUMS: f32 = 3.5;
pub(crate) const LISTED_PAIR_COST_WITH_32_BIT_SUMS: f32 = 5.0;
/// Listed pairs per row that cost less than transposing the row for the tiled scorer. Any value from 6 to
/// 24 gives the same speed.
pub(crate) const MIN_LISTED_PAIR_LIMIT: usize = 12;

/// Whether rows of `dim` columns are wide enough for a bound on each of `k` centers.
pub(crate) fn is_wide_enough_for_elkan(dim: usize, k: usize) -> bool {
    dim >= ELKAN_ANY_K_MIN_DIM || k * dim.saturating_sub(ELKAN_COLUMNS_PER_BOUND) >= ELKAN_MIN_PRODUCTS
}

// Top-k search.

/// Maximum result count per row for which a scorer is used. Above it, keeping the bounds sorted costs more
/// per center than a float64 distance.
pub(crate) const MAX_SCORED_TOP_K: usize = 512;
/// Maximum rows in a tile that are scored one at a time, with one center per lane. Each row then reads all
/// centers, which costs about twice as much per score as in a full strip of rows.
pub(crate) const BY_ROW_MAX_ROWS: usize = 8;
/// Like [`CENTERS_PER_CANDIDATE`], for a search of at most `BY_ROW_MAX_ROWS` rows. Rescoring is then limited
/// by reading the centers, and a float64 center has twice the bytes of a float32 one.
pub(crate) const BY_ROW_CENTERS_PER_CANDIDATE: usize = 2;
/// Maximum `n_rows` of an exact search that uses the packed centers of an index. More rows amortize packing
/// the centers again, for a plan that is selected and probed for those rows.
pub(crate) const INDEX_MAX_ROWS: usize = 2048;

// Small queries.

/// Maximum `n_rows` of a small query. Packing the centers costs about as much as reading them in place for
/// `SMALL_QUERY_MAX_ROWS` rows.
pub(crate) const SMALL_QUERY_MAX_ROWS: usize = 4;
/// Minimum `k * dim` for early abandoning, which saves time only once the centers exceed a per-core cache.
pub(crate) const EARLY_ABANDON_MIN_ELEMENTS: usize = 1 << 17;
/// Minimum `dim` for early abandoning. Each column range of a center must span several cache lines.
pub(crate) const EARLY_ABANDON_MIN_DIM: usize = 256;

/// Returns the value of the first `(max_dim, value)` entry of `table` with `dim <= max_dim`.
pub(crate) fn lookup_by_dim(table: &[(usize, usize)], dim: usize) -> usize {
    table.iter().find(|entry| dim <= entry.0).expect("the last table entry must have max_dim = usize::MAX").1
}
