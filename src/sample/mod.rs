//! Row selection and random sampling. No sampler draws a row of zero weight.
//!
//! | Sampler | Use |
//! | --- | --- |
//! | [`Sample`] | Distinct rows, reweighted to stand in for all rows in a fit or a score |
//! | [`resample_rows`] | Unweighted rows with repetition, for many small concurrent fits |
//! | [`PrefixSums`] | Repeated independent draws: mini-batches and k-means++ |
//! | [`sample_rows`], [`oversample_rows`] | Initial centers. Samples of separate partitions can be merged |
//! | [`Batch`] | A random partition of all rows, for one stochastic pass |

mod batch;
mod keyed;
mod label_coverage;
mod members;
mod prefix_sums;
mod stratified;
mod top_rows;
mod weighted;

pub(crate) use batch::Batch;
pub(crate) use keyed::{compute_potential, oversample_rows, sample_rows, sample_rows_by};
pub(crate) use members::collect_members;
pub(crate) use prefix_sums::{PrefixSums, WeightedRowSampler};
pub(crate) use stratified::{resample_rows, resample_rows_by};
pub(crate) use top_rows::{
    KeyedRows, MAX_REPORTED_FAR_ROWS, SelectedRow, fetch_rows, get_single_row, merge_top_rows, retain_top_k,
    select_farthest_rows, select_first_rows, select_top_rows, to_matrix,
};
pub(crate) use weighted::Sample;
