//! Extends a sample so that it represents every cluster, however rare.

use super::members::collect_members;
use super::weighted::Sample;
use crate::Result;
use crate::data::View;
use crate::runtime::memory;
use crate::runtime::rng::Stream;

/// Enough rows to compare a cluster's within-cluster and between-cluster distances.
const MIN_ROWS_PER_CLUSTER: usize = 10;
/// Rows per cluster in a stripe, so that the totals of all stripes are small relative to the labels.
const STRIPE_ROWS_PER_CLUSTER: usize = 16;
/// The estimated cost of sampling one small cluster.
const CYCLES_PER_CLUSTER: usize = 1000;

/// The number of rows of positive weight in a cluster, and their total weight.
#[derive(Clone, Copy, Default)]
struct ClusterTotal {
    row_count: usize,
    weight: f64,
}

impl ClusterTotal {
    fn add_row(&mut self, weight: f64) {
        self.row_count += usize::from(weight > 0.0);
        self.weight += weight;
    }
}

fn compute_cluster_totals(data: &View, labels: &[u32], k: usize) -> Result<Vec<ClusterTotal>> {
    data.exec.reduce(
        data.stripes(STRIPE_ROWS_PER_CLUSTER * k),
        4 * data.n_rows,
        |rows| {
            let mut totals = vec![ClusterTotal::default(); k];
            rows.for_each(|row| totals[labels[row] as usize].add_row(data.weight(row)));
            Ok(totals)
        },
        |totals, other| {
            for (total, other) in totals.iter_mut().zip(other) {
                total.row_count += other.row_count;
                total.weight += other.weight;
            }
        },
    )
}

impl Sample {
    /// Returns this sample with `MIN_ROWS_PER_CLUSTER` new draws in place of each cluster that has fewer
    /// sampled rows. Each cluster is rescaled to its weight in `data`, so the extra rows bias no estimate.
    ///
    /// The other rows are kept, so that sampling noise does not affect the comparison of two clusterings.
    /// `labels` has one value in `0..k` for each row of `data`.
    pub fn cover_labels(&self, data: &View, labels: &[u32], k: usize, seed: u64) -> Result<Self> {
        let get_label = |row: u32| labels[row as usize] as usize;
        let sum_by_cluster = |entries: &[(u32, f64)]| {
            let mut totals = vec![ClusterTotal::default(); k];
            entries.iter().for_each(|&(row, weight)| totals[get_label(row)].add_row(weight));
            totals
        };
        let mut entries = memory::collect(self.rows.iter().copied().zip(self.weights.iter().copied()))?;
        let true_totals = compute_cluster_totals(data, labels, k)?;
        let initial_totals = sum_by_cluster(&entries);
        let is_underrepresented = |cluster: usize| {
            initial_totals[cluster].row_count < MIN_ROWS_PER_CLUSTER.min(true_totals[cluster].row_count)
        };
        let underrepresented: Vec<usize> = (0..k).filter(|&cluster| is_underrepresented(cluster)).collect();
        if !underrepresented.is_empty() {
            entries.retain(|&(row, _)| !is_underrepresented(get_label(row)));
            memory::append(&mut entries, &sample_clusters(data, labels, k, &underrepresented, seed)?)?;
            data.exec.sort(&mut entries, |a, b| a.0.cmp(&b.0))?;
        }
        let sampled_totals = sum_by_cluster(&entries);
        let rescale_weight = |&(row, weight): &(u32, f64)| {
            weight * (true_totals[get_label(row)].weight / sampled_totals[get_label(row)].weight)
        };
        Ok(Self {
            rows: memory::collect(entries.iter().map(|&(row, _)| row))?,
            weights: memory::collect(entries.iter().map(rescale_weight))?,
        })
    }
}

/// Draws `MIN_ROWS_PER_CLUSTER` rows from each of `clusters`. Returns pairs of a view row and its weight.
fn sample_clusters(
    data: &View,
    labels: &[u32],
    k: usize,
    clusters: &[usize],
    seed: u64,
) -> Result<Vec<(u32, f64)>> {
    // Without `members`, the lists hold view rows.
    let cluster_rows = collect_members(&View { members: None, ..*data }, labels, k, clusters)?;
    let cycles = CYCLES_PER_CLUSTER * clusters.len();
    let samples = data.exec.map(cluster_rows.into_iter().zip(clusters), cycles, |(rows, &cluster)| {
        let members = memory::collect(rows.iter().map(|&row| data.dataset_row(row as usize)))?;
        let seed = Stream::LabelCoverage.derive_task_seed(seed, cluster as u64);
        let sample = Sample::draw(&data.subset(&members), MIN_ROWS_PER_CLUSTER, seed)?;
        memory::collect(sample.rows.iter().map(|&index| rows[index as usize]).zip(sample.weights))
    })?;
    memory::concat(&samples)
}
