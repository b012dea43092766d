//! The planner: a pure function that selects the scorer, the pruning method and the row copies.
//!
//! ```text
//! create_plan(shape, usage, stats, available_bytes):
//!     if usage is Iterate, rows are wide, and a bound for every few centers fits: return Int8 with Elkan
//!     scorer = if rows are sparse:
//!                  SparseInt16 if the scores are not read and packing is amortized, else SparseFloat32
//!              else if only the nearest center is needed, k is moderate, the int16 overhead is low and
//!                      (one pass amortizes quantization, or a copy fits and bounds cost more): Int16
//!              else if the int8 overhead is low and a copy or a large k amortizes quantization: Int8
//!              else: RowMajor if dim is large and k is small, else Float32
//!     copied_rows = the rows to cache in the scorer's format, within available_bytes
//!     fallback    = RowMajor or Float32 if scorer is Int8 or Int16, unless usage is Seeding or Prices
//!     pruning     = None if usage is not Iterate or an Int16 pass costs too little to prune,
//!                   else Neighbors if dim is small and n_rows / k is large, else Yinyang
//!     group_size  = k / group count, limited by the memory that the copy leaves for lower bounds
//! ```
//!
//! Rationale:
//!
//! - Every plan returns the same labels, because ambiguous rows are reranked in float64. A suboptimal plan
//!   only costs time.
//! - Integer scorers process more columns per instruction than float32, but must quantize the rows first and
//!   leave more rows ambiguous. The first cost follows from the [`Shape`]. The second depends on the values,
//!   so [`ScorerStats`] holds its measurement on a sample ([`probe`](super::probe)) or in the previous
//!   pass ([`work`]).
//! - Int16 has no groups, and its copy is stored by strips. It is replaced once gathering a few rows is faster.
//! - The inputs are operation counts, never timings, so machine load does not affect the plan.
//!
//! The thresholds are in [`tuning`].

mod elkan;
mod int16_cost;
pub(crate) mod memory_budget;
#[cfg(test)]
mod tests;
pub(crate) mod tuning;
pub(crate) mod work;

use crate::kernel::bounds::MAX_BLOCK_ROWS;
use crate::kernel::scorer::int8_codes::Operand;
use crate::kernel::scorer::{float32, int8_codes, int16};
use crate::kernel::{self, ByteProducts, LANES, QUAD};
use tuning::{Mechanism, lookup_by_dim};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum ScorerKind {
    Float32,
    RowMajor,
    Int8,
    Int16,
    SparseFloat32,
    SparseInt16,
}

/// The method that excludes (row, group) pairs from scoring.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pruning {
    None,
    /// Bounds that are loosened by the maximum shift in each group. With one group, Hamerly's bounds.
    Yinyang,
    /// Like `Yinyang`, but only the shifts of the assigned center's neighbors are subtracted in full.
    Neighbors,
    /// 16-bit bounds for single centers or small groups, and a scorer for listed pairs. Requires int8.
    Elkan,
    /// A lower bound from principal components, which replaces the scorer. It depends on the values, so
    /// [`projection`](super::projection) selects it, instead of [`create_plan`].
    Projection {
        direction_count: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Plan {
    pub scorer: ScorerKind,
    /// The scorer that rescores the rows for which a quantized `scorer` has a candidate overflow.
    pub fallback: Option<ScorerKind>,
    pub pruning: Pruning,
    /// Centers per group. A multiple of [`QUAD`], except with [`Pruning::Elkan`].
    pub group_size: usize,
    /// Number of leading rows to cache in the scorer's format. For int8, it counts rows of the whole dataset,
    /// and the copy lasts for the whole fit.
    pub copied_rows: usize,
}

/// How the caller uses the assignment.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Usage {
    /// A single pass that needs only labels.
    Once,
    /// Repeated passes, with small center shifts between them.
    Iterate,
    /// The caller reads the scores, as in seeding. Scores differ between scorers, so the choice of scorer may
    /// depend only on the shape and the values, not on the storage, the memory budget or the thread count.
    Estimate,
    /// Candidate seeds are evaluated, with `seed_count` of `total_seeds` seeds already chosen.
    Seeding { seed_count: usize, total_seeds: usize },
    /// A single pass that finds several nearest centers of each row.
    TopK,
    /// A minimum-cost search, which adds a price to each center's squared distance. `is_repeated` if the same
    /// rows are searched many times.
    Prices { is_repeated: bool },
}

impl Usage {
    /// Whether the result depends on the scores, and not only on the float64 rerank.
    pub fn reads_scores(self) -> bool {
        matches!(self, Self::Estimate | Self::Seeding { .. } | Self::Prices { .. })
    }

    /// Whether rows with a candidate overflow are rescored. Range and minimum-cost searches compute each
    /// ambiguous pair in float64 instead.
    fn uses_fallback(self) -> bool {
        !matches!(self, Self::Seeding { .. } | Self::Prices { .. })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Storage {
    Memory,
    /// A file so large that each pass may read from disk.
    File,
    Sparse {
        entries: usize,
    },
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub n_rows: usize,
    pub dim: usize,
    pub k: usize,
    /// Row count of the whole dataset. `n_rows` is smaller for a subset.
    pub dataset_rows: usize,
    pub(super) storage: Storage,
    /// Whether the call makes many passes over the dataset.
    pub is_reread: bool,
    pub(super) cost_model: CostModel,
}

/// Scorer costs for the active instruction set.
#[derive(Clone, Copy, Debug)]
pub(super) struct CostModel {
    /// Approximate int16 column-pair products per cycle.
    pub int16_rate: f32,
    /// Cost of an int8 score, including its bounds, relative to int16. `None` if the SIMD level has no int8
    /// scorer.
    pub int8_cost: Option<f32>,
    /// Cost of a listed pair relative to a pair of the tiled int8 scorer.
    pub listed_pair_cost: f32,
    pub switched_off: Option<Mechanism>,
}

impl CostModel {
    /// Whether every kernel has 512-bit registers.
    fn is_wide(&self) -> bool {
        self.int16_rate >= tuning::INT16_RATE_512_BITS
    }

    pub fn detect() -> Self {
        let int8_cost = match kernel::detect_byte_products() {
            ByteProducts::None => None,
            ByteProducts::Into16Bits => Some(tuning::INT8_COST_WITH_16_BIT_SUMS),
            ByteProducts::Into32Bits | ByteProducts::Into32BitsByEvex => {
                Some(tuning::INT8_COST_WITH_32_BIT_SUMS)
            }
        };
        let int16_rate =
            if kernel::is_wide() { tuning::INT16_RATE_512_BITS } else { tuning::INT16_RATE_256_BITS };
        let listed_pair_cost = match kernel::detect_byte_products() {
            ByteProducts::Into16Bits => tuning::LISTED_PAIR_COST_WITH_16_BIT_SUMS,
            _ => tuning::LISTED_PAIR_COST_WITH_32_BIT_SUMS,
        };
        Self { int16_rate, int8_cost, listed_pair_cost, switched_off: tuning::get_disabled_mechanism() }
    }
}

/// Statistics derived from work counters. A `None` field has not been measured.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ScorerStats {
    /// The rerank overhead of each quantized scorer. See [`work::WorkCounters::rerank_overhead`].
    pub int8_overhead: Option<f32>,
    pub int16_overhead: Option<f32>,
    /// The rerank overhead of [`Pruning::Elkan`], whose int16 centers leave fewer rows ambiguous than int8.
    pub elkan_overhead: Option<f32>,
    /// Estimated fraction of rows that bounds would have left active in the previous pass.
    pub active_fraction: Option<f32>,
    pub has_int8_copy: bool,
    /// Whether a probe or a pass has shown that [`Pruning::Projection`] is slower than the alternatives.
    pub is_projection_rejected: bool,
}

/// Returns the plan for `shape` and `usage` that uses at most `available_bytes` for copies and bounds.
pub(super) fn create_plan(shape: Shape, usage: Usage, stats: ScorerStats, available_bytes: usize) -> Plan {
    let planner = Planner { shape, usage, stats, available_bytes };
    if let Some(plan) = planner.plan_elkan() {
        return plan;
    }
    let (scorer, copied_rows) = planner.select_scorer();
    let pruning = planner.select_pruning(scorer);
    let is_quantized = matches!(scorer, ScorerKind::Int8 | ScorerKind::Int16);
    let available_bytes = available_bytes.saturating_sub(shape.compute_copy_bytes(scorer, copied_rows));
    let group_size = Planner { available_bytes, ..planner }.compute_group_size(scorer, pruning);
    Plan {
        scorer,
        fallback: (is_quantized && usage.uses_fallback()).then(|| planner.select_float_scorer()),
        pruning,
        group_size,
        copied_rows,
    }
}

impl Shape {
    /// Returns the shape for `k` centers that are packed once for any number of queries, so that every
    /// packing cost is amortized.
    pub fn for_index(k: usize, dim: usize, is_sparse: bool) -> Self {
        let n_rows = u32::MAX as usize;
        let storage = if is_sparse { Storage::Sparse { entries: usize::MAX } } else { Storage::Memory };
        let cost_model = CostModel::detect();
        Self { n_rows, dim, k, dataset_rows: n_rows, storage, is_reread: false, cost_model }
    }

    /// Returns the size in bytes of a copy of `rows` rows in the format of `scorer`.
    pub fn compute_copy_bytes(&self, scorer: ScorerKind, rows: usize) -> usize {
        let words = match scorer {
            ScorerKind::Int8 => int8_codes::strip_len(self.dim, Operand::Rows),
            ScorerKind::Int16 => int16::strip_len(self.dim),
            _ => float32::strip_len(self.dim),
        };
        rows * words * size_of::<u32>()
    }

    /// Whether `n_rows` is large enough that preprocessing the centers costs little relative to a pass.
    pub fn amortizes_center_work(&self) -> bool {
        self.n_rows >= tuning::AMORTIZATION_BASE_ROWS + tuning::AMORTIZATION_ROWS_PER_CENTER * self.k
    }

    pub fn is_enabled(&self, mechanism: Mechanism) -> bool {
        self.cost_model.switched_off != Some(mechanism)
    }

    pub fn is_whole_dataset(&self) -> bool {
        self.n_rows == self.dataset_rows
    }

    /// Whether [`Pruning::Neighbors`] is expected to be faster than [`Pruning::Yinyang`].
    pub fn uses_neighbor_bounds(&self) -> bool {
        !matches!(self.storage, Storage::Sparse { .. })
            && self.dim <= tuning::NEIGHBORS_MAX_DIM
            && self.k > tuning::NEIGHBOR_COUNT
            && self.n_rows >= tuning::NEIGHBORS_MIN_ROWS_PER_CENTER * self.k
            && self.is_enabled(Mechanism::Neighbors)
    }

    pub fn has_long_rows(&self) -> bool {
        self.dim >= tuning::LONG_ROW_DIM
    }
}

impl Plan {
    /// Returns the bytes that the assigner allocates beyond one label and two bounds per row. Excludes the
    /// int8 copy, which the workspace owns.
    pub(super) fn compute_private_bytes(&self, shape: &Shape) -> usize {
        let copy = if self.scorer == ScorerKind::Int8 {
            0
        } else {
            shape.compute_copy_bytes(self.scorer, self.copied_rows)
        };
        let groups = if self.pruning == Pruning::None { 1 } else { shape.k.div_ceil(self.group_size) };
        copy + match self.pruning {
            Pruning::Elkan => shape.compute_bound_table_bytes(groups),
            _ => (groups - 1) * shape.n_rows * size_of::<f32>(),
        }
    }
}

#[derive(Clone, Copy)]
struct Planner {
    shape: Shape,
    usage: Usage,
    stats: ScorerStats,
    available_bytes: usize,
}

impl Planner {
    /// Returns the scorer and the number of rows to copy for it.
    fn select_scorer(&self) -> (ScorerKind, usize) {
        if let Storage::Sparse { entries } = self.shape.storage {
            return (self.select_sparse_scorer(entries), 0);
        }
        let int16 = || self.plan_int16_rows().map(|rows| (ScorerKind::Int16, rows));
        let int8 = || self.plan_int8_rows().map(|rows| (ScorerKind::Int8, rows));
        int16().or_else(int8).unwrap_or_else(|| (self.select_float_scorer(), self.plan_float32_rows()))
    }

    fn select_sparse_scorer(&self, entries: usize) -> ScorerKind {
        let Shape { k, dim, .. } = self.shape;
        let is_amortized = entries >= tuning::SPARSE_INT16_MIN_ENTRIES_PER_COLUMN * dim;
        // For `k <= LANES`, the float32 coordinates of one column already fit in one cache line.
        let uses_int16 = !self.usage.reads_scores()
            && k > LANES
            && is_amortized
            && self.shape.is_enabled(Mechanism::SparseInt16);
        if uses_int16 { ScorerKind::SparseInt16 } else { ScorerKind::SparseFloat32 }
    }

    fn select_float_scorer(&self) -> ScorerKind {
        let Shape { k, dim, .. } = self.shape;
        let max_k = (dim / tuning::ROW_MAJOR_COLUMNS_PER_CENTER).min(tuning::ROW_MAJOR_MAX_K);
        let is_row_major =
            dim >= tuning::ROW_MAJOR_MIN_DIM && k <= max_k && self.shape.is_enabled(Mechanism::RowMajor);
        if is_row_major { ScorerKind::RowMajor } else { ScorerKind::Float32 }
    }

    /// Returns the number of rows to copy as float32 strips: `n_rows` or 0.
    fn plan_float32_rows(&self) -> usize {
        let shape = self.shape;
        let k = match self.usage {
            Usage::Seeding { total_seeds, .. } => total_seeds,
            Usage::Prices { is_repeated: true } => shape.k,
            _ => return 0,
        };
        let fits = shape.compute_copy_bytes(ScorerKind::Float32, shape.n_rows)
            <= self.available_bytes.min(tuning::FLOAT32_COPY_MAX_BYTES);
        let is_amortized =
            self.select_float_scorer() == ScorerKind::Float32 && k >= tuning::FLOAT32_COPY_MIN_K;
        if fits && is_amortized && shape.is_enabled(Mechanism::Float32Copy) { shape.n_rows } else { 0 }
    }

    /// Returns the number of rows to copy if int16 should be the scorer, otherwise `None`.
    fn plan_int16_rows(&self) -> Option<usize> {
        let Self { shape, stats, .. } = *self;
        let Shape { n_rows, dim, k, .. } = shape;
        let int8_max_overhead = if self.usage == Usage::Once {
            tuning::INT8_ONE_PASS_MAX_OVERHEAD
        } else {
            tuning::INT8_MAX_OVERHEAD
        };
        let replaces_int8 =
            stats.int8_overhead > Some(int8_max_overhead) && k <= tuning::INT16_REPLACES_INT8_MAX_K;
        let is_suitable = shape.is_enabled(Mechanism::Int16)
            // Int16 bounds only the best two distances, and every other usage needs more.
            && matches!(self.usage, Usage::Once | Usage::Iterate)
            && n_rows >= tuning::QUANTIZED_MIN_ROWS
            && dim <= int16::MAX_DIM
            && (k <= lookup_by_dim(&tuning::INT16_MAX_K, dim) || replaces_int8)
            && stats.int16_overhead <= Some(tuning::INT16_MAX_OVERHEAD);
        if !is_suitable {
            return None;
        }
        if self.usage == Usage::Once {
            let is_amortized = k >= tuning::INT16_ONE_PASS_MIN_K && shape.amortizes_center_work();
            // Row-major scores several centers per pass over a row only in 512-bit registers.
            let is_row_major_faster =
                self.select_float_scorer() == ScorerKind::RowMajor && shape.cost_model.is_wide();
            return (is_amortized && !is_row_major_faster && !self.is_int8_faster_in_one_pass()).then_some(0);
        }
        let is_spatial = dim <= tuning::SPATIAL_MAX_DIM && k >= tuning::SPATIAL_BOUNDS_MIN_K;
        // For a subset, gathering rows from the existing int8 copy costs less than making a second copy.
        let is_copied_already = !shape.is_whole_dataset() && shape.has_long_rows() && stats.has_int8_copy;
        if is_spatial || is_copied_already || shape.storage == Storage::File || self.is_gathering_faster() {
            return None;
        }
        let max_copied_rows = self.available_bytes / shape.compute_copy_bytes(ScorerKind::Int16, 1);
        if max_copied_rows >= n_rows {
            return Some(n_rows);
        }
        // With small `k`, scanning a large copy is limited by memory bandwidth, and bounds are faster.
        let may_be_partial = shape.has_long_rows()
            && k >= tuning::INT16_ONE_PASS_MIN_K
            && shape.is_enabled(Mechanism::PartialInt16Copy);
        let partial_rows = max_copied_rows / MAX_BLOCK_ROWS * MAX_BLOCK_ROWS;
        (may_be_partial && partial_rows as f64 >= tuning::INT16_MIN_COPIED_FRACTION * n_rows as f64)
            .then_some(partial_rows)
    }

    /// Whether multiplications take most of a single pass, so that halving them outweighs more reranking.
    fn is_int8_faster_in_one_pass(&self) -> bool {
        !self.shape.cost_model.is_wide()
            && self.shape.dim >= tuning::INT8_PREFERRED_MIN_DIM
            && self.shape.k >= tuning::INT8_UNCOPIED_MIN_K
            && self.is_int8_suitable()
            && self.stats.int8_overhead <= Some(tuning::INT8_PREFERRED_MAX_OVERHEAD)
    }

    fn is_int8_suitable(&self) -> bool {
        self.shape.cost_model.int8_cost.is_some()
            && self.shape.is_enabled(Mechanism::Int8)
            && (tuning::INT8_MIN_DIM..=int8_codes::MAX_DIM).contains(&self.shape.dim)
            && self.shape.n_rows >= tuning::QUANTIZED_MIN_ROWS
            && self.stats.int8_overhead <= Some(tuning::INT8_MAX_OVERHEAD)
    }

    /// Returns the number of dataset rows to copy if int8 should be the scorer, otherwise `None`.
    fn plan_int8_rows(&self) -> Option<usize> {
        let Self { shape, stats, usage, .. } = *self;
        let Shape { k, dataset_rows, .. } = shape;
        let is_selective = |center_count| center_count >= tuning::INT8_MIN_SEEDS && shape.has_long_rows();
        let is_copy_amortized = match usage {
            Usage::Once | Usage::TopK => false,
            Usage::Estimate => true,
            Usage::Seeding { seed_count, .. } if !is_selective(seed_count) => return None,
            Usage::Prices { .. } if !is_selective(k) => return None,
            Usage::Iterate | Usage::Seeding { .. } | Usage::Prices { .. } => shape.is_whole_dataset(),
        };
        let should_copy = is_copy_amortized
            && shape.is_reread
            && shape.is_enabled(Mechanism::Int8Copy)
            && dataset_rows >= tuning::INT8_COPY_MIN_ROWS
            && (k >= tuning::INT8_COPY_MIN_K || shape.has_long_rows());
        let can_reuse_copy = stats.has_int8_copy && !usage.reads_scores();
        let is_amortized = k >= tuning::INT8_UNCOPIED_MIN_K || should_copy || can_reuse_copy;
        let max_copied_rows = self.compute_max_int8_rows();
        (self.is_int8_suitable() && is_amortized).then_some(if should_copy && !stats.has_int8_copy {
            max_copied_rows
        } else {
            0
        })
    }

    fn select_pruning(&self, scorer: ScorerKind) -> Pruning {
        if self.usage != Usage::Iterate
            || (scorer == ScorerKind::Int16 && !self.keeps_int16_bounds())
            || !self.shape.is_enabled(Mechanism::Bounds)
        {
            return Pruning::None;
        }
        if self.shape.uses_neighbor_bounds() { Pruning::Neighbors } else { Pruning::Yinyang }
    }

    fn compute_group_count(&self) -> usize {
        let groups =
            (self.shape.k / lookup_by_dim(&tuning::GROUP_SIZE, self.shape.dim)).min(tuning::MAX_GROUPS);
        if groups >= tuning::MIN_GROUPS && self.shape.is_enabled(Mechanism::Groups) { groups } else { 1 }
    }

    fn compute_group_size(&self, scorer: ScorerKind, pruning: Pruning) -> usize {
        let Shape { n_rows, k, .. } = self.shape;
        let groups = match (scorer, pruning) {
            // Without pruning, groups only limit the number of centers that the fallback rescores.
            (ScorerKind::Int8, Pruning::None)
                if self.usage == Usage::Once && self.shape.amortizes_center_work() =>
            {
                self.compute_group_count()
            }
            (ScorerKind::Int8 | ScorerKind::Float32, Pruning::Yinyang | Pruning::Neighbors) => {
                self.compute_group_count().min(1 + self.available_bytes / (n_rows * size_of::<f32>()))
            }
            _ => 1,
        };
        k.div_ceil(groups).next_multiple_of(QUAD)
    }
}
