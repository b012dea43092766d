//! Selects the number of clusters `k`, and reports caveats about the result.
//!
//! [`sweep`] warm-starts each fit from the previous one, [`criteria`] scores the fits, [`structure`] tests
//! whether the data has clusters at all, and [`preference`] selects a `k`.

mod bic;
mod caveat;
mod columns;
mod components;
mod criteria;
mod elbow;
mod gap;
mod modes;
mod points;
mod population;
mod preference;
mod reference;
mod stability;
mod structure;
mod sweep;

pub use caveat::Caveat;
pub use criteria::Criterion;
pub(crate) use stability::compute_stability;

use crate::Result;
use crate::assign::FitData;
use crate::lloyd::{Fit, LloydParams};
use crate::runtime::error::ensure;
use crate::runtime::executor::{Progress, Stage};
use criteria::{CriterionEvaluator, argmax};
use population::{Population, compute_cluster_weights};
use preference::Preference;
use std::ops::Range;
use structure::StructureTest;
use sweep::Sweep;

/// X-means continues up to `2 * best_k + X_MEANS_LOOKAHEAD`, because with many evenly spaced clusters a
/// single split can lower the score.
const X_MEANS_LOOKAHEAD: usize = 8;

pub(crate) struct SelectionParams<'a> {
    /// In ascending order, and not empty.
    pub k_values: &'a [usize],
    pub criterion: Criterion,
    /// The number of rows sampled for silhouette scores.
    pub sample_size: usize,
    /// The features of each column, if the data is an encoded table. In ascending order, and not overlapping.
    pub table_columns: Option<&'a [Range<usize>]>,
    pub seed: u64,
}

/// The result for one fitted `k`.
#[derive(Default)]
pub(crate) struct ScoredK {
    pub k: usize,
    /// In the dataset's prescaled units, where it cannot underflow.
    pub inertia: f64,
    pub score: f64,
    /// The row count of the smallest cluster.
    pub min_size: usize,
    /// The smallest fraction of the total weight that a cluster has.
    pub min_weight_fraction: f64,
}

pub(crate) struct SelectionResult {
    pub entries: Vec<ScoredK>,
    /// The fit at the best `k`.
    pub fit: Fit,
    pub has_clusters: bool,
    /// Why the best `k` was selected.
    pub reason: String,
    pub caveats: Vec<Caveat>,
    /// The number of rows used to compute the scores.
    pub sample_size: usize,
}

/// Fits and scores the values in `config.k_values`, and returns the best fit with its caveats.
pub(crate) fn select_k(
    observed_data: &FitData,
    config: &SelectionParams,
    params: &LloydParams,
) -> Result<SelectionResult> {
    let &SelectionParams { k_values, criterion, table_columns, seed, .. } = config;
    let silent_exec = observed_data.exec.without_observer();
    let data = observed_data.with_exec(&silent_exec);
    let population = Population::from_data(&data);
    let evaluator = CriterionEvaluator::new(&data, &population, config, params)?;
    let sweep = Sweep { data: &data, k_values, x_means: evaluator.x_means(), params, seed };
    let mut preference = Preference { criterion, is_table: table_columns.is_some(), has_clusters: true };
    let mut entries = Vec::new();
    let mut best_fit = None;
    let last_fit = sweep.run_fits(|fit| {
        let k = fit.centers.len();
        let inertia = fit.inertia.total();
        let min_weight = compute_cluster_weights(&data, fit).into_iter().fold(f64::INFINITY, f64::min);
        entries.push(ScoredK {
            k,
            inertia,
            score: evaluator.score_fit(fit)?,
            min_size: fit.inertia.sizes.iter().copied().min().unwrap_or(0),
            min_weight_fraction: min_weight / population.weight,
        });
        let total = sweep.x_means.is_none().then_some(k_values.len());
        observed_data.exec.report_progress(Progress::new(
            Stage::Choosing,
            entries.len(),
            total,
            Some(params.unscale_inertia(inertia)),
        ));
        let best_k = entries[preference.select_index(&entries, &evaluator.compute_merits(&entries))].k;
        // Keep only the best fit, since storing all centers would take O(k^2) memory.
        if best_k == k {
            drop(best_fit.take());
            best_fit = Some(fit.try_clone(data.exec)?);
        }
        let is_exhausted = sweep.x_means.is_some() && k >= 2 * best_k + X_MEANS_LOOKAHEAD;
        Ok(!is_exhausted && !observed_data.exec.is_stop_requested())
    })?;

    let largest_k = last_fit.centers.len();
    let structure = StructureTest::new(*data, table_columns, &last_fit, seed)?;
    let (merits, sample_size) = match criterion {
        Criterion::Gap => (score_by_gap(&structure, &mut entries)?, structure.sample_size()),
        _ => (evaluator.compute_merits(&entries), evaluator.sample_size()),
    };
    let has_clusters = structure.detect_clusters(entries[argmax(merits.iter().copied())].k)?;
    preference.has_clusters = has_clusters;
    let uses_single_cluster = !has_clusters && k_values[0] == 1 && entries.len() > 1;
    let best_index = if uses_single_cluster { 0 } else { preference.select_index(&entries, &merits) };
    ensure!(
        uses_single_cluster || !entries[best_index].score.is_nan(),
        "criterion={criterion:?} is not defined for any of k_values={k_values:?}: it requires at least 2 \
         clusters, no empty cluster, and k less than the number of rows ({}).",
        population.n_rows
    );
    let best_k = entries[best_index].k;
    let is_best = |fit: &Fit| fit.centers.len() == best_k;
    let fit = match best_fit.into_iter().chain([last_fit]).find(is_best) {
        Some(fit) => fit,
        // The best `k` was determined after its fit was dropped, so repeat the deterministic sweep.
        None => sweep.run_fits(|fit| Ok(!is_best(fit)))?,
    };

    let is_at_upper_limit = entries.len() > 1 && best_k == largest_k && fit.inertia.total() > 0.0;
    let caveats = [
        (!has_clusters).then_some(Caveat::NoClusters { best_k, largest_k: largest_k.max(2) }),
        is_at_upper_limit.then_some(Caveat::LargestTried { best_k }),
        caveat::find_near_empty_clusters(&data, &population, &fit),
    ];
    Ok(SelectionResult {
        reason: preference.explain_selection(&entries, &merits, best_index),
        entries,
        fit,
        has_clusters,
        caveats: caveats.into_iter().flatten().collect(),
        sample_size,
    })
}

/// Sets the score of each entry to its gap. Returns the gaps capped at one standard error below the largest,
/// so that the first entry within that distance has the highest merit.
fn score_by_gap(structure: &StructureTest, entries: &mut [ScoredK]) -> Result<Vec<f64>> {
    let k_values = entries.iter().map(|entry| entry.k);
    let (gaps, standard_error) = match structure.create_box_gap()? {
        Some(box_gap) => box_gap.compute_gaps(k_values)?,
        None => (k_values.map(|k| if k == 1 { 0.0 } else { f64::NAN }).collect(), 0.0),
    };
    entries.iter_mut().zip(&gaps).for_each(|(entry, &gap)| entry.score = gap);
    let max_merit = gaps[argmax(gaps.iter().copied())] - standard_error;
    Ok(gaps.into_iter().map(|gap| if gap > max_merit { max_merit } else { gap }).collect())
}
