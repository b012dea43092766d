//! Measures the rerank overhead of a quantized scorer on a sample before a plan uses it.
//!
//! The fraction of ambiguous rows depends on the values, so it cannot be derived from the shape.

use super::assigner::{Assigner, Centers, Labels};
use super::block::Block;
use super::bounds::elkan::Elkan;
use super::cascade::{Cascade, LabelMode};
use super::groups::find_duplicates;
use super::plan::work::WorkCounters;
use super::plan::{Plan, Pruning, ScorerKind, ScorerStats, Usage, create_plan};
use super::prepared_plan::PreparedPlan;
use super::projection::probe::{ProbeQuery, probe_projection};
use super::workspace::{FitData, Passes};
use crate::Result;
use crate::kernel::error_bound::SPAN;
use crate::kernel::{QUAD, TILE};
use crate::runtime::matrix::Matrix;

/// Rows per probe: enough to distinguish 10% ambiguous rows from 50%.
pub(super) const SAMPLE_ROWS: usize = 2 * TILE;

/// Returns the plan for `stats`, with `has_int8_copy` read from the workspace.
pub(crate) fn compute_current_plan(
    data: &FitData,
    k: usize,
    usage: Usage,
    stats: ScorerStats,
    available_bytes: usize,
) -> Plan {
    create_plan(
        data.shape(k),
        usage,
        ScorerStats { has_int8_copy: data.workspace.int8_rows().is_some(), ..stats },
        available_bytes,
    )
}

/// Alternates planning and probing until the updated `stats` no longer change the plan, then makes the plan's
/// row copies.
pub(crate) fn select_plan<'a>(
    data: FitData<'a>,
    centers: &Matrix,
    usage: Usage,
    stats: &mut ScorerStats,
) -> Result<PreparedPlan<'a>> {
    let replan = |stats: ScorerStats| {
        compute_current_plan(&data, centers.len(), usage, stats, data.workspace.budget.available_bytes())
    };
    loop {
        let plan = replan(*stats);
        // Elkan's bounds become faster than the projection after a few passes.
        let may_project = matches!(usage, Usage::Once | Usage::Iterate) && plan.pruning != Pruning::Elkan;
        if may_project && !stats.is_projection_rejected {
            if let Some(projected) =
                probe_projection(&data, centers, usage, ProbeQuery::Nearest { result_count: 1 })?
            {
                return PreparedPlan::from_projection(data, centers, projected);
            }
            stats.is_projection_rejected = true;
        }
        let Some(prepared) = PreparedPlan::new(data, centers, plan)? else {
            stats.int16_overhead = Some(f32::INFINITY);
            continue;
        };
        // A row copy is reused with other centers, and a scorer whose scores are read must not depend on when
        // it is selected. Both cases need a measurement that is independent of `centers`.
        let must_ignore_centers = plan.copied_rows > 0 || usage.reads_scores();
        let probe_scorer = || {
            prepared
                .shape
                .amortizes_center_work()
                .then(|| measure_overhead(&prepared, centers, &find_duplicates(centers, data.exec)?))
                .transpose()
        };
        match plan.scorer {
            _ if plan.pruning == Pruning::Elkan => {
                if stats.elkan_overhead.is_none() && prepared.shape.amortizes_center_work() {
                    stats.elkan_overhead = Some(measure_elkan_overhead(data, centers, plan)?);
                }
            }
            ScorerKind::Int8 if stats.int8_overhead.is_none() && must_ignore_centers => {
                stats.int8_overhead = Some(measure_dataset_int8_overhead(data)?)
            }
            ScorerKind::Int8 if stats.int8_overhead.is_none() => stats.int8_overhead = probe_scorer()?,
            ScorerKind::Int16 if stats.int16_overhead.is_none() => stats.int16_overhead = probe_scorer()?,
            _ => {}
        }
        if replan(*stats) == plan
            && let Some(prepared) = prepared.with_copies()?
        {
            return Ok(prepared);
        }
    }
}

/// Returns the dataset indices of `SAMPLE_ROWS` evenly spaced rows.
pub(super) fn select_sample(data: &FitData) -> Vec<u32> {
    data.select_evenly_spaced_rows(SAMPLE_ROWS)
        .into_iter()
        .map(|row| data.dataset_row(row as usize))
        .collect()
}

/// Returns the rerank overhead of the first pass of `plan`, which has [`Pruning::Elkan`], on a sample.
fn measure_elkan_overhead(data: FitData, centers: &Matrix, plan: Plan) -> Result<f32> {
    let rows = select_sample(&data);
    let sample = data.subset(&rows);
    let prepared = PreparedPlan::without_grid(sample, centers, Plan { group_size: 1, ..plan })?;
    let work = Elkan::new(prepared, Labels::new(&sample)?)?
        .assign(Centers { points: centers, squared_shifts: &[] }, &mut |pass, _| {
            pass.run_without_sums(&sample)
        })?;
    Ok(WorkCounters { scored: rows.len() * centers.len(), ..work }.rerank_overhead())
}

/// Returns the rerank overhead of the plan's scorer on a sample.
fn measure_overhead(prepared: &PreparedPlan, centers: &Matrix, hidden: &[u32]) -> Result<f32> {
    let data = &prepared.data;
    let rows = select_sample(data);
    let cascade = Cascade::new(prepared, centers, hidden)?;
    let label = |block: &mut Block| cascade.label_block(&data.view.subset(&rows), block, LabelMode::Probe);
    Ok(Block::with_scratch_bounds(0..SAMPLE_ROWS, &mut [0; SAMPLE_ROWS], prepared.groups.len(), label)?
        .rerank_overhead())
}

/// Returns the int8 rerank overhead with evenly spaced dataset rows as centers. The result is cached, and is
/// independent of the caller and of the call order.
fn measure_dataset_int8_overhead(data: FitData) -> Result<f32> {
    if let Some(&cached) = data.workspace.int8_overhead.get() {
        return Ok(cached);
    }
    let all_rows = data.workspace.bind_dataset(data.dataset);
    let k = match data.workspace.passes {
        Passes::Many { k } => k.min(SPAN),
        Passes::Few => SPAN,
    };
    // An odd center count keeps the centers from coinciding with the sampled rows.
    let centers = all_rows.copy_rows(&all_rows.select_evenly_spaced_rows(k | 1))?;
    let plan = Plan {
        scorer: ScorerKind::Int8,
        fallback: Some(ScorerKind::Float32),
        pruning: Pruning::None,
        group_size: centers.len().next_multiple_of(QUAD),
        copied_rows: 0,
    };
    // Duplicate centers are not hidden. They indicate tight clusters, in which a fit would place several
    // centers.
    let overhead = measure_overhead(&PreparedPlan::without_grid(all_rows, &centers, plan)?, &centers, &[])?;
    Ok(*data.workspace.int8_overhead.get_or_init(|| overhead))
}
